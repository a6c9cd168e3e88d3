"""Taking a policy's spare lives away."""

import numpy as np
import pytest

import hanabi_xp
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.play import Rules
from hanabi_xp.evaluation.policy import find_entries
from hanabi_xp.game import make_env, standard_game
from hanabi_xp.games.record import record
from policies import lives
from tests.helpers import ROOT

CARDS = ROOT / "policies" / "cards" / "2p" / "seed5.safetensors"


def games_of(path, life_tokens):
    env = make_env(standard_game(2) | {"max_life_tokens": life_tokens})
    return record(env, [Loader(env).load(*find_entries([path]))] * 2, Rules(16), np.arange(16))


@pytest.mark.slow
@pytest.mark.slow
def test_it_makes_the_same_moves_until_its_own_lives_run_out(tmp_path):
    lives.save_with_fewer_lives(CARDS, 2, tmp_path / "fewer.safetensors")
    for old, new in zip(games_of(CARDS, 3), games_of(tmp_path / "fewer.safetensors", 2), strict=True):
        assert new.actions == old.actions[: len(new.actions)]
        assert new.score in (old.score, 0) and len(new.actions) > 5


@pytest.mark.parametrize(
    ("source", "count", "words"),
    [(CARDS, 3, "no more than 3 lives"), (ROOT / "policies/ff_ent0.1/seed1/policy.safetensors", 1, "ppo_cards.py")],
)
def test_a_refusal_writes_nothing(tmp_path, source, count, words):
    with pytest.raises(hanabi_xp.UserError, match=words):
        lives.save_with_fewer_lives(source, count, tmp_path / "fewer.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_network_whose_lives_stand_elsewhere_is_refused(tmp_path, monkeypatch):
    without_inputs = lives.without_inputs
    monkeypatch.setattr(lives, "without_inputs", lambda params, first, count: without_inputs(params, first - 2, count))
    with pytest.raises(hanabi_xp.UserError, match="does not read its lives"):
        lives.save_with_fewer_lives(CARDS, 2, tmp_path / "fewer.safetensors")
