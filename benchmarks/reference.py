"""Our recurrent learners beside a third party's copy of the first author's network and PPO loss.

    python -m benchmarks.reference --checkout coding-agent-zsc

The checkout is github.com/shshnkreddy/coding-agent-zsc at ae5fde4, and its loss needs `pip install distrax`.
Both sides get the same weights, and one of our rollouts of standard two-player Hanabi.
"""

import ast
import json
import runpy
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

from benchmarks.common import hardware, load, print_head, print_row
from benchmarks.plain import stock_cell
from hanabi_xp.errors import UserError, as_script, require

TRAINER = "scripts/train_hybrid.py"
NETWORK = "scripts/hanabi/hanabi_actor_critic_network.py"
CONFIG = "scripts/hanabi/paper_config.json"
SAME_SETTINGS = dict(
    LR="learning_rate",
    ANNEAL_LR="anneal_lr",
    TOTAL_TIMESTEPS="total_timesteps",
    NUM_ENVS="num_envs",
    NUM_STEPS="num_steps",
    UPDATE_EPOCHS="update_epochs",
    NUM_MINIBATCHES="num_minibatches",
    GAMMA="gamma",
    GAE_LAMBDA="gae_lambda",
    CLIP_EPS="clip_coef",
    ENT_COEF="ent_coef",
    VF_COEF="vf_coef",
    MAX_GRAD_NORM="max_grad_norm",
    LAYER_WIDTH="hidden_size",
)
PUBLIC_PRIVATE = dict(PUBLIC_RNN=True, ACTOR_FF_STREAM=True, CRITIC_FF_STREAM=True)
NETWORKS = {"lstm": {}, "local": PUBLIC_PRIVATE, "central": PUBLIC_PRIVATE | dict(CRITIC_CENTRALIZED=True)}
SMALL = "--hidden-size 32 --num-envs 8 --num-steps 32".split()
TOLERANCE = 1e-4


class Steps(NamedTuple):
    """What their advantages and loss read of a rollout, by their names. Each is [steps, seats x games, ...]."""

    obs: Array
    hand: Array
    done: Array
    avail_actions: Array
    action: Array
    log_prob: Array
    value: Array
    reward: Array


def inner_function(path: Path, name: str, **surroundings: Any) -> Callable:
    """A function from deep inside their trainer, with the variables that it takes from around it."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            namespace: dict[str, Any] = dict(jax=jax, jnp=jnp, **surroundings)
            exec(compile(ast.Module([node], []), path, "exec"), namespace)
            return namespace[name]
    raise UserError(f"{path} has no {name}: check out commit ae5fde4")


def their_layout(params: Any, like: Any) -> Any:
    """Our weights, or their gradients, under their names. A layer that their network makes and ignores is zero."""
    order = ["actor0", "critic0", "actor1", "critic1", "actor2", "critic2", "embed", "actor", "critic"]
    theirs = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like["params"])
    theirs |= {f"Dense_{index}": params[name] for index, name in enumerate(order) if name in params}
    theirs["ScannedMultiLayerLSTM_0"] = {f"LSTMCell_{layer}": stock_cell(params["lstm"], layer) for layer in range(2)}
    return {"params": theirs}


def by_actor(x: Array) -> Array:
    """[steps, games, seats, ...] -> [steps, seats x games, ...], which is how they batch."""
    return jax.lax.collapse(jnp.swapaxes(x, 1, 2), 1, 3)


def difference(ours: Any, theirs: Any) -> float:
    """The largest, as a share of the largest value in the same array."""
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
    return float(np.max([np.abs(one - other).max() / (np.abs(other).max() + 1e-30) for one, other in pairs]))


def shaken(params: Any, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(x + rng.normal(0, 0.1, x.shape)), params)


def compare(learner: str, checkout: Path, config: dict[str, Any], env: Any) -> dict[str, float]:
    import distrax

    trainer, args = load(learner, SMALL)
    network = trainer.Network(env, args)
    state = trainer.init_state(env, args)
    state = state._replace(params=shaken(state.params, seed=0))  # so that every input matters

    def turn(state: Any, _: None) -> tuple[Any, tuple[Any, Array]]:
        after, transition = trainer.rollout(env, replace(args, num_steps=1), state)
        return after, (jax.tree.map(lambda x: x[0], transition), state.games.state.player_hands)

    before, _ = jax.lax.scan(turn, state, length=5)  # The memories are no longer blank.
    after, (batch, hands) = jax.lax.scan(turn, before, length=args.num_steps)
    last_value = trainer.forward(network, after.params, after.carry, after.games.obs, after.games.state.step).value
    advantages = trainer.gae(args, batch, last_value)
    params = shaken(state.params, seed=1)  # so that ratios and values are clipped
    output = jax.jit(network.apply)({"params": params}, before.carry, batch.obs, batch.turn == 0, batch.turn % 2)
    gradient = jax.jit(trainer.minibatch_gradient, static_argnums=1)
    grads, stats = gradient(params, network, before.carry, batch, advantages, jnp.arange(args.num_envs))
    assert batch.done.any() and batch.reward.any() and stats["clipfrac"].mean() > 0

    def every_seat(x: Array) -> Array:
        return jnp.stack([x, x], 2)

    acts = batch.turn[..., None] % 2 == jnp.arange(2)
    passing = jnp.arange(env.num_moves) == env.num_moves - 1
    steps = dict(
        obs=batch.obs,
        hand=hands.reshape(*acts.shape, -1),
        done=every_seat(batch.turn == 0),  # Theirs says that the step before ended a game.
        avail_actions=1.0 * jnp.where(acts[..., None], every_seat(batch.legal), passing),
        action=jnp.where(acts, every_seat(batch.action), env.num_moves - 1),
        log_prob=acts * every_seat(batch.log_prob),
        value=batch.value,
        reward=every_seat(batch.reward),
    )
    theirs = Steps(**jax.tree.map(by_actor, steps))
    memory = tuple(by_actor(jnp.stack(part)) for part in zip(*before.carry, strict=True))

    # Their trainer switches the critic's mask off as it starts.
    config = config | NETWORKS[learner] | dict(LAYER_WIDTH=args.hidden_size, ACTING_PLAYER_ONLY_CRITIC=False)
    their_network = runpy.run_path(str(checkout / NETWORK))["ActorCritic"](int(env.num_moves), config)
    inputs = theirs.obs, theirs.hand, theirs.done, theirs.avail_actions
    like = jax.eval_shape(their_network.init, jax.random.key(0), memory, inputs)
    their_params = their_layout(params, like)
    _, logits, values = jax.jit(their_network.apply)(their_params, memory, inputs)
    targets_of = inner_function(checkout / TRAINER, "_compute_targets_from_gae", config=config)
    targets = targets_of(theirs, by_actor(last_value[None])[0], by_actor(every_seat(batch.done))[-1])
    loss = inner_function(
        checkout / TRAINER,
        "_loss_fn",
        config=config,
        distrax=distrax,
        teacher=None,
        train_state=SimpleNamespace(apply_fn=their_network.apply),
        init_hidden_state_LMW_=memory,
        traj_batch_TM_=theirs,
        gae_TM=targets - theirs.value,
        targets_TM=targets,
    )
    their_grads, (value_loss, policy_loss, entropy, *_) = jax.jit(jax.grad(loss, has_aux=True))(their_params)

    counted = by_actor(acts[..., None] & every_seat(batch.legal))
    our_losses = [stats[name].mean() for name in ("policy_loss", "value_loss", "entropy")]
    return dict(
        logits=difference(by_actor(every_seat(output.logits))[counted], logits[counted]),
        values=difference(by_actor(output.value), values),
        advantages=difference(by_actor(advantages), targets - theirs.value),
        losses=difference(our_losses, [policy_loss, value_loss, entropy]),
        gradients=difference(their_layout(grads, like), their_grads),
    )


def main(checkout: Path) -> None:
    """Compare our recurrent learners with the reference's, and exit with 1 if they differ.

    Args:
        checkout: your clone of shshnkreddy/coding-agent-zsc, at commit ae5fde4; its code is run
    """
    for name in (TRAINER, NETWORK, CONFIG):
        require((checkout / name).is_file(), f"--checkout needs {checkout / name}: check out commit ae5fde4")
    require(find_spec("distrax"), "the reference's loss needs distrax: pip install distrax")
    jax.config.update("jax_default_matmul_precision", "highest")
    config = json.loads((checkout / CONFIG).read_bytes())
    trainer, paper = load("lstm")
    differing = [ours for theirs, ours in SAME_SETTINGS.items() if config[theirs] != getattr(paper, ours)]
    print(f"{hardware()}. Defaults that differ, of {len(SAME_SETTINGS)}: {', '.join(differing) or 'none'}.")

    env = trainer.make_env(paper)
    results = {learner: compare(learner, checkout, config, env) for learner in NETWORKS}
    print_head("largest relative difference", *results["lstm"])
    for learner, differences in results.items():
        print_row(learner, *(f"{x:.0e}" for x in differences.values()))
    agree = all(x < TOLERANCE for differences in results.values() for x in differences.values())
    sys.exit(0 if agree and not differing else 1)


if __name__ == "__main__":
    with as_script():
        tyro.cli(main)
