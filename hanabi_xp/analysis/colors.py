"""Relabel the colours in JaxMARL's observations and actions. The game is exactly symmetric under this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv


def permuted(size: int, blocks: Sequence[tuple[int, int]], order: Sequence[int]) -> np.ndarray:
    """0 to size, reordered in each (start, width) block of `width` places to a colour."""
    index = np.arange(size)
    for start, width in blocks:
        places = np.arange(start, start + len(order) * width)
        index[places] = places.reshape(-1, width)[list(order)].ravel()
    return index


def relabelling(env: HanabiEnv, order: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """-> (features, moves), for a player who calls the colour `order[c]` c.

    That player sees `obs[features]` and `legal[moves]`, and its action `a` is really `moves[a]`.
    """
    players = env.num_agents
    hand = env.hand_size
    colors = env.num_colors
    ranks = env.num_ranks
    cards = colors * ranks
    discards = env.hands_n_feats + env.board_n_feats
    hinted = discards + env.discards_n_feats + 2 * players + 4
    beliefs = range(env.obs_size - env.v0_belief_n_feats, env.obs_size, cards + colors + ranks)
    blocks = [(card * cards, ranks) for card in range((players - 1) * hand)]  # the others' hands
    blocks += [(env.hands_n_feats + env.deck_size - players * hand, ranks)]  # the fireworks
    blocks += [(discards, env.deck_size // colors)]
    blocks += [(hinted, 1), (hinted + colors + ranks + 2 * hand, ranks)]  # the last move's hint, and its card
    blocks += [block for start in beliefs for block in [(start, ranks), (start + cards, 1)]]
    hints = [(2 * hand + other * colors, 1) for other in range(players - 1)]
    return permuted(env.obs_size, blocks, order), permuted(env.num_moves, hints, order)
