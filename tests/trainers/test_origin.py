"""A run remembers where it came from, and loses no weights when its steps are raised."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import ippo_ff
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.runs import plan
from hanabi_xp.training import parse_flags
from hanabi_xp.training.identity import describe
from tests.helpers import BATCH, TINY, assert_refusal, contents, metrics, read, rewrite

CHILD = [*TINY, "--init-from", "parent.safetensors", "--total-timesteps", 4 * BATCH]


@pytest.fixture
def parent(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(trained("ff") / "policy.safetensors", "parent.safetensors"))


def test_a_child_needs_its_parent_only_to_begin(run, parent, at_update, capfd):
    at_update(2, lambda: signal.raise_signal(signal.SIGTERM))
    assert run(ippo_ff, *CHILD) == 128 + signal.SIGTERM
    (folder,) = Path("runs").glob("*/seed1")
    began = read(folder / "policy.safetensors")[1]
    rewrite(parent, step=10**6, args=read(parent)[1]["args"] | {"seed": 9})
    capfd.readouterr()
    assert run(ippo_ff, *CHILD) == 0 and list(Path("runs").glob("*/*")) == [folder]
    printed = capfd.readouterr()
    assert f"Resuming from step {2 * BATCH}" in printed.out and "has changed since" in printed.err

    parent.unlink()
    assert run(ippo_ff, *CHILD) == 0 and "is finished" in capfd.readouterr().out
    (planned,), _ = plan([Setting("ippo_ff", {}, (1,))], list(map(str, CHILD)), Path("runs"))
    assert planned.folder == folder and planned.finished()
    assert run(ippo_ff, *CHILD, "--total-timesteps", 6 * BATCH, "--run-dir", folder) == 0
    ended = read(folder / "policy.safetensors")[1]
    assert (ended["parent_seed"], ended["settings"]["init_from"]) == (1, began["settings"]["init_from"])
    assert_refusal(run(ippo_ff, *CHILD, "--seed", 2), "parent.safetensors is missing")


def test_grandchildren_of_one_policy_are_not_independent(run, parent, evaluate, capfd):
    for seed in (2, 3):
        assert run(ippo_ff, *CHILD, "--seed", seed, "--run-dir", f"child{seed}") == 0
        assert run(ippo_ff, *CHILD, "--seed", seed, "--init-from", "child{seed}", "--run-dir", f"young/{seed}") == 0
    assert len(evaluate("young")["groups"]) == 1 and "began from one policy" in capfd.readouterr().err


def test_a_raised_run_and_its_children_are_no_seeds_of_a_straight_one(run, trained, tmp_path):
    flags = [*TINY, "--total-timesteps", str(202 * BATCH)]
    raised = shutil.copytree(trained("ff"), tmp_path / "raised")
    assert run(ippo_ff, *flags, "--run-dir", raised) == 0
    straight = describe(parse_flags(ippo_ff.Args, flags)).group
    own = read(raised / "policy.safetensors")[1]["group"]
    assert own != straight
    rewrite(raised / "policy.safetensors", group=straight)  # as earlier releases wrote it
    child = describe(parse_flags(ippo_ff.Args, [*TINY, "--init-from", str(raised)]))
    assert child.settings["init_from"] == f"{own}@{202 * BATCH}"


def test_raising_a_run_keeps_its_weights_although_its_policy_is_cut_short(run, trained, tmp_path):
    shutil.copytree(trained("ff"), tmp_path, dirs_exist_ok=True)
    os.truncate(tmp_path / "policy.safetensors", 500)
    assert run(ippo_ff, *TINY, "--total-timesteps", 202 * BATCH, "--run-dir", tmp_path) == 0
    kept, meta = read(tmp_path / "snapshots" / f"{200 * BATCH}.safetensors")
    original, original_meta = read(trained("ff") / "policy.safetensors")
    np.testing.assert_equal(kept, original)
    assert (meta["settings"], meta["finished"]) == (original_meta["settings"], True)


def test_a_full_disk_cannot_damage_a_snapshot(run, trained, tmp_path, monkeypatch):
    folder = shutil.copytree(trained("ff", "--seed", "2", "--num-snapshots", "4"), tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*.safetensors")}

    def fsync(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    flags = "--seed", 2, "--total-timesteps", 202 * BATCH, "--run-dir", folder
    assert_refusal(run(ippo_ff, *TINY, *flags), "No space left")
    assert contents(folder).items() >= before.items()


def test_a_finished_run_with_no_resume_file_advises_what_works(run, trained, tmp_path, capfd):
    folder = shutil.copytree(trained("ff"), tmp_path / "run")
    (folder / "resume.safetensors").unlink()
    assert run(ippo_ff, *TINY, "--run-dir", folder) == 0
    out = capfd.readouterr().out
    assert "--init-from" in out and "raise" not in out
    assert_refusal(run(ippo_ff, *TINY, "--total-timesteps", 1e5, "--run-dir", folder), f"--init-from {folder}")


def test_a_users_own_log_is_not_taken_for_a_dead_runs(run, tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"loss": 1}\n')
    assert_refusal(run(ippo_ff, *TINY, "--run-dir", tmp_path), "metrics.jsonl", "--run-dir")


def test_a_parent_is_found_as_xp_eval_finds_it(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args = parse_flags(
        ippo_ff.Args, "--preset laptop --hidden-size 192 --init-from policies/2p/seed5.safetensors".split()
    )
    assert describe(args).parent_seed == 5
    assert_refusal(run(ippo_ff, "--init-from", "~nobody_x/a"), "~nobody_x/a is missing")


def test_a_run_says_if_it_ends_before_the_bomb_penalty_begins_and_logs_its_weight(run, tmp_path, capfd):
    assert run(ippo_ff, *TINY, "--total-timesteps", 3 * BATCH, "--bomb-warmup", 6 * BATCH, "--run-dir", tmp_path) == 0
    assert "ends before the penalty for losing the last life begins" in capfd.readouterr().err
    assert [row["charts/bomb_weight"] for row in metrics(tmp_path)] == [0, 0, 0]
