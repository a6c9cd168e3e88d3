"""Rounding trained policies for the policies folder."""

import zlib

import jax
import numpy as np
import pytest

import hanabi_xp
from hanabi_xp.checkpoint import read_meta
from hanabi_xp.upgrade import completed
from policies import ship
from tests.helpers import BOT, ROOT

RUNS = ROOT / "policies" / "ff_ent0.01"


def test_a_rounded_policy_loads_with_nearly_the_same_weights_and_compresses(tmp_path):
    ship.main([RUNS / "seed2"], tmp_path)
    before, after = RUNS / "seed2" / "policy.safetensors", tmp_path / "seed2.safetensors"
    weights = [jax.tree.leaves(hanabi_xp.load_policy(path).params) for path in (before, after)]
    for exact, rounded in zip(*weights, strict=True):
        np.testing.assert_allclose(rounded, exact, rtol=2**-8)
    assert read_meta(after) == completed(read_meta(before)) | {"rounded_to": "bfloat16"}
    assert len(zlib.compress(after.read_bytes())) < 0.6 * len(zlib.compress(before.read_bytes()))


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
