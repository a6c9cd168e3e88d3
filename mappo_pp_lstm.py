"""PPO with the public-private LSTM for Hanabi: "MAPPO PP" and "IPPO PP" in Table 1 of arXiv 2511.22581.

The paper reports 24.49 in self-play and 24.47 in cross-play for two players, with the defaults below.

    python mappo_pp_lstm.py --preset laptop --seed 1
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import math
import os
import re
import select
import shutil
import signal
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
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
from optax import OptState, Params
from tqdm import tqdm

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv, State

MINI: dict[str, Any] = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2)
MINI |= dict(hidden_size=64, num_envs=256, num_steps=32, update_epochs=2, learning_rate=3e-3, total_timesteps=5e6)
LAPTOP: dict[str, Any] = dict(hidden_size=128, num_envs=128, num_steps=16, update_epochs=1, num_minibatches=2)
LAPTOP |= dict(total_timesteps=3e6, learning_rate=3e-3, gamma=0.99, gae_lambda=0.6, ent_coef=0.25)
LAPTOP |= dict(card_features=True, bomb_warmup=2.4e6)
PRESETS = {"paper": {}, "laptop": LAPTOP, "mini": MINI}


class WithPresets(type):
    def __call__(cls, *values: object, **flags: Any) -> Any:
        flags |= zip(cls.__annotations__, values, strict=False)
        warm = dict(bomb_warmup=0) if flags.get("init_from") else {}  # A trained policy has had its warm-up.
        return super().__call__(**PRESETS[flags.get("preset", "paper")] | warm | flags)


@dataclass(frozen=True)
class Args(metaclass=WithPresets):
    """Train one seed. The defaults are the paper's. The same command again resumes the run."""

    preset: Literal["paper", "laptop", "mini"] = "paper"
    """sets the defaults: laptop learns standard Hanabi in minutes, and mini is a small game"""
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
    critic: Literal["central", "local"] = "central"
    """central (MAPPO) also sees the seat's own hand; local (IPPO) sees what the actor sees"""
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

    _: KW_ONLY  # Additions to the paper. Left at its default, a flag below changes no run's folder or group.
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

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        return int(self.total_timesteps) // self.batch_size


GAME = ["num_players", "num_colors", "cards_per_rank", "hand_size", "max_info_tokens", "max_life_tokens"]
SHAPE = [*GAME, "hidden_size", "card_features", "hint_features", "critic"]  # what --init-from must agree on
# Every other flag is a setting: runs are seeds of one experiment if their settings are equal.
NOT_SETTINGS = ["preset", "seed", "exp_name", "run_dir", "save_minutes", "num_snapshots", "resume_anyway", "eval_every"]
NOT_SETTINGS += ["games_per_pass", "track", "wandb_project_name", "wandb_entity"]
# Under jit these are traced, so one compiled program serves all their values. The other flags are constants.
COEFS = ["learning_rate", "gamma", "gae_lambda", "clip_coef", "ent_coef", "vf_coef", "max_grad_norm", "bomb_weight"]
jax.tree_util.register_dataclass(Args, COEFS, [field.name for field in fields(Args) if field.name not in COEFS])


# The game


class Games(NamedTuple):
    state: State  # JaxMARL's, [games, ...]
    obs: Array  # [games, seats, obs_size]


def make_env(args: Args) -> HanabiEnv:
    # The import is slow and takes the GPU, so it waits until here. It also prints, and resets both streams.
    with mock.patch.multiple(sys, stdout=None, __stdout__=None, stderr=sys.stderr):
        from jaxmarl.environments.hanabi.hanabi import HanabiEnv
    game = {name: getattr(args, name) for name in GAME}
    players, cards = game.pop("num_players"), game.pop("cards_per_rank")
    return HanabiEnv(players, num_ranks=len(cards), num_cards_of_rank=np.array(cards), **game)


def deal(env: HanabiEnv, key: Array, count: int) -> State:
    decks = env.get_full_deck()[jax.random.bits(key, (count, env.deck_size)).argsort()]
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), jax.vmap(env.reset_game_from_deck)(decks))  # no weak types


def redeal(env: HanabiEnv, key: Array, state: State) -> State:
    """Replace the finished games. A CPU is fastest dealing a few at a time; a GPU deals the same ones with no loop."""
    size, few = len(state.terminal), math.ceil(len(state.terminal) / 16)

    def replace_some(loop: tuple[Array, State]) -> tuple[Array, State]:
        (key, deal_key), state = jax.random.split(loop[0]), loop[1]
        (index,) = jnp.nonzero(state.terminal, size=few, fill_value=size)
        fresh = deal(env, deal_key, few)
        return key, jax.tree.map(lambda x, new: x.at[index].set(new, mode="drop"), state, fresh)

    if jax.default_backend() == "cpu":  # On a GPU each test of this loop would wait for the host.
        return jax.lax.while_loop(lambda loop: loop[1].terminal.any(), replace_some, (key, state))[1]
    keys: Array = jax.lax.scan(lambda key, _: tuple(jax.random.split(key)), key, length=16, unroll=True)[1]
    fresh, index = jax.vmap(lambda key: deal(env, key, few))(keys), divmod(state.terminal.cumsum() - 1, few)
    return jax.tree.map(lambda x, new: jax.vmap(jnp.where)(state.terminal, new[index], x), state, fresh)


def observe(env: HanabiEnv, state: State, previous: State, action: Array) -> Games:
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


def legal_moves(env: HanabiEnv, state: State) -> Array:
    """[games, num_actions], of the acting seat. The others can only pass, which is the last action."""
    return jnp.greater(sum(jax.vmap(env.get_legal_moves)(state).values()), 0).at[:, -1].set(False)


def acting(x: Array, seat: Array) -> Array:
    """The acting seat's part: [steps, games, seats, ...] -> [steps, games, ...]."""
    seat = seat.reshape(seat.shape + (1,) * (x.ndim - 3))
    return jax.lax.select_n(jnp.broadcast_to(seat, x[:, :, 0].shape), *jnp.unstack(x, axis=2))


def card_features(env: HanabiEnv, obs: Array, with_hints: bool = True) -> Array:
    """Not in the paper: what a seat can work out about the cards from its observation, [..., obs_size] -> [..., n]."""
    colors, ranks, hand, slots = env.num_colors, env.num_ranks, env.hand_size, env.num_agents * env.hand_size
    x, cards, copies = obs.reshape(-1, env.obs_size), colors * ranks, np.tile(env.num_cards_of_rank, colors)
    rows, (color, rank) = len(x), np.divmod(np.arange(cards), ranks)
    held = x[:, : (slots - hand) * cards].reshape(rows, -1, cards)  # the partners' slots
    belief = x[:, -env.v0_belief_n_feats :].reshape(rows, slots, -1)[..., :cards]  # every slot's, own first
    fireworks = x[:, env.hands_n_feats + env.deck_size - slots :][:, :cards]
    discards = x[:, env.hands_n_feats + env.board_n_feats :][:, : env.deck_size]
    away = rank - fireworks @ ((color[:, None] == color) * (rank[:, None] + 1))  # from being playable, [rows, cards]
    left = copies - discards @ np.repeat(np.eye(cards), copies, 0) - (away < 0)

    own = (belief[:, :hand] > 0) * (left - held.sum(1))[:, None]
    views = jnp.concatenate([own / jnp.maximum(own.sum(-1, keepdims=True), 1), belief[:, hand:], held], 1)
    kinds = jnp.stack([away == 0, away < 0, (away >= 0) & (left == 1), away == 1], 1)  # playable, played, last, next
    chances = jnp.einsum("nkc,nvc->nkv", kinds.astype(float), views, precision="highest")
    certain = chances[:, :2, :slots] > 0.9999

    touched = (held @ np.hstack([np.eye(colors)[color], np.eye(ranks)[rank]])).reshape(rows, -1, hand, colors + ranks)
    good, newness = touched * chances[:, 0, slots:].reshape(rows, -1, hand, 1), np.arange(1, hand + 1)[:, None]
    hints = (good * newness).max(2) > ((touched - good) * newness).max(2), good.sum(2)  # newest is playable; how many
    parts = chances, certain, *hints * with_hints
    return 2 * jnp.concatenate([part.reshape(*obs.shape[:-1], -1) for part in parts], -1)


def inputs(env: HanabiEnv, args: Args, obs: Array, turn: Array) -> Array:
    """What the network is given: obs [games, seats, obs_size], turn [games] -> [games, seats, input_size]."""
    if args.card_features:
        obs = jnp.concatenate([obs, card_features(env, obs, args.hint_features)], -1)
    return obs.astype(args.dtype)


# The network

Carry = Sequence[tuple[Array, ...]]  # each LSTM layer's (c, h), [games, seats, width]
CPU_GAMES_PER_PASS = 64


def product(x: Array, kernel: Array) -> Array:
    """x @ kernel, summed in float32."""
    return jnp.dot(x.reshape(-1, len(kernel)), kernel, preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def dense(x: Array, size: int, name: str, dtype: str = "float32", gain: float = 2**0.5, init: Any = None) -> Array:
    dot = None if dtype == "float32" else lambda x, kernel, *_, **__: product(x, kernel)
    init = init or nn.initializers.orthogonal(gain)
    layer = nn.Dense(size, dtype=dtype, kernel_init=init, dot_general=dot, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], size)  # Flat, the gradient needs no transposes.


def lstm_layer(kernel: Array, first: Array, carry: tuple[Array, ...], gates: Array) -> tuple[Any, Array]:
    """gates [steps, games, seats, 4 x width] are the inputs' share -> (carry, outputs), and the h that steps read."""

    def step(carry: tuple[Array, ...], turn: tuple[Array, Array]) -> tuple[tuple[Array, ...], Any]:
        first, gates = turn
        c, read = (jnp.where(first[:, None, None], 0, part) for part in carry)  # A new game: forget.
        i, f, g, o = jnp.split(gates + product(read.astype(kernel.dtype), kernel), 4, -1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (c, h), (h, read)

    carry, (outputs, read) = jax.lax.scan(step, carry, (first, gates))
    return (carry, outputs), read


class LSTM(nn.Module):
    """Two layers over whole sequences. The four gates are one product; the inputs' covers all steps at once."""

    dtype: str

    @nn.compact
    def __call__(self, carry: Carry, x: Array, first: Array) -> tuple[Carry, Array]:
        size, carry = x.shape[-1], list(carry)

        def orthogonal_gates(key: Array, *_: object) -> Array:
            # Not vmap: two batched QR factorisations at once can deadlock JAX on a CPU with few cores.
            gates = jax.lax.map(lambda key: nn.initializers.orthogonal()(key, (size, size)), jax.random.split(key, 4))
            return jnp.hstack(gates)

        for layer in range(2):
            gates = dense(x, 4 * size, f"input{layer}", self.dtype, init=orthogonal_gates)
            kernel = self.param(f"memory{layer}", orthogonal_gates).astype(self.dtype)
            (carry[layer], x), _ = lstm_layer(kernel, first, carry[layer], gates)
        return carry, x


class Network(nn.Module):
    """An LSTM on the public observation, times an MLP on the private one for each head (Figure 5)."""

    env: HanabiEnv
    args: Args

    @nn.nowrap
    def initial_carry(self, games: int, seats: int) -> Carry:
        return [tuple(jnp.zeros((games, seats, self.args.hidden_size)) for _ in "ch") for _ in range(2)]

    @nn.compact
    def __call__(self, carry: Carry, obs: Array, first: Array, seat: Array) -> tuple[Carry, Array, Array]:
        """obs [steps, games, seats, input_size] -> carry, the acting seat's logits, every seat's value."""
        env, args = self.env, self.args

        def mlp(x: Array, name: str) -> Array:
            for layer in range(3):
                x = nn.relu(dense(x, args.hidden_size, f"{name}{layer}", args.dtype))
            return x

        # An observation begins with the other seats' hands, the next seat's first. The rest is public,
        # up to the card features.
        hand = env.hand_size * env.num_colors * env.num_ranks
        public = obs[..., (env.num_agents - 1) * hand : env.obs_size]
        x = nn.relu(dense(public, args.hidden_size, "embed", args.dtype))
        carry, x = LSTM(args.dtype, name="lstm")(carry, x, first)
        logits = dense(acting(x, seat) * mlp(acting(obs, seat), "actor"), int(env.num_moves), "actor", gain=0.01)
        if args.critic == "central":
            own_hand = jnp.roll(obs[..., :hand], 1, axis=2)  # as the seat before sees it
            obs = jnp.concatenate([own_hand, obs], -1)
        return carry, logits, dense(x * mlp(obs, "critic"), 1, "critic", gain=1)[..., 0]


def forward(network: Network, params: Params, carry: Carry, obs: Array, turn: Array) -> tuple[Carry, Array, Array]:
    """The network on a single turn of each game: obs [games, seats, input_size], turn [games]."""
    outputs: Any = network.apply({"params": params}, carry, obs[None], turn[None] == 0, turn[None] % obs.shape[1])
    return outputs[0], outputs[1][0], outputs[2][0]


def log_policy(logits: Array, legal: Array) -> Array:
    return nn.log_softmax(jnp.where(legal, logits, -1e9))  # With -inf, the entropy would be NaN.


def make_policy(env: HanabiEnv, args: dict[str, Any]) -> tuple[Callable[[int], Carry], Callable]:
    """One seat's policy, as xp_eval.py asks for it. It plays in float32 however it was trained."""
    network = Network(env, replace(Args(**args), dtype="float32"))

    def apply(params: Params, carry: Carry, obs: Array, legal: Array) -> tuple[Carry, Array]:
        turn = jnp.ones(len(obs), int)
        return forward(network, params, carry, inputs(env, network.args, obs[:, None], turn), turn)[:2]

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
    network, games = Network(env, args), new_games(env, deal_key, args.num_envs)

    @jax.jit
    def init(key: Array, games: Games) -> tuple[Params, OptState, Carry]:
        carry, turn = network.initial_carry(args.num_envs, args.num_players), games.state.step[None]
        params = network.init(key, carry, inputs(env, args, games.obs, turn[0])[None], turn == 0, turn)["params"]
        return params, ADAM.init(params), carry

    params, adam, carry = init(params_key, games)
    return TrainState(params, adam, games, carry, key)


def rollout(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, Transition]:
    def step(state: TrainState, _: None) -> tuple[TrainState, Transition]:
        key, action_key, deal_key = jax.random.split(state.key, 3)
        game, obs = state.games.state, inputs(env, args, state.games.obs, state.games.state.step)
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
    if args.bomb_weight is not None:  # Only a bomb-out's reward is negative.
        batch = batch._replace(reward=jnp.where(batch.reward < 0, args.bomb_weight * batch.reward, batch.reward))
    delta = batch.reward[..., None] + discount * jnp.concatenate([batch.value[1:], last_value[None]]) - batch.value

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = now[0] + now[1] * args.gae_lambda * later
        return advantage, advantage

    return jax.lax.scan(step, jnp.zeros_like(last_value), (delta, discount), reverse=True)[1]


def normalise_advantages(batch: Transition, advantages: Array, games: Array) -> Array:
    """The acting seat's, [steps, games], with mean 0 and standard deviation 1 over the minibatch `games`."""
    advantage = acting(advantages, batch.turn % advantages.shape[2])
    return (advantage - advantage[:, games].mean()) / (advantage[:, games].std() + 1e-8)


def ppo_loss(
    params: Params, network: Network, carry: Carry, batch: Transition, advantage: Array, returns: Array
) -> tuple[Array, dict[str, Array]]:
    """advantage [steps, games] is the acting seat's, normalised; returns [steps, games, seats] are every seat's."""
    args = network.args
    outputs: Any = network.apply({"params": params}, carry, batch.obs, batch.turn == 0, batch.turn % returns.shape[2])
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
    params: Params, network: Network, carry: Carry, batch: Transition, advantages: Array, games: Array
) -> tuple[Params, dict[str, Array]]:
    """The gradient on the given games, replayed from the carry that the rollout began with."""
    sequences = batch, normalise_advantages(batch, advantages, games), advantages + batch.value

    # A few games at a time fit a CPU's cache. All games have equally many acting steps, so the mean is the same.
    most = network.args.games_per_pass or (CPU_GAMES_PER_PASS if jax.default_backend() == "cpu" else len(games))
    passes = games.reshape(-1, max(size for size in range(1, len(games) + 1)[:most] if len(games) % size == 0))

    def add(total: Params, some: Array) -> tuple[Params, dict[str, Array]]:
        part = jax.tree.map(lambda x: x[some], carry), *jax.tree.map(lambda x: x[:, some], sequences)
        grads, stats = jax.grad(ppo_loss, has_aux=True)(params, network, *part)
        return jax.tree.map(lambda total, grad: total + grad / len(passes), total, grads), stats

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), passes)


def muon(scale: float, path: jax.tree_util.KeyPath, adam: Array, momentum: Array, grad: Array) -> Array:
    """Not in the paper: for a hidden layer, Nesterov's momentum with its singular values brought near 1."""
    if adam.ndim < 2 or path[0].key in ("actor", "critic"):
        return adam
    x = (0.9 * momentum + 0.1 * grad).T
    x /= jnp.linalg.norm(x) + 1e-9
    for _ in range(5):  # Newton-Schulz
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return scale * x.T


def rollout_metrics(env: HanabiEnv, batch: Transition) -> dict[str, Array]:
    kind, lives = batch.action // env.hand_size, batch.obs[:, :, 0, : env.hands_n_feats + env.board_n_feats]
    bombed = (kind == 1) & (batch.reward <= 0) & (lives[..., -env.max_life_tokens :].sum(-1) == 1)
    ended = dict(episodic_return=batch.score, episodic_length=batch.turn + 1, episodic_bombed=bombed)
    charts = {name: x.mean(where=batch.done) for name, x in ended.items()} | dict(episodes=batch.done.sum())
    charts |= dict(discards=(kind == 0).mean(), plays=(kind == 1).mean(), hints=(kind > 1).mean())
    return {f"charts/{name}": x for name, x in charts.items()}


@partial(jax.jit, static_argnames="env", donate_argnames="state")
def update(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
    """One rollout, its advantages and all epochs."""
    network, first_carry = Network(env, args), state.carry
    state, batch = rollout(env, args, state)
    turn = state.games.state.step
    _, _, last_value = forward(network, state.params, state.carry, inputs(env, args, state.games.obs, turn), turn)
    advantages = gae(args, batch, last_value)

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


@partial(jax.jit, static_argnames="env")
def greedy_return(env: HanabiEnv, args: Args, params: Params, games: Games) -> Array:
    """The mean self-play score when every seat takes its likeliest move, as in the paper's evaluation."""

    def step(loop: tuple[Games, Carry, Array, Array]) -> tuple[Games, Carry, Array, Array]:
        games, carry, alive, score = loop
        obs = inputs(env, args, games.obs, games.state.step)
        carry, logits, _ = forward(Network(env, args), params, carry, obs, games.state.step)
        action = log_policy(logits, legal_moves(env, games.state)).argmax(-1)
        games, reward, done = step_games(env, games, action, None)
        return games, carry, alive & ~done, score + jnp.where(alive, reward, 0)

    size = len(games.obs)
    start = games, Network(env, args).initial_carry(size, args.num_players), jnp.ones(size, bool), jnp.zeros(size)
    return jax.lax.while_loop(lambda loop: loop[2].any(), step, start)[3].mean()


def at_update(args: Args, number: int) -> Args:
    """The schedules: the flags as they stand at an update, counted from 1."""
    if args.bomb_warmup:
        warmth = min(max(2 * number * args.batch_size / args.bomb_warmup - 1, 0.0), 1.0)
        args = replace(args, bomb_weight=warmth * (1.0 if args.bomb_weight is None else args.bomb_weight))
    remaining = 1 - (number - 1) / args.num_updates
    if args.final_ent_coef is not None:
        args = replace(args, ent_coef=args.final_ent_coef + (args.ent_coef - args.final_ent_coef) * remaining)
    return replace(args, learning_rate=args.learning_rate * remaining) if args.anneal_lr else args


def train(args: Args, folder: Path, meta: dict[str, Any], run: Any) -> int:
    """-> the exit code. `meta` says at which step to begin, and `run` is wandb's, or None."""
    env = make_env(args)
    state = init_state(env, args)
    if meta["step"]:
        state = restore(folder / "resume.safetensors", state)
    elif args.init_from:
        state = state._replace(params=inherited(args, state.params))
    eval_games = new_games(env, jax.random.PRNGKey(0), args.num_envs)
    train_step = update.lower(env, at_update(args, 1), state).compile()
    evaluate = greedy_return.lower(env, args, state.params, eval_games).compile()
    logbook = Logbook(env, args, folder, meta, run)

    for number in range(meta["step"] // args.batch_size + 1, args.num_updates + 1):
        state, metrics = train_step(at_update(args, number), state)  # rollout, advantages, epochs
        if number % args.eval_every == 0 or number == args.num_updates:
            metrics["charts/greedy_return"] = evaluate(args, state.params, eval_games)
        logbook.log(number, metrics)
        if logbook.save_if_due(number, state) == "stop":
            break
    return logbook.close(state)


# Flags, saving and logging. The algorithm ends here.

FORMAT = 1
SCRIPT, SOURCE = Path(__file__).stem, Path(__file__).read_text(encoding="utf-8")
# SEAL is the hash of the rest of this file as released. Unedited releases count as the first, and so share their runs.
FIRST_RELEASE, SEAL = "c158d5a23bc63d3862694b66f24b36a26f294ce515c8f9e7cb3c0268f57ad05e", "ab84898e8532757e"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"error: {message}")


def say(text: str, stream: int = 1) -> None:
    """Like print, but output that is closed, full or not being read holds nothing up."""
    with contextlib.suppress(OSError):
        if select.select([], [stream], [], 1)[1]:
            os.write(stream, os.fsencode(text + "\n"))


def parse_args(argv: list[str]) -> Args:
    # wandb sweeps write --track=True, --anneal_lr=False and --cards_per_rank=[3, 2, 1].
    argv = [re.sub(r"^--([\w-]+)=False$", r"--no-\1", re.sub(r"^(--[\w-]+)=True$", r"\1", word)) for word in argv]
    argv = [x for w in argv for x in (re.findall(r"[^][=, ]+", w) if re.match(r"--cards.per.rank=\[", w) else [w])]
    presets = re.findall(rf"(?:^| )--preset[ =]({'|'.join(PRESETS)})\b", " ".join(argv))
    args = tyro.cli(Args, args=argv, default=Args(*presets[-1:]))
    if args.init_from:  # which changes the defaults
        args = tyro.cli(Args, args=argv, default=Args(*presets[-1:], init_from=args.init_from))
    if args.hand_size is None:
        args = replace(args, hand_size=5 if args.num_players < 4 else 4)

    limits: dict[str, tuple[float, float]] = dict.fromkeys([*GAME, "update_epochs"], (1, 1000))
    limits |= dict.fromkeys(["num_envs", "num_steps", "num_minibatches"], (1, 2**20))
    limits |= dict.fromkeys([*COEFS, "final_ent_coef", "muon", "save_minutes", "num_snapshots"], (0, 10**9))
    limits |= dict(gamma=(0, 1), gae_lambda=(0, 1), num_players=(2, 5), num_colors=(1, 6), seed=(0, 2**32 - 1))
    limits |= dict(clip_coef=(1e-9, 10**9), max_grad_norm=(1e-9, 10**9), total_timesteps=(1, 1e18))
    limits |= dict(hidden_size=(1, 2**14), eval_every=(1, 10**9), games_per_pass=(1, 10**9), bomb_warmup=(0, 1e18))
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
    require(args.card_features or args.hint_features, "--no-hint-features needs --card-features")
    require(re.fullmatch(r"[^/\\]{1,80}", args.exp_name), "--exp-name must be 1 to 80 characters with no slash")
    return args


def read_meta(path: Path, way_out: str) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            meta = json.loads(file.metadata()["hanabi_xp"])
        require(meta["format"] <= FORMAT, f"{path} has a newer format than this script: upgrade, or {way_out}")
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        sys.exit(f"error: {path} is missing, damaged or no save of a trainer ({error}): restore it, or {way_out}")
    return meta | {"args": describe(Args())["args"] | meta["args"]}  # A flag added since was at its default.


def parent_file(args: Args) -> Path:
    path = Path(str(args.init_from).replace("{seed}", str(args.seed))).expanduser()
    return path / "policy.safetensors" if path.is_dir() else path


def changes(old: dict[str, Any], new: dict[str, Any], names: Sequence[str]) -> str:
    return ", ".join(f"{flag(name)} {old.get(name)} (now {new[name]})" for name in names if old.get(name) != new[name])


def describe(args: Args) -> dict[str, Any]:
    """What every saved file says of its run."""
    flags = json.loads(json.dumps(asdict(args)))
    unused = [field.name for field in fields(args) if field.kw_only and getattr(args, field.name) == field.default]
    settings = {name: value for name, value in flags.items() if name not in NOT_SETTINGS + unused}
    parent = read_meta(parent_file(args), "choose another --init-from") if args.init_from else {}
    if parent:  # The setting is the parent's experiment and not its file, so that seeds stay one group.
        unfit = changes(parent["args"], flags, [name for name in SHAPE if name in flags])
        require(not unfit, f"--init-from {parent_file(args)} has {unfit}: use those flags")
        settings["init_from"] = f"{parent['group']}@{parent['step']}"
    texts = json.dumps([SCRIPT, settings], sort_keys=True), SOURCE, SOURCE.replace(SEAL, "")
    digest, source_hash, seal = (hashlib.sha256(text.encode()).hexdigest() for text in texts)
    size = f"{args.num_players}p{args.num_colors}c_w{args.hidden_size}"
    group = f"{args.exp_name}_{size}_ent{args.ent_coef:g}_lam{args.gae_lambda:g}_{digest[:8]}"
    meta = dict(format=FORMAT, script=SCRIPT, args=flags, settings=settings, game={name: flags[name] for name in GAME})
    meta |= dict(group=group, versions={name: version(name) for name in ("jax", "flax", "optax", "jaxmarl")})
    lineage = FIRST_RELEASE if seal.startswith(SEAL) else source_hash
    meta |= dict(parent_seed=parent["args"]["seed"]) if parent else {}
    return meta | dict(source=SOURCE, source_hash=source_hash, lineage=lineage)


def flatten(tree: object) -> dict[str, Array]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


def save(path: Path, tree: object, meta: dict[str, Any]) -> None:
    """A crash at any instant leaves the old file or the new one."""
    tensors = {name: np.asarray(x, order="C") for name, x in flatten(tree).items()}
    path.parent.mkdir(exist_ok=True)
    with open(path.with_suffix(".tmp"), "wb") as file:
        file.write(safetensors.numpy.save(tensors, {"hanabi_xp": json.dumps(meta)}))
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def restore(path: Path, like: Any, way_out: str = "choose another --run-dir") -> Any:
    saved = {name: x for name, x in safetensors.numpy.load_file(path).items() if not name.startswith("probe/")}
    differ = sorted({(k, x.shape) for k, x in saved.items()} ^ {(k, x.shape) for k, x in flatten(like).items()})
    require(not differ, f"{path} does not fit {SCRIPT}.py, at {differ[:1]}: {way_out}")
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.array(saved[name]) for name in flatten(like)])


def inherited(args: Args, like: Params) -> Params:
    return restore(parent_file(args), {"params": like}, "--init-from needs a policy of the same network")["params"]


@partial(jax.jit, static_argnames="apply")
def probe(apply: Callable, params: Params, carry: Carry, obs: Array, legal: Array) -> dict[str, Array]:
    """A few short sequences with the policy's answers, so that a loader can tell that it runs the same network."""
    with jax.default_matmul_precision("highest"):
        _, logits = jax.lax.scan(lambda carry, turn: apply(params, carry, *turn), carry, (obs, legal))
    return {"obs": obs, "legal": legal, "log_probs": log_policy(logits, legal)}


def last_save(folder: Path, args: Args, meta: dict[str, Any]) -> dict[str, Any] | None:
    """The metadata of the save to resume from. Exits if the folder is not this run's, or if the run is finished."""
    saves, elsewhere = {}, "choose another --run-dir"
    for path in [*folder.glob("resume.safetensors"), *folder.glob("policy.safetensors")]:
        try:
            saves[path.stem] = saved = read_meta(path, elsewhere)
        except SystemExit as error:
            if saves and isinstance(error.__context__, safetensors.SafetensorError):
                continue  # The resume file is whole, and the policy will be written again from it.
            raise
        require(saved["script"] == SCRIPT, f"{folder} holds a run of {saved['script']}.py: {elsewhere}")
        free = NOT_SETTINGS + ["total_timesteps"] * (saved["args"]["total_timesteps"] < args.total_timesteps)
        differ = changes(saved["args"], meta["args"], [k for k in meta["args"] if k == "seed" or k not in free])
        require(not differ, f"{folder} holds a run with {differ}: use those flags, or {elsewhere}")
    if latest := saves.get("resume") or saves.get("policy"):
        edited = f"{SCRIPT}.py was edited since {folder} was saved: pass --resume-anyway to go on, or {elsewhere}"
        require(args.resume_anyway or latest.get("lineage", latest["source_hash"]) == meta["lineage"], edited)
    if saves.get("policy", {}).get("finished") and saves["policy"]["step"] == args.num_updates * args.batch_size:
        print(f"{folder} is finished: nothing to do. To train on, give it as --run-dir and raise --total-timesteps.")
        if args.track and "WANDB_SWEEP_ID" in os.environ and (run := start_wandb(args, folder, saves["policy"])):
            run.finish()  # The sweep's cell now has the scores.
        sys.exit(0)
    log = folder / "metrics.jsonl"  # A run that died before its first save left one line at most.
    used = saves or (log.exists() and log.read_bytes().count(b"\n") > 1)
    require("resume" in saves or not used, f"{folder} holds a run but no resume.safetensors: {elsewhere}")
    return saves.get("resume")


def take_up(folder: Path, args: Args, meta: dict[str, Any]) -> dict[str, Any]:
    """`meta`, with where the run stands."""
    if not (saved := last_save(folder, args, meta)):
        for other in {*Path("runs").glob(f"{glob.escape(meta['group'][:-8])}*/seed{args.seed}")} - {folder}:
            with contextlib.suppress(SystemExit):
                if not args.run_dir and last_save(other, args, meta):
                    say(f"Starting afresh. To train on from a shorter run, give --run-dir {other}", 2)
        return meta | dict(step=0, finished=False, log_bytes=0, wandb_id=uuid.uuid4().hex[:12])
    settings = meta["settings"] | {k: x for k, x in saved["settings"].items() if k in ("init_from", "raised_at")}
    finished = saved["step"] == args.num_updates * args.batch_size
    if saved["args"]["total_timesteps"] < args.total_timesteps and not finished:
        (folder / "snapshots").mkdir(exist_ok=True)
        shutil.copy(folder / "policy.safetensors", folder / f"snapshots/{saved['step']}.safetensors")
        if args.anneal_lr or args.final_ent_coef is not None:  # Its schedule jumps, so it is no seed of one long run.
            settings["raised_at"] = [*settings.get("raised_at", []), saved["step"]]
    return meta | {k: saved[k] for k in ("step", "log_bytes", "wandb_id")} | dict(settings=settings, finished=finished)


def start_wandb(args: Args, folder: Path, meta: dict[str, Any]) -> Any:
    """-> wandb's run, or None if it will not start. If it is not the run of the last save, it gets the log so far."""
    import wandb

    names = dict(group=meta["group"], name=f"{meta['group']}_seed{args.seed}", job_type=SCRIPT, config=meta["args"])
    folder = folder.resolve()  # wandb's process may have begun in another working folder.
    for run_id in (meta["wandb_id"], uuid.uuid4().hex[:12]):  # The id of a run deleted on the site is refused.
        try:
            run = wandb.init(args.wandb_entity, args.wandb_project_name, folder, id=run_id, resume="allow", **names)
            run.define_metric("*", step_metric="global_step")  # log(step=...) would drop a resumed run's lines.
            (code := Path(run.dir, "code")).mkdir(exist_ok=True)
            (code / f"{SCRIPT}.py").write_text(meta["source"], encoding="utf-8")
            run.log_code(str(code), exclude_fn=lambda *_: False)
            if run.id != meta["wandb_id"] and meta["step"]:
                for line in (folder / "metrics.jsonl").read_text().splitlines()[: meta["step"] // args.batch_size]:
                    run.log(json.loads(line))
            meta["wandb_id"] = run.id
            return run
        except Exception as error:
            say(f"warning: wandb did not start ({error}). metrics.jsonl has every metric.", 2)


class Logbook:
    """A run's metrics and saves, and the signals that ask it to stop."""

    def __init__(self, env: HanabiEnv, args: Args, folder: Path, meta: dict[str, Any], run: Any) -> None:
        self.args, self.folder, self.meta, self.run, self.signal = args, folder, meta, run, 0
        self.initial_carry, self.apply = make_policy(env, asdict(args))
        self.sample = jax.jit(lambda games: (games.obs[:, 0], legal_moves(env, games.state)))
        self.began_at, self.first_step = time.monotonic(), meta["step"]
        self.printed_at, self.saved_at, self.greedy = -math.inf, -math.inf, ""
        self.file = open(folder / "metrics.jsonl", "ab", buffering=0)
        self.file.truncate(min(meta["log_bytes"], self.file.tell()))  # The updates since the last save are done again.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self.ask_to_stop)

    def ask_to_stop(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        say("\nSaving after this update. Ctrl-C quits at once.", 2)

    def log(self, number: int, metrics: dict[str, Array]) -> None:
        args, step, metrics = self.args, number * self.args.batch_size, jax.device_get(metrics)
        row = {name: x.item() for name, x in metrics.items() if metrics["charts/episodes"] or "episodic" not in name}
        broken, kept = [name for name, x in row.items() if not math.isfinite(x)], self.meta["step"] > 0
        require(not broken, f"{', '.join(broken)} not finite at step {step:,}" + "; the last good save is kept" * kept)
        self.meta |= dict(step=step, finished=number == args.num_updates)
        speed = (step - self.first_step) / (time.monotonic() - self.began_at)
        row = {"global_step": step, "charts/SPS": round(speed)} | row
        row |= {f"charts/{name}": getattr(at_update(args, number), name) for name in ("learning_rate", "ent_coef")}
        self.file.write(json.dumps(row).encode() + b"\n")
        try:
            if self.run:
                self.run.log(row)
        except Exception as error:  # A signal to the whole job also ends wandb's own process.
            self.run = None
            say(f"warning: wandb has stopped ({error}). metrics.jsonl has every metric.", 2)
        if "charts/greedy_return" in row:
            self.greedy = f", greedy {row['charts/greedy_return']:.2f}"
        if time.monotonic() - self.printed_at > 10 or self.meta["finished"]:
            self.printed_at, left = time.monotonic(), tqdm.format_interval((args.total_timesteps - step) / speed)
            score = row.get("charts/episodic_return", 0)
            say(f"step {step:,}: score {score:.2f}{self.greedy}, {speed:,.0f} steps/s, {left} left")

    def save_policy(self, name: str, state: TrainState) -> None:
        obs, legal = (np.resize(x, (4, 4, x.shape[-1])) for x in self.sample(state.games))  # [steps, games, ...]
        answers = probe(self.apply, state.params, self.initial_carry(4), obs, legal)
        save(self.folder / f"{name}.safetensors", {"params": state.params, "probe": answers}, self.meta)

    def save_if_due(self, number: int, state: TrainState) -> Literal["stop", "go on"]:
        args, last = self.args, self.signal or self.meta["finished"]
        if number * args.num_snapshots % args.num_updates < args.num_snapshots:
            self.save_policy(f"snapshots/{self.meta['step']}", state)
        if last or time.monotonic() - self.saved_at >= 60 * args.save_minutes:
            os.fsync(self.file.fileno())
            save(self.folder / "resume.safetensors", state, self.meta | {"log_bytes": self.file.tell()})
            if not last:
                self.save_policy("policy", state)
            self.saved_at = time.monotonic()
        return "stop" if last else "go on"

    def close(self, state: TrainState) -> int:
        self.file.close()
        self.save_policy("policy", state)  # This marks a run as finished, so it comes last.
        if self.meta["finished"]:
            say(f"Finished: {self.folder / 'policy.safetensors'}")
            return 0
        say(f"Stopped and saved at step {self.meta['step']:,}. The same command resumes.", 2)
        return 128 + self.signal


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until the first update there is nothing to save.
    args = parse_args(sys.argv[1:])
    meta, run, code = describe(args), None, 1
    folder = Path(args.run_dir or f"runs/{meta['group']}/seed{args.seed}")
    if args.track:
        import wandb

        try:
            wandb.login(verify=False)
        except wandb.Error as error:
            sys.exit(f"error: --track needs `wandb login`, WANDB_API_KEY or WANDB_MODE=offline. wandb says: {error}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hanabi-xp"
    jax.config.update("jax_compilation_cache_dir", jax.config.values["jax_compilation_cache_dir"] or str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    smaller = "lower --num-envs, --num-steps, --hidden-size or --games-per-pass"
    try:
        last_save(folder, args, meta)  # once before anything is written, and again when the folder is ours
        if jax.default_backend() == "cpu":  # which would swap or be killed, where a GPU reports that it is full
            cards = args.num_steps * args.num_players**2 * (args.hand_size or 0)  # in a game's rollout, and its deck
            cards += args.num_colors * sum(args.cards_per_rank)
            need = 8 * args.num_envs * cards * args.num_colors * len(args.cards_per_rank) + 64 * args.hidden_size**2
            fits = need < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            require(fits, f"this run needs about {need / 1e9:,.0f} GB or more, which this machine lacks: {smaller}")
            if args.total_timesteps * (args.hidden_size + 64) ** 2 > 5e13:  # A CPU does 1e13 to 5e13 a day.
                say("This will take days or more on a CPU. Use a GPU, or try --preset laptop.", 2)
        if args.init_from:
            inherited(args, jax.eval_shape(partial(init_state, make_env(args), args)).params)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock", timeout=0):
            meta = take_up(folder, args, meta)
            resuming = f" Resuming from step {meta['step']:,}." * (meta["step"] > 0)
            say(f"Training in {folder} on {jax.devices()[0].device_kind}.{resuming}")
            run = start_wandb(args, folder, meta) if args.track else None
            code = train(args, folder, meta, run)
    except filelock.Timeout:
        sys.exit(f"error: another process is training in {folder}: wait for it, or choose another --run-dir")
    except jax.errors.JaxRuntimeError as error:
        require(not re.search("(?i)resource.exhausted|out of memory", str(error)), f"out of memory: {smaller}")
        raise
    except OSError as error:
        sys.exit(f"error: cannot use --run-dir {folder} ({error}). Any earlier save is intact: mend that and run again")
    finally:
        with contextlib.suppress(Exception):  # wandb may be gone
            if run and code > 128:
                run.mark_preempting()  # A wandb sweep then takes the run up again.
            if run:
                run.finish(code)
    sys.exit(code)


# Names that earlier programs import. Nothing above uses them, and a copy can drop them.


def product_backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    return jax.vjp(product, *inputs)[1](grad)


def fast_lstm_layer(*inputs: Any) -> tuple[tuple[Array, ...], Array]:
    return lstm_layer(*inputs)[0]


def layer_forward(kernel: Array, first: Array, carry: tuple[Array, ...], gates: Array) -> tuple[Any, Callable]:
    return jax.vjp(lambda *x: fast_lstm_layer(x[0], first, x[2], x[3]), kernel, None, carry, gates)


def layer_backward(saved: Callable, grad: Any) -> tuple[Array, None, tuple[Array, ...], Array]:
    return saved(grad)


if __name__ == "__main__":
    main()
