"""`play --browser`: the real command on loopback, and the study behind it."""

import csv
import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from itertools import combinations

import pytest
from playwright.sync_api import expect

import xp_inspect
from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.roster import find_policies
from hanabi_xp.games import files, server, study
from hanabi_xp.games.commands import Play
from tests.analysis.test_inspect import replay_in_openspiel
from tests.helpers import BOT, DATA, ROOT, assert_refusal, contents


@contextmanager
def serving(out, port=0):
    command = [sys.executable, ROOT / "xp_inspect.py", "play", BOT, "--browser", "--port", str(port), "--out", out]
    command += ["--seed", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def status(address, body=None):
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).status
    except urllib.error.HTTPError as error:
        return error.code


def take_turn(tab, turn, seat, kind):
    expect(tab.locator("#prompt")).to_have_attribute("data-turn", str(turn), timeout=20_000)
    tab.locator(f"[data-seat='{seat}'] button.card").first.click()
    return tab.locator(f"button.move[data-kind='{kind}']")


def test_a_whole_game_by_clicks_through_a_reload_and_a_restart(tab, tmp_path, inspect, run):
    out = tmp_path / "study"
    with serving(out) as (_, address):
        assert status(address) == 200 and status(address[:-3] + "/") == status(address[:-3] + "/join", b"{}") == 404
        assert status(address + "join", b" " * 5000) == 413 and status(address + "join", b"[]") == 400
        assert_refusal(run(xp_inspect, "play", BOT, "--browser", "--port", 0, "--out", out), "another server")
        port = int(re.search(r":(\d+)/", address)[1])
        idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(150)]
        assert status(address) == 200
        for connection in idle:
            connection.close()
        tab.goto(address[:-1])
        tab.locator("#name").fill("<b>=Zoë")
        tab.keyboard.press("Enter")
        hint = take_turn(tab, 0, 1, "rank")
        hint.hover()
        ranks = [card.inner_text()[0] for card in tab.locator("[data-seat='1'] .card").all()]
        assert tab.locator(".card.lit").count() == ranks.count(ranks[0])
        hint.dblclick()
        take_turn(tab, 2, 0, "discard")
        tab.reload()
        take_turn(tab, 2, 0, "discard").click()
        take_turn(tab, 4, 0, "play")
        assert "<b>=Zoë" in tab.locator("nav").inner_text() and "rule_bot" not in tab.content()

    written = (out / ".secret").stat()
    with serving(out, port) as (process, again):
        assert again == address and (out / ".secret").stat().st_mtime_ns == written.st_mtime_ns
        assert written.st_mode & 0o077 == 0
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
    rows = list(csv.DictReader((out / "games.csv").open(encoding="utf-8-sig")))
    assert [(row["person"], row["finished"]) for row in rows] == [("<b>=Zoë", "True"), ("<b>=Zoë", "False")]
    assert inspect("agreement", BOT, "--games", out)["moves"] == len(game["actions"][::2])


@pytest.fixture
def open_study(tmp_path):
    bots = [tmp_path / f"secret_{name}.py" for name in "abc"]
    for bot in bots:
        bot.write_text(f"{BOT.read_text()}\nNAME = {bot.name!r}\n")

    def start(count=3, seat=0, seed=0, paths=bots, out="out", sample=False):
        return study.Study(find_policies(Play(paths[:count])), tmp_path / out, seat, seed, sample)

    return start


def move(name, shown, kind):
    frames = shown["game"]["frames"]
    action = next(move["action"] for move in frames[-1]["moves"] if move["kind"] == kind)
    return dict(name=name, game=shown["game"]["id"], turn=len(frames) - 1, action=action)


def finish(server, name, what="join", game=None):
    """The person plays their cards until the game ends."""
    shown = server.answer(what, dict(name=name, game=game))
    while not shown["over"]:
        shown = server.answer("move", move(name, shown, "play"))
    return shown


def rows_of(path):
    return list(csv.DictReader(path.open(encoding="utf-8-sig")))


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
    assert study.frames_of(sitting.env, sitting.game._replace(deck=other), 1, is_live=True) == frames


def test_partners_are_drawn_evenly_and_a_repeated_or_bad_request_changes_nothing(open_study, monkeypatch):
    server = open_study()
    shown = {name: server.answer("join", dict(name=name)) for name in "abcdef"}
    assert list(Counter(saved.partner for saved in server.archive.games.values()).values()) == [2, 2, 2]
    request = move(" A ", shown["a"], "rank")
    first = server.answer("move", request)
    before = contents(server.archive.out / "study")
    assert server.answer("move", request) == first and first["made"]
    first["made"] = False
    assert server.answer("again", request) == server.answer("move", request | dict(action=5)) == first
    for action in (-1, 20, 1.5, "0", None, True):
        with pytest.raises(study.Unfit, match="not legal"):
            server.answer("move", request | dict(turn=2, action=action))
    for name in ("", " ", "x" * 41, "a\x00", "\u200c"):
        with pytest.raises(study.Unfit, match="name"):
            server.answer("join", dict(name=name))
    monkeypatch.setattr(study, "MAX_GAMES", 6)
    with pytest.raises(study.Unfit, match="has 6 games"):
        server.answer("join", dict(name="g"))
    assert contents(server.archive.out / "study") == before and open_study().answer("join", dict(name="a")) == first
    with pytest.raises(UserError, match="is unfinished, with secret_.*give the same PATHs"):
        open_study(1)


def test_a_stored_game_goes_on(open_study, tmp_path):
    shutil.copytree(DATA / "format1" / "study", tmp_path / "out" / "study")
    shown = open_study().answer("join", dict(name="P07"))
    assert shown["game"]["frames"][0]["made"]["text"] == "you hint 1 to seat 1: slot 1, 2, 3, 4"


def test_the_last_releases_study_opens_whole(open_study, inspect, tmp_path):
    with tarfile.open(DATA / "0ebf083" / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = contents(tmp_path / "people" / "study")
    scored = inspect("agreement", BOT, "--games", tmp_path / "people")
    records = [json.loads(text) for text in before.values()]
    assert (scored["games"], scored["unfinished"]) == (2, 1)
    assert scored["moves"] == sum(len(record["actions"][1::2]) for record in records)
    server = open_study(paths=[BOT], out="people", seed=None)
    assert server.answer("join", dict(name="done"))["over"] and contents(tmp_path / "people" / "study") == before
    finish(server, "Jose\u0301")
    assert [row["finished"] for row in rows_of(tmp_path / "people" / "games.csv")] == ["True", "True"]


def test_the_other_files_are_made_again_from_the_record_and_no_number_is_taken_twice(open_study, tmp_path):
    out = tmp_path / "out"
    server = open_study(1)
    finish(server, "first")
    server.answer("join", dict(name="second"))
    before = contents(out)
    for path in [*out.glob("game*"), *out.glob("for_hanab_live/*")]:
        path.unlink()
    assert files.claim_number(out) == 2
    (out / "game_002.txt").unlink()
    server = open_study(1)
    assert contents(out) | {out / ".hanabi-xp": 0} == before | {out / ".hanabi-xp": 0}
    (out / "game_000.txt").write_text("my notes")
    open_study(1).answer("join", dict(name="third"))
    assert [row["person"] for row in rows_of(out / "games.csv")] == ["first", "second", "third"]
    assert (out / "game_000.txt").read_text() == "my notes"


def test_a_spreadsheet_never_stops_play(open_study, tmp_path, monkeypatch, capsys):
    out = tmp_path / "out"
    server = open_study(1)
    server.answer("join", dict(name="a;=1+1"))
    assert (out / "games.csv").read_bytes().startswith(b"\xef\xbb\xbf") and "a;'=1+1" in (out / "games.csv").read_text()
    (out / "games.csv").write_text("edited")
    finish(server, "b")
    assert (out / "games.csv").read_text() == "edited" and len(rows_of(out / "games-2.csv")) == 2

    def held_open(source, target, replace=os.replace):
        if target.name == "games-2.csv":
            raise PermissionError(errno.EACCES, "Permission denied", target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", held_open)
    open_study(1).answer("join", dict(name="c"))
    assert len(rows_of(out / "games-3.csv")) == 3 and "now listed in games-3.csv" in capsys.readouterr().err


@pytest.mark.parametrize("restarts", [False, True])
def test_a_full_disk_loses_no_move_and_is_made_good(open_study, tmp_path, monkeypatch, capsys, restarts):
    out = tmp_path / "out"
    server = open_study(1)
    shown = server.answer("join", dict(name="a"))
    works_in = set()

    def replace(source, target, replace=os.replace):
        if target.parent.name not in works_in:
            raise OSError(errno.ENOSPC, "No space left on device", target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(OSError, match="No space"):
        server.answer("move", move("a", shown, "play"))
    assert server.answer("join", dict(name="a")) == shown
    works_in.add("study")
    turns = len(finish(server, "a")["game"]["frames"]) - 1
    assert "play goes on" in capsys.readouterr().err and "Turn 1:" not in (out / "game_000.txt").read_text()
    works_in |= {"out", "for_hanab_live"}
    (open_study(1) if restarts else server).answer("join", dict(name="a"))
    assert (
        f"Turn {turns}:" in (out / "game_000.txt").read_text() and rows_of(out / "games.csv")[0]["finished"] == "True"
    )


def test_each_study_draws_its_own_deals_and_keeps_them(open_study):
    seeds = [open_study(1, seed=None, out=out).seed for out in ("pilot", "real", "pilot")]
    assert seeds[0] == seeds[2] != seeds[1] and open_study(1, seed=7, out="pilot").seed == 7


def test_those_who_leave_keep_no_one_out_and_do_not_tilt_the_partners(open_study, monkeypatch):
    monkeypatch.setattr(study, "MAX_SITTINGS", 2)
    monkeypatch.setattr(study, "LEFT_AFTER", timedelta())
    server = open_study(2)
    finish(server, "stays")
    shown = [server.answer("join", dict(name=name)) for name in "abcd"]
    first, *others = (saved.partner for saved in server.archive.games.values())
    assert first not in others and len(server.sittings) == 2
    assert server.answer("move", move("a", shown[0], "rank"))["made"]


def test_partners_of_one_name_are_told_apart(open_study, tmp_path):
    paths = [tmp_path / team / "agent.py" for team in ("a", "b")]
    for number, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(f"{BOT.read_text()}\nTEAM = {number}\n")
        finish(open_study(paths=[path], sample=bool(number)), "p")
    rows = rows_of(tmp_path / "out" / "games.csv")
    assert all(len({row[name] for row in rows}) == 2 for name in ("partner", "weights", "sample"))
    assert open_study(paths=paths).names == ["a/agent", "b/agent"]


def test_a_name_is_one_person_in_any_unicode_form(open_study):
    server = open_study(1)
    persian = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    typed = ["Jos\u00e9", "jose\u0301", "\u200eJOS\u00c9 ", persian, persian.replace("\u200c", "")]
    assert [server.answer("join", dict(name=name))["name"] for name in typed] == ["Jos\u00e9"] * 3 + [persian] * 2


def test_agreement_scores_only_people_and_each_game_once(open_study, run, tmp_path):
    server = open_study(paths=[BOT], seat=1)
    turns = len(finish(server, "a")["game"]["frames"]) - 1
    server.answer("join", dict(name="b"))
    shutil.copy(tmp_path / "out" / "game_000.json", tmp_path / "out" / "game_000 (1).json")
    assert run(xp_inspect, "agreement", BOT, "--games", tmp_path / "out", "--out", tmp_path / "fit") == 0
    found = json.loads((tmp_path / "fit" / "agreement.json").read_text())
    assert (found["games"], found["unfinished"], found["moves"]) == (2, 1, turns // 2)
    assert found["policies"][0]["accuracy"] < 0.4


def test_an_address_is_one_that_a_browser_takes():
    hosts = {"::1": "[::1]", "[::1]": "[::1]", "localhost": "localhost", "0.0.0.0": socket.gethostname()}
    assert [server.address_of(host, 80) for host in hosts] == [f"http://{host}:80" for host in hosts.values()]
