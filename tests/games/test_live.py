"""A participant's page, on a phone."""

import threading

import pytest
import waitress
from playwright.sync_api import expect

from hanabi_xp.evaluation.roster import find_policies
from hanabi_xp.games.commands import Play
from hanabi_xp.games.server import make_app
from hanabi_xp.games.study import Study
from tests.games.test_study import finish, move, take_turn
from tests.helpers import BOT


@pytest.fixture
def serve(tab, tmp_path):
    """-> (the study, its address)"""
    tab.set_viewport_size(dict(width=390, height=660))
    servers = []

    def start(players=2):
        study = Study(find_policies(Play((BOT,), num_players=players)), tmp_path, 0, 0)
        study.warm_up()
        servers.append(waitress.create_server(make_app(study, "secret"), host="127.0.0.1", port=0))
        threading.Thread(target=servers[-1].run, daemon=True).start()
        return study, f"http://127.0.0.1:{servers[-1].effective_port}/secret/"

    yield start
    for server in servers:
        server.trigger.pull_trigger(server.close)


def test_a_link_names_its_person_who_can_leave_and_no_storage_is_needed(tab, serve):
    _, address = serve()
    tab.add_init_script("Object.defineProperty(window, 'sessionStorage', { get() { throw new Error('blocked'); } })")
    for query, name in [("/?name=first", "first"), ("?STUDY_ID=1&PROLIFIC_PID=5f3a", "5f3a")]:
        tab.goto(address[:-1] + query)
        expect(tab.locator("nav")).to_contain_text(f"Playing as {name}")
    tab.get_by_role("button", name="Leave").click()
    tab.reload()
    tab.locator("#name").fill("x" * 41)
    tab.keyboard.press("Enter")
    expect(tab.locator("#problem")).to_contain_text("1 to 40 characters")


@pytest.mark.slow
def test_each_move_keeps_its_place_and_a_whole_round_stays_in_view(tab, serve):
    study, address = serve(3)
    tab.goto(f"{address}?name=a")
    discard = take_turn(tab, 0, 0, "discard")
    expect(discard).to_be_disabled()
    expect(tab.locator(".dock")).to_contain_text("all 8 hint tokens")
    place = discard.bounding_box()
    for turn in range(0, 30, 3):
        hint = take_turn(tab, turn, 2, "rank")
        expect(hint).to_be_in_viewport(ratio=1)
        hint.click()
        assert take_turn(tab, turn + 3, 0, "discard").bounding_box() == place
        told = tab.locator(".recent li").all_inner_texts()
        assert [line.split(" hint")[0][:6] for line in told] == ["you", "seat 1", "seat 2"]
        expect(tab.locator(".recent")).to_be_in_viewport(ratio=1)
        if slots := {slot for line in told if "to you" in line for slot in line.split("slot ")[1].split(", ")}:
            break
    assert tab.locator("[data-seat='0'] .card.touched").count() == len(slots) > 0

    heights = finish(study, "a")["game"]["frames"][-1]["heights"]
    tab.reload()
    ending = f"The last life is lost, so the game scores 0, though the piles are worth {sum(heights)}. A perfect game"
    expect(tab.locator(".notice")).to_contain_text(ending)


def test_a_move_is_never_dropped_without_a_word(tab, serve):
    study, address = serve()
    tab.goto(f"{address}?name=a")
    held = []
    tab.route("**/move", lambda route: held.append(route), times=1)
    take_turn(tab, 0, 1, "rank").click()
    expect(tab.locator("#prompt")).to_have_text("Sending your move…")
    held[0].fetch()  # The server makes the move, and its answer is lost.
    held[0].fulfill(status=502, body="<html>Bad gateway")
    expect(tab.locator("#problem")).to_contain_text("may not have been made. Check your connection")
    expect(tab.locator("#problem")).to_be_in_viewport(ratio=1)
    tab.get_by_role("button", name="Try again").click()
    stale = take_turn(tab, 2, 0, "play")
    assert not tab.locator("#problem").inner_text().strip() and len(study.archive.games[0].actions) == 2

    study.answer("move", move("a", study.answer("join", dict(name="a")), "color"))  # in another tab
    stale.click()
    expect(tab.locator("#problem")).to_contain_text("That move was not made")
    assert len(study.archive.games[0].actions) == 4
