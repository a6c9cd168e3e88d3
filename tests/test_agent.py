"""load_agent, in OpenSpiel's Hanabi and in JaxMARL's."""

import pickle
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pyspiel
import pytest

import hanabi_xp
from hanabi_xp.evaluation import play
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import find_entries
from tests.evaluation.test_partners import STATEFUL
from tests.helpers import BOT, ROOT, slow
from tests.trainers.test_game import Mirror, game_of


def assert_same_moves_in_both_engines(path, count):
    """The evaluator plays in JaxMARL. On its deals, agents follow in OpenSpiel and in JaxMARL -> the scores."""
    env = hanabi_xp.load_policy(path).env
    seats = range(env.num_agents)
    turns = []

    def record(turn, table, logits, action):
        turns.append(jax.tree.map(np.array, (table, action)))

    policies = [Loader(env).load(*find_entries([path]))] * env.num_agents
    watchers = play.Players(policies, np.arange(50))
    watchers.watching = True  # so that every seat's observation is recorded
    scores = play.play_batch(env, policies, play.Rules(50), np.arange(50), record, [watchers]).score
    ours, theirs = ([hanabi_xp.load_agent(path, observations=kind) for _ in seats] for kind in ("jaxmarl", "hle"))
    for game in range(count):
        mirror = Mirror(env, game_of(turns[0][0].state, game))
        for agent in ours + theirs:
            agent.reset()
        for turn, (table, action) in enumerate(turns):
            if not table.alive[game]:
                break
            for offset in seats:
                seat = (turn + offset) % env.num_agents
                move = theirs[seat].act(mirror.state.observation_tensor(seat), mirror.state.legal_actions(seat))
                assert move == (None if offset else action[game])
                move = ours[seat].act(table.obs[offset][game], np.flatnonzero(table.legal[offset][game]))
                assert move == (env.num_moves - 1 if offset else action[game]) and type(move) is int
            mirror.play(action[game])
        assert mirror.state.is_terminal() and mirror.state.returns()[0] == scores[game]
    return np.array(scores[:count])


@pytest.mark.parametrize("players", [2, *slow(3, 4, 5)])
def test_an_agent_makes_the_evaluators_moves_in_openspiel_and_in_jaxmarl(players):
    assert assert_same_moves_in_both_engines(min(ROOT.glob(f"policies/cards/{players}p/*")), 5).mean() > 20


def test_so_does_an_agent_with_a_memory(trained):
    assert assert_same_moves_in_both_engines(trained("lstm"), 20).any()


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "least"), [("lstm", 20), ("2p", 22)])
def test_a_shipped_partner_plays_well_in_both_engines(folder, least):
    assert assert_same_moves_in_both_engines(ROOT / "policies" / folder / "seed5.safetensors", 20).mean() > least


def test_the_manuals_loop_for_openspiel_plays_well(capsys):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "engines.md").read_text(), re.S)[0]
    np.random.seed(0)
    exec(code, {})
    assert float(capsys.readouterr().out) > 15


@pytest.mark.slow
def test_the_manuals_loop_for_jaxmarl_plays_well(capfd):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "engines.md").read_text(), re.S)[1]
    exec(code, {})
    assert float(capfd.readouterr().out.split()[-1]) > 15


@pytest.fixture
def opening():
    state = pyspiel.load_game("hanabi", {"players": 2}).new_initial_state()
    while state.is_chance_node():
        state.apply_action(state.legal_actions()[0])
    return state


def test_what_cannot_be_of_the_named_engine_is_refused(opening):
    obs = np.array(opening.observation_tensor(0))
    legal = opening.legal_actions(0)
    for kind in (None, "openspiel"):
        with pytest.raises(hanabi_xp.UserError, match="whose observations"):
            hanabi_xp.load_agent(BOT, observations=kind)
    with pytest.raises(hanabi_xp.UserError, match="observations='hle'"):
        hanabi_xp.load_agent(BOT, observations="jaxmarl").act(obs, legal)
    agent = hanabi_xp.load_agent(BOT, observations="hle")
    of_jaxmarl, _ = agent.env.reset(jax.random.PRNGKey(0))
    for words, wrong_obs, wrong_legal in [
        ("observations='jaxmarl'", of_jaxmarl["agent_0"], legal),
        ("shape \\(1, 658\\)", obs[None], legal),
        ("658 numbers", {"vectorized": obs}, legal),
        ("neither engine", obs * np.nan, legal),
        ("flatnonzero", obs, np.isin(range(20), legal)),
        ("flatnonzero", obs, np.isin(range(20), legal) * 1),
        ("from 0 to 19", obs, [20]),
        ("from 0 to 19", obs, None),
    ]:
        with pytest.raises(hanabi_xp.UserError, match=words):
            agent.act(wrong_obs, wrong_legal)
    assert agent.act(obs, legal) in legal


def test_a_memory_notices_a_missed_turn_and_a_bot_hears_that_its_game_is_over(opening, tmp_path):
    (tmp_path / "stateful.py").write_text(STATEFUL)
    agent = hanabi_xp.load_agent(tmp_path / "stateful.py", observations="hle")
    agent.act(opening.observation_tensor(0), opening.legal_actions(0))
    opening.apply_action(opening.legal_actions()[-1])
    assert agent.act(opening.observation_tensor(0), []) is None
    for _ in range(2):
        opening.apply_action(opening.legal_actions()[-1])
    with pytest.raises(hanabi_xp.UserError, match="missed a turn"):
        agent.act(opening.observation_tensor(0), [])
    agent.reset()
    assert (tmp_path / "stateful.log").read_text() == "[2, 0]\n"


CARDS = ROOT / "policies" / "cards" / "pool" / "seed5.safetensors"


def turns_of(seed, **options):
    """A game in OpenSpiel in which nobody plays a card -> each turn's (observations, legal moves), by seat."""
    rng = np.random.default_rng(seed)
    state = pyspiel.load_game("hanabi", {"players": 2} | options).new_initial_state()
    turns = []
    while not state.is_terminal():
        if not state.is_chance_node():
            turns.append([(state.observation_tensor(seat), state.legal_actions(seat)) for seat in range(2)])
        state.apply_action(
            rng.choice([move for move in state.legal_actions() if state.is_chance_node() or move // 5 != 1])
        )
    return turns


def test_another_seats_view_is_refused():
    agent = hanabi_xp.load_agent(BOT, "hle")
    (first_seats_view, _), (_, own_moves) = turns_of(0)[1]
    with pytest.raises(hanabi_xp.UserError, match="another seat's"):
        agent.act(first_seats_view, own_moves)
    (_, own_moves), (second_seats_view, _) = turns_of(0)[0]
    with pytest.raises(hanabi_xp.UserError, match="another seat's"):
        agent.act(second_seats_view, own_moves)


@pytest.mark.parametrize("engine", ["hle", "jaxmarl"])
def test_beliefs_that_were_cast_to_integers_are_refused(engine):
    agent = hanabi_xp.load_agent(BOT, engine)
    obs, _ = agent.env.reset(jax.random.PRNGKey(0))
    with pytest.raises(hanabi_xp.UserError, match="cast to integers"):
        agent.act(np.array(obs["agent_0"], int), [5])


def test_a_view_that_shows_a_seats_own_cards_is_refused():
    agent = hanabi_xp.load_agent(BOT, "hle")
    for turn in turns_of(0, observation_type="seer")[:2]:
        with pytest.raises(hanabi_xp.UserError, match="seer"):
            agent.act(*turn[0])


def test_a_skipped_round_is_refused_wherever_it_falls():
    agent = hanabi_xp.load_agent(CARDS, "hle")
    turns = turns_of(1)
    for now, later in zip(turns, turns[3:], strict=False):
        agent.act(*now[0])
        with pytest.raises(hanabi_xp.UserError, match="missed a turn"):
            agent.act(*later[0])
    assert len(turns) > 60


@pytest.mark.parametrize("path", [CARDS, BOT])
def test_an_agent_survives_pickle_in_the_middle_of_a_game(tmp_path, path):
    copy = Path(shutil.copy(path, tmp_path))
    agent = hanabi_xp.load_agent(copy, "hle")
    turns = turns_of(2)
    for turn in turns[:20]:
        agent.act(*turn[0])
    pickled = pickle.dumps(agent)
    if path == CARDS:
        copy.unlink()  # The pickle has the weights.
    twin = pickle.loads(pickled)
    assert [twin.act(*turn[0]) for turn in turns[20:]] == [agent.act(*turn[0]) for turn in turns[20:]]


@pytest.mark.slow
def test_the_manuals_loop_for_pettingzoo_plays_every_game_to_its_end():
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "engines.md").read_text(), re.S)[2]
    exec(code, names := {})
    scores = []
    for seed in range(40):
        scores.append(names["play"](seed))
        assert names["env"].unwrapped.hanabi_env.game_state.is_terminal()
    assert np.mean(scores) > 23.5
