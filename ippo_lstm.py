"""Independent PPO with an LSTM for Hanabi: "IPPO" in Table 1 of arXiv 2511.22581.

The paper reports 24.48 in self-play and 24.45 in cross-play for two players, with the defaults below.

    python ippo_lstm.py --preset mini --seed 1
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import re
import signal
import sys
import time
import uuid
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from unittest import mock

import filelock
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
import tyro
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from tqdm import tqdm

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv


@dataclass(frozen=True)
class Args:
    """Train one seed. The defaults are the paper's. The same command again resumes the run."""

    preset: Literal["paper", "mini"] = "paper"
    """sets the defaults; mini is a small game and learner for a laptop"""
    seed: int = 1
    """seeds the weights, the deals and the moves"""
    total_timesteps: float = 1e10
    """turns to train for, rounded down to whole updates"""
    learning_rate: float = 5e-4
    """Adam's step size at the first update"""
    anneal_lr: bool = True
    """lower the learning rate linearly to zero"""
    num_envs: int = 1024
    """games played at once"""
    num_steps: int = 128
    """turns of each game in a rollout"""
    update_epochs: int = 4
    """passes over each rollout"""
    num_minibatches: int = 4
    """gradient steps in an epoch; must divide the number of games"""
    gamma: float = 0.999
    """the discount factor"""
    gae_lambda: float = 0.9
    """lambda of generalised advantage estimation"""
    clip_coef: float = 0.2
    """the clipping range of the probability ratio and of the value"""
    ent_coef: float = 0.05
    """the entropy coefficient, the paper's alpha"""
    vf_coef: float = 0.5
    """the weight of the value loss"""
    max_grad_norm: float = 0.5
    """the norm that gradients are clipped to"""
    hidden_size: int = 512
    """the width of every layer"""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """of the hidden layers' products; weights, heads, cell state and loss stay float32"""

    num_players: int = 2
    """2 to 5"""
    num_colors: int = 5
    """1 to 6"""
    cards_per_rank: tuple[int, ...] = (3, 2, 2, 2, 1)
    """copies of each rank in a colour"""
    hand_size: int | None = None
    """by default 5, or 4 with four or five players"""
    max_info_tokens: int = 8
    """hint tokens"""
    max_life_tokens: int = 3
    """lives; losing the last scores 0"""

    exp_name: str = Path(__file__).stem
    """begins the name of the default run folder and of the wandb group"""
    run_dir: str | None = None
    """by default runs/<group>/seed<seed>, where the group names the settings"""
    save_minutes: float = 10
    """minutes between saves; 0 saves after every update"""
    num_snapshots: int = 0
    """policies to keep, evenly spaced over the run"""
    resume_anyway: bool = False
    """resume although this file was edited since the last save"""
    eval_every: int = 100
    """updates between greedy self-play scores"""
    games_per_pass: int | None = None
    """the most games in one backward pass, to save memory; by default a minibatch, or a few on a CPU"""
    track: bool = False
    """log to wandb"""
    wandb_project_name: str = "hanabi-xp"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team"""

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        return int(self.total_timesteps) // self.batch_size


MINI: dict[str, Any] = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2)
MINI |= dict(hidden_size=64, num_envs=256, num_steps=32, update_epochs=2, learning_rate=3e-3, total_timesteps=5e6)
GAME = ["num_players", "num_colors", "cards_per_rank", "hand_size", "max_info_tokens", "max_life_tokens"]
# Every other flag is a setting: runs are seeds of one experiment if their settings are equal.
NOT_SETTINGS = ["preset", "seed", "exp_name", "run_dir", "save_minutes", "num_snapshots", "resume_anyway", "eval_every"]
NOT_SETTINGS += ["games_per_pass", "track", "wandb_project_name", "wandb_entity"]
# Under jit these are traced, so one compiled program serves all their values. The other flags are constants.
COEFS = ["learning_rate", "gamma", "gae_lambda", "clip_coef", "ent_coef", "vf_coef", "max_grad_norm"]
jax.tree_util.register_dataclass(Args, COEFS, [field.name for field in fields(Args) if field.name not in COEFS])


# The game


class Games(NamedTuple):
    state: Any  # JaxMARL's, [games, ...]
    obs: Array  # [games, seats, obs_size]


def make_env(args: Args) -> HanabiEnv:
    # The import is slow and takes the GPU, so it waits until here. It also prints, and resets both streams.
    with mock.patch.multiple(sys, stdout=None, __stdout__=None, stderr=sys.stderr):
        from jaxmarl.environments.hanabi.hanabi import HanabiEnv
    game = {name: getattr(args, name) for name in GAME}
    players, cards = game.pop("num_players"), game.pop("cards_per_rank")
    return HanabiEnv(players, num_ranks=len(cards), num_cards_of_rank=np.array(cards), **game)


def deal(env: HanabiEnv, key: Array, count: int) -> Any:
    decks = env.get_full_deck()[jax.random.bits(key, (count, env.deck_size)).argsort()]
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), jax.vmap(env.reset_game_from_deck)(decks))  # no weak types


def redeal(env: HanabiEnv, key: Array, state: Any) -> Any:
    """Replace the finished games, a few at a time. JaxMARL's `step` would deal for every game on every turn."""
    size = len(state.terminal)

    def replace_some(loop: tuple[Array, Any]) -> tuple[Array, Any]:
        (key, deal_key), state = jax.random.split(loop[0]), loop[1]
        (index,) = jnp.nonzero(state.terminal, size=math.ceil(size / 16), fill_value=size)
        fresh = deal(env, deal_key, len(index))
        return key, jax.tree.map(lambda x, new: x.at[index].set(new, mode="drop"), state, fresh)

    return jax.lax.while_loop(lambda loop: loop[1].terminal.any(), replace_some, (key, state))[1]


def observe(env: HanabiEnv, state: Any, previous: Any, action: Array) -> Games:
    obs = jax.vmap(env.get_obs)(state, previous, action)  # On a game's first turn this ignores the last action.
    return Games(state, jnp.stack([obs[agent] for agent in env.agents], 1))


@partial(jax.jit, static_argnames=("env", "count"))
def new_games(env: HanabiEnv, key: Array, count: int) -> Games:
    state = jax.lax.optimization_barrier(deal(env, key, count))  # Or the compiler spends seconds folding constants.
    return observe(env, state, state, jnp.zeros(count, int))


def step_games(env: HanabiEnv, games: Games, action: Array, deal_key: Array | None) -> tuple[Games, Array, Array]:
    """Play one turn -> (games, reward, done). With a key, a finished game gives way to a new one."""
    state, reward = jax.vmap(env.step_game)(games.state, games.state.step % env.num_agents, action)
    following = state if deal_key is None else redeal(env, deal_key, state)
    return observe(env, following, games.state, action), reward, state.terminal


def legal_moves(env: HanabiEnv, state: Any) -> Array:
    """[games, num_actions], of the acting seat. The others can only pass, which is the last action."""
    return jnp.greater(sum(jax.vmap(env.get_legal_moves)(state).values()), 0).at[:, -1].set(False)


def acting(x: Array, seat: Array) -> Array:
    """The acting seat's part: [steps, games, seats, ...] -> [steps, games, ...]."""
    seat = seat.reshape(seat.shape + (1,) * (x.ndim - 3))
    return jax.lax.select_n(jnp.broadcast_to(seat, x[:, :, 0].shape), *jnp.unstack(x, axis=2))


# The network

CPU_GAMES_PER_PASS = 64


@jax.custom_vjp
def product(x: Array, kernel: Array) -> Array:
    """x @ kernel, summed in float32. Left to JAX, its gradients would not be multiplied in bfloat16."""
    return jnp.dot(x.reshape(-1, len(kernel)), kernel, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def product_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    columns, grad = x.reshape(-1, len(kernel)).T, grad.reshape(-1, grad.shape[-1]).astype(x.dtype)
    if jax.default_backend() == "cpu" and x.dtype == jnp.bfloat16:  # Transposed in place, it runs at half the speed.
        columns = with_layout_constraint(columns, Layout((0, 1)))
    return product(grad, kernel.T).astype(x.dtype).reshape(x.shape), product(columns, grad).astype(x.dtype)


product.defvjp(lambda *inputs: (product(*inputs), inputs), product_backward)


def dense(x: Array, size: int, name: str, dtype: str = "float32", gain: float = 2**0.5, init: Any = None) -> Array:
    dot = None if dtype == "float32" else lambda x, kernel, *_, **__: product(x, kernel)
    init = init or nn.initializers.orthogonal(gain)
    layer = nn.Dense(size, dtype=dtype, kernel_init=init, dot_general=dot, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], size)  # Flat, the gradient needs no transposes.


def lstm_layer(kernel: Array, first: Array, carry: Any, gates: Array) -> tuple[Any, Array]:
    """gates [steps, games, seats, 4 x width] are the inputs' share -> (carry, outputs), and the h that steps read."""

    def step(carry: Any, turn: tuple[Array, Array]) -> tuple[Any, Any]:
        first, gates = turn
        c, read = (jnp.where(first[:, None, None], 0, part) for part in carry)  # A new game: forget.
        i, f, g, o = jnp.split(gates + product(read.astype(kernel.dtype), kernel), 4, -1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (c, h), (h, read)

    carry, (outputs, read) = jax.lax.scan(step, carry, (first, gates))
    return (carry, outputs), read


def layer_forward(kernel: Array, first: Array, carry: Any, gates: Array) -> tuple[Any, Any]:
    outputs, backward, read = jax.vjp(partial(lstm_layer, kernel, first), carry, gates, has_aux=True)
    return outputs, (backward, read.astype(kernel.dtype), kernel)


def layer_backward(saved: Any, grad: Any) -> tuple[Array, None, Any, Array]:
    carry_grad, gates_grad = saved[0](grad)
    return product_backward(saved[1:], gates_grad)[1], None, carry_grad, gates_grad


# The same layer, with the kernel's gradient as one product over all steps. That is right as long as the kernel's only
# use is the sum `gates + read @ kernel`. For any other cell, call lstm_layer(...)[0].
fast_lstm_layer = jax.custom_vjp(lambda *inputs: lstm_layer(*inputs)[0])
fast_lstm_layer.defvjp(layer_forward, layer_backward)


class LSTM(nn.Module):
    """Two layers over whole sequences. The four gates are one product; the inputs' covers all steps at once."""

    dtype: str

    @nn.compact
    def __call__(self, carry: Any, x: Array, first: Array) -> tuple[Any, Array]:
        size, carry = x.shape[-1], list(carry)

        def orthogonal_gates(key: Array, *_: Any) -> Array:
            # Not vmap: two batched QR factorisations at once can deadlock JAX on a CPU with few cores.
            gates = jax.lax.map(lambda key: nn.initializers.orthogonal()(key, (size, size)), jax.random.split(key, 4))
            return jnp.hstack(gates)

        for layer in range(2):
            gates = dense(x, 4 * size, f"input{layer}", self.dtype, init=orthogonal_gates)
            kernel = self.param(f"memory{layer}", orthogonal_gates).astype(self.dtype)
            carry[layer], x = fast_lstm_layer(kernel, first, carry[layer], gates)
        return carry, x


class Network(nn.Module):
    """A dense layer, two LSTM layers and the two heads, shared by all seats (section 4.2.1)."""

    env: HanabiEnv
    args: Args

    @nn.nowrap
    def initial_carry(self, games: int, seats: int) -> Any:
        return [tuple(jnp.zeros((games, seats, self.args.hidden_size)) for _ in "ch") for _ in range(2)]

    @nn.compact
    def __call__(self, carry: Any, obs: Array, first: Array, seat: Array) -> tuple[Any, Array, Array]:
        """obs [steps, games, seats, obs_size] -> carry, the acting seat's logits, every seat's value."""
        x = nn.relu(dense(obs, self.args.hidden_size, "embed", self.args.dtype))
        carry, x = LSTM(self.args.dtype, name="lstm")(carry, x, first)
        logits = dense(acting(x, seat), int(self.env.num_moves), "actor", gain=0.01)
        return carry, logits, dense(x, 1, "critic", gain=1)[..., 0]


def forward(network: Network, params: Any, carry: Any, obs: Array, turn: Array) -> tuple[Any, Array, Array]:
    """The network on a single turn of each game: obs [games, seats, obs_size], turn [games]."""
    outputs: Any = network.apply({"params": params}, carry, obs[None], turn[None] == 0, turn[None] % obs.shape[1])
    return outputs[0], outputs[1][0], outputs[2][0]


def log_policy(logits: Array, legal: Array) -> Array:
    return nn.log_softmax(jnp.where(legal, logits, -1e9))  # With -inf, the entropy would be NaN.


def make_policy(env: HanabiEnv, args: dict[str, Any]) -> tuple[Any, Any]:
    """One seat's policy, as xp_eval.py asks for it. It plays in float32 however it was trained."""
    network = Network(env, replace(Args(**args), dtype="float32"))

    def apply(params: Any, carry: Any, obs: Array, legal: Array) -> tuple[Any, Array]:
        return forward(network, params, carry, obs[:, None], jnp.ones(len(obs), int))[:2]

    return partial(network.initial_carry, seats=1), apply


# PPO


class TrainState(NamedTuple):
    params: Any
    adam: Any
    games: Games
    carry: Any
    key: Array


class Transition(NamedTuple):
    obs: Array  # [steps, games, seats, obs_size]
    value: Array  # [steps, games, seats]
    legal: Array  # [steps, games, num_actions]
    turn: Array  # [steps, games], as are the rest; 0 begins a game, and seat `turn % seats` acts
    action: Array
    log_prob: Array
    reward: Array
    done: Array
    score: Array  # after the move


ADAM = optax.scale_by_adam(eps=1e-5)


def init_state(env: HanabiEnv, args: Args) -> TrainState:
    key, params_key, deal_key = jax.random.split(jax.random.PRNGKey(args.seed), 3)
    network, games = Network(env, args), new_games(env, deal_key, args.num_envs)

    @jax.jit
    def init(key: Array, games: Games) -> tuple[Any, Any, Any]:
        carry, turn = network.initial_carry(args.num_envs, args.num_players), games.state.step[None]
        params = network.init(key, carry, games.obs[None], turn == 0, turn)["params"]
        return params, ADAM.init(params), carry

    params, adam, carry = init(params_key, games)
    return TrainState(params, adam, games, carry, key)


def rollout(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, Transition]:
    def step(state: TrainState, _: None) -> tuple[TrainState, Transition]:
        key, action_key, deal_key = jax.random.split(state.key, 3)
        game, obs = state.games.state, state.games.obs
        carry, logits, value = forward(Network(env, args), state.params, state.carry, obs, game.step)
        legal = legal_moves(env, game)
        log_probs = log_policy(logits, legal)
        action = jax.random.categorical(action_key, log_probs)
        log_prob = jnp.take_along_axis(log_probs, action[:, None], -1)[:, 0]
        games, reward, done = step_games(env, state.games, action, deal_key)
        transition = Transition(obs, value, legal, game.step, action, log_prob, reward, done, game.score + reward)
        return state._replace(games=games, carry=carry, key=key), transition

    return jax.lax.scan(step, state, length=args.num_steps)


def gae(args: Args, batch: Transition, last_value: Array) -> Array:
    """Every seat's advantages, [steps, games, seats]: the team's reward against the seat's own values."""
    discount = args.gamma * ~batch.done[..., None]
    delta = batch.reward[..., None] + discount * jnp.concatenate([batch.value[1:], last_value[None]]) - batch.value

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + now[1] * args.gae_lambda * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(last_value), (delta, discount), reverse=True)[1]


def ppo_loss(
    params: Any, network: Network, carry: Any, batch: Transition, advantage: Array, returns: Array
) -> tuple[Array, dict[str, Array]]:
    """advantage [steps, games] is the acting seat's, normalised; returns [steps, games, seats] are every seat's."""
    args = network.args
    outputs: Any = network.apply({"params": params}, carry, batch.obs, batch.turn == 0, batch.turn % args.num_players)
    log_probs, value = log_policy(outputs[1], batch.legal), outputs[2]

    # Only the acting seat counts: waiting seats would shrink the actor loss by the number of players (Appendix B).
    log_ratio = jnp.take_along_axis(log_probs, batch.action[..., None], -1)[..., 0] - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -jnp.minimum(ratio * advantage, clipped_ratio * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    clipped_value = batch.value + jnp.clip(value - batch.value, -args.clip_coef, args.clip_coef)
    value_loss = 0.5 * jnp.maximum((value - returns) ** 2, (clipped_value - returns) ** 2).mean()

    stats = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    stats |= {"approx_kl": (ratio - 1 - log_ratio).mean(), "clipfrac": (ratio != clipped_ratio).mean()}
    return policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss, stats


def minibatch_gradient(
    params: Any, network: Network, carry: Any, batch: Transition, advantages: Array, games: Array
) -> tuple[Any, dict[str, Array]]:
    """The gradient on the given games, replayed from the carry that the rollout began with."""
    advantage = acting(advantages, batch.turn % network.args.num_players)
    advantage = (advantage - advantage[:, games].mean()) / (advantage[:, games].std() + 1e-8)
    sequences = (batch, advantage, advantages + batch.value)

    # A few games at a time fit a CPU's cache. All games have equally many acting steps, so the mean is the same.
    most = network.args.games_per_pass or (CPU_GAMES_PER_PASS if jax.default_backend() == "cpu" else len(games))
    passes = games.reshape(-1, max(size for size in range(1, len(games) + 1)[:most] if len(games) % size == 0))

    def add(total: Any, some: Array) -> tuple[Any, dict[str, Array]]:
        part = jax.tree.map(lambda x: x[some], carry), *jax.tree.map(lambda x: x[:, some], sequences)
        grads, stats = jax.grad(ppo_loss, has_aux=True)(params, network, *part)
        return jax.tree.map(lambda total, grad: total + grad / len(passes), total, grads), stats

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), passes)


@partial(jax.jit, static_argnames="env", donate_argnames="state")
def update(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
    """One rollout, its advantages and all epochs."""
    network, first_carry = Network(env, args), state.carry
    state, batch = rollout(env, args, state)
    _, _, last_value = forward(network, state.params, state.carry, state.games.obs, state.games.state.step)
    advantages = gae(args, batch, last_value)

    def step(learner: tuple[Any, Any], games: Array) -> tuple[tuple[Any, Any], dict[str, Array]]:
        params, adam = learner
        grads, stats = minibatch_gradient(params, network, first_carry, batch, advantages, games)
        clipped, _ = optax.clip_by_global_norm(args.max_grad_norm).update(grads, optax.EmptyState())
        direction, adam = ADAM.update(clipped, adam)
        params = jax.tree.map(lambda param, direction: param - args.learning_rate * direction, params, direction)
        return (params, adam), stats | {"grad_norm": optax.tree.norm(grads)}

    key, shuffle_key = jax.random.split(state.key)
    epochs = jnp.tile(jnp.arange(args.num_envs), (args.update_epochs, 1))
    epochs = jax.random.permutation(shuffle_key, epochs, axis=1, independent=True)
    minibatches = epochs.reshape(args.update_epochs * args.num_minibatches, -1)  # All seats of a game stay together.
    (params, adam), stats = jax.lax.scan(step, (state.params, state.adam), minibatches)

    metrics = {f"losses/{name}": values.mean() for name, values in stats.items()}
    metrics |= {"losses/param_norm": optax.tree.norm(params), "charts/episodes": batch.done.sum()}
    metrics["charts/episodic_return"] = batch.score.mean(where=batch.done)
    metrics["charts/episodic_length"] = (batch.turn + 1).mean(where=batch.done)
    return state._replace(params=params, adam=adam, key=key), metrics


@partial(jax.jit, static_argnames="env")
def greedy_return(env: HanabiEnv, args: Args, params: Any, games: Games) -> Array:
    """The mean self-play score when every seat takes its likeliest move, as in the paper's evaluation."""

    def step(loop: tuple[Games, Any, Array, Array]) -> tuple[Games, Any, Array, Array]:
        games, carry, alive, score = loop
        carry, logits, _ = forward(Network(env, args), params, carry, games.obs, games.state.step)
        action = log_policy(logits, legal_moves(env, games.state)).argmax(-1)
        games, reward, done = step_games(env, games, action, None)
        return games, carry, alive & ~done, score + jnp.where(alive, reward, 0)

    size = len(games.obs)
    start = games, Network(env, args).initial_carry(size, args.num_players), jnp.ones(size, bool), jnp.zeros(size)
    return jax.lax.while_loop(lambda loop: loop[2].any(), step, start)[3].mean()


# Flags, saving and logging. The algorithm ends here.

FORMAT = 1
SCRIPT, SOURCE = Path(__file__).stem, Path(__file__).read_text(encoding="utf-8")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require(condition: Any, message: str) -> None:
    if not condition:
        sys.exit(f"error: {message}")


def parse_args(argv: list[str]) -> Args:
    # wandb sweeps write --track=True and --anneal_lr=False.
    argv = [re.sub(r"^--([\w-]+)=False$", r"--no-\1", re.sub(r"^(--[\w-]+)=True$", r"\1", word)) for word in argv]
    mini = re.search(r"(^| )--preset[ =]mini\b", " ".join(argv))
    args = tyro.cli(Args, args=argv, default=Args(**MINI) if mini else Args())
    if args.hand_size is None:
        args = replace(args, hand_size=5 if args.num_players < 4 else 4)

    counts = ["num_envs", "num_steps", "update_epochs", "num_minibatches", "hidden_size", "eval_every"]
    limits: dict[str, tuple[float, float]] = dict.fromkeys([*counts, "games_per_pass", *GAME], (1, 10**9))
    limits |= dict.fromkeys([*COEFS, "save_minutes", "num_snapshots"], (0, 10**9))
    limits |= dict(gamma=(0, 1), gae_lambda=(0, 1), num_players=(2, 5), num_colors=(1, 6), seed=(0, 2**32 - 1))
    limits |= dict(clip_coef=(1e-9, 10**9), max_grad_norm=(1e-9, 10**9), total_timesteps=(1, 1e18))
    for name, (low, high) in limits.items():
        value = getattr(args, name)
        valid = value is None or all(low <= x <= high for x in np.ravel(value))
        require(valid, f"{flag(name)} must be from {low:,} to {high:,}, not {value}")
    deck, hands = args.num_colors * sum(args.cards_per_rank), args.num_players * (args.hand_size or 0)
    way_out = "raise --num-colors or --cards-per-rank, or lower --num-players or --hand-size"
    require(deck > hands, f"the deck has {deck} cards and needs more than the {hands} dealt: {way_out}")
    require(args.num_envs % args.num_minibatches == 0, f"--num-minibatches must divide --num-envs ({args.num_envs})")
    require(args.num_updates, f"--total-timesteps must cover one update: --num-envs x --num-steps = {args.batch_size}")
    require(args.num_snapshots <= args.num_updates, f"--num-snapshots can be at most {args.num_updates}, one an update")
    require(re.fullmatch(r"[^/\\]{1,80}", args.exp_name), "--exp-name must be 1 to 80 characters with no slash")
    return args


def describe(args: Args) -> dict[str, Any]:
    """What every saved file says of its run."""
    flags = json.loads(json.dumps(asdict(args)))
    settings = {name: value for name, value in flags.items() if name not in NOT_SETTINGS}
    digest = hashlib.sha256(json.dumps([SCRIPT, settings], sort_keys=True).encode()).hexdigest()[:8]
    size = f"{args.num_players}p{args.num_colors}c_w{args.hidden_size}"
    group = f"{args.exp_name}_{size}_ent{args.ent_coef:g}_lam{args.gae_lambda:g}_{digest}"
    meta = dict(format=FORMAT, script=SCRIPT, args=flags, settings=settings, game={name: flags[name] for name in GAME})
    meta |= dict(group=group, versions={name: version(name) for name in ("jax", "flax", "optax", "jaxmarl")})
    return meta | dict(source=SOURCE, source_hash=hashlib.sha256(SOURCE.encode()).hexdigest())


def flatten(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


def save(path: Path, tree: Any, meta: dict[str, Any]) -> None:
    """A crash at any instant leaves the old file or the new one."""
    tensors = {name: np.asarray(x, order="C") for name, x in flatten(tree).items()}
    path.parent.mkdir(exist_ok=True)
    with open(path.with_suffix(".tmp"), "wb") as file:
        file.write(safetensors.numpy.save(tensors, {"hanabi_xp": json.dumps(meta)}))
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


@partial(jax.jit, static_argnames="apply")
def probe(apply: Any, params: Any, carry: Any, obs: Array, legal: Array) -> dict[str, Array]:
    """A few short sequences with the policy's answers, so that a loader can tell that it runs the same network."""
    with jax.default_matmul_precision("highest"):
        _, logits = jax.lax.scan(lambda carry, turn: apply(params, carry, *turn), carry, (obs, legal))
    return {"obs": obs, "legal": legal, "log_probs": log_policy(logits, legal)}


def last_save(folder: Path, args: Args, meta: dict[str, Any]) -> dict[str, Any] | None:
    """The metadata of the save to resume from. Exits if the folder is not this run's, or if the run is finished."""
    saves, elsewhere = {}, "choose another --run-dir"
    for path in sorted({folder / "policy.safetensors", folder / "resume.safetensors"} & set(folder.glob("*"))):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                saves[path.stem] = saved = json.loads(file.metadata()["hanabi_xp"])
            require(saved["format"] <= FORMAT, f"{path} has a newer format than this script: upgrade, or {elsewhere}")
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            sys.exit(f"error: {path} is damaged or is no save of a trainer ({error}): restore it, or {elsewhere}")
        require(saved["script"] == SCRIPT, f"{folder} holds a run of {saved['script']}.py: {elsewhere}")
        old, new = describe(Args())["args"] | saved["args"], meta["args"]  # A flag added since was at its default.
        differ = [f"{flag(k)} {old[k]} (now {new[k]})" for k in ["seed", *meta["settings"]] if old[k] != new[k]]
        require(not differ, f"{folder} holds a run with {', '.join(differ)}: use those flags, or {elsewhere}")
    if latest := saves.get("resume") or saves.get("policy"):
        edited = f"{SCRIPT}.py was edited since {folder} was saved: pass --resume-anyway to go on, or {elsewhere}"
        require(args.resume_anyway or latest["source_hash"] == meta["source_hash"], edited)
    if saves.get("policy", {}).get("finished"):
        print(f"{folder} is finished: nothing to do.")
        sys.exit(0)
    log = folder / "metrics.jsonl"  # A run that died before its first save left one line at most.
    used = saves or (log.exists() and log.read_bytes().count(b"\n") > 1)
    require("resume" in saves or not used, f"{folder} holds a run but no resume.safetensors: {elsewhere}")
    return saves.get("resume")


def restore(path: Path, like: TrainState) -> TrainState:
    saved, wanted = safetensors.numpy.load_file(path), flatten(like)
    differ = sorted({(k, x.shape) for k, x in saved.items()} ^ {(k, x.shape) for k, x in wanted.items()})
    require(not differ, f"{path} does not fit this script's state, at {differ[:1]}: choose another --run-dir")
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.array(saved[name]) for name in wanted])


def start_wandb(args: Args, folder: Path, meta: dict[str, Any]) -> Any:
    import wandb

    names = dict(group=meta["group"], name=f"{meta['group']}_seed{args.seed}", job_type=SCRIPT, id=meta["wandb_id"])
    run = wandb.init(args.wandb_entity, args.wandb_project_name, folder, config=meta["args"], resume="allow", **names)
    run.define_metric("*", step_metric="global_step")  # With log(step=...), wandb would drop a resumed run's lines.
    return run


def train(args: Args, folder: Path, meta: dict[str, Any], run: Any) -> int:
    env = make_env(args)
    state = init_state(env, args)
    if meta["step"]:
        state = restore(folder / "resume.safetensors", state)
        print(f"Resuming from step {meta['step']:,}.", flush=True)
    eval_games = new_games(env, jax.random.PRNGKey(0), args.num_envs)
    run_update = update.lower(env, args, state).compile()
    run_greedy = greedy_return.lower(env, args, state.params, eval_games).compile()
    initial_carry, apply = make_policy(env, asdict(args))
    sample = jax.jit(lambda games: (games.obs[:, 0], legal_moves(env, games.state)))

    def save_policy(path: Path) -> None:
        obs, legal = (np.resize(x, (4, 4, x.shape[-1])) for x in sample(state.games))  # [steps, games, ...]
        save(path, {"params": state.params, "probe": probe(apply, state.params, initial_carry(4), obs, legal)}, meta)

    stops: list[int] = []

    def ask_to_stop(number: int, _: Any) -> None:
        stops.append(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.write(2, b"\nSaving after this update. Ctrl-C quits at once.\n")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, ask_to_stop)

    start, total, terminal = meta["step"] // args.batch_size, args.num_updates, sys.stderr.isatty()
    bar = tqdm(total=total * args.batch_size, initial=meta["step"], disable=not terminal, unit="step", unit_scale=True)
    saved_at, printed_at, greedy = -math.inf, -math.inf, ""
    with bar, open(folder / "metrics.jsonl", "ab") as log:
        log.truncate(min(meta["log_bytes"], log.tell()))  # The updates since the last save are about to be done again.
        for done in range(start + 1, total + 1):  # Python integers: the step count outgrows an int32.
            began = time.monotonic()
            learning_rate = args.learning_rate * (1 - (done - 1) / total if args.anneal_lr else 1)
            state, metrics = jax.block_until_ready(run_update(replace(args, learning_rate=learning_rate), state))
            metrics = jax.device_get(metrics)
            row = {k: x.item() for k, x in metrics.items() if metrics["charts/episodes"] or "episodic" not in k}
            meta |= dict(step=done * args.batch_size, finished=done == total)
            broken = [name for name, x in row.items() if not math.isfinite(x)]
            require(not broken, f"{', '.join(broken)} not finite at step {meta['step']:,}; the last good save is kept")
            speed = args.batch_size / (time.monotonic() - began)
            row = {"global_step": meta["step"], "charts/SPS": round(speed), "charts/learning_rate": learning_rate} | row
            if done % args.eval_every == 0 or done == total:
                row["charts/greedy_return"] = run_greedy(args, state.params, eval_games).item()
                greedy = f", greedy {row['charts/greedy_return']:.2f}"
            log.write(json.dumps(row).encode() + b"\n")
            log.flush()
            if run:
                run.log(row)

            bar.set_postfix_str(score := f"score {row.get('charts/episodic_return', 0):.2f}{greedy}", refresh=False)
            bar.update(args.batch_size)
            if not terminal and (time.monotonic() - printed_at > 10 or done == total):
                left, printed_at = tqdm.format_interval((total - done) * args.batch_size / speed), time.monotonic()
                print(f"step {meta['step']:,}: {score}, {speed:,.0f} steps/s, {left} left", flush=True)

            if done * args.num_snapshots // total > (done - 1) * args.num_snapshots // total:
                save_policy(folder / "snapshots" / f"{meta['step']}.safetensors")
            stopping = bool(stops) and done < total
            if stopping or done == total or time.monotonic() - saved_at >= 60 * args.save_minutes:
                os.fsync(log.fileno())
                save(folder / "resume.safetensors", state, meta | {"log_bytes": log.tell()})
                if done < total:
                    save_policy(folder / "policy.safetensors")
                saved_at = time.monotonic()
            if stopping:
                bar.write(f"Stopped and saved at step {meta['step']:,}. The same command resumes.", sys.stderr)
                return 128 + stops[0]
    save_policy(folder / "policy.safetensors")  # This marks the run as finished, so it comes last.
    print(f"Finished: {folder / 'policy.safetensors'}")
    return 0


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until the first update there is nothing to save.
    args = parse_args(sys.argv[1:])
    meta = describe(args)
    folder = Path(args.run_dir or f"runs/{meta['group']}/seed{args.seed}")
    if args.track:
        import wandb

        try:
            wandb.login()
        except wandb.Error as error:
            sys.exit(f"error: --track needs `wandb login`, WANDB_API_KEY or WANDB_MODE=offline. wandb says: {error}")
    if not jax.config.values["jax_compilation_cache_dir"]:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hanabi-xp"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        last_save(folder, args, meta)  # once before anything is written, and again when the folder is ours
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock", timeout=0):
            saved = last_save(folder, args, meta)
            fresh = dict(step=0, finished=False, log_bytes=0, wandb_id=uuid.uuid4().hex[:12])
            meta |= {name: saved[name] for name in fresh} if saved else fresh
            print(f"Training in {folder} on {jax.devices()[0].device_kind}.", flush=True)
            work = (args.total_timesteps - meta["step"]) * (args.hidden_size + 64) ** 2  # a CPU does 1e13 to 5e13 a day
            if jax.default_backend() == "cpu" and work > 5e13:
                print("This will take days or more on a CPU. Use a GPU, or try --preset mini.", file=sys.stderr)
            with start_wandb(args, folder, meta) if args.track else contextlib.nullcontext() as run:
                code = train(args, folder, meta, run)
    except filelock.Timeout:
        sys.exit(f"error: another process is training in {folder}: wait for it, or choose another --run-dir")
    except jax.errors.JaxRuntimeError as error:
        require("RESOURCE_EXHAUSTED" not in str(error), "out of memory: lower --games-per-pass or --num-envs")
        raise
    except OSError as error:
        sys.exit(f"error: cannot use --run-dir {folder} ({error}). Any earlier save is intact: mend that and run again")
    sys.exit(code)


if __name__ == "__main__":
    main()
