"""A partner file with a class Player."""

import json
import pickle
import random
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import hanabi_xp
import xp_eval
from hanabi_xp import partners
from hanabi_xp.evaluation import play
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games.board import Board
from hanabi_xp.games.record import record
from tests.helpers import BOT, ROOT, assert_refusal, slow
from tests.trainers.test_game import Mirror, game_of

EXAMPLE = ROOT / "examples" / "numpy_player.py"
MINI = ROOT / "policies" / "ff_ent0.1" / "seed1"
# It writes down all that it is shown. It seldom plays, so its games reach the last round with many cards gone.
DIARIST = """
import random
EVERYONE = []

class Player:
    observations = {engine!r}

    def __init__(self):
        self.shown = []
        self.random = random.Random(len(EVERYONE))
        EVERYONE.append(self)

    def act(self, observation, legal_moves):
        self.shown.append((observation, legal_moves))
        if legal_moves:
            return self.random.choices(legal_moves, [0.02 if move // {slots} == 1 else 1 for move in legal_moves])[0]
"""


@pytest.mark.parametrize("players", [2, 4, *slow(3, 5)])
@pytest.mark.parametrize("engine", ["hle", "jaxmarl"])
def test_it_sees_exactly_what_its_engine_would_show_it(tmp_path, players, engine):
    env = make_env(standard_game(players))
    (tmp_path / "diarist.py").write_text(DIARIST.format(engine=engine, slots=env.hand_size))
    policy = Loader(env).load(Entry(tmp_path / "diarist.py"))
    turns = []

    def note(turn, table, logits, action):
        turns.append(jax.tree.map(np.array, (table, action)))

    play.play_batch(env, [policy] * players, play.Rules(6), np.arange(50), note)
    everyone = sys.modules[policy.initial_carry(1).player_class.__module__].EVERYONE
    assert len(everyone) == 6 * players
    last_rounds = 0
    for game in range(6):
        mirror = Mirror(env, game_of(turns[0][0].state, game))
        own_turns = [(table, action) for table, action in turns if table.alive[game]]
        for turn, (table, action) in enumerate(own_turns):
            for seat in range(players):
                observation, moves = everyone[6 * seat + game].shown[turn]
                jaxmarls = table.obs[(seat - turn) % players][game]
                np.testing.assert_array_equal(
                    observation, mirror.state.observation_tensor(seat) if engine == "hle" else jaxmarls
                )
                assert moves == mirror.state.legal_actions(seat)
            mirror.play(action[game])
        assert mirror.state.is_terminal() and len(everyone[game].shown) == len(own_turns)
        last_rounds += table.state.last_round_count[game] > 0
    assert last_rounds > 2


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 1 // (len(legal_moves) > 0) and legal_moves[0]", ["game 0 on turn 1", "line 4", "ZeroDivisionError"]),
        ("return 0", ["game 0 on turn 1", "line 3", "returned 0", "legal moves [5,"]),
        ("return None", ["returned None"]),
        ("return 5.0", ["returned 5.0"]),
    ],
)
def test_its_mistake_names_the_game_the_turn_and_the_line(evaluate, tmp_path, body, words):
    source = f"class Player:\n    observations = 'hle'\n    def act(self, observation, legal_moves):\n        {body}\n"
    (tmp_path / "mine.py").write_text(source)
    assert_refusal(evaluate(tmp_path / "mine.py"), "mine.py", *words)
    (tmp_path / "mine.py").write_text(source.replace("'hle'", "'openspiel'"))
    assert_refusal(evaluate(tmp_path / "mine.py"), "mine.py", 'observations = "hle"')


@pytest.mark.slow
def test_it_works_wherever_a_partner_file_does_but_in_training(evaluate, inspect, tmp_path):
    score = evaluate(EXAMPLE, out="scores")["groups"][0]["sp"]["mean"]
    assert score > 12 and np.mean([game["score"] for game in inspect("export", EXAMPLE)["games"]]) == score
    assert inspect("agreement", EXAMPLE, "--games", tmp_path / "out")["policies"][0]["accuracy"] == 1
    assert inspect("compare", EXAMPLE, BOT)["pairs"][0]["disagreement"] > 0
    assert inspect("symmetry", EXAMPLE)["policies"][0]["sp"] == score
    agent = pickle.loads(pickle.dumps(hanabi_xp.load_agent(EXAMPLE, "jaxmarl")))
    table, _ = play.deal(agent.env, np.uint32(0), np.arange(50), np.ones(50, bool), True)
    assert agent.act(table.obs[0][0], np.flatnonzero(table.legal[0][0])) >= 10
    with pytest.raises(hanabi_xp.UserError, match="inside training"):
        partners.load(agent.env, [str(EXAMPLE)])


def write_player(path, move, head=""):
    path.parent.mkdir(exist_ok=True)
    act = f"    def act(self, observation, legal_moves):\n        return {move} if legal_moves else None\n"
    path.write_text(f"import os, random, sys, numpy\n{head}\nclass Player:\n    observations = 'jaxmarl'\n{act}")
    return path


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_a_random_player_scores_the_same_under_one_seed_and_leaves_the_callers_generator_alone(tmp_path, module):
    mine = write_player(tmp_path / "mine.py", f"{module}.choice(legal_moves)")
    scores = []
    for attempt, seed in enumerate([0, 0, 1]):
        random.seed(attempt)
        np.random.seed(attempt)
        results = hanabi_xp.cross_play([mine, MINI], num_games=50, seed=seed)
        scores.append(results.matrix[0, 1])
        assert random.random() == random.Random(attempt).random()
        assert np.random.random() == np.random.RandomState(attempt).random()
    assert scores[0] == scores[1] != scores[2]
    table, _ = play.deal(make_env(standard_game(2)), np.uint32(0), np.arange(50), np.ones(50, bool), True)
    view = table.obs[0][0], np.flatnonzero(table.legal[0][0])
    agents = [hanabi_xp.load_agent(mine, "jaxmarl", seed=3) for _ in range(2)]
    first, second = ([agent.act(*view) for _ in range(9)] for agent in agents)
    assert first == second and len(set(first)) > 1


def test_an_export_and_its_replay_have_the_moves_that_were_made(inspect, tmp_path):
    head = f"CALLS = open({str(tmp_path / 'calls')!r}, 'wb', buffering=0)"
    mine = write_player(tmp_path / "mine.py", "CALLS.write(b'.') and random.SystemRandom().choice(legal_moves)", head)
    games = inspect("export", mine, MINI, "--text", "--worst-of", 100, "--batch-size", 50)["games"]
    scores = [game["score"] for game in games]
    assert scores == sorted(scores) and max(game["deal"] for game in games) >= 50

    inspect("export", mine, "--num-games", 3, "--batch-size", 50)
    replays = json.loads(re.search(r'application/json">(.*?)</script>', (tmp_path / "out/games.html").read_text())[1])
    frames = [frame for game in replays["games"] for frame in game["frames"][:-1]]
    assert len((tmp_path / "calls").read_text()) == len(frames)
    assert all([move["action"] for move in frame["moves"]] == [frame["made"]["action"]] for frame in frames)


def test_a_player_has_a_working_folder_and_arguments_of_its_own(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    head = "import argparse\nargparse.ArgumentParser().parse_args()\nos.chdir(os.path.dirname(__file__))"
    head += "\ndef wanted(move):\n    return move != int(open('pick').read()), -move"
    for team, pick in dict(team_a="5", team_b="0").items():
        write_player(tmp_path / team / "agent.py", "numpy.array(min(legal_moves, key=wanted))", head)
        (tmp_path / team / "pick").write_text(pick)
    paths = "team_a/agent.py", "team_b/agent.py"
    assert run(xp_eval, *paths, "--num-games", 50, "--out", "out") == 0 and Path.cwd() == tmp_path
    results = hanabi_xp.load_results(tmp_path / "out")
    assert [policy["name"] for policy in results.policies] == ["team_a/agent", "team_b/agent"]
    assert [one["bombed"] for one in results.seatings if len(set(one["seats"])) == 1] == [1, 0]


def test_a_player_that_exits_is_named(evaluate, tmp_path):
    assert_refusal(evaluate(write_player(tmp_path / "mine.py", "sys.exit()")), "mine.py", "game 0", "SystemExit")
    needy = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('weights')\nparser.parse_args()"
    assert_refusal(evaluate(write_player(tmp_path / "mine.py", "0", needy)), "mine.py", "SystemExit")


@pytest.mark.parametrize("players", [2, 4, *slow(3, 5)])
def test_the_adapter_shows_a_dict_agent_the_true_position(players):
    env = make_env(standard_game(players))
    policy = Loader(env).load(Entry(ROOT / "examples" / "hle_player.py"))
    example = sys.modules[policy.initial_carry(1).player_class.__module__]
    shown = []
    act = example.Agent.act
    example.Agent.act = lambda self, seen: shown.append(seen) or act(self, seen)
    (game,) = record(env, [policy] * players, play.Rules(1), np.arange(50))
    board = Board(env, game.deck)

    def as_dicts(cards):
        return [dict(color="RYGWB"[color], rank=rank) for color, rank in cards]

    for action, seen in zip(game.actions, shown[::players], strict=True):
        hands = board.hands[board.seat :] + board.hands[: board.seat]
        assert seen["observed_hands"][1:] == [as_dicts(board.deck[place] for place in hand) for hand in hands[1:]]
        assert (seen["discard_pile"], list(seen["fireworks"].values())) == (as_dicts(board.discards), board.heights)
        assert (seen["current_player"], seen["current_player_offset"]) == (board.seat, 0)
        for hand, known in zip(hands, seen["pyhanabi"].card_knowledge(), strict=True):
            assert [set(filter(x.rank_plausible, range(5))) for x in known] == [board.possible[x].ranks for x in hand]
        board.step(action)
    assert game.score > 2 and board.lives == 3
