"""Cross-play while a sweep trains."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
import wandb

import xp_eval
import xp_sweep
from hanabi_xp.sweep import local
from hanabi_xp.training.identity import Progress, as_meta
from tests.helpers import ROOT, TINY, brake, edited, read, rewrite, wandb_history, wandb_records


def test_a_snapshot_is_scored_and_sent_once_when_every_seed_has_it(run, tmp_path, monkeypatch, capfd):
    """The runs' files are shipped policies, put in place as a trainer would."""
    evaluations = []

    def evaluate(command, *_):
        evaluations.append(sum(word.endswith(".safetensors") for word in command))
        code = run(xp_eval, *command[2:])
        return SimpleNamespace(poll=lambda: code, terminate=int, wait=int, kill=int)

    def put(one, name, step, shipped):
        (path := one.folder / f"{name}.safetensors").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "policies" / shipped / f"seed{one.args.seed}" / "policy.safetensors", path)
        rewrite(path, **as_meta(one.identity, Progress(step, read(path)[1]["step"] == step)))

    def sent():
        return [
            row
            for start in sorted(wandb_records(Path("results/grid")), key=len)
            for row in wandb_history(start)
            if "eval/sp" in row
        ]

    def train(runs, jobs, tick):
        for one in runs:
            assert not evaluations
            put(one, "snapshots/8192", 8192, "ff_ent0.01")
            tick(), tick(), tick()
        assert evaluations == [2] and len(sent()) == 1 and "at step 8,192: sp " in capfd.readouterr().err
        for one in runs:
            put(one, f"snapshots/{last}", last, "ff_ent0.1"), put(one, "policy", last, "ff_ent0.1")

    wandb.init(dir=tmp_path).finish()  # wandb's process keeps the working folder that it began in.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(local, "train", train)
    monkeypatch.setattr(local, "start", evaluate)
    last = 610 * 8192
    flags = "grid ippo_ff.py --preset mini --seeds 1 2 --num-snapshots 2 --num-games 50 --track"
    monkeypatch.setattr(local, "call", lambda command: evaluate(command).poll())
    assert run(xp_sweep, *flags.split()) == 0
    _, *groups = json.loads(Path("results/grid/results.json").read_text())["groups"]
    rows = sorted(sent(), key=lambda row: row["global_step"])
    assert [row["global_step"] for row in rows] == [8192, last]
    for row, group in zip(rows, groups, strict=True):
        assert [row[f"eval/{kind}"] for kind in ("sp", "xp", "gap")] == [
            group[kind]["mean"] for kind in ("sp", "xp", "gap")
        ]
    assert len(Path("results/grid/cache.jsonl").read_text().strip().splitlines()) == 8  # None was played twice.


def assert_the_curve_begins_before_the_training_ends(*flags):
    """One run is held back after its first snapshot, until that snapshot's scores are printed."""
    edited("ippo_ff", Path("mine.py"), brake("(args.seed == 2 and number > 100) * 5"))
    Path("slow").touch()
    sweep = [sys.executable, ROOT / "xp_sweep.py", "grid", "mine.py", *TINY, "--seeds", "1", "2", "--num-games", "50"]
    with subprocess.Popen([*sweep, "--num-snapshots", "2", *flags], stderr=subprocess.PIPE, text=True) as process:
        assert any("at step 5,600: sp " in line for line in process.stderr)
        early = json.loads(Path("results/grid/curve/results.json").read_text())["groups"]
        assert len(list(Path("runs").glob("*/seed2/snapshots/*"))) == 1
        Path("slow").unlink()
        assert process.wait(300) == 0
    final = json.loads(Path("results/grid/results.json").read_text())["groups"]
    assert [group["xp"] for group in early] == [final[1]["xp"]] and len(final) == 3


@pytest.mark.slow
def test_with_real_processes_the_curve_begins_before_the_training_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_the_curve_begins_before_the_training_ends("--jobs", "2")
