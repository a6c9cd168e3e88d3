"""Recorded games: reading them, and predicting them."""

import json

import numpy as np
import pytest
import safetensors.numpy

from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games import recorded
from tests.helpers import BOT, ROOT, assert_refusal

# Seat 0 holds R1 R1 R1 R2 R2 and seat 1 R3 R3 R4 R4 R5, oldest first.
DECK = [{"suitIndex": suit, "rank": rank} for suit in range(5) for rank in (1, 1, 1, 2, 2, 3, 3, 4, 4, 5)]
MOVES = [
    dict(type=3, target=1, value=3),
    dict(type=2, target=0, value=0),
    dict(type=0, target=1),
    dict(type=1, target=9),
]
ACTIONS = [17, 10, 6, 4]
GAME = dict(id=7, players=["a", "b"], deck=DECK, actions=[*MOVES, dict(type=4, target=0, value=4)], notes=[[], []])


def as_actions(tmp_path, content):
    (path := tmp_path / "game.json").write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )
    game = standard_game(2)
    return [recorded.checked(make_env(game), game, record)[2:4] for record in recorded.read([path])]


def ah2ac2(path, actions=ACTIONS, score=1):
    rows = np.full((1, 9, 2), 20, np.int32)
    rows[0, range(len(actions)), np.arange(len(actions)) % 2] = actions
    decks = np.int32([[(card["suitIndex"], card["rank"] - 1) for card in DECK]])
    safetensors.numpy.save_file(
        dict(actions=rows, decks=decks, scores=np.int32([score]), num_actions=np.int32([len(actions)])), path
    )
    return path


def test_every_way_of_writing_a_game_gives_the_same_moves(tmp_path):
    named = [
        dict(type="clue", target=1, clue=dict(type="rank", value=3)),
        dict(type="clue", target=0, clue=dict(type="color", value=0)),
    ]
    named += [dict(type="play", order=1), dict(type="discard", order=9), dict(type="gameOver", endCondition="timeout")]
    swapped = [move | dict(target=target) for move, target in zip(MOVES, (0, 1, 6, 4), strict=True)]
    present = [
        dict(type="clue", receiverIndex=1, clue=dict(type="rank", rank=3)),
        dict(type="clue", receiverIndex=0, clue=dict(type="color", color=0)),
        *named[2:],
    ]
    ways = [
        dict(playerNames=["a", "b"], deck=DECK, actions=present),
        dict(playerNames=["a", "b"], deck=DECK, actions=present, seed="p2v0s1", options=dict(variantId=0)),
        [GAME],
        json.loads(json.dumps(GAME), parse_int=float),
        json.dumps(GAME, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(GAME).encode("utf-16"),
        GAME | dict(options=dict(variant="No Variant", timed=True, deckPlays=True), characters=[]),
        dict(playerNames=["a", "b"], deck=DECK, actions=named, options=dict(variantName="No Variant")),
        GAME | dict(deck=DECK[5:10] + DECK[:5] + DECK[10:], actions=swapped, options=dict(startingPlayer=1)),
    ]
    clean = as_actions(tmp_path, GAME)
    assert clean[0][1] == ACTIONS and all(as_actions(tmp_path, way) == clean for way in ways)


def test_accuracy_and_cross_entropy_are_over_the_movers_legal_moves(inspect, partner, tmp_path):
    (tmp_path / "game.json").write_text(json.dumps(GAME))
    knows = partner("jnp.log(3) * (move == jnp.array([17, 10, 6, 0])[turn.astype(int) % 4])")  # all but the last
    found = inspect("agreement", knows, "--games", tmp_path / "game.json", ah2ac2(tmp_path / "games.safetensors"))
    legal = np.array([5 + 4, 10 + 3, 10 + 4, 10 + 4])  # moves to choose from
    assert (found["games"], found["moves"], found["policies"][0]["accuracy"]) == (1, 4, 0.75)  # one game twice
    assert found["policies"][0]["cross_entropy"] == pytest.approx(np.log((legal + 2) / [3, 3, 3, 1]).mean())
    with_passes = np.log([*legal, 1, 1, 1, 1]).mean()
    assert list(found["uniform"].values()) == pytest.approx([(1 / legal).mean(), np.log(legal).mean(), with_passes])


def test_a_policy_predicts_its_own_exported_games(inspect, partner, tmp_path):
    policy = partner("jnp.sin(move * 7.0 + turn + obs[:, :125] @ jnp.arange(125)[:, None]) - (move // 5 == 1)")
    inspect("export", policy)
    own, bot = inspect("agreement", policy, BOT, "--games", tmp_path / "out")["policies"]
    assert own["accuracy"] > 0.999 and bot["accuracy"] < 0.5


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (dict(options=dict(variant="Rainbow (5 Suits)")), ["Rainbow"]),
        (dict(variant="Rainbow (5 Suits)"), ["Rainbow"]),
        (dict(variant="4 Suits", options=dict(variantId=0)), ["4 Suits and No Variant"]),
        (dict(allOrNothing=True), ["allOrNothing"]),
        (dict(options=dict(oneExtraCard=True)), ["oneExtraCard"]),
        (dict(options=dict(variantId=16)), ["variant 'number 16'"]),
        (dict(options=dict(variantId=18)), ["num_colors 3 and 5"]),
        (dict(options=dict(wildCards=True)), ["unknown option wildCards"]),
        (dict(deck=[], seed="p2v0s1"), ["a seed in place of its deck"]),
        (dict(actions=[dict(type=2, target=1)]), ["turn 1", "names no colour"]),
        (
            dict(actions=[dict(type="clue", receiverIndex=1, clue=dict(type="color", color=3))]),
            ["hanab.live can allow"],
        ),
        (dict(players=list("abcdef")), ["6 players"]),
        (dict(players=list("abc")), ["num_players 3 and 2"]),
        (dict(deck=DECK[:49] + DECK[:1]), ["no whole deck"]),
        (dict(actions=[dict(type=0, target=1.5)]), ["turn 1", "1.5"]),
        (dict(deck=None), ["not a whole game"]),
        (dict(actions=[dict(type=1, target=0)]), ["turn 1", "discard"]),
        (dict(actions=[*MOVES, dict(type=0, target=1)]), ["turn 5", "card 1"]),
        (dict(actions=[MOVES[0], dict(type=2, target=0, value=3)]), ["turn 2", "touches no card"]),
        (dict(actions=[dict(type=3, target=1, value=6)]), ["turn 1", "rank 6"]),
        (dict(actions=[dict(type=3, target=0, value=1)]), ["turn 1", "themselves"]),
        (dict(actions=MOVES[:2] * 5), ["turn 9", "no hint token"]),
        (dict(actions=[dict(type=0, target=x) for x in (3, 5, 4, 6)]), ["turn 4", "over"]),
        (dict(actions=[MOVES[0], dict(type=9, target=0)]), ["turn 2"]),
    ],
)
def test_a_game_that_cannot_be_played_is_named(inspect, tmp_path, change, words):
    (tmp_path / "bad.json").write_text(json.dumps(GAME | change))
    assert_refusal(inspect("agreement", BOT, "--num-players", 2, "--games", tmp_path / "bad.json"), "bad.json", *words)
    assert not (tmp_path / "out").exists()


def test_unplayable_games_are_counted_by_reason_in_a_folder_of_any_depth(inspect, tmp_path):
    # Hints and discards, until one card is left in the deck. Seat 1 then plays that.
    from_deck = [dict(type=2, target=1, value=0)]
    for place in range(5, 44):
        from_deck += [dict(type=1, target=place), dict(type=3, target=1, value=DECK[place + 5]["rank"])]
    from_deck.append(dict(type=0, target=49))
    folder = tmp_path / "games"
    (folder / "more").mkdir(parents=True)
    a, b, c, d = (GAME | dict(actions=GAME["actions"][:length]) for length in (1, 2, 3, 4))
    variant = GAME | dict(options=dict(variantId=16))
    files = {"a.json": a, "a (1).json": a, "B.JSON": b, "more/c.json": [c, variant, d, variant]}
    for name, content in (files | {"more/d.json": GAME | dict(actions=from_deck)}).items():
        (folder / name).write_text(json.dumps(content))
    (folder / "cut.json").write_text("{")
    assert_refusal(inspect("agreement", BOT, "--games", folder), "cut.json", "--skip-unplayable")
    found = inspect("agreement", BOT, "--games", folder, "--skip-unplayable")
    damaged = "something that is not a whole game of hanab.live"
    assert found["games"] == 4
    assert found["skipped"] == {"the variant 'number 16'": 2, "a play from the deck": 1, damaged: 1}


def test_other_files_are_refused(inspect, tmp_path):
    policy = ROOT / "policies" / "ff_ent0.1" / "seed1" / "policy.safetensors"
    assert_refusal(inspect("agreement", BOT, "--games", ah2ac2(tmp_path / "a.safetensors", [17, 20])), "game 1, turn 2")
    assert_refusal(inspect("agreement", BOT, "--games", ah2ac2(tmp_path / "a.safetensors", score=9)), "9 points")
    assert_refusal(inspect("agreement", BOT, "--games", policy), "policy.safetensors", "AH2AC2")
    assert_refusal(inspect("agreement", BOT, "--games", tmp_path / "absent.json"), "absent.json")
    assert_refusal(inspect("agreement", BOT), "--games")


def test_a_game_counts_once_whatever_copies_a_system_keeps_and_however_it_is_named(inspect, tmp_path):
    for name in ("games/a.json", "games/.ipynb_checkpoints/a-checkpoint.json"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(json.dumps(GAME))
    (tmp_path / "games/._a.json").write_bytes(b"\0\5\26\7")
    assert inspect("agreement", BOT, "--games", tmp_path / "games", tmp_path / "games/../games/a.json")["games"] == 1
