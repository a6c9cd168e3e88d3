"""The symmetry meter, conventions and replays."""

import json
from itertools import permutations

import jax
import numpy as np
import pyspiel
import pytest

import ippo_ff
import xp_eval
import xp_inspect
from hanabi_xp.analysis.colors import relabelling
from tests.helpers import BOT, ROOT, TINY, assert_refusal, slow

GAMES = {"mini": ["--preset", "mini"], "tiny": TINY} | {str(n): ["--num-players", str(n)] for n in range(2, 6)}


@pytest.fixture
def inspect(run, tmp_path):
    """-> the command's JSON, or the refusal."""

    def call(command, *flags):
        outcome = run(xp_inspect, command, "--num-games", 50, "--out", tmp_path / "out", *flags)
        name = "games" if command == "export" else command
        return outcome or json.loads((tmp_path / "out" / f"{name}.json").read_text())

    return call


@pytest.fixture
def partner(tmp_path):
    """A partner file with these logits. `turn` counts in its memory, and `move` is each action's number."""

    def write(logits, memory="turn + 1"):
        path = tmp_path / f"partner{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(
            "import jax.numpy as jnp\n"
            "def make_policy(env, args):\n"
            "    def apply(params, turn, obs, legal):\n"
            "        move = jnp.arange(env.num_moves)\n"
            f"        return {memory}, 0.0 * legal + ({logits})\n"
            "    return lambda size: jnp.zeros((size, 1)), apply\n"
        )
        return path

    return write


@pytest.mark.parametrize("game", ["mini", "tiny", "2", "5", *slow("3", "4")])
def test_relabelling_is_what_the_game_shows_with_a_relabelled_deck(game):
    env, rng, count = ippo_ff.make_env(ippo_ff.parse_args(GAMES[game])), np.random.default_rng(0), 6
    orders = rng.choice(list(permutations(range(env.num_colors)))[1:], count)
    features, moves = (np.array(part) for part in zip(*(relabelling(env, order) for order in orders), strict=True))
    decks = np.array([rng.permutation(np.array(env.get_full_deck())) for _ in orders])
    decks = np.concatenate([decks, [deck[:, order] for deck, order in zip(decks, orders, strict=True)]])
    state = jax.tree.map(lambda x: np.array(x), jax.vmap(env.reset_game_from_deck)(decks))
    games = ippo_ff.Games(state, np.zeros((2 * count, env.num_agents, env.obs_size), np.float32))

    @jax.jit
    def step(games, actions):
        games, _, done = ippo_ff.step_games(env, games, actions, None)
        return games, ippo_ff.legal_moves(env, games.state), done

    actions, alive, moved = np.full(count, env.hand_size), np.ones(count, bool), np.zeros(env.obs_size, bool)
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
    counts, names = np.array(found["policies"][0]["counts"]), found["moves"]
    hints = [names.index(f"hint {rank}") for rank in range(1, 6)]
    assert counts[hints].sum() == counts[hints, names.index("play newest")].sum() >= 150
    assert not counts[names.index("hint red")].any() and (tmp_path / "out" / "conventions.png").stat().st_size > 10_000


def replay_in_openspiel(game):
    players = len(game["players"])
    state, size = pyspiel.load_game("hanabi", {"players": players}).new_initial_state(), 5 if players < 4 else 4
    hands, deck = [[] for _ in range(players)], iter(enumerate(game["deck"]))
    for turn, action in enumerate(game["actions"]):
        while state.is_chance_node():
            place, card = next(deck)
            next(hand for hand in hands if len(hand) < size).append(place)
            state.apply_action(5 * card["suitIndex"] + card["rank"] - 1)
        hand, offset = hands[turn % players], (action["target"] - turn) % players
        if action["type"] < 2:
            wanted = f"({['Play', 'Discard'][action['type']]} {hand.index(action['target'])})"
            hand.remove(action["target"])
        else:
            what = f"color {'RYGWB'[action['value']]}" if action["type"] == 2 else f"rank {action['value']}"
            wanted = f"(Reveal player +{offset} {what})"
        state.apply_action({state.action_to_string(move): move for move in state.legal_actions()}[wanted])
    assert state.is_terminal()
    return state.returns()[0]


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


def test_a_game_that_the_format_cannot_express_is_refused_and_has_a_transcript(inspect, trained, tmp_path):
    assert_refusal(inspect("export", trained("lstm")), "num_colors 2", "--text")
    assert_refusal(inspect("export", trained("lstm"), BOT), "2 policies", "3 seats")
    assert_refusal(inspect("export", BOT, "--worst-of", 3), "--worst-of", 50)
    assert not (tmp_path / "out").exists()
    for game in inspect("export", trained("lstm"), BOT, BOT, "--text")["games"]:
        text = (tmp_path / "out" / game["file"]).read_text()
        assert text.endswith(f"Score: {game['score']}\n")
        assert game["score"] == (0 if text.count(" misplays ") == 5 else text.count(" plays "))
