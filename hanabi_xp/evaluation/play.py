"""Play one seating's games, a batch at a time.

Every game of a batch is on the same turn, so the acting seat is known to Python. The game and each architecture then
compile once, whoever sits together.
"""

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from tqdm import tqdm

from hanabi_xp.errors import UserError, users_code
from hanabi_xp.evaluation.player import PlayerFailed
from hanabi_xp.evaluation.policy import LoadedPolicy, Tree
from hanabi_xp.evaluation.schema import Played, Seats
from hanabi_xp.evaluation.source import seeded
from hanabi_xp.game import HanabiEnv, State, only_pass
from hanabi_xp.training.greedy import choose

MAX_BATCH = 20_000  # games at once. No score depends on it, and more would only take memory.
TIE = 1e-5  # To `greedy`, logits this close to the best, relative to it, are tied: the order of a sum can vary.
BLOCKS = 20  # The deals fall into this many blocks, whose spread shows how much of a score is the luck of the deals.


class Rules(NamedTuple):
    """With the seating, these decide a result."""

    num_games: int = 5000
    seed: int = 0
    sample: bool = False


class Position(NamedTuple):
    state: State  # JaxMARL's, [games, ...]
    alive: Array  # [games], as are the next two. JaxMARL goes on scoring a finished game.
    score: Array
    bombed: Array
    obs: list[Array]  # [games, obs_size] for the acting seat, and then for the seats after it if they are watching
    legal: list[Array]  # [games, num_actions], likewise


Spy = Callable[[int, Position, Array, Array], None]


def longest_game(env: HanabiEnv) -> int:
    return int(2 * (env.deck_size - env.num_agents * env.hand_size) + env.max_info_tokens - 1 + env.num_agents)


def views(
    env: HanabiEnv, state: State, previous: State, action: Array, watching: bool
) -> tuple[list[Array], list[Array]]:
    # JaxMARL observes for the seats in `agent_range`, so a copy with a shorter range does less work.
    env = copy.copy(env)
    count = env.num_agents if watching else 1
    env.agent_range = (state.step[0] + jnp.arange(count)) % env.num_agents
    obs = jax.vmap(env.get_obs)(state, previous, action)
    legal = jax.vmap(env.get_legal_moves)(state)
    return [obs[agent] for agent in env.agents[:count]], [legal[agent] > 0 for agent in env.agents[:count]]


def deal(env: HanabiEnv, seed: np.uint32, games: ArrayLike, alive: ArrayLike, watching: bool) -> tuple[Position, Array]:
    """A game's deck and its luck (a uniform number for each turn) depend only on the seed and the game's number."""
    with jax.threefry_partitionable(True):  # JAX's own settings must not change them.
        return shuffle(env, seed, games, alive, watching)


@partial(jax.jit, static_argnames=("env", "watching"))
def shuffle(env: HanabiEnv, seed: np.uint32, games: Array, alive: Array, watching: bool) -> tuple[Position, Array]:
    keys = jax.vmap(partial(jax.random.fold_in, jax.random.key(seed, impl="threefry2x32")))(games)
    # Each completed colour can add a turn, by the hint that it returns.
    size = env.deck_size + longest_game(env) + env.num_colors
    draws = jax.vmap(partial(jax.random.uniform, shape=(size,), dtype=jnp.float32))(keys)
    decks = env.get_full_deck()[draws[:, : env.deck_size].argsort()]
    return open_table(env, decks, alive, watching), draws[:, env.deck_size :].T


@partial(jax.jit, static_argnames=("env", "watching"))
def open_table(env: HanabiEnv, decks: Array, alive: Array, watching: bool) -> Position:
    """decks [games, cards, colours, ranks] are one-hot, top card first."""
    state = jax.vmap(env.reset_game_from_deck)(decks)
    state = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state)  # Weak types would compile `advance` twice.
    state = jax.lax.optimization_barrier(state)  # Or the compiler spends seconds folding the opening's constants.
    zeros = jnp.zeros(len(decks), int)
    return Position(state, alive, zeros, zeros > 0, *views(env, state, state, zeros, watching))


@partial(jax.jit, static_argnames="env", donate_argnames="table")
def advance(env: HanabiEnv, table: Position, action: Array) -> Position:
    state, reward = jax.vmap(env.step_game)(table.state, table.state.step % env.num_agents, action)
    score = table.score + jnp.where(table.alive, reward, 0).astype(int)
    bombed = table.alive & state.out_of_lives
    seen = views(env, state, table.state, action, watching=len(table.obs) > 1)
    return Position(state, table.alive & ~state.terminal, score, table.bombed | bombed, *seen)


def greedy(logits: Array, legal: Array) -> Array:
    """The greedy policy's probabilities: equal over the best legal moves."""
    logits = jnp.where(legal, jnp.nan_to_num(logits), -jnp.inf)
    best = logits.max(-1, keepdims=True)
    tied = legal & (best - logits <= TIE * abs(best))
    return tied / tied.sum(-1, keepdims=True)


@partial(jax.jit, static_argnames="apply")
def watch(apply: Callable, params: Tree, carry: Tree, obs: Array, legal: Array) -> Tree:
    """A waiting seat's new memory. It can only pass, so the compiler drops all that only a move needs."""
    carry, _ = apply(params, carry, obs, only_pass(*legal.shape))
    return carry


class Players:
    """The seats of a batch of games, with their memories."""

    def __init__(self, seats: Sequence[LoadedPolicy], games: np.ndarray, seed: int = 0) -> None:
        self.seats = seats
        self.seed = seed
        self.params = [policy.params for policy in seats]
        with seeded(seed, int(games[0])):
            self.carries = [policy.initial_carry(len(games)) for policy in seats]
        self.games = games
        self.turn = 0
        self.absent = np.zeros((len(games), len(seats)), bool)  # To a seat, such a game is over before it begins.
        self.watching = bool(jax.tree.leaves(self.carries)) or any(policy.told for policy in seats)

    def think(self, turn: int, obs: Sequence[Array], legal: Sequence[Array], alive: Array | None = None) -> Array:
        """Show a Position's views to the seats -> the acting one's logits."""
        self.turn = turn
        going = np.ones(len(obs[0]), bool) if alive is None else alive
        for offset, view in enumerate(zip(obs, legal, strict=True)):
            seat = (turn + offset) % len(self.seats)
            policy = self.seats[seat]
            params = self.params[seat]
            carry = self.carries[seat]
            with users_code(f"{policy.entry.path} failed on turn {turn}"):
                if offset and not policy.told and not jax.tree.leaves(carry):
                    continue  # It has nothing to remember while it waits.
                if not policy.content:  # It may run Python.
                    try:
                        with seeded(self.seed, int(self.games[0]), turn, seat):
                            news = policy.news(turn, going & ~self.absent[:, seat])
                            carry, answer = policy.apply(params, carry, *view, **news)
                    except PlayerFailed as error:
                        where = f"in game {self.games[error.row]} on turn {turn + 1}"
                        raise UserError(f"{policy.entry.path} failed {where}, {error}") from error.__cause__
                elif offset == 0:
                    carry, answer = policy.apply(params, carry, *view)
                else:
                    carry = watch(policy.apply, params, carry, *view)
            self.carries[seat] = carry
            if offset == 0:
                logits = answer
        return logits

    def see(self, turn: int, table: Position) -> Array:
        return self.think(turn, table.obs, table.legal, table.alive)

    def finish(self, table: Position) -> None:
        """Tell those who ask that the last games are over too."""
        if any(policy.told for policy in self.seats):
            self.think(self.turn + 1, table.obs, table.legal, jnp.zeros_like(table.alive))


def require_numbers(has_nan: object, policy: LoadedPolicy, turn: int) -> None:
    if has_nan:
        raise UserError(f"{policy.entry.path} returned NaN logits on turn {turn}: mend its apply function")


def play_batch(
    env: HanabiEnv,
    seats: Sequence[LoadedPolicy],
    rules: Rules,
    games: np.ndarray,
    spy: Spy | None = None,
    shadows: Sequence[Players] = (),
) -> Position:
    """Play the numbered games until the last ends. `spy(turn, table, logits, action)` is called before each move.

    `shadows` are other players, to whom the spy shows the same games.
    """
    players = Players(seats, games, rules.seed)
    watching = any(some.watching for some in (players, *shadows))
    table, luck = deal(env, np.uint32(rules.seed), games, games < rules.num_games, watching)
    for turn, turn_luck in enumerate(np.asarray(luck)):
        logits = players.see(turn, table)
        action, has_nan = choose(logits, table.legal[0], table.alive, turn_luck, rules.sample)
        if spy:
            spy(turn, table, logits, action)
        table = advance(env, table, action)
        require_numbers(has_nan, seats[turn % len(seats)], turn)
        if not np.array(table.alive).any():
            break
    for some in (players, *shadows):
        some.finish(table)
    return table


def batches(count: int, batch_size: int | None) -> Iterator[np.ndarray]:
    """The games' numbers, in batches of one size. The last may run past `count`."""
    most = min(batch_size or (1000 if jax.default_backend() == "cpu" else 5000), MAX_BATCH)
    size = math.ceil(count / math.ceil(count / most))
    return (np.arange(start, start + size) for start in range(0, count, size))


def progress(seatings: Sequence[Seats], unit: str) -> Iterator[Seats]:
    """A bar on standard error, which is redrawn seldom if that is a log file."""
    yield from tqdm(seatings, unit=f" {unit}", mininterval=0.5 if sys.stderr.isatty() else 10)


def play(env: HanabiEnv, seats: Sequence[LoadedPolicy], rules: Rules, batch_size: int | None = None) -> Played:
    """One seating's score. Memory is that of one batch, however many games there are."""
    count = rules.num_games
    best = env.num_colors * env.num_ranks
    histogram = np.zeros(best + 1)
    block_points = np.zeros(min(BLOCKS, count))
    block_games = np.zeros(min(BLOCKS, count))
    bombed = 0
    for games in batches(count, batch_size):
        table = play_batch(env, seats, rules, games)
        real = games < count
        scores = np.asarray(table.score)[real]
        histogram += np.bincount(scores, minlength=best + 1)
        block_points += np.bincount(games[real] % BLOCKS, scores, len(block_points))
        block_games += np.bincount(games[real] % BLOCKS, None, len(block_games))
        bombed += int(np.sum(table.bombed))
    mean = histogram @ np.arange(best + 1) / count
    variance = histogram @ (np.arange(best + 1) - mean) ** 2 / max(count - 1, 1)
    sem = math.sqrt(variance / count)
    perfect = float(histogram[-1] / count)
    means = (block_points / block_games).tolist()
    return Played(mean=float(mean), sem=sem, perfect=perfect, bombed=bombed / count, blocks=means)
