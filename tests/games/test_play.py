"""A person at the terminal."""

import io
import json
import re

import pytest

import xp_inspect
from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games.board import Board
from hanabi_xp.games.terminal import parse, position
from tests.analysis.test_inspect import replay_in_openspiel
from tests.helpers import BOT, assert_refusal


def test_a_game_survives_mistakes_hides_ones_own_cards_and_is_saved(run, tmp_path, monkeypatch, capsys):
    def session(typed, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert run(xp_inspect, "play", BOT, "--out", tmp_path, "--seed", 0, *flags) == 0
        return capsys.readouterr().out

    out = session("help\n\nplya 1\nplay 6\nd1\nhint pink\n" + "Play 1\n" * 40)
    game = json.loads((tmp_path / "game_000.json").read_text())
    assert out.count("Again: ") == 5 and game["actions"][0] == {"type": 0, "target": 4}
    assert f"Score: {replay_in_openspiel(game):.0f}\n" in out
    *during, end = re.findall(r"Seat 0 \(you\).*", out)
    assert all(line.count("??") == 5 for line in during) and "??" not in end and not re.search(r"Seat 1 .*\?", out)
    assert "A hint costs a token" in out and "\x1b" not in out

    assert "unfinished" in session("p2\n", "--seat", 1)  # and then the input ends
    left = json.loads((tmp_path / "game_001.json").read_text())
    assert left["deck"] != game["deck"] and left["players"][1] == "seat 1: you"
    assert left["actions"][1] == {"type": 0, "target": 8} and left["actions"][-1]["type"] == 4
    assert_refusal(run(xp_inspect, "play", BOT, "--seat", 2, "--out", tmp_path), "--seat")


def test_a_terminal_gets_colours_and_three_suits_are_the_sites(monkeypatch):
    board = Board(make_env(standard_game(2) | dict(num_colors=3)), [(color, 0) for color in range(3)] * 10)
    board.step(parse(board, "hint green"))
    rows = [line.split() for line in position(board, 0).splitlines()]
    assert rows[5:7] == ["Seat 1 R1 B1 G1 R1 B1".split(), "may be R.B R.B .G. R.B R.B".split()]
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert "\x1b[1;32mG1\x1b[0m" in position(board, 0) and "Piles" in position(board, 0)


@pytest.mark.parametrize("players", [2, 4])
def test_every_move_can_be_typed_as_it_is_shown(players):
    env = make_env(standard_game(players))
    board = Board(env, [(color, rank) for color in range(5) for rank in range(5)] * 2)
    board.turn = 1
    assert [parse(board, board.move_name(action)) for action in range(env.num_moves - 1)] == list(
        range(env.num_moves - 1)
    )
    assert parse(board, " HB 0 ") == parse(board, "hint blue to seat 0")
    with pytest.raises(ValueError, match="to seat 0"):
        parse(board, "hint red to 1")
