"""A partner file with a class Player."""

import pickle
import sys

import jax
import numpy as np
import pytest

import hanabi_xp
from hanabi_xp import partners
from hanabi_xp.evaluation import play
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.game import make_env, standard_game
from tests.helpers import BOT, ROOT, assert_refusal, slow
from tests.trainers.test_game import Mirror, game_of

EXAMPLE = ROOT / "examples" / "numpy_player.py"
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

    def record(turn, table, logits, action):
        turns.append(jax.tree.map(np.array, (table, action)))

    play.play_batch(env, [policy] * players, play.Rules(6), np.arange(50), record)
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
