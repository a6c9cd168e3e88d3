"""games.html and compare.html, in a browser."""

import json
import re
import shutil
from itertools import islice

import numpy as np
import pytest
from playwright.sync_api import expect

import hanabi_xp
from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games import frames, page
from hanabi_xp.games.record import Game
from tests.analysis.test_inspect import openspiel_turns
from tests.helpers import BOT, ROOT, slow

SHOWN = """() => ({
    piles: [...document.querySelectorAll(".pile")].map((pile) => Number(pile.dataset.height)),
    score: Number(document.getElementById("score").textContent),
    hints: Number(document.getElementById("hints").dataset.count),
    lives: Number(document.getElementById("lives").dataset.count),
    hands: [...document.querySelectorAll(".hand")].map((hand) => [...hand.querySelectorAll(".card")].map((card) => card.ariaLabel)),
})"""  # noqa: E501
COLORS = dict(R="red", Y="yellow", G="green", W="blue", B="purple")


def step(tab, key, turn):
    tab.keyboard.press(key)
    expect(tab.locator(".timeline [aria-current]")).to_have_attribute("title", re.compile(rf"turn {turn}\b"))


@pytest.mark.parametrize("players", [2, *slow(3, 4, 5)])
def test_a_replay_shows_what_openspiel_has_on_every_turn(inspect, tab, tmp_path, players):
    inspect("export", BOT, "--num-players", players, "--num-games", 2)
    tab.goto(f"{(tmp_path / 'out/games.html').as_uri()}#game=1")
    game = json.loads((tmp_path / "out/game_001.json").read_text())
    lives = []
    for turn, state in enumerate(openspiel_turns(game)):
        step(tab, "ArrowRight" if turn else "Home", turn + 1)
        shown = tab.evaluate(SHOWN)
        text = str(state)
        assert shown["piles"] == [int(pile[1]) for pile in re.search(r"Fireworks: (.*)", text)[1].split()]
        assert shown["score"] == state.returns()[0]
        assert f"Life tokens: {shown['lives']}\nInfo tokens: {shown['hints']}\n" in text
        if not state.is_terminal():
            hands = [re.findall(r"(?m)^([RYGWB])(\d) \|\|", hand)[::-1] for hand in text.split("-----")]
            assert shown["hands"] == [[f"{COLORS[color]} {rank}" for color, rank in hand] for hand in hands]
        lives.append(shown["lives"])
    assert turn > 20 and tab.locator(".timeline .life").count() == lives[0] - lives[-1]


def test_a_link_opens_what_one_seat_saw_and_a_name_stays_text(inspect, tab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_GAMES", 3)
    bot = shutil.copy(BOT, tmp_path / "<!--<script><img src=x>$data.py")
    inspect("export", bot, "--num-games", 5)
    tab.set_viewport_size(dict(width=390, height=800))
    tab.goto(f"{(tmp_path / 'out/games.html').as_uri()}#game=2&turn=2&seat=1")
    expect(tab.locator("[data-seat='1'] h2")).to_contain_text("<!--<script><img src=x>$data")
    assert not tab.locator("img").count() and tab.get_by_label("game", exact=True).locator("option").count() == 3
    seen, hidden = tab.evaluate(SHOWN)["hands"]
    assert all(re.fullmatch(r"\w+ \d", card) for card in seen) and all(re.search("unknown|card", x) for x in hidden)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_pair_leads_to_the_very_hint_that_the_text_names(inspect, tab, tmp_path):
    pool = ROOT / "policies/cards/pool"
    inspect("compare", pool / "seed8.safetensors", pool / "seed13.safetensors")
    text = (tmp_path / "out/compare.txt").read_text()
    hints, meant, done, lives, game, turn = re.search(
        r"(?s)[AB] hints (.*?), and means '(.*?)'.*?answers '(.*?)'.*?costs (\S+) lives.*?game (\S+), turn (\d+)", text
    ).groups()
    tab.set_viewport_size(dict(width=390, height=500))
    tab.goto((tmp_path / "out/compare.html").as_uri())
    tab.locator("td a").first.click()
    overview = tab.locator(".misreading").first.inner_text()
    names = tab.locator("th[scope=row]").all_inner_texts()
    tab.locator("a.example").first.click()
    expect(tab.get_by_label("game", exact=True)).to_have_value(game)
    assert tab.evaluate("scrollY") == 0  # The link was far down the page.
    story = tab.locator(".story").last.inner_text()
    assert re.search(rf"On turn {turn}, \S+ hints (\w+)", story)[1] in hints
    for told in (story, overview):
        assert f"means '{meant}'" in told and f"answers '{done}'" in told
    assert float(lives) > 0 and "costs a life" in story and done.startswith("play")
    listed = tab.locator("option:checked").first.inner_text()
    assert all(name in told for name in names for told in (story, overview, listed))

    step(tab, "n", int(turn) + 1)
    expect(tab.locator(".timeline [aria-current]")).to_have_class(re.compile("misread"))
    favourites = tab.locator(".chance.best").all()
    assert sorted(chip.inner_text()[0] for chip in favourites) == ["A", "B"]
    assert any("play" in chip.inner_text() for chip in favourites)


@pytest.mark.slow
def test_the_belief_that_is_shown_is_the_agents(inspect, tab, tmp_path):
    path = ROOT / "policies/cards/demo/ent0.18_seed5.safetensors"
    inspect("export", BOT, path, "--batch-size", 50)
    agent = hanabi_xp.load_agent(path, "hle")
    for state in islice(openspiel_turns(json.loads((tmp_path / "out/game_000.json").read_text())), 4):
        agent.act(state.observation_tensor(1), state.legal_actions(1))
    tab.goto(f"{(tmp_path / 'out/games.html').as_uri()}#turn=4")
    expect(tab.locator("[data-seat='1'] .belief")).to_have_count(5)
    for text, belief in zip(tab.locator(".belief").all_inner_texts(), agent.belief()[::-1], strict=True):
        _, *shares = map(int, re.findall(r"(\d+)%", text))
        assert shares == pytest.approx(100 * np.sort(belief.ravel())[::-1][: len(shares)], abs=0.51) and shares
    step(tab, "ArrowRight", 5)
    assert "keeps no belief" in tab.locator("[data-seat='0'] h2").inner_text() and not tab.locator(".belief").count()


def test_a_replay_has_a_history_keeps_the_focus_and_shows_no_other_game(inspect, tab, tmp_path):
    inspect("export", BOT, "--num-games", 2)
    address = (tmp_path / "out/games.html").as_uri()
    tab.set_viewport_size(dict(width=390, height=700))
    tab.goto(f"{address}#game=7")
    assert "does not hold game 7" in tab.locator("main").inner_text() and not tab.locator(".timeline").count()
    tab.get_by_role("link").click()
    tab.get_by_text("Forward").focus()
    step(tab, "Enter", 2)
    step(tab, "Enter", 3)
    expect(tab.locator(".turn h2").first).to_be_in_viewport()
    tab.get_by_label("game", exact=True).select_option("1")
    step(tab, "n", r"\d\d")
    tab.go_back()
    tab.go_back()
    expect(tab.get_by_label("game", exact=True)).to_have_value("0")
    step(tab, "Shift", 3)

    actions = json.loads((tmp_path / "out/game_000.json").read_text())["actions"]
    turn = next(turn for turn, action in enumerate(actions) if action["type"] == 0)
    tab.goto(f"{address}#game=0&turn={turn + 1}&seat={turn % 2}")
    expect(tab.locator(".turn h2").first).to_have_text(re.compile(rf"seat {turn % 2} plays slot \d$"))
    tab.get_by_text("Help", exact=True).click()
    told = tab.locator("#help").inner_text()
    assert "Click" not in told and "3 of rank 1" in told and "R1 is a red 1" in told and "its belief" in told


@pytest.mark.slow
def test_an_example_that_the_page_lacks_says_why(inspect, tab, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_GAMES", 1)
    inspect("compare", *(ROOT / f"policies/cards/pool/seed{seed}.safetensors" for seed in (8, 13)))
    tab.goto((tmp_path / "out/compare.html").as_uri())
    first, *_, last = tab.locator(".misreading").all_inner_texts()
    assert "Watch it happen" in first and "This page is full" in last


def test_the_last_round_is_announced_and_the_end_explained():
    env = make_env(standard_game(2) | dict(num_colors=1, hand_size=4))
    hint, discard = 8, 0
    game = Game(0, 0, [(0, rank) for rank in (0, 0, 0, 1, 1, 2, 2, 3, 3, 4)], [hint, discard] * 3)
    notices = [frame["notice"] for frame in frames.frames_of(env, game)]
    assert notices[:6] == [""] * 4 + ["The deck is empty, so this is the last round."] * 2
    assert notices[6] == "The deck ran out, and everyone has had a last turn. A perfect game scores 5."


def test_two_misreadings_in_a_row_are_both_told():
    env = make_env(standard_game(2))
    deck = [(color, rank) for rank in (0, 0, 0, 1, 1, 2, 2, 3, 3, 4) for color in range(5)]
    hint, play_oldest, play_newest = 15, 5, 9
    thought = frames.Thought(np.zeros(21), play_oldest, None)
    game = Game(0, 0, deck, [hint, hint, play_newest])
    shown = frames.annotated(env, game, [0, 1], ["Ann", "Bob"], [[thought] * 2] * 3)
    first, second = shown[1]["stories"]
    assert "Ann hints 1" in first and "Bob answers 'give a hint'" in first
    assert (
        "Bob hints 1, and means 'play the oldest card touched'" in second and "Ann answers 'play the newest" in second
    )
