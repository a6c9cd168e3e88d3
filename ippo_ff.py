"""Independent PPO with a feed-forward network for Hanabi: "FF" in Figure 4 of arXiv 2511.22581.

The paper finds that it is good in self-play, and much worse in cross-play than the recurrent learners.

    python ippo_ff.py --seed 1
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import OptState, Params
from tqdm import tqdm

from hanabi_xp.training import Flags, Run, card_features, make_env, muon, open_run, parse_flags, read_obs, say

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv, State

MINI: dict[str, Any] = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2)
MINI |= dict(hidden_size=64, num_envs=256, num_steps=32, update_epochs=2, learning_rate=3e-3, total_timesteps=5e6)
LAPTOP: dict[str, Any] = dict(hidden_size=128, num_envs=128, num_steps=16, update_epochs=1, num_minibatches=2)
LAPTOP |= dict(total_timesteps=3e6, learning_rate=3e-3, gamma=0.99, gae_lambda=0.6, ent_coef=0.25)
LAPTOP |= dict(card_features=True, bomb_warmup=2.4e6, mover_only=True)


@dataclass(frozen=True)
class Args(Flags, presets={"paper": {}, "laptop": LAPTOP, "mini": MINI}):
    """Train one seed. The defaults are the paper's. The same command again resumes the run."""

    preset: Literal["paper", "laptop", "mini"] = "paper"
    """sets the defaults: mini is a small game, and laptop a short run on standard Hanabi, with additions"""
    seed: int = 1
    """seeds the weights, the deals and the moves"""
    total_timesteps: float = 1e10
    """turns to train for, rounded down to whole updates; raise it to train on in a --run-dir"""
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

    # Additions to the paper, all off by default.
    card_features: bool = False
    """add to the observation which cards are playable, and what each hint would touch"""
    hint_features: bool = True
    """of the card features, keep those about hints"""
    final_ent_coef: float | None = None
    """move the entropy coefficient linearly from --ent-coef to this; by default it is constant"""
    muon: float = 0
    """step the hidden layers by Muon, at this multiple of the learning rate; by default all is Adam's"""
    init_from: str | None = None
    """a policy or run folder whose weights to start from, with no preset's warm-up; {seed} stands for the seed"""
    bomb_weight: float | None = None
    """in training, the share of the score that losing the last life takes back; by default all of it"""
    bomb_warmup: float = 0
    """steps over which that share comes in: 0 for the first half of them, then rising linearly"""
    mover_only: bool = False
    """run the network for the acting seat alone, whose value is then the team's"""


# The game


class Games(NamedTuple):
    state: State  # JaxMARL's, [games, ...]
    obs: Array  # [games, seats, obs_size]


def deal(env: HanabiEnv, key: Array, count: int) -> State:
    decks = env.get_full_deck()[jax.random.bits(key, (count, env.deck_size)).argsort()]
    state = jax.vmap(env.reset_game_from_deck)(decks)
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state)  # Weak types would compile the update twice.


def redeal(env: HanabiEnv, key: Array, state: State) -> State:
    """Replace the finished games. A CPU is fastest dealing a few at a time; a GPU deals the same ones with no loop."""
    size = len(state.terminal)
    few = math.ceil(size / 16)

    def replace_some(loop: tuple[Array, State]) -> tuple[Array, State]:
        key, state = loop
        key, deal_key = jax.random.split(key)
        (index,) = jnp.nonzero(state.terminal, size=few, fill_value=size)
        fresh = deal(env, deal_key, few)
        return key, jax.tree.map(lambda x, new: x.at[index].set(new, mode="drop"), state, fresh)

    if jax.default_backend() == "cpu":  # On a GPU each test of this loop would wait for the host.
        _, state = jax.lax.while_loop(lambda loop: loop[1].terminal.any(), replace_some, (key, state))
        return state
    keys = [key]
    for _ in range(15):  # Folding in 0 and 1 gives the two halves of a split, with fewer kernels.
        keys.append(jax.random.fold_in(keys[-1], 0))
    fresh = jax.vmap(lambda key: deal(env, jax.random.fold_in(key, 1), few))(jnp.stack(keys))
    index = divmod(state.terminal.cumsum() - 1, few)
    return jax.tree.map(lambda x, new: jax.vmap(jnp.where)(state.terminal, new[index], x), state, fresh)


def observe(env: HanabiEnv, state: State, previous: State, action: Array) -> Games:
    obs = jax.vmap(env.get_obs)(state, previous, action)  # On a game's first turn this ignores the last action.
    return Games(state, jnp.stack([obs[agent] for agent in env.agents], 1))


@partial(jax.jit, static_argnames=("env", "count"))
def new_games(env: HanabiEnv, key: Array, count: int) -> Games:
    state = jax.lax.optimization_barrier(deal(env, key, count))  # Or the compiler spends seconds folding constants.
    return observe(env, state, state, jnp.zeros(count, int))


def step_games(env: HanabiEnv, games: Games, action: Array, deal_key: Array) -> tuple[Games, Array, Array]:
    """Play one turn -> (games, reward, done). A finished game gives way to a new one."""
    state, reward = jax.vmap(env.step_game)(games.state, games.state.step % env.num_agents, action)
    following = redeal(env, deal_key, state)
    return observe(env, following, games.state, action), reward, state.terminal


def legal_moves(env: HanabiEnv, state: State) -> Array:
    """[games, num_actions], of the acting seat. The others can only pass, which is the last action."""
    of_any_seat = sum(jax.vmap(env.get_legal_moves)(state).values())
    return jnp.greater(of_any_seat, 0).at[:, -1].set(False)


def acting(x: Array, seat: Array) -> Array:
    """The acting seat's part: [steps, games, seats, ...] -> [steps, games, ...]."""
    seat = seat.reshape(seat.shape + (1,) * (x.ndim - 3))
    return jax.lax.select_n(jnp.broadcast_to(seat, x[:, :, 0].shape), *jnp.unstack(x, axis=2))


def inputs(env: HanabiEnv, args: Args, obs: Array, turn: Array) -> Array:
    """What the network is given: obs [games, seats, obs_size], turn [games] -> [games, seats, input_size]."""
    if args.mover_only:  # From here on there is one seat, and it always acts.
        obs = acting(obs[None], turn[None] % obs.shape[1])[0, :, None]
    if args.card_features:
        obs = jnp.concatenate([obs, card_features(env, obs, args.hint_features)], -1)
    return obs.astype(args.dtype)


# The network

Carry = Sequence[tuple[Array, ...]]  # each LSTM layer's (c, h), [games, seats, width]
CPU_GAMES_PER_PASS = 16


class Output(NamedTuple):
    carry: Carry
    logits: Array  # [steps, games, num_actions], of the acting seat
    value: Array  # [steps, games, seats]


def product(x: Array, kernel: Array) -> Array:
    """x @ kernel, summed in float32."""
    return jnp.dot(x.reshape(-1, len(kernel)), kernel, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def dense(x: Array, size: int, name: str, dtype: str = "float32", gain: float = 2**0.5, init: Any = None) -> Array:
    dot = None if dtype == "float32" else lambda x, kernel, *_, **__: product(x, kernel)
    init = init or nn.initializers.orthogonal(gain)
    layer = nn.Dense(size, dtype=dtype, kernel_init=init, dot_general=dot, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], size)  # Flat, the gradient needs no transposes.


class Network(nn.Module):
    """Three dense layers and the two heads, shared by all seats (section 4.2.1)."""

    env: HanabiEnv
    args: Args

    @nn.nowrap
    def initial_carry(self, games: int, seats: int) -> Carry:
        return ()

    @nn.compact
    def __call__(self, carry: Carry, obs: Array, first: Array, seat: Array) -> Output:
        """obs: [steps, games, seats, input_size]. first (a game begins) and seat (who acts): [steps, games]."""
        x = obs
        for name in ("embed", "dense0", "dense1"):
            x = nn.relu(dense(x, self.args.hidden_size, name, self.args.dtype))  # [steps, games, seats, width]
        logits = dense(acting(x, seat), int(self.env.num_moves), "actor", gain=0.01)
        value = dense(x, 1, "critic", gain=1)[..., 0]
        return Output(carry, logits, value)


def forward(network: Network, params: Params, carry: Carry, obs: Array, turn: Array) -> Output:
    """The network on one turn of each game, with no axis for steps: obs [games, seats, input_size], turn [games]."""
    output: Any = network.apply({"params": params}, carry, obs[None], turn[None] == 0, turn[None] % obs.shape[1])
    return output._replace(logits=output.logits[0], value=output.value[0])


def log_policy(logits: Array, legal: Array) -> Array:
    return nn.log_softmax(jnp.where(legal, logits, -1e9))  # With -inf, the entropy would be NaN.


def chosen(log_probs: Array, action: Array) -> Array:
    """By a mask, since the gradient of indexing is a scatter, which a GPU in its deterministic mode runs serially."""
    return jnp.where(action[..., None] == jnp.arange(log_probs.shape[-1]), log_probs, 0).sum(-1)


def make_policy(env: HanabiEnv, args: dict[str, Any]) -> tuple[Callable[[int], Carry], Callable]:
    """One seat's policy, as xp_eval.py asks for it. It plays in float32 however it was trained."""
    network = Network(env, replace(Args(**args), dtype="float32"))

    def apply(params: Params, carry: Carry, obs: Array, legal: Array) -> tuple[Carry, Array]:
        turn = jnp.ones(len(obs), int)  # Never 0, since the caller begins each game with a blank carry.
        output = forward(network, params, carry, inputs(env, network.args, obs[:, None], turn), turn)
        return output.carry, output.logits

    return partial(network.initial_carry, seats=1), apply


# PPO


class TrainState(NamedTuple):
    params: Params
    adam: OptState
    games: Games
    carry: Carry
    key: Array


class Transition(NamedTuple):
    obs: Array  # [steps, games, seats, input_size]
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
    network = Network(env, args)
    games = new_games(env, deal_key, args.num_envs)

    @jax.jit
    def init(key: Array, games: Games) -> tuple[Params, OptState, Carry]:
        carry = network.initial_carry(args.num_envs, args.num_players)
        turn = games.state.step
        obs = inputs(env, args, games.obs, turn)
        params = network.init(key, carry, obs[None], turn[None] == 0, turn[None])["params"]
        return params, ADAM.init(params), carry

    params, adam, carry = init(params_key, games)
    return TrainState(params, adam, games, carry, key)


def rollout(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, Transition]:
    def step(state: TrainState, _: None) -> tuple[TrainState, Transition]:
        key, action_key, deal_key = jax.random.split(state.key, 3)
        game = state.games.state
        obs = inputs(env, args, state.games.obs, game.step)
        output = forward(Network(env, args), state.params, state.carry, obs, game.step)
        legal = legal_moves(env, game)
        log_probs = log_policy(output.logits, legal)
        action = jax.random.categorical(action_key, log_probs)
        log_prob = chosen(log_probs, action)
        games, reward, done = step_games(env, state.games, action, deal_key)
        transition = Transition(
            obs=obs,
            value=output.value,
            legal=legal,
            turn=game.step,
            action=action,
            log_prob=log_prob,
            reward=reward,
            done=done,
            score=game.score + reward,
        )
        return state._replace(games=games, carry=output.carry, key=key), transition

    return jax.lax.scan(step, state, length=args.num_steps)


def gae(args: Args, batch: Transition, last_value: Array) -> Array:
    """Every seat's advantages, [steps, games, seats]: the team's reward against the seat's own values."""
    discount = args.gamma * ~batch.done[..., None]
    reward = batch.reward
    if args.bomb_weight is not None:  # Only a bomb-out's reward is negative.
        reward = jnp.where(reward < 0, args.bomb_weight * reward, reward)
    delta = reward[..., None] + discount * jnp.concatenate([batch.value[1:], last_value[None]]) - batch.value

    def step(later_advantage: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, discount = now
        advantage = delta + discount * args.gae_lambda * later_advantage
        return advantage, advantage

    _, advantages = jax.lax.scan(step, jnp.zeros_like(last_value), (delta, discount), reverse=True)
    return advantages


def normalise_advantages(batch: Transition, advantages: Array, games: Array) -> Array:
    """The acting seat's, [steps, games], with mean 0 and standard deviation 1 over the minibatch `games`."""
    advantage = acting(advantages, batch.turn % advantages.shape[2])
    return (advantage - advantage[:, games].mean()) / (advantage[:, games].std() + 1e-8)


def ppo_loss(
    params: Params, network: Network, carry: Carry, batch: Transition, advantage: Array, returns: Array
) -> tuple[Array, dict[str, Array]]:
    """advantage [steps, games] is the acting seat's, normalised; returns [steps, games, seats] are every seat's."""
    args = network.args
    output: Any = network.apply({"params": params}, carry, batch.obs, batch.turn == 0, batch.turn % returns.shape[2])
    log_probs = log_policy(output.logits, batch.legal)

    # Only the acting seat counts: waiting seats would shrink the actor loss by the number of players (Appendix B).
    log_ratio = chosen(log_probs, batch.action) - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -jnp.minimum(ratio * advantage, clipped_ratio * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    clipped_value = batch.value + jnp.clip(output.value - batch.value, -args.clip_coef, args.clip_coef)
    value_loss = 0.5 * jnp.maximum((output.value - returns) ** 2, (clipped_value - returns) ** 2).mean()

    stats = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}  # logged under losses/
    stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
    stats["clipfrac"] = (ratio != clipped_ratio).mean()
    loss = policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss
    return loss, stats


def minibatch_gradient(
    params: Params, network: Network, carry: Carry, batch: Transition, advantages: Array, games: Array
) -> tuple[Params, dict[str, Array]]:
    """The gradient on the given games, replayed from the carry that the rollout began with."""
    advantage = normalise_advantages(batch, advantages, games)
    returns = advantages + batch.value

    # A few games at a time fit a CPU's cache. All games have equally many acting steps, so the mean is the same.
    most = network.args.games_per_pass or (CPU_GAMES_PER_PASS if jax.default_backend() == "cpu" else len(games))
    size = max(size for size in range(1, len(games) + 1) if size <= most and len(games) % size == 0)
    passes = games.reshape(-1, size)

    def add(total: Params, some: Array) -> tuple[Params, dict[str, Array]]:
        their_carry = jax.tree.map(lambda x: x[some], carry)
        their_steps = jax.tree.map(lambda x: x[:, some], (batch, advantage, returns))
        grads, stats = jax.grad(ppo_loss, has_aux=True)(params, network, their_carry, *their_steps)
        return jax.tree.map(lambda total, grad: total + grad / len(passes), total, grads), stats

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), passes)


@partial(jax.jit, static_argnames="env", donate_argnames="state")
def update(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
    """One rollout, its advantages and all epochs."""
    network = Network(env, args)
    first_carry = state.carry
    state, batch = rollout(env, args, state)
    turn = state.games.state.step
    last_obs = inputs(env, args, state.games.obs, turn)
    advantages = gae(args, batch, forward(network, state.params, state.carry, last_obs, turn).value)

    def step(learner: tuple[Params, OptState], games: Array) -> tuple[tuple[Params, OptState], dict[str, Array]]:
        params, adam = learner
        grads, stats = minibatch_gradient(params, network, first_carry, batch, advantages, games)
        clipped, _ = optax.clip_by_global_norm(args.max_grad_norm).update(grads, optax.EmptyState())
        direction, adam = ADAM.update(clipped, adam)
        if args.muon:
            direction = jax.tree.map_with_path(partial(muon, args.muon), direction, optax.tree.get(adam, "mu"), clipped)
        params = jax.tree.map(lambda param, direction: param - args.learning_rate * direction, params, direction)
        return (params, adam), stats | {"grad_norm": optax.tree.norm(grads)}

    key, shuffle_key = jax.random.split(state.key)
    epochs = jnp.tile(jnp.arange(args.num_envs), (args.update_epochs, 1))
    epochs = jax.random.permutation(shuffle_key, epochs, axis=1, independent=True)
    minibatches = epochs.reshape(args.update_epochs * args.num_minibatches, -1)  # All seats of a game stay together.
    (params, adam), stats = jax.lax.scan(step, (state.params, state.adam), minibatches)

    metrics = {f"losses/{name}": values.mean() for name, values in stats.items()} | rollout_metrics(env, batch)
    metrics["losses/explained_variance"] = 1 - advantages.var() / ((advantages + batch.value).var() + 1e-8)
    metrics["losses/param_norm"] = optax.tree.norm(params)
    return state._replace(params=params, adam=adam, key=key), metrics


def at_update(args: Args, number: int) -> Args:
    """The schedules: the flags as they stand at an update, counted from 1."""
    remaining = 1 - (number - 1) / args.num_updates
    if args.anneal_lr:
        args = replace(args, learning_rate=args.learning_rate * remaining)
    if args.final_ent_coef is not None:
        args = replace(args, ent_coef=args.final_ent_coef + (args.ent_coef - args.final_ent_coef) * remaining)
    if args.bomb_warmup:
        warmth = min(max(2 * number * args.batch_size / args.bomb_warmup - 1, 0.0), 1.0)
        args = replace(args, bomb_weight=warmth * (1.0 if args.bomb_weight is None else args.bomb_weight))
    return args


# Logging


def rollout_metrics(env: HanabiEnv, batch: Transition) -> dict[str, Array]:
    kind = batch.action // env.hand_size  # 0 discards, 1 plays, and the rest hint
    lives = read_obs(env, batch.obs[:, :, 0]).lives.sum(-1)
    bombed = (kind == 1) & (batch.reward <= 0) & (lives == 1)
    return {
        "charts/episodic_return": batch.score.mean(where=batch.done),
        "charts/episodic_length": (batch.turn + 1).mean(where=batch.done),
        "charts/episodic_bombed": bombed.mean(where=batch.done),
        "charts/episodes": batch.done.sum(),
        "charts/discards": (kind == 0).mean(),
        "charts/plays": (kind == 1).mean(),
        "charts/hints": (kind > 1).mean(),
    }


def init_wandb(args: Args, folder: Path, group: str, run_id: str) -> Any:
    import wandb

    tracked = wandb.init(
        entity=args.wandb_entity,
        project=args.wandb_project_name,
        group=group,
        name=f"{group}_seed{args.seed}",
        job_type=Path(__file__).stem,
        config=asdict(args),
        dir=folder,
        id=run_id,
        resume="allow",
    )
    tracked.define_metric("*", step_metric="global_step")  # log(step=...) would drop a resumed run's lines.
    return tracked


def log(args: Args, run: Run, number: int, metrics: dict[str, Array]) -> None:
    """A row for metrics.jsonl and for wandb, and now and then a line of progress."""
    metrics = jax.device_get(metrics)
    if not metrics["charts/episodes"]:  # No game ended in this rollout.
        metrics = {name: x for name, x in metrics.items() if "episodic" not in name}
    row: dict[str, float] = {"global_step": run.step, "charts/SPS": round(run.speed)}
    now = at_update(args, number)
    row |= {"charts/learning_rate": now.learning_rate, "charts/ent_coef": now.ent_coef}
    row["charts/bomb_weight"] = 1.0 if now.bomb_weight is None else now.bomb_weight
    row |= {name: x.item() for name, x in metrics.items()}
    run.write(row)
    if args.track:
        run.wandb.log(row)

    if run.progress_is_due():
        scores = f"score {run.latest.get('charts/episodic_return', 0):.2f}"
        if "charts/greedy_return" in run.latest:
            scores += f", greedy {run.latest['charts/greedy_return']:.2f}"
        left = tqdm.format_interval((args.total_timesteps - run.step) / run.speed)
        say(f"step {run.step:,}: {scores}, {run.speed:,.0f} steps/s, {left} left")


# Training


def training_loop(args: Args, run: Run) -> None:
    env = make_env(args)
    state = run.restore(env, init_state(env, args))
    train_step = update.lower(env, at_update(args, 1), state).compile()

    for number in run.updates():  # from the last save on
        state, metrics = train_step(at_update(args, number), state)  # rollout, advantages, epochs
        if number % args.eval_every == 0 or number == args.num_updates:
            metrics["charts/greedy_return"] = run.greedy_return(state.params)  # by make_policy, as xp_eval.py plays
        log(args, run, number, metrics)
        run.save_if_due(state)


def main() -> None:
    args = parse_flags(Args)
    with open_run(args, init_wandb) as run:  # the folder, its lock, and the signals that ask to stop
        training_loop(args, run)


if __name__ == "__main__":
    main()
