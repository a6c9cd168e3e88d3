"""The symmetry meter, conventions and replays."""

import json
from itertools import permutations, product

import jax
import numpy as np
import pyspiel
import pytest

import hanabi_xp
import ippo_ff
import xp_eval
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.play import Rules, play_batch
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.game import relabelling
from hanabi_xp.games.board import Board
from hanabi_xp.games.record import decks_of
from hanabi_xp.training import parse_flags
from tests.helpers import BOT, ROOT, TINY, assert_refusal, slow, step_without_dealing

GAMES = {"mini": ["--preset", "mini"], "tiny": TINY} | {str(n): ["--num-players", str(n)] for n in range(2, 6)}


@pytest.mark.parametrize("game", ["mini", "tiny", "2", "5", *slow("3", "4")])
def test_relabelling_is_what_the_game_shows_with_a_relabelled_deck(game):
    env = ippo_ff.make_env(parse_flags(ippo_ff.Args, GAMES[game]))
    rng = np.random.default_rng(0)
    count = 6
    orders = rng.choice(list(permutations(range(env.num_colors)))[1:], count)
    features, moves = (np.array(part) for part in zip(*(relabelling(env, order) for order in orders), strict=True))
    decks = np.array([rng.permutation(np.array(env.get_full_deck())) for _ in orders])
    decks = np.concatenate([decks, [deck[:, order] for deck, order in zip(decks, orders, strict=True)]])
    state = jax.tree.map(lambda x: np.array(x), jax.vmap(env.reset_game_from_deck)(decks))
    games = ippo_ff.Games(state, np.zeros((2 * count, env.num_agents, env.obs_size), np.float32))

    @jax.jit
    def step(games, actions):
        games, _, done = step_without_dealing(ippo_ff, env, games, actions)
        return games, ippo_ff.legal_moves(env, games.state), done

    actions = np.full(count, env.hand_size)
    alive = np.ones(count, bool)
    moved = np.zeros(env.obs_size, bool)
    while alive.any():
        games, legal, done = jax.device_get(step(games, np.append(moves[np.arange(count), actions], actions)))
        alive &= ~done[:count]
        for index in np.flatnonzero(alive):
            np.testing.assert_allclose(games.obs[count + index], games.obs[index][:, features[index]], atol=1e-6)
            np.testing.assert_array_equal(legal[count + index], legal[index][moves[index]])
            moved |= (games.obs[count + index] != games.obs[index]).any(0)
            hand = games.state.player_hands[index, games.state.step[index] % env.num_agents]
            fits = (hand * (np.arange(env.num_ranks) == games.state.fireworks[index].sum(1)[:, None])).any((1, 2))
            weight = legal[count + index] * 1.0
            weight[env.hand_size : 2 * env.hand_size] *= 9 * fits + 1e-9
            actions[index] = rng.choice(env.num_moves, p=weight / weight.sum())
    assert moved.sum() > 0.7 * (features != np.arange(env.obs_size)).any(0).sum()


def test_colour_blind_policies_read_0(inspect, partner):
    for policy in inspect("symmetry", BOT, partner("0"), partner("(move >= 10) * (turn % 3 - 1)"))["policies"]:
        assert policy["disagreement"] == 0 and policy["total_variation"] < 1e-5 and policy["turns"] > 200
        assert policy["points_lost"] == 0


def test_the_meter_reads_a_known_asymmetry(inspect, partner, tmp_path):
    # On the first turn it likes hints of low colours, as it calls them. It then plays, until the lives are gone.
    opener = partner("jnp.where(turn == 0, (move >= 10) * (move < 15) * (9000 - 100 * move), 100 * (move == 5))")
    (policy,) = inspect("symmetry", opener, "--num-games", 2000, "--batch-size", 50)["policies"]
    hands = np.random.default_rng(0).permuted(np.tile(np.arange(50) // 10, (2000, 1)), axis=1)[:, :5]
    names = np.array(list(permutations(range(5)))[1:])
    changes = np.mean([hand[names[:, hand].argmin(1)] != hand.min() for hand in hands])
    assert policy["disagreement"] * policy["turns"] / 2000 == pytest.approx(changes, abs=0.04)
    assert policy["total_variation"] == pytest.approx(policy["disagreement"])


def test_the_meter_relabels_the_whole_history(inspect, partner):
    """The policy sees a colour only on its first turn, which for the second seat is a turn of waiting."""
    memory = "jnp.where(turn == 0, 1 + obs[:, :5].sum(-1, keepdims=True) * ~legal[:, 5:6], turn)"
    (policy,) = inspect("symmetry", partner("(move == 4 + turn) * 1.0 + (move == 5) * 0.5", memory))["policies"]
    assert 0.05 < policy["disagreement"] < 0.3


def test_a_convention_about_one_colour_loses_points_when_relabelled(inspect, coder):
    by_color, by_rank = inspect("symmetry", coder("color", 0), coder("rank", 0))["policies"]
    assert by_color["points_lost"] > 0.7 * by_color["sp"] > 3 and by_rank["sp"] > 3 and by_rank["points_lost"] == 0


def test_the_meter_is_drawn_against_each_seeds_gap(inspect, run, tmp_path):
    seeds = [ROOT / "policies" / "ff_ent0.01" / f"seed{seed}" for seed in (1, 2, 3)]
    assert run(xp_eval, *seeds, "--num-games", 50, "--out", tmp_path) == 0
    scores = np.reshape([s["mean"] for s in json.loads((tmp_path / "results.json").read_text())["seatings"]], (3, 3))
    gaps = [policy["gap"] for policy in inspect("symmetry", *seeds, "--results", tmp_path)["policies"]]
    np.testing.assert_allclose(gaps, scores.diagonal() - (scores.sum(0) + scores.sum(1) - 2 * scores.diagonal()) / 4)
    assert (tmp_path / "out" / "symmetry.png").stat().st_size > 10_000
    assert_refusal(inspect("symmetry", seeds[0], BOT, "--results", tmp_path), "rule_bot.py", "--results")


def test_conventions_show_the_reply_to_each_move(inspect, partner, tmp_path):
    # The first seat hints a rank, and the second plays its newest card.
    found = inspect("conventions", partner("jnp.where(turn % 2, move == 9, (move >= 15) + 0.5 * (move == 0))"))
    counts = np.array(found["policies"][0]["counts"])
    names = found["moves"]
    hints = [names.index(f"hint {rank}") for rank in range(1, 6)]
    assert counts[hints].sum() == counts[hints, names.index("play newest")].sum() >= 150
    assert not counts[names.index("hint red")].any() and (tmp_path / "out" / "conventions.png").stat().st_size > 10_000


def openspiel_turns(game):
    """Its state before each move, and at the end."""
    players = len(game["players"])
    state = pyspiel.load_game("hanabi", {"players": players}).new_initial_state()
    size = 5 if players < 4 else 4
    hands = [[] for _ in range(players)]
    deck = iter(enumerate(game["deck"]))
    for turn, action in enumerate(game["actions"]):
        while state.is_chance_node():
            place, card = next(deck)
            next(hand for hand in hands if len(hand) < size).append(place)
            state.apply_action(5 * card["suitIndex"] + card["rank"] - 1)
        yield state
        hand = hands[turn % players]
        offset = (action["target"] - turn) % players
        if action["type"] < 2:
            wanted = f"({['Play', 'Discard'][action['type']]} {hand.index(action['target'])})"
            hand.remove(action["target"])
        else:
            what = f"color {'RYGWB'[action['value']]}" if action["type"] == 2 else f"rank {action['value']}"
            wanted = f"(Reveal player +{offset} {what})"
        state.apply_action({state.action_to_string(move): move for move in state.legal_actions()}[wanted])
    assert state.is_terminal()
    yield state


def replay_in_openspiel(game):
    *_, end = openspiel_turns(game)
    return end.returns()[0]


@pytest.mark.parametrize("players", [2, 4, *slow(3, 5)])
def test_exported_games_replay_in_openspiel_to_the_same_scores(inspect, tmp_path, players):
    games = inspect("export", BOT, "--num-players", players)["games"]
    files = [json.loads((tmp_path / "out" / game["file"]).read_text()) for game in games]
    assert [game["score"] for game in games] == list(map(replay_in_openspiel, files))
    assert len(games) == 50 and np.mean([game["score"] for game in games]) > 10
    assert files[0]["options"] == {"variant": "No Variant"}


@pytest.mark.slow
def test_the_worst_games_come_first_and_are_those_that_xp_eval_scores(inspect, partner, run, tmp_path):
    reckless = partner("(move == 9) * (turn == 9) + 0.5 * (move == 0) + 0.1 * (move >= 10)")
    every = inspect("export", BOT, reckless, "--num-games", 100, "--batch-size", 50)["games"]
    worst = inspect("export", BOT, reckless, "--worst-of", 100, "--batch-size", 50)["games"]
    assert [game["score"] for game in worst] == sorted(game["score"] for game in every)[:50]
    assert worst[0]["score"] < worst[-1]["score"] and len(list((tmp_path / "out").glob("game_*.json"))) == 50
    assert replay_in_openspiel(json.loads((tmp_path / "out" / "game_000.json").read_text())) == worst[0]["score"]
    assert run(xp_eval, BOT, reckless, "--num-games", 100, "--batch-size", 50, "--out", tmp_path) == 0
    seating = json.loads((tmp_path / "results.json").read_text())["seatings"][1]
    assert seating["seats"] == [0, 1] and seating["mean"] == pytest.approx(np.mean([game["score"] for game in every]))


def test_the_board_and_what_it_says_that_players_know_are_jaxmarls():
    policy = hanabi_xp.load_policy(BOT)
    boards = []
    env = policy.env
    numbers = np.arange(50)
    seats = [Loader(env).load(Entry(BOT))] * 2

    def check(turn, table, logits, action):
        if not turn:
            boards.extend(Board(env, [divmod(card, 5) for card in deck]) for deck in decks_of(env, table).tolist())
        knowledge, legal, alive = (np.array(x) for x in (table.state.card_knowledge, table.legal[0], table.alive))
        for board, known, moves, going, move in zip(
            boards[:8], knowledge, legal, alive, np.array(action), strict=False
        ):
            assert [not board.objection(one) for one in range(21)] == list(moves & going)
            if going:
                for seat, hand in enumerate(board.hands):
                    ours = [{5 * c + r for c, r in product(*board.possible[place])} for place in hand]
                    assert ours == [set(np.flatnonzero(card)) for card in known[seat, : len(hand)]]
                board.step(int(move))

    scores = play_batch(env, seats, Rules(50), numbers, check).score
    assert [board.score for board in boards[:8]] == scores[:8].tolist() and all(board.over for board in boards[:8])


def test_a_transcript_numbers_slots_from_the_newest_and_gives_the_likeliest_moves(inspect, partner, tmp_path):
    inspect("export", partner("jnp.where(move == 9, jnp.log(6), jnp.where(move == 5, jnp.log(3), -99 * (move != 8)))"))
    first = json.loads((tmp_path / "out" / "game_000.json").read_text())
    card = "RYGBP"[first["deck"][4]["suitIndex"]] + str(first["deck"][4]["rank"])
    text = (tmp_path / "out" / "game_000.txt").read_text()
    assert first["actions"][0] == {"type": 0, "target": 4} and f"seat 0  1: {card} (??)" in text
    assert f"plays {card} from slot 1   [play 1 60%, play 5 30%, play 2 10%]" in text


def test_a_game_that_the_format_cannot_express_is_refused_and_has_a_transcript(inspect, trained, tmp_path):
    assert_refusal(inspect("export", trained("lstm")), "num_colors 2", "--text")
    assert_refusal(inspect("export", trained("lstm"), BOT, "--text"), "2 policies", "3 seats")
    assert_refusal(inspect("export", BOT, "--worst-of", 3), "--worst-of", 50)
    assert not (tmp_path / "out").exists()
    for game in inspect("export", trained("lstm"), BOT, BOT, "--text")["games"]:
        text = (tmp_path / "out" / game["file"]).read_text()
        assert text.endswith(f"Score: {game['score']}\n")
        assert game["score"] == (0 if text.count(" misplays ") == 5 else text.count(" plays "))
