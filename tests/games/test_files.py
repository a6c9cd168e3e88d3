"""What export and play write, in both of hanab.live's forms, and what they leave alone."""

import io
import json
import shutil

import pytest

import xp_inspect
from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games import files, recorded
from hanabi_xp.games.hanab_live import present_form
from hanabi_xp.games.record import Game
from tests.analysis.test_agreement import ACTIONS, DECK
from tests.helpers import BOT, assert_refusal, contents

CARDS = [(card["suitIndex"], card["rank"] - 1) for card in DECK]


def test_the_present_form_is_the_sites():
    written = present_form(make_env(standard_game(2)), Game(0, 1, CARDS, ACTIONS))
    actions = [
        {"type": "clue", "receiverIndex": 1, "clue": {"type": "rank", "rank": 3}},
        {"type": "clue", "receiverIndex": 0, "clue": {"type": "color", "color": 0}},
        {"type": "play", "order": 1},
        {"type": "discard", "order": 9},
        {"type": "gameOver", "endCondition": "terminatedByPlayer", "playerIndex": 0},
    ]
    assert written == {"playerNames": ["seat0", "seat1"], "deck": DECK, "actions": actions}


def test_the_present_form_ends_when_no_more_points_are_possible():
    env = make_env(standard_game(2) | dict(num_colors=1, hand_size=3))  # Seat 0 holds all three 1s.
    hint, discard = 6, 0
    written = present_form(env, Game(0, 0, CARDS[:10], [hint, hint] + [discard, hint] * 3 + [discard]))
    assert [action["type"] for action in written["actions"]][-3:] == ["discard", "clue", "discard"]
    assert len(written["actions"]) == 7


def test_an_export_has_each_game_in_both_forms_and_counts_once(inspect, tmp_path, capsys):
    inspect("export", BOT)
    assert f"paste its file from {tmp_path / 'out' / 'for_hanab_live'}" in capsys.readouterr().out
    old = recorded.read([tmp_path / "out"])
    present = recorded.read([shutil.move(tmp_path / "out" / "for_hanab_live", tmp_path / "apart")])
    assert len(old) == len(present) == 50
    for one, other in zip(old, present, strict=True):
        assert one.deck == other.deck and one.moves[: len(other.moves)] == other.moves and len(other.moves) > 2


def test_an_export_replaces_only_an_earlier_exports_games(inspect, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "games.json").write_text('{"games": ["game_1122330.json"]}')
    (out / "game_1122330.json").write_text("mine")
    before = contents(out)
    assert_refusal(inspect("export", BOT), "games.json", "--out")
    assert contents(out) == before

    (out / "games.json").unlink()
    inspect("export", BOT)
    (out / "game_030.txt").write_text("my notes")
    inspect("export", BOT, "--worst-of", 50, "--num-games", 2, "--text")
    kept = "games.json games.html .hanabi-xp game_1122330.json game_000.txt game_001.txt game_030.txt"
    assert {path.name for path in contents(out)} == set(kept.split())
    assert_refusal(inspect("export", BOT), "game_030.txt", "not as this project wrote it")


def test_a_persons_game_is_never_overwritten(run, inspect, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("p1\n"))
    assert run(xp_inspect, "play", BOT, "--out", tmp_path / "out") == 0
    before = contents(tmp_path / "out")
    assert_refusal(inspect("export", BOT), "game_000")
    listing = dict(format=1, players=[], games=[dict(file="game_000.json")])  # as an earlier release's export left it
    (tmp_path / "out" / "games.json").write_text(json.dumps(listing))
    assert_refusal(inspect("export", BOT), "game_000")
    assert contents(tmp_path / "out").items() >= before.items()
    assert [files.claim_number(tmp_path / "out") for _ in range(2)] == [1, 2]  # two sessions, before any move


@pytest.mark.parametrize("command", ["compare", "symmetry", "conventions", "agreement"])
def test_another_programs_json_is_left_alone(inspect, tmp_path, command):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / f"{command}.json").write_text("[1]")
    assert_refusal(inspect(command, BOT), f"{command}.json", "--out")
