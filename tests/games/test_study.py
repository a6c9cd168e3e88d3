"""`play --browser`: the real command on loopback, and the study behind it."""

import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from itertools import combinations

import pytest
from playwright.sync_api import expect

from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.lineup import Lineup
from hanabi_xp.games import study
from hanabi_xp.games.commands import Play
from tests.analysis.test_inspect import replay_in_openspiel
from tests.helpers import BOT, DATA, ROOT, contents


@contextmanager
def serving(out, port=0):
    command = [sys.executable, ROOT / "xp_inspect.py", "play", BOT, "--browser", "--port", str(port), "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def status(address, body=None):
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
    except urllib.error.HTTPError as error:
        return error.code


def take_turn(tab, turn, seat, kind):
    expect(tab.locator("#prompt")).to_have_attribute("data-turn", str(turn), timeout=20_000)
    tab.locator(f"[data-seat='{seat}'] button.card").first.click()
    return tab.locator(f"button.move[data-kind='{kind}']")


def test_a_whole_game_by_clicks_through_a_reload_and_a_restart(tab, tmp_path, inspect):
    out = tmp_path / "study"
    with serving(out) as (_, address):
        assert status(address) == 200 and status(address[:-3] + "/") == status(address[:-3] + "/join", b"{}") == 404
        assert status(address + "join", b" " * 5000) == 413 and status(address + "join", b"[]") == 400
        tab.goto(address)
        tab.locator("#name").fill("<b>=Zoë")
        tab.keyboard.press("Enter")
        hint = take_turn(tab, 0, 1, "rank")
        hint.hover()
        ranks = [card.inner_text()[0] for card in tab.locator("[data-seat='1'] .card").all()]
        assert tab.locator(".card.touched").count() == ranks.count(ranks[0])
        hint.dblclick()
        take_turn(tab, 2, 0, "discard")
        tab.reload()
        take_turn(tab, 2, 0, "discard").click()
        take_turn(tab, 4, 0, "play")
        assert "<b>=Zoë" in tab.locator("nav").inner_text() and "rule_bot" not in tab.content()

    with serving(out, re.search(r":(\d+)/", address)[1]) as (process, again):
        assert again == address
        turn = 4
        while not tab.locator(".timeline").count():
            take_turn(tab, turn, 0, "play").click()
            turn += 2
            tab.locator(f"#prompt[data-turn='{turn}'], .timeline").wait_for()
        expect(tab.locator("[data-seat='1'] h2")).to_contain_text("rule_bot")
        score = int(tab.locator("#score").inner_text())
        tab.keyboard.press("Home")
        expect(tab.locator(".chance").first).to_be_visible()
        tab.get_by_text("Play again").click()
        take_turn(tab, 0, 0, "play")
        process.send_signal(signal.SIGINT)
        process.wait(60)

    game = json.loads((out / "game_000.json").read_text())
    assert replay_in_openspiel(game) == score and [move["type"] for move in game["actions"][:5:2]] == [3, 1, 0]
    assert game["times"] == sorted(game["times"]) and len(game["times"]) == len(game["actions"])
    rows = list(csv.DictReader((out / "games.csv").open(encoding="utf-8")))
    assert [(row["person"], row["finished"]) for row in rows] == [("<b>=Zoë", "True"), ("<b>=Zoë", "False")]
    assert inspect("agreement", BOT, "--games", out)["moves"] == len(game["actions"])


@pytest.fixture
def open_study(tmp_path):
    bots = [tmp_path / f"secret_{name}.py" for name in "abc"]
    for bot in bots:
        bot.write_text(f"{BOT.read_text()}\n# {bot.name}\n")
    return lambda count=3, seat=0: study.Study(Lineup.find(Play(bots[:count], out=tmp_path / "out")), seat)


def move(name, shown, kind):
    frames = shown["game"]["frames"]
    action = next(move["action"] for move in frames[-1]["moves"] if move["kind"] == kind)
    return dict(name=name, game=shown["game"]["id"], turn=len(frames) - 1, action=action)


def test_nothing_that_is_sent_depends_on_a_persons_cards_the_deck_or_the_partner(open_study):
    server = open_study(seat=1)
    shown = server.answer("join", dict(name="p1"))
    shown = server.answer("move", move("p1", shown, "color"))
    assert "secret" not in json.dumps(shown)
    sitting = server.sittings[0]
    frames = shown["game"]["frames"]
    assert all(card["color"] is card["rank"] is None for frame in frames for card in frame["hands"][1])
    other = list(sitting.game.deck)
    other[sitting.board.drawn :] = other[sitting.board.drawn :][::-1]
    first, last = next(
        pair
        for pair in combinations(sitting.board.hands[1], 2)
        if len({sitting.board.knowledge(place) for place in pair}) == 1 and other[pair[0]] != other[pair[1]]
    )
    other[first], other[last] = other[last], other[first]
    assert study.frames_of(sitting.env, sitting.game._replace(deck=other), 1) == frames


def test_partners_are_drawn_evenly_and_a_repeated_or_bad_request_changes_nothing(open_study, monkeypatch):
    server = open_study()
    shown = {name: server.answer("join", dict(name=name)) for name in "abcdef"}
    assert list(Counter(saved.partner for saved in server.games).values()) == [2, 2, 2]
    request = move(" A ", shown["a"], "rank")
    first = server.answer("move", request)
    before = contents(server.out / "study")
    assert server.answer("move", request) == server.answer("again", request) == first
    for action in (-1, 20, 1.5, "0", None, True):
        with pytest.raises(study.Unfit, match="not legal"):
            server.answer("move", request | dict(turn=2, action=action))
    for name in ("", " ", "x" * 41, "a\x00"):
        with pytest.raises(study.Unfit, match="name"):
            server.answer("join", dict(name=name))
    monkeypatch.setattr(study, "MAX_OPEN", 6)
    with pytest.raises(study.Unfit, match="6 games are open"):
        server.answer("join", dict(name="g"))
    assert contents(server.out / "study") == before and open_study().answer("join", dict(name="a")) == first
    with pytest.raises(UserError, match="is unfinished, with secret_.*give the same PATHs"):
        open_study(1)


def test_a_stored_game_goes_on(open_study, tmp_path):
    shutil.copytree(DATA / "format1" / "study", tmp_path / "out" / "study")
    shown = open_study().answer("join", dict(name="P07"))
    assert shown["game"]["frames"][0]["made"]["text"] == "seat 0 hints 1 to seat 1: slot 1, 2, 3, 4"
