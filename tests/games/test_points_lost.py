"""A game's missing points go to their causes."""

import pytest

from benchmarks.points_lost import points_lost
from hanabi_xp.game import make_env
from hanabi_xp.games.board import Board

GAME = dict(num_players=2, num_colors=1, cards_per_rank=[2, 2, 1], hand_size=2, max_info_tokens=1, max_life_tokens=1)
DECK = [(0, rank) for rank in (0, 1, 2, 1, 0)]  # The first seat holds a 1 and a 2, and the second the 3 and a 2.
DISCARD, DISCARD_NEWEST, PLAY, PLAY_NEWEST, HINT = range(5)


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([PLAY, PLAY_NEWEST, HINT], (0, 1, 0)),
        ([HINT, DISCARD, PLAY, PLAY], (1, 0, 0)),
        ([HINT, DISCARD_NEWEST, HINT, DISCARD], (1, 2, 0)),  # The other 2 is still in a hand.
        ([PLAY, PLAY], (0, 0, 3)),
    ],
)
def test_each_missing_point_has_one_cause(moves, expected):
    board = Board(make_env(GAME), DECK)
    for move in moves:
        assert not board.objection(move)
        board.step(move)
    assert board.over and points_lost(board) == expected
