"""A user's copy of a trainer, with flags and a loss of its own."""

from dataclasses import dataclass, replace

import jax
import pytest

import ippo_ff
from hanabi_xp.training import parse_flags
from hanabi_xp.training.identity import describe
from tests.helpers import BATCH, TINY, edited, imported, metrics, patched


def copy_with(folder, field, keywords=""):
    folder.mkdir()
    line = "    card_features: bool = False\n"
    changes = (line, f"    {field}\n{line}"), ('"mini": MINI})', f'"mini": MINI}}, {keywords})')
    return parse_flags(imported(edited("ippo_ff", folder / "mine.py", *changes)).Args, TINY)


def test_a_users_flag_is_a_setting_at_its_default_too(tmp_path):
    one, other = (describe(copy_with(tmp_path / str(x), f"aux_coef: float = {x}")) for x in (0.25, 1.0))
    assert (one.settings["aux_coef"], other.settings["aux_coef"]) == (0.25, 1.0)
    assert one.group != other.group


def test_editing_the_default_of_one_of_our_additions_gives_another_folder(tmp_path):
    stock = imported(edited("ippo_ff", tmp_path / "mine.py"))
    hacked = imported(edited("ippo_ff", tmp_path / "mine.py", ("muon: float = 0", "muon: float = 10")))
    assert describe(hacked.Args()).group != describe(stock.Args()).group
    assert describe(hacked.Args()).group == describe(stock.Args(muon=10)).group


def test_a_flag_can_be_scheduled_or_be_no_setting(tmp_path):
    args = copy_with(tmp_path / "a", "extra: float = 0.5", "scheduled=['extra'], not_settings=['extra']")
    assert "extra" not in describe(args).settings
    assert jax.tree.structure(args) == jax.tree.structure(replace(args, extra=0.1))
    constant = copy_with(tmp_path / "b", "extra: float = 0.5")
    assert jax.tree.structure(constant) != jax.tree.structure(replace(constant, extra=0.1))


def test_a_subclass_of_args_keeps_the_presets_and_its_trainer():
    @dataclass(frozen=True)
    class Mine(ippo_ff.Args):
        extra: int = 1

    assert Mine(preset="mini").hidden_size == 64 and describe(Mine()).script == "ippo_ff"


@pytest.mark.parametrize("script", ["ippo_ff", pytest.param("ippo_lstm", marks=pytest.mark.slow)])
def test_the_manuals_auxiliary_loss_is_learned_and_logged(run, tmp_path, script):
    trainer = patched(script, "own_hand", tmp_path)
    assert run(trainer, *TINY, "--total-timesteps", 600 * BATCH, "--aux-coef", 5, "--run-dir", tmp_path / "run") == 0
    losses = [row["losses/aux_loss"] for row in metrics(tmp_path / "run")]
    assert sum(losses[-10:]) < 0.95 * sum(losses[:10])
