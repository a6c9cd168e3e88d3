"""What the next player does after each move, in self-play."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.evaluation.play import Position, Rules, batches, play_batch
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import decode, hint_name


def move_names(env: HanabiEnv) -> list[str]:
    """Of every action but the pass. With more than two players, +1 is a hint to the next, and so on."""
    names = []
    slots = {0: "oldest", env.hand_size - 1: "newest"}
    for action in range(env.num_moves - 1):
        kind, value, offset = decode(env, action)
        if kind in ("play", "discard"):
            names.append(f"{kind} {slots.get(value, f'slot {value + 1}')}")
        elif env.num_agents > 2:
            names.append(f"hint {hint_name(kind, value, env.num_colors)} +{offset}")
        else:
            names.append(f"hint {hint_name(kind, value, env.num_colors)}")
    return names


def count_replies(env: HanabiEnv, policy: LoadedPolicy, rules: Rules, batch_size: int | None = None) -> np.ndarray:
    """[last move, next move]"""
    counts = np.zeros((env.num_moves - 1,) * 2, int)
    actions = {}

    def count(turn: int, table: Position, logits: Array, action: Array) -> None:
        actions[turn] = np.array(action)
        alive = np.array(table.alive)
        if turn:
            np.add.at(counts, (actions[turn - 1][alive], actions[turn][alive]), 1)

    for games in batches(rules.num_games, batch_size):
        play_batch(env, [policy] * env.num_agents, rules, games, count)
    return counts


def draw(titles: Sequence[str], moves: Sequence[str], counts: Sequence[np.ndarray]) -> Figure:
    columns = min(len(titles), 4)
    side = max(3.2, 0.17 * len(moves))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((columns * (side + 0.5) + 2, rows * (side + 0.5) + 1), layout="constrained")
    for index, (title, table) in enumerate(zip(titles, counts, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        totals = table.sum(1, keepdims=True)
        image = axes.imshow(table / np.where(totals, totals, np.nan), vmin=0, vmax=1, cmap="Blues")
        axes.set(title=textwrap.fill(title, 40), facecolor="0.85")
        axes.set_xticks(range(len(moves)), moves if index + columns >= len(titles) else [], rotation=90)
        axes.set_yticks(range(len(moves)), [] if index % columns else moves)
        # A row that is seldom seen says little, so each shows its share of the turns.
        shares = [f"{share:.0%}" for share in totals[:, 0] / max(totals.sum(), 1)]
        axes.secondary_yaxis("right").set_yticks(range(len(moves)), shares, size=7, color="0.4")
    figure.supxlabel("the next player's move")
    figure.supylabel("the last move (right: how often)")
    figure.colorbar(image, ax=figure.axes, shrink=0.6, aspect=30, label="share of the row")
    return figure
