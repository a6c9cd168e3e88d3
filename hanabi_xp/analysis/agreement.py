"""How well policies predict recorded games."""

import math
from collections.abc import Sequence
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hanabi_xp.evaluation.play import Players, advance, batches, greedy, open_table, require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.record import Game


class Prediction(TypedDict):
    accuracy: float
    cross_entropy: float | None  # None if a recorded move had no chance at all


@jax.jit
def judge(logits: Array, legal: Array, action: Array, counted: Array) -> Array:
    """Sums over the counted games: of the greedy policy's chance of the move, of its surprise in nats, of NaNs."""
    log_probs = jax.nn.log_softmax(jnp.where(legal, jnp.minimum(logits, 1e30), -jnp.inf))
    rows = jnp.arange(len(action))
    chance = greedy(logits, legal)[rows, action]
    log_prob = log_probs[rows, action]
    return jnp.stack([chance, -log_prob, jnp.isnan(logits).any(-1)]).sum(-1, where=counted)


def measure(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[Game], batch_size: int | None
) -> list[Prediction]:
    """For each policy, and last for a uniform choice among the legal moves. Every seat watches the whole game."""
    totals = np.zeros((len(policies) + 1, 2))
    cards = np.eye(env.num_colors * env.num_ranks, dtype=np.float32).reshape(-1, env.num_colors, env.num_ranks)
    for numbers in batches(len(games), batch_size):
        some = [games[n] if n < len(games) else games[0]._replace(actions=[]) for n in numbers]
        lengths = np.array([len(game.actions) for game in some])
        decks = cards[np.array([game.deck for game in some]) @ (env.num_ranks, 1)]
        teams = [Players([policy] * env.num_agents, numbers) for policy in policies]
        table = open_table(env, decks, lengths > 0, any(team.watching for team in teams))
        for turn in range(lengths.max()):
            action = np.array([game.actions[turn] if turn < len(game.actions) else 0 for game in some], np.int32)
            table = table._replace(alive=jnp.asarray(turn < lengths))
            answers = [*(team.see(turn, table) for team in teams), jnp.zeros(table.legal[0].shape, np.float32)]
            sums = np.array([judge(logits, table.legal[0], action, table.alive) for logits in answers])
            for policy, nans in zip(policies, sums[:, 2], strict=False):
                require_numbers(nans, policy, turn)
            totals = totals + sums[:, :2]
            table = advance(env, table, action)
        for team in teams:
            team.finish(table)
    means = (totals / sum(len(game.actions) for game in games)).tolist()
    return [Prediction(accuracy=hits, cross_entropy=nats if math.isfinite(nats) else None) for hits, nats in means]
