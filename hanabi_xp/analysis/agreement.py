"""How well policies predict recorded games."""

import math
from collections.abc import Sequence
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hanabi_xp.evaluation.play import batches, greedy, require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.record import Game, follow


class Prediction(TypedDict):
    accuracy: float
    cross_entropy: float | None  # None if a recorded move had no chance at all
    cross_entropy_all_seats: float | None  # AH2AC2's: its mean takes in the waiting seats, whose pass is certain


@jax.jit
def judge(logits: Array, legal: Array, action: Array, counted: Array) -> Array:
    """Sums over the counted games: of the greedy policy's chance of the move, of its surprise in nats, of NaNs."""
    log_probs = jax.nn.log_softmax(jnp.where(legal, jnp.minimum(logits, 1e30), -jnp.inf))
    rows = jnp.arange(len(action))
    chance = greedy(logits, legal)[rows, action]
    log_prob = log_probs[rows, action]
    return jnp.stack([chance, -log_prob, jnp.isnan(logits).any(-1)]).sum(-1, where=counted)


def is_scored(env: HanabiEnv, game: Game, turn: int) -> bool:
    """Where people played with agents, only the people's moves are."""
    return turn < len(game.actions) and (not game.people or turn % env.num_agents in game.people)


def count_moves(env: HanabiEnv, games: Sequence[Game]) -> int:
    return sum(is_scored(env, game, turn) for game in games for turn in range(len(game.actions)))


def measure(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[Game], batch_size: int | None
) -> list[Prediction]:
    """For each policy, and last for a uniform choice among the legal moves. Every seat watches the whole game."""
    totals = np.zeros((len(policies) + 1, 2))
    for numbers in batches(len(games), batch_size):
        some = games[numbers[0] : numbers[-1] + 1]
        for turn, table, action, _, answers in follow(env, policies, some, len(numbers)):
            answers.append(jnp.zeros(table.legal[0].shape, np.float32))
            counted = np.zeros(len(numbers), bool)
            counted[: len(some)] = [is_scored(env, game, turn) for game in some]
            sums = np.array([judge(logits, table.legal[0], action, counted) for logits in answers])
            for policy, nans in zip(policies, sums[:, 2], strict=False):
                require_numbers(nans, policy, turn)
            totals = totals + sums[:, :2]
    means = (totals / count_moves(env, games)).tolist()
    found = []
    for hits, nats in means:
        own, shared = (nats, nats / env.num_agents) if math.isfinite(nats) else (None, None)
        found.append(Prediction(accuracy=hits, cross_entropy=own, cross_entropy_all_seats=shared))
    return found
