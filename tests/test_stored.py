"""What users stored with each release, commits 585ea19, 765735f, 9f2e8a7 and 0ebf083, still works."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import hanabi_xp
import xp_eval
import xp_inspect
import xp_sweep
from hanabi_xp.sweep import local
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.runs import plan
from tests.helpers import (
    BATCH,
    BOT,
    CARDS_TINY,
    DATA,
    ROOT,
    TINY,
    TRAINERS,
    assert_refusal,
    contents,
    edited,
    imported,
    metrics,
    read,
)

FIRST = DATA / "format1"
SECOND = DATA / "765735f"
THIRD = DATA / "9f2e8a7"
FOURTH = DATA / "0ebf083"
BELIEF = DATA / "belief"  # the first runs of the card network that has one
COMMAND = [*TINY, "--total-timesteps", 10 * BATCH]  # of the stored runs; the half-finished ones stopped at update 5
LAPTOP = ["--preset", "laptop", *COMMAND, "--bomb-warmup", 8 * BATCH, "--muon", 3, "--final-ent-coef", 0.1]
CHILD = [*LAPTOP, "--init-from", "parent.safetensors", "--exp-name", "child"]
CARDS = [*CARDS_TINY, "--total-timesteps", 10 * BATCH, "--bomb-warmup", 8 * BATCH]
# CHANGELOG.md's flags for a run of the LSTM's earlier laptop preset.
(EARLIER_LAPTOP,) = re.findall(r"`(--num-minibatches 2 .*?)`", (ROOT / "CHANGELOG.md").read_text())
LAPTOPS = dict(ippo_lstm=[*EARLIER_LAPTOP.split(), *LAPTOP], mappo_pp_lstm=LAPTOP)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Goes into one of the stored folders -> the folder that holds them all."""

    def enter(name, release=FIRST):
        root = tmp_path / release.name
        if not root.exists():
            with tarfile.open(release / "runs.tar.xz") as archive:
                archive.extractall(root, filter="data")
        monkeypatch.chdir(root / name)
        return root

    return enter


def released_copy(folder, path):
    """The trainer whose source a stored run holds."""
    path.write_text(read(folder / "policy.safetensors")[1]["source"], encoding="utf-8")
    return path


def assert_same_weights(folder, other):
    """Up to another processor's rounding. The ten updates move the weights a thousand times as far."""
    ours, theirs = (read(one / "policy.safetensors")[0] for one in (folder, other))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("release", "script", "name", "flags"),
    [
        *((FIRST, script, script, COMMAND) for script in TRAINERS),
        (SECOND, "ippo_ff", "ippo_ff", LAPTOP),
        (SECOND, "ippo_ff", "child", CHILD),
        *(pytest.param(SECOND, script, script, LAPTOPS[script], marks=pytest.mark.slow) for script in TRAINERS[1:]),
        (THIRD, "ippo_ff", "ippo_ff", LAPTOP),
        *(pytest.param(THIRD, script, script, LAPTOPS[script], marks=pytest.mark.slow) for script in TRAINERS[1:]),
        (BELIEF, "ppo_cards", "ppo_cards", CARDS),
    ],
)
def test_stored_runs_are_finished_or_resume_and_a_fresh_run_has_their_weights(
    run, stored, capfd, release, script, name, flags
):
    trainer = importlib.import_module(script)
    root = stored("finished", release)
    (folder,) = Path("runs").glob(f"{name}_*/seed1")
    before = contents(root / "finished")
    assert run(trainer, *flags) == 0 and f"{folder} is finished" in capfd.readouterr().out
    assert contents(root / "finished") == before
    stored("half", release)
    assert run(trainer, *flags) == 0 and f"Resuming from step {5 * BATCH}." in capfd.readouterr().out
    assert run(trainer, *flags, "--run-dir", "fresh") == 0
    for ours in (folder, Path("fresh")):
        assert_same_weights(ours, root / "finished" / folder)
        assert len(metrics(ours)) == 10
        assert metrics(ours)[-1].keys() >= metrics(root / "finished" / folder)[-1].keys()


@pytest.mark.parametrize("release", [SECOND, THIRD])
def test_a_users_copy_keeps_its_folder(run, stored, evaluate, capfd, release):
    root = stored("half", release)
    (folder,) = Path("runs").glob("mine_*/seed1")
    script = released_copy(folder, root / "mine.py")
    assert run(imported(script), *LAPTOP) == 0 and f"Resuming from step {5 * BATCH}." in capfd.readouterr().out
    assert evaluate(folder, "--script", script)["policies"][0]["step"] == 10 * BATCH
    if release == THIRD:  # A sweep refuses an earlier copy.
        (planned,), _ = plan([Setting(str(script), {}, (1,))], list(map(str, LAPTOP)), Path("runs"))
        assert planned.folder == folder and planned.finished()


@pytest.mark.parametrize("name", ["half", "finished"])
def test_a_users_edit_is_still_noticed(run, stored, name):
    path = edited("ippo_ff", stored(name) / "ippo_ff.py", ("eps=1e-5", "eps=1e-8"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ippo_ff", None)  # to be put back
        assert_refusal(run(imported(path), *COMMAND), "was edited", "--resume-anyway")


def test_a_stored_sweep_goes_on_and_its_seeds_form_one_group(run, stored, monkeypatch, capfd):
    def train_here(runs, *_):
        for one in runs:
            assert run(importlib.import_module("ippo_ff"), *one.command[2:]) == 0

    stored("sweep")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(local, "train", train_here)
    monkeypatch.setattr(local, "call", lambda command: run(xp_eval, *command[2:]))
    assert run(xp_sweep, "status") == 0 and "1 done, 1 stopped, 1 waiting" in capfd.readouterr().out
    assert run(xp_sweep, "grid", "ippo_ff.py", *COMMAND, "--seeds", 1, 2, 3, "--num-games", 50) == 0
    out = capfd.readouterr().out
    assert "2 are still to train" in out and out.count("Resuming from step") == 1 and "mixed" not in out
    (group,) = json.loads(Path("results/grid/results.json").read_text())["groups"]
    assert (group["xp"]["n"], len(group["sources"])) == (6, 1)


def test_a_copy_of_the_first_releases_trainer_still_plays_and_a_sweep_says_what_it_needs(stored, evaluate):
    root = stored("finished")
    (folder,) = Path("runs").glob("ippo_ff_*/seed1")
    released_copy(folder, root / "ippo_ff.py")
    with pytest.raises(hanabi_xp.UserError, match="move its edits"):
        plan([Setting(str(root / "ippo_ff.py"), {}, (1, 2))], list(map(str, COMMAND)), Path("runs"))
    assert evaluate(folder, "--script", root / "ippo_ff.py")["seatings"] == evaluate(folder, out="stock")["seatings"]


def test_an_older_resume_file_goes_on_from_its_own_weights(run, tmp_path, monkeypatch):
    trainer = importlib.import_module("ippo_lstm")
    tensors, meta = read(shutil.copy(DATA / "format1" / "resume.safetensors", tmp_path))
    monkeypatch.setattr(trainer, "at_update", lambda args, _: trainer.replace(args, learning_rate=0.0))
    assert run(trainer, *TINY, "--resume-anyway", "--run-dir", tmp_path) == 0
    after = read(tmp_path / "resume.safetensors")[0]
    np.testing.assert_equal(*({k: x for k, x in one.items() if k.startswith("params/")} for one in (after, tensors)))
    assert (
        after["adam/count"] - tensors["adam/count"] == 4 * len(metrics(tmp_path)) == 4 * (200 - meta["step"] // BATCH)
    )


def test_a_queued_slurm_job_still_runs(tmp_path):
    """In a process that sees only what was installed, as on a node."""
    code = f"import pickle; job = pickle.load(open({str(THIRD / 'slurm_job.pkl')!r}, 'rb')); exit(job.result())"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    assert (tmp_path / "train.log").read_text() == "trained\n"


def test_a_stored_best_response_still_finds_the_module_that_it_imports(evaluate):
    (policy,) = evaluate(SECOND / "best_response.safetensors", "--trust-source")["policies"]
    assert policy["args"]["partners"] == ["examples/rule_bot.py"]


@pytest.mark.parametrize("release", [SECOND, THIRD])
def test_each_releases_policies_play_with_no_flag(stored, evaluate, release):
    stored("finished", release)
    runs = [folder for folder in Path("runs").iterdir() if not folder.name.startswith("mine")]
    assert len(evaluate(*runs)["groups"]) == 4


def test_stored_results_open_whole_and_show_no_interval_from_four_seeds(stored):
    stored("results", THIRD)
    results = hanabi_xp.load_results(".")
    assert results.data == json.loads(Path("results.json").read_text()) and results.groups[0]["xp"]["ci95"]
    together = results.matrix[:4, :4][~np.eye(4, dtype=bool)]
    assert "95%" not in repr(results) and f"{together.min():.2f} to {together.max():.2f}" in repr(results)


def test_an_early_releases_files_are_read_and_replaced_only_if_it_listed_them(stored, evaluate, inspect, tmp_path):
    root = stored("results", THIRD)
    before = contents(root)
    assert hanabi_xp.load_results(root / "results").groups
    assert_refusal(evaluate(BOT, out=root / "results"), "matrix.png", "--out")
    assert contents(root) == before
    shutil.move(root / "games", tmp_path / "out")
    assert inspect("agreement", BOT, "--games", tmp_path / "out")["games"] == 1
    first = (tmp_path / "out" / "game_000.json").read_text()
    assert len(inspect("export", BOT)["games"]) == 50 and (tmp_path / "out" / "game_000.json").read_text() == first


def test_the_last_releases_tables_figures_and_games_are_replaced_by_the_same_commands(stored, run, evaluate):
    root = stored("results", FOURTH)
    (row,) = hanabi_xp.load_results(".").arrange().against
    assert row["ci95"] is None and row["worst"] < row["mean"] < row["best"]
    assert evaluate(BOT, out=root / "results")["groups"] and not list(Path().glob("against*"))
    assert run(xp_inspect, "export", BOT, "--num-games", 1, "--batch-size", 50, "--out", root / "games") == 0
    assert [path.name for path in (root / "games").rglob("game_*.json")] == ["game_000.json"] * 2


def test_a_stopped_run_of_the_first_card_network_goes_on_with_its_stored_source(run, stored, capfd):
    root = stored("half", THIRD)
    (folder,) = Path("runs").glob("ppo_cards_*/seed1")
    assert run(importlib.import_module("ppo_cards"), *CARDS, "--hint-memory", 3, "--run-dir", folder) == 0
    assert f"Resuming from step {5 * BATCH}." in capfd.readouterr().out
    assert_same_weights(folder, root / "finished" / folder)


def test_a_policy_of_the_first_card_network_says_how_to_train_it_on(run, stored):
    stored("finished", THIRD)
    (folder,) = Path("runs").glob("ppo_cards_*/seed1")
    flags = *CARDS, "--init-from", folder, "--run-dir", "child"
    refusal = run(importlib.import_module("ppo_cards"), *flags)
    assert_refusal(refusal, "earlier release", "earlier.py")
    exec(refusal.split('"')[1])
    assert run(imported(Path("earlier.py").resolve()), *flags) == 0
    with pytest.raises(hanabi_xp.UserError, match="earlier.py"):
        hanabi_xp.save_source(folder, "earlier.py")
