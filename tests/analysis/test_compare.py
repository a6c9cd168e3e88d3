"""Why two policies fail together, on partners whose conventions are known."""

import pytest

from hanabi_xp.analysis import clashes, compare
from hanabi_xp.games.hints import Reply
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
    assert "A hints red, and means 'play slot 5'. B answers 'play slot 1'." in text
    assert sum(one["lives_lost"] for one in clash["misreadings"]) == pytest.approx(clash["lives_lost"], abs=0.1)
    assert (tmp_path / "out" / "compare.png").stat().st_size > 5_000


def test_ties_and_other_hints_are_no_disagreement_and_memories_follow_the_game(inspect, partner):
    late = "9 * (move == 5) * (turn > 3) + "
    paths = partner(late + "(move >= 15)"), partner(late + "(move >= 10)"), partner(late + "(move >= 15) * 2")
    hints, same, _ = inspect("compare", *paths)["pairs"]
    assert hints["disagreement"] == 0 < hints["any_move"] and same["any_move"] == 0


def test_a_misreadings_title_cost_and_example_are_its_own():
    """The commonest misreading of the hint 1 is a discard, which costs no life."""

    def replies(hint, done, count, lives):
        reply = Reply(0, hint, 0, 1, ["play slot 1"], [done], differs=True, misplay=False)
        return [(reply._replace(misplay=x >= count - lives), dict(seats=[1, 0], deal=x, turn=3)) for x in range(count)]

    found = replies("1", "discard", 90, 0) + replies("1", "play slot 2", 20, 10) + replies("red", "play slot 2", 9, 9)
    found += replies("2", "play slot 3", 5, 5) + replies("2", "give a hint", 4, 0) + replies("3", "play slot 4", 1, 1)
    pair = dict(policies=[0, 1], sp=9, xp=1, disagreement=0, lives_lost=1, hints=[])
    lines = compare.in_words(pair | dict(misreadings=clashes.misreadings(found, 100)), "ab").splitlines()[6:]
    assert lines[:3] == [
        "A hints 1 or red, and means 'play slot 1'. B answers 'play slot 2'.",
        "    That happens 0.29 times a game, and costs 0.19 lives a game.",
        "    An example is game 1-0-10, turn 3.",
    ]
    assert "'discard'" in lines[6] and "0.90 times a game, and costs 0.00" in lines[7]
    assert lines[9:] == ["compare.json has 1 more, which cost less."]


def test_one_policy_is_refused(inspect):
    assert_refusal(inspect("compare", BOT, BOT), "two different policies")
