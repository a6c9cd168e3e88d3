"""The trainers stand alone, and have not drifted apart."""

import ast
import re
import subprocess
import sys

import pytest

from hanabi_xp.training.code import Code
from hanabi_xp.training.lineage import trainers
from tests.helpers import EVERY_TRAINER, ROOT

OWN = ["Args", "Network"]


def definitions(script):
    """Each top-level statement's text, with the comments above it, under the name that it defines."""
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    body = ast.parse(source).body
    lines = source.splitlines()
    found = {}
    for previous, node in zip(body, body[1:], strict=False):
        name = getattr(node, "name", None) or re.split(r" \|?= |:", ast.unparse(node))[0]
        text = "\n".join(lines[previous.end_lineno : node.end_lineno])
        found[name] = found.get(name, "") + re.sub(r"^\s*# Logging", "", text).strip()  # A heading is of its section.
    return found


@pytest.mark.parametrize(
    ("script", "differences"),
    [
        ("ippo_ff", {*OWN, "LSTM", "unroll_lstm", "CPU_GAMES_PER_PASS", "inputs", "LAPTOP"}),
        ("mappo_pp_lstm", {*OWN, "LAPTOP"}),
    ],
)
def test_trainers_differ_only_in_their_networks(script, differences):
    ours = definitions(script)
    theirs = definitions("ippo_lstm")
    assert {name for name in ours | theirs if ours.get(name) != theirs.get(name)} == differences


def test_the_card_trainer_has_the_others_game_and_loop():
    ours = definitions("ppo_cards")
    theirs = definitions("ippo_lstm")
    shared = "redeal log_policy chosen".split()
    shared += "init_wandb log training_loop main".split()
    assert [ours[name] for name in shared] == [theirs[name] for name in shared]


@pytest.mark.parametrize(("script", "flag"), [("mappo_pp_lstm", "critic:"), ("ippo_ff", "mover_only:")])
def test_a_trainer_adds_only_one_flag(script, flag):
    ours, theirs = (definitions(name)["Args"].splitlines() for name in (script, "ippo_lstm"))
    at = next(index for index, line in enumerate(ours) if line.strip().startswith(flag))
    assert ours[:at] + ours[at + 2 :] == theirs


@pytest.mark.parametrize("script", EVERY_TRAINER)
def test_a_trainer_imports_only_the_training_package_of_ours(script):
    nodes = list(ast.walk(ast.parse((ROOT / f"{script}.py").read_text(encoding="utf-8"))))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ours = {path.stem for path in ROOT.glob("*.py")}
    ours |= {"hanabi_xp", "benchmarks", "examples", "tests"}
    assert [name for name in imported if name.split(".")[0] in ours] == ["hanabi_xp.training"]


def test_importing_a_trainer_loads_no_matplotlib_and_starts_no_backend():
    code = "import sys, ippo_lstm, jax._src.xla_bridge as bridge"
    code += "; print('matplotlib' in sys.modules, bridge.backends_are_initialized())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == ["False", "False"]


@pytest.mark.parametrize("script", EVERY_TRAINER)
def test_the_trainers_are_sealed(script):
    is_sealed = Code.read(ROOT / f"{script}.py").hash in trainers()[script][-1]
    assert is_sealed, f"{script}.py changed, and would refuse earlier runs. If that is a release, run `make seal`"
