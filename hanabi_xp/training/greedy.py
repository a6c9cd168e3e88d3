"""Greedy play: the one rule that chooses a move, and a run's score while it trains, played as xp_eval.py would."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hanabi_xp.game import HanabiEnv, State, only_pass


@partial(jax.jit, static_argnames="sample")
def choose(logits: Array, legal: Array, alive: Array, luck: Array, sample: bool) -> tuple[Array, Array]:
    """The best legal move with ties broken uniformly, or a draw from the policy -> (action, whether any is NaN)."""
    masked = jnp.where(legal, jnp.nan_to_num(logits), -jnp.inf)
    gap = masked - masked.max(-1, keepdims=True)
    weight = jnp.exp(gap) if sample else (gap == 0).astype(float)
    total = jnp.where(weight > 0, weight.cumsum(-1), 0)
    action = (total >= (1 - luck[:, None]) * total.max(-1, keepdims=True)).argmax(-1)
    return action, (jnp.isnan(logits).any(-1) & alive).any()


class Match(NamedTuple):
    state: State  # JaxMARL's, [games, ...]
    previous: State
    action: Array  # the last, [games]
    carries: Any  # [seats, games, ...], the mover's first
    seating: Any  # of the pool, if there is one
    alive: Array  # [games]; JaxMARL goes on scoring a finished game
    score: Array  # [games]


@partial(jax.jit, static_argnames=("env", "policy", "pool"))
def greedy_return(
    env: HanabiEnv, policy: tuple[Callable, Callable], params: Any, decks: Array, pool: Any = None
) -> Array:
    """The mean score on decks [games, cards, colours, ranks], in self-play or with a pool of `hanabi_xp.partners`."""
    initial_carry, apply = policy
    count = len(decks)

    def step(match: Match) -> Match:
        state = match.state
        turn = state.step[0]
        obs = jax.vmap(env.get_obs)(state, match.previous, match.action)
        obs = jnp.stack([obs[agent] for agent in env.agents])
        legal = (sum(jax.vmap(env.get_legal_moves)(state).values()) > 0) & ~only_pass(count, env.num_moves)
        in_order = jnp.roll(obs, -turn, 0)
        mover, logits = apply(params, jax.tree.map(lambda x: x[0], match.carries), in_order[0], legal)
        waiting = jax.tree.map(lambda x: x[1:], match.carries)
        waiting, _ = jax.vmap(apply, (None, 0, 0, None))(params, waiting, in_order[1:], only_pass(count, env.num_moves))
        carries = jax.tree.map(lambda rest, x: jnp.concatenate([rest, x[None]]), waiting, mover)

        key, tie_key = jax.random.split(jax.random.PRNGKey(turn))
        action, _ = choose(logits, legal, match.alive, jax.random.uniform(tie_key, (count,)), False)
        seating = match.seating
        if pool:
            seating, mine, theirs = pool.move(key, seating, state, obs.swapaxes(0, 1), legal, match.alive)
            action = jnp.where(mine, action, theirs)
        after, reward = jax.vmap(env.step_game)(state, state.step % env.num_agents, action)
        score = match.score + jnp.where(match.alive, reward, 0)
        return Match(after, state, action, carries, seating, match.alive & ~after.terminal, score)

    state = jax.lax.optimization_barrier(jax.vmap(env.reset_game_from_deck)(decks))  # Or XLA folds constants for long.
    carries = jax.tree.map(lambda x: jnp.stack([x] * env.num_agents), initial_carry(count))
    seating = pool.empty(count) if pool else None
    start = Match(state, state, jnp.zeros(count, int), carries, seating, jnp.ones(count, bool), jnp.zeros(count))
    with jax.default_matmul_precision("highest"):
        return jax.lax.while_loop(lambda match: match.alive.any(), step, start).score.mean()


def fixed_decks(env: HanabiEnv, count: int) -> np.ndarray:
    cards = np.eye(env.num_colors * env.num_ranks, dtype=np.float32).reshape(-1, env.num_colors, env.num_ranks)
    deck = np.arange(len(cards)).repeat(np.tile(env.num_cards_of_rank, env.num_colors))
    return cards[np.random.default_rng(0).permuted(np.tile(deck, (count, 1)), axis=1)]
