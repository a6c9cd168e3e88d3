"""How differently a policy would have played if the colours had had other names."""

from __future__ import annotations

from itertools import permutations
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from xp_colors import relabelling
from xp_play import Players, Rules, Table, batches, play_batch
from xp_policy import Policy

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

TIE = 1e-5  # Logits this close to the best, relative to it, are tied: relabelling changes the order of a policy's sums.


@jax.jit
def relabelled(views: list[Array], index: Array) -> list[Array]:
    return [jnp.take_along_axis(view, index, -1) for view in views]


@jax.jit
def distances(logits: Array, other: Array, moves: Array, legal: Array, alive: Array) -> Array:
    """Sums over the live games: of the total variation between the greedy policies, of the stochastic ones', of 1."""
    both = jnp.stack([logits, jnp.take_along_axis(other, moves.argsort(-1), -1)])
    both = jnp.where(legal, jnp.nan_to_num(both), -jnp.inf)
    best = both.max(-1, keepdims=True)
    weights = jnp.stack([legal & (best - both <= TIE * abs(best)), jnp.exp(both - best)])
    probs = weights / weights.sum(-1, keepdims=True)
    return jnp.append((abs(probs[:, 0] - probs[:, 1]).sum(-1) / 2).sum(-1, where=alive), alive.sum())


def measure(env: HanabiEnv, policy: Policy, rules: Rules, batch_size: int | None = None) -> dict[str, Any]:
    """Beside each self-play game, a second copy of every seat follows the whole history under other colours."""
    others = [relabelling(env, order) for order in permutations(range(env.num_colors))][1:]  # not the identity
    tables, seats = [np.stack(part) for part in zip(*others, strict=True)], [policy] * env.num_agents

    def batch_totals(games: np.ndarray) -> np.ndarray:
        picks = [np.random.default_rng([rules.seed, game]).integers(len(others)) for game in games]
        (features, moves), shadows, sums = (jnp.asarray(table[picks]) for table in tables), Players(seats, games), []

        def compare(turn: int, table: Table, logits: Array, action: Array) -> None:
            other = shadows.think(turn, relabelled(table.obs, features), relabelled(table.legal, moves))
            sums.append(np.asarray(distances(logits, other, moves, table.legal[0], table.alive), float))

        play_batch(env, seats, rules, games, compare)
        return np.sum(sums, 0)

    greedy, stochastic, turns = np.sum([batch_totals(games) for games in batches(rules.num_games, batch_size)], 0)
    return dict(disagreement=greedy / turns, total_variation=stochastic / turns, turns=int(turns))
