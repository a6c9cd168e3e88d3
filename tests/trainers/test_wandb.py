"""The trainers with the real wandb client, offline."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import wandb

import ippo_ff
from tests.helpers import (
    BATCH,
    ROOT,
    TINY,
    assert_refusal,
    assert_same_run,
    metrics,
    read,
    wait_for,
    wandb_history,
    wandb_items,
    wandb_records,
)

SHORT = [*TINY, "--total-timesteps", 6 * BATCH, "--track", "--run-dir"]


def history(start):
    return [{name: x for name, x in row.items() if name[0] != "_"} for row in wandb_history(start)]


def ending(start):
    """-> (whether a sweep is told to take it up again, the exit code)"""
    (code,) = (record.exit.exit_code for record in start if record.HasField("exit"))
    return any(record.HasField("preempting") for record in start), code


def test_wandb_gets_one_run_for_each_seed_and_continues_it(run, at_update, tmp_path):
    at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    assert run(ippo_ff, *SHORT, tmp_path / "1") == 128 + signal.SIGTERM
    assert run(ippo_ff, *SHORT, tmp_path / "1") == 0 and run(ippo_ff, *SHORT, tmp_path / "2", "--seed", 2) == 0
    starts = wandb_records(tmp_path / "1") + wandb_records(tmp_path / "2")
    first, resumed, other = (next(record.run for record in start if record.HasField("run")) for start in starts)
    assert first.run_id == resumed.run_id != other.run_id
    assert first.run_group == other.run_group and "ent0.05" in first.run_group and other.display_name.endswith("seed2")
    assert wandb_items(other.config.update).items() >= {"ent_coef": 0.05, "seed": 2}.items()
    assert any((record.metric.glob_name, record.metric.step_metric) == ("*", "global_step") for record in starts[1])
    assert history(starts[0]) + history(starts[1]) == metrics(tmp_path / "1")
    (code,) = (record.artifact for record in starts[2] if record.HasField("artifact"))
    (entry,) = code.manifest.contents
    assert (code.type, entry.path, entry.size) == ("code", "ippo_ff.py", (ROOT / "ippo_ff.py").stat().st_size)
    assert list(map(ending, starts)) == [(True, 128 + signal.SIGTERM), (False, 0), (False, 0)]


def test_a_missing_login_is_refused_before_anything_is_written(tmp_path):
    home = dict(HOME=str(tmp_path), NETRC=str(tmp_path / "netrc"), WANDB_MODE="online")
    command = [sys.executable, ROOT / "ippo_ff.py", "--track"]
    env = {name: x for name, x in os.environ.items() if name != "WANDB_API_KEY"} | home
    done = subprocess.run(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert_refusal(done.stderr.strip(), "wandb login", "WANDB_MODE=offline")
    assert done.returncode == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("failures", [1, 2])
def test_training_goes_on_when_wandb_refuses_the_runs_id_or_any(run, at_update, tmp_path, monkeypatch, capfd, failures):
    at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    run(ippo_ff, *SHORT[:-2], "--run-dir", tmp_path)
    first = read(tmp_path / "resume.safetensors")[1]["wandb_id"]
    init = wandb.init

    def refuse(*inputs, id, **options):
        if id == first or failures == 2:
            raise wandb.errors.CommError("the run was deleted, or there is no network")
        return init(*inputs, id=id, **options)

    monkeypatch.setattr(wandb, "init", refuse)
    assert run(ippo_ff, *SHORT, tmp_path) == 0 and capfd.readouterr().err.count("wandb did not start") == failures
    assert list(map(history, wandb_records(tmp_path))) == [metrics(tmp_path)] * (failures == 1)
    assert (read(tmp_path / "resume.safetensors")[1]["wandb_id"] == first) == (failures == 2)


def test_updates_that_wandb_missed_are_sent_once(run, at_update, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise wandb.errors.CommError("no network")

    for folder in (tmp_path / "resumed", tmp_path / "finished"):
        with monkeypatch.context() as patch:
            patch.setattr(wandb, "init", unreachable)
            if folder.name == "resumed":
                at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
            run(ippo_ff, *SHORT, folder)
        assert run(ippo_ff, *SHORT, folder) == run(ippo_ff, *SHORT, folder) == 0
        assert list(map(history, wandb_records(folder))) == [metrics(folder)] and len(metrics(folder)) == 6
    assert_same_run(tmp_path / "resumed", tmp_path / "finished")


@pytest.mark.slow
def test_a_sweeps_cell_gets_the_scores_of_a_finished_run(trained, tmp_path):
    shutil.copytree(trained("ff"), tmp_path, dirs_exist_ok=True)
    command = [sys.executable, ROOT / "ippo_ff.py", *TINY, "--track", "--run-dir", tmp_path]
    subprocess.run(command, env=os.environ | dict(WANDB_SWEEP_ID="sweep", WANDB_RUN_ID="cell"), check=True)
    (start,) = wandb_records(tmp_path)
    assert history(start) == metrics(tmp_path) and ending(start) == (False, 0)


@pytest.mark.slow
def test_a_signal_to_the_whole_group_saves_although_it_ends_wandb(tmp_path):
    command = [sys.executable, ROOT / "ippo_ff.py", *TINY, "--total-timesteps", "1e7", "--track", "--run-dir", tmp_path]
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
    try:
        wait_for((tmp_path / "policy.safetensors").exists, process)
        process.send_signal(signal.SIGSTOP)  # so that wandb's process, in the same group, goes first
        os.killpg(process.pid, signal.SIGTERM)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 128 + signal.SIGTERM
    finally:
        process.kill()
    assert read(tmp_path / "resume.safetensors")[1]["step"] == metrics(tmp_path)[-1]["global_step"]


def test_training_goes_on_when_wandb_dies(run, trained, at_update, tmp_path, monkeypatch, capfd):
    def lost(*_):
        raise BrokenPipeError

    at_update(70, lambda: monkeypatch.setattr(wandb.run, "log", lost))
    assert run(ippo_ff, *TINY, "--track", "--run-dir", tmp_path) == 0
    assert capfd.readouterr().err.count("wandb has stopped") == 1
    assert_same_run(tmp_path, trained("ff"))


def test_a_program_that_changes_its_working_folder_loses_no_wandb_run(run, tmp_path, monkeypatch):
    wandb.init(dir=tmp_path).finish()  # wandb's process keeps the working folder that it began in.
    monkeypatch.chdir(tmp_path)
    assert run(ippo_ff, *SHORT, "relative") == 0
    assert list(map(history, wandb_records(tmp_path / "relative"))) == [metrics(tmp_path / "relative")]
