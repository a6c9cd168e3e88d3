"""The table of what the pool's hints mean."""

import pytest

from benchmarks import hints
from hanabi_xp.analysis.clashes import Reply

NEWEST = "play the newest card touched"
OLDEST = "play the oldest card touched"


def test_a_hint_that_touched_one_card_counts_as_a_play_but_not_as_a_choice():
    moves = [[NEWEST, "play slot 1"]] * 3 + [[OLDEST, "play slot 4"], ["play slot 2"]]
    moves += [[NEWEST, OLDEST, "play slot 3"]] * 2 + [["discard"], ["discard"], ["give a hint"]]
    replies = [Reply(meant=move, done=move, differs=False, misplay=False) for move in moves]
    assert hints.shares(replies) == pytest.approx([0.7, 0.6, 0.2, 0.2])
    assert hints.shares([]) == [0, 0, 0, 0]


def test_a_partner_that_answers_only_rank_hints_plays_after_no_colour_hint(coder, capsys):
    hints.main(coder("rank", 4))
    rank, colour = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[-2:])
    assert (rank[1], colour[1], colour[3]) == ("rank", "colour", "0%")
    assert float(rank[2]) > 1 and rank[3] != "0%"
