"""The trainers stand alone, and have not drifted apart."""

import ast
import tomllib

import pytest

from tests.helpers import ROOT

LSTM = "LSTM lstm_layer layer_forward layer_backward fast_lstm_layer".split()
LSTM += ["fast_lstm_layer.defvjp(layer_forward, layer_backward)"]


def definitions(script):
    """Each top-level statement's text, with the comments above it, under the name that it defines."""
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    body, lines, found = ast.parse(source).body, source.splitlines(), {}
    for previous, node in zip(body, body[1:], strict=False):
        name = getattr(node, "name", None) or ast.unparse(node).split(" = ")[0]
        found[name] = found.get(name, "") + "\n".join(lines[previous.end_lineno : node.end_lineno])
    return found


@pytest.mark.parametrize(
    ("script", "differences"),
    [("ippo_ff", {"CPU_GAMES_PER_PASS", "Network", *LSTM}), ("mappo_pp_lstm", {"Args", "Network"})],
)
def test_trainers_differ_only_in_their_networks(script, differences):
    ours, theirs = definitions(script), definitions("ippo_lstm")
    assert {name for name in ours | theirs if ours.get(name) != theirs.get(name)} == differences


def test_the_public_private_trainer_adds_only_the_critic_flag():
    ours, theirs = (definitions(script)["Args"].splitlines() for script in ("mappo_pp_lstm", "ippo_lstm"))
    at = next(index for index, line in enumerate(ours) if line.strip().startswith("critic:"))
    assert ours[:at] + ours[at + 2 :] == theirs


@pytest.mark.parametrize("script", ["ippo_ff", "ippo_lstm", "mappo_pp_lstm", "reinforce_toys"])
def test_a_trainer_imports_nothing_of_ours(script):
    nodes = list(ast.walk(ast.parse((ROOT / f"{script}.py").read_text(encoding="utf-8"))))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ours = {path.stem for path in ROOT.glob("*.py")} | {"benchmarks", "examples", "tests"}
    assert not ours & {name.split(".")[0] for name in imported}


def test_the_package_has_every_module_and_a_command_for_every_script():
    project, files = tomllib.loads((ROOT / "pyproject.toml").read_text()), list(ROOT.glob("*.py"))
    assert set(project["tool"]["setuptools"]["py-modules"]) == {path.stem for path in files}
    scripts = [path.stem for path in files if b"\ndef main(" in path.read_bytes()]
    assert project["project"]["scripts"] == {name: f"{name}:main" for name in scripts}
