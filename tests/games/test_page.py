"""games.html and compare.html, in a browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from hanabi_xp.games import page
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
    hints, meant, done, game, turn = re.search(
        r"(?s)[AB] hints (.*?), [\d.]+ times.*?means '(.*?)'.*?answers '(.*?)'.*?game (\S+), turn (\d+)", text
    ).groups()
    tab.goto((tmp_path / "out/compare.html").as_uri())
    tab.locator("td a").first.click()
    tab.locator("a.example").first.click()
    expect(tab.get_by_label("game", exact=True)).to_have_value(game)
    story = tab.locator(".story").inner_text()
    assert re.search(rf"On turn {turn}, seat \d hints (\w+)", story)[1] in hints
    assert all(move in story or "slot" in move for move in (meant, done))

    step(tab, "n", int(turn) + 1)
    expect(tab.locator(".timeline [aria-current]")).to_have_class(re.compile("misread"))
    favourites = tab.locator(".chance.best").all()
    assert sorted(chip.inner_text()[0] for chip in favourites) == ["A", "B"]
    assert any("play" in chip.inner_text() for chip in favourites)


def test_an_agent_with_a_belief_shows_it_for_each_of_its_cards(inspect, tab, tmp_path):
    inspect("export", ROOT / "policies/cards/demo/ent0.18_seed5.safetensors", "--batch-size", 50)
    tab.goto(f"{(tmp_path / 'out/games.html').as_uri()}#turn=10")
    expect(tab.locator("[data-seat='1'] .belief")).to_have_count(5)
    assert not tab.locator("[data-seat='0'] .belief").count()
