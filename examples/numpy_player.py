"""An agent with no JAX, for two players: the model for wrapping one of your own.

    python xp_eval.py examples/numpy_player.py --against policies/cards/pool

It plays the newest card that a rank hint touches, and gives only rank hints that mean that.
"""

import numpy as np

DISCARD_OLDEST = 0  # The moves are: discard each slot, play each slot, five colour hints, five rank hints.
PLAY = 5
HINT_RANK = 15


class Player:
    """Each seat of each game gets a new one, so it may keep whatever it likes."""

    observations = "hle"

    def act(self, observation: np.ndarray, legal_moves: list[int]) -> int | None:
        if not legal_moves:  # It is called on the other seat's turns too.
            return None
        colors, ranks = np.divmod(observation[:125].reshape(5, 25).argmax(1), 5)  # the partner's, oldest first
        heights = observation[167:192].reshape(5, 5) @ np.arange(1, 6)
        was_rank_hint = observation[258]
        touched = np.flatnonzero(observation[271:276])
        if was_rank_hint:
            return PLAY + int(touched[-1])
        newest_of_each_rank = {rank: slot for slot, rank in enumerate(ranks)}
        for rank, slot in sorted(newest_of_each_rank.items()):
            if heights[colors[slot]] == rank and HINT_RANK + rank in legal_moves:
                return HINT_RANK + int(rank)
        return DISCARD_OLDEST if DISCARD_OLDEST in legal_moves else min(move for move in legal_moves if move >= 10)
