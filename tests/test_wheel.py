"""The wheel, installed in a new environment that borrows our libraries, and used from another folder."""

import json
import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.helpers import ROOT, TINY


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs one of the environment's commands in a folder -> its output."""
    home = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home], cwd=ROOT, check=True)
    venv.create(home / "venv")
    pip = [sys.executable, "-m", "pip", "--python", home / "venv", "install", "--no-deps", "--quiet"]
    subprocess.run([*pip, *home.glob("*.whl")], check=True)
    (packages,) = home.glob("venv/lib/*/site-packages")
    # That folder's own .pth, to the checkout, is not read.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(folder, command, *flags):
        words = [home / "venv" / "bin" / command, *map(str, flags)]
        done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert str(packages) in call(home, "python", "-c", "import hanabi_xp; print(hanabi_xp.__file__)")
    return call


def test_it_trains_sweeps_evaluates_and_inspects(installed, tmp_path):
    installed(tmp_path, "xp_sweep", "grid", "ippo_ff", *TINY, "--seeds", 1, "--num-games", 50)
    (group,) = json.loads((tmp_path / "results/grid/results.json").read_text())["groups"]
    assert group["sp"]["mean"] > 0
    assert "is finished" in installed(tmp_path, "ippo_ff", *TINY)
    installed(tmp_path, "xp_inspect", "conventions", "runs", "--num-games", 50)
    assert len(json.loads((tmp_path / "results/conventions/conventions.json").read_text())["policies"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("policies/2p", 22), ("policies/cards/2p", 23.7)])
def test_it_plays_the_shipped_agents_by_name(installed, tmp_path, name, least):
    installed(tmp_path, "xp_eval", name, "--num-games", 50, "--max-seatings", 4)
    (group,) = json.loads((tmp_path / "results/results.json").read_text())["groups"]
    assert group["sp"]["n"] == 4 and group["xp"]["mean"] > least


def test_each_script_is_a_command(installed, tmp_path):
    code = "from importlib.metadata import distribution"
    code += "; print(*(command.name for command in distribution('hanabi-xp').entry_points if command.load()))"
    assert set(installed(tmp_path, "python", "-c", code).split()) == {path.stem for path in ROOT.glob("*.py")}


def test_a_player_and_a_shipped_agent_meet_one_of_the_pool_by_name(installed, tmp_path):
    paths = ROOT / "examples" / "numpy_player.py", "policies/cards/2p/seed5.safetensors"
    installed(tmp_path, "xp_eval", *paths, "--against", "policies/cards/pool/seed5.safetensors", "--num-games", 10)
    assert len(json.loads((tmp_path / "results/results.json").read_text())["against"]) == 2
