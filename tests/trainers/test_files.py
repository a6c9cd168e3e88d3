"""The trainers stand alone, and have not drifted apart."""

import ast
import re

import pytest

from tests.helpers import ROOT, TRAINERS
from tests.seal import sealed

LSTM = "LSTM lstm_layer layer_forward layer_backward fast_lstm_layer".split()
OWN = ["Args", "Network", "FIRST_RELEASE, SEAL"]


def definitions(script):
    """Each top-level statement's text, with the comments above it, under the name that it defines."""
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    body, lines, found = ast.parse(source).body, source.splitlines(), {}
    for previous, node in zip(body, body[1:], strict=False):
        name = getattr(node, "name", None) or re.split(r" \|?= |:", ast.unparse(node))[0]
        found[name] = found.get(name, "") + "\n".join(lines[previous.end_lineno : node.end_lineno])
    return found


@pytest.mark.parametrize(
    ("script", "differences"),
    [("ippo_ff", {*OWN, *LSTM, "CPU_GAMES_PER_PASS", "LAPTOP", "inputs"}), ("mappo_pp_lstm", {*OWN})],
)
def test_trainers_differ_only_in_their_networks(script, differences):
    ours, theirs = definitions(script), definitions("ippo_lstm")
    assert {name for name in ours | theirs if ours.get(name) != theirs.get(name)} == differences


@pytest.mark.parametrize(("script", "flag"), [("mappo_pp_lstm", "critic:"), ("ippo_ff", "mover_only:")])
def test_a_trainer_adds_only_one_flag(script, flag):
    ours, theirs = (definitions(name)["Args"].splitlines() for name in (script, "ippo_lstm"))
    at = next(index for index, line in enumerate(ours) if line.strip().startswith(flag))
    assert ours[:at] + ours[at + 2 :] == theirs


@pytest.mark.parametrize("script", ["ippo_ff", "ippo_lstm", "mappo_pp_lstm", "reinforce_toys"])
def test_a_trainer_imports_nothing_of_ours(script):
    nodes = list(ast.walk(ast.parse((ROOT / f"{script}.py").read_text(encoding="utf-8"))))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ours = {path.stem for path in [*ROOT.glob("*.py"), *ROOT.glob("compat/*.py")]}
    ours |= {"hanabi_xp", "benchmarks", "examples", "tests"}
    assert not ours & {name.split(".")[0] for name in imported}


@pytest.mark.parametrize("script", TRAINERS)
def test_the_trainers_are_sealed(script):
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    is_sealed = sealed(source) == source
    assert is_sealed, f"{script}.py changed, and would refuse earlier runs. If that is a release, run `make seal`"
