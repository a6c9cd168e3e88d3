"""Outside partners: one with state of its own, and off-belief learning."""

import json

import jax
import numpy as np
import pytest

from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.play import Rules, play_batch
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.game import make_env, standard_game
from tests.helpers import ROOT, assert_refusal

OBL = ROOT / "examples" / "obl.py"
# It keeps a count of turns outside JAX for each seat of each game, and writes it down when told that the game is over.
STATEFUL = """
import itertools, json, pathlib
import jax, jax.numpy as jnp, numpy as np

names, bots, log = itertools.count(), {}, pathlib.Path(__file__).with_suffix(".log")

def think(rows, first, done):
    for row, begins, ended in zip(*(np.asarray(x).tolist() for x in (rows, first, done))):
        if begins:
            bots[row] = 0
        if ended and row in bots:
            with log.open("a") as file:
                print(json.dumps([bots.pop(row), len(bots)]), file=file)
        elif not ended:
            bots[row] += 1
    return np.float32(np.arange(21) == 5) * np.ones((len(rows), 1), np.float32)

def make_policy(env, args):
    def apply(params, rows, obs, legal, *, first, done):
        return rows, jax.pure_callback(think, jax.ShapeDtypeStruct(legal.shape, "float32"), rows, first, done)
    return lambda size: jnp.array([next(names) for _ in range(size)]), apply
"""


def test_a_partner_is_told_of_every_games_first_turn_and_its_end(tmp_path):
    (path := tmp_path / "stateful.py").write_text(STATEFUL)
    env = make_env(standard_game(2))
    turns = []
    seats = [Loader(env).load(Entry(path))] * 2
    play_batch(env, seats, Rules(47), np.arange(50), lambda _, table, *rest: turns.append(np.array(table.alive)))
    lengths, still_open = np.transpose([json.loads(line) for line in path.with_suffix(".log").read_text().splitlines()])
    assert sorted(lengths) == sorted(np.sum(turns, 0)[:47].repeat(2)) and len(set(lengths)) > 2 and still_open[-1] == 0


@pytest.mark.slow
def test_obl_moves_as_jaxmarls_own_agent_does(tmp_path, monkeypatch):
    env = make_env(standard_game(2))
    rng = np.random.default_rng(0)
    from jaxmarl.environments.hanabi.pretrained import OBLAgentR2D2
    from jaxmarl.wrappers.baselines import save_params

    agent = OBLAgentR2D2()
    obs = np.zeros((1, 658), np.float32)
    shapes = jax.eval_shape(agent.init, jax.random.key(0), agent.initialize_carry(None, (1,)), (obs, obs[:, 125:]))
    weights = jax.tree.map(lambda x: np.float32(rng.normal(0, 2.5 / x.shape[0] ** 0.5, x.shape)), shapes)
    save_params(weights, tmp_path / "obl.safetensors")
    monkeypatch.setenv("OBL_WEIGHTS", str(tmp_path / "obl.safetensors"))
    carries = [agent.initialize_carry(None, (50,))] * 2
    moves = []

    def check(turn, table, logits, action):
        for offset in (1, 0):
            seat = (turn + offset) % 2
            inputs = (table.obs[offset], table.legal[offset])
            carries[seat], expected = agent.greedy_act(weights, carries[seat], inputs)
        alive = np.array(table.alive)
        np.testing.assert_array_equal(np.array(action)[alive], np.array(expected)[alive])
        moves.extend(np.array(action)[alive])

    play_batch(env, [Loader(env).load(Entry(OBL))] * 2, Rules(50), np.arange(50), check)
    assert len(moves) > 300 and len(set(moves)) > 10


@pytest.mark.parametrize(("flags", "words"), [([], "OBL_WEIGHTS"), (["--num-players", 3], "for two")])
def test_obl_says_what_it_needs(evaluate, monkeypatch, flags, words):
    monkeypatch.delenv("OBL_WEIGHTS", raising=False)
    assert_refusal(evaluate(OBL, *flags), "obl.py", words)
