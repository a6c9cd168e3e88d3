"""Why two policies fail together, on partners whose conventions are known."""

import pytest

from hanabi_xp.analysis import compare
from tests.helpers import BOT, assert_refusal


def test_a_known_clash_is_measured_and_put_in_words(inspect, evaluate, coder, tmp_path):
    """To one, red means the oldest card, and to the other the newest. The third is a copy of the first."""
    oldest = coder("color", 0)
    newest = coder("color", 4)
    copy = tmp_path / "copy.py"
    copy.write_text(oldest.read_text())
    clash, same, _ = inspect("compare", oldest, newest, copy)["pairs"]
    assert (same["policies"], same["disagreement"], same["gap"], same["lives_lost"]) == ([0, 2], 0, 0, 0)
    sp, xp, other_xp, other_sp = (seating["mean"] for seating in evaluate(oldest, newest)["seatings"])
    assert clash["gap"] == pytest.approx((sp + other_sp - xp - other_xp) / 2) and clash["gap"] > 2
    assert 0.03 < clash["disagreement"] < clash["any_move"]

    red = {hint["giver"]: hint for hint in clash["hints"] if hint["hint"] == "red"}
    assert sum(hint["lives_lost"] for hint in red.values()) == pytest.approx(clash["lives_lost"])
    for giver, meant, done in (0, "play slot 5", "play slot 1"), (1, "play slot 1", "play slot 5"):
        assert (red[giver]["meant"]["move"], red[giver]["done"]["move"], red[giver]["misread"]) == (meant, done, 1)
        assert red[giver]["fatal"] == [meant, done]
    text = (tmp_path / "out" / "compare.txt").read_text()
    assert "A means 'play slot 5' and B answers 'play slot 1'" in text and "B misreads 100% of them" in text
    assert (tmp_path / "out" / "compare.png").stat().st_size > 5_000


def test_ties_and_other_hints_are_no_disagreement_and_memories_follow_the_game(inspect, partner):
    late = "9 * (move == 5) * (turn > 3) + "
    paths = partner(late + "(move >= 15)"), partner(late + "(move >= 10)"), partner(late + "(move >= 15) * 2")
    hints, same, _ = inspect("compare", *paths)["pairs"]
    assert hints["disagreement"] == 0 < hints["any_move"] and same["any_move"] == 0


def test_the_text_tells_the_three_costliest_misreadings_and_joins_those_that_are_alike():
    def hint(name, given, lives, done):
        example = dict(seats=[1, 0], deal=7, turn=given)
        return dict(
            giver=0, hint=name, given=given, misread=0.5, lives_lost=lives, clash=["play", done], example=example
        )

    hints = [hint("1", 2, 0.3, "b"), hint("red", 1, 0.2, "a"), hint("blue", 1, 0.2, "a"), hint("2", 0.02, 0.01, "e")]
    pair = dict(policies=[0, 1], sp=9, xp=1, disagreement=0, lives_lost=1)
    pair["hints"] = [*hints, hint("3", 1, 0, "d"), hint("4", 3, 0, "c")]
    lines = compare.in_words(pair, "ab").splitlines()[6:]
    assert [line.split(",")[0] for line in lines[:12:4]] == ["A hints blue or red", "A hints 1", "A hints 4"]
    assert "0.40 lives" in lines[2] and "game 1-0-7, turn 1." in lines[3]
    assert lines[12:] == ["compare.json has 1 more, which cost less."]


def test_one_policy_is_refused(inspect):
    assert_refusal(inspect("compare", BOT, BOT), "two different policies")
