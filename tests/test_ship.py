"""Rounding trained policies for the policies folder."""

import jax
import numpy as np
import pytest
import safetensors.numpy

import hanabi_xp
import ppo_cards
from hanabi_xp.checkpoint import read_meta
from hanabi_xp.training import parse_flags
from hanabi_xp.training.tensors import inherited
from hanabi_xp.upgrade import completed
from policies import ship
from tests.helpers import BOT, ROOT

RUNS = ROOT / "policies" / "ff_ent0.01"


def test_a_rounded_policy_loads_with_nearly_the_same_weights_in_half_the_space(tmp_path):
    ship.main([RUNS / "seed2"], tmp_path)
    before, after = RUNS / "seed2" / "policy.safetensors", tmp_path / "seed2.safetensors"
    weights = [jax.tree.leaves(hanabi_xp.load_policy(path).params) for path in (before, after)]
    for exact, rounded in zip(*weights, strict=True):
        np.testing.assert_allclose(rounded, exact, rtol=2**-8)
        assert rounded.dtype == np.float32
    assert read_meta(after) == completed(read_meta(before)) | {"rounded_to": "bfloat16"}
    stored = [x for name, x in safetensors.numpy.load_file(after).items() if name.startswith("params/")]
    assert sum(x.nbytes for x in stored) == sum(x.nbytes for x in weights[0]) / 2


def test_a_run_from_rounded_weights_trains_in_float32():
    parent = ROOT / "policies/cards/demo/ent0.18_seed5.safetensors"
    played = hanabi_xp.load_policy(parent).params
    start = inherited(parse_flags(ppo_cards.Args, ["--init-from", str(parent)]), played)
    assert safetensors.numpy.load_file(parent)["params/place"].itemsize == 2
    assert {x.dtype.name for x in jax.tree.leaves(start)} == {"float32"}
    np.testing.assert_equal(*jax.device_get((start, played)))


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([RUNS], "seed3.safetensors would be lost"),
        ([RUNS / "seed1", ROOT / "policies" / "ff_ent0.1" / "seed1"], "two runs would be"),
        ([RUNS / "seed1", BOT], "not a finished run"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, runs, words):
    (tmp_path / "seed3.safetensors").write_text("mine")
    with pytest.raises(hanabi_xp.UserError, match=words):
        ship.main(runs, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
