"""Runs that are killed, resumed and misdirected."""

import errno
import fcntl
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import ippo_ff
import ippo_lstm
from hanabi_xp.training import parse_flags, say
from hanabi_xp.training.identity import Progress, as_meta, describe
from hanabi_xp.training.tensors import save
from tests.helpers import (
    BATCH,
    LEARNERS,
    ROOT,
    TINY,
    UPDATES,
    assert_refusal,
    assert_same_run,
    contents,
    metrics,
    read,
    rewrite,
    slow,
    wait_for,
    wandb_history,
    wandb_records,
)


class Run:
    """A trainer copied alone into a folder, and started there as a real process."""

    def __init__(self, name, folder):
        self.script = shutil.copy(ROOT / f"{LEARNERS[name][0]}.py", folder)
        self.folder = folder / "run"

    def start(self, *flags, **env):
        command = [sys.executable, self.script, *TINY, "--run-dir", "run", *flags]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return subprocess.Popen(command, cwd=self.folder.parent, env=os.environ | env, **pipes)

    def lines(self):
        log = self.folder / "metrics.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    def saved_step(self):
        return read(self.folder / "resume.safetensors")[1]["step"]


def abuse(run, rng):
    """SIGKILL at a random moment, SIGKILL in the middle of a save, SIGTERM, and then leave it alone."""
    process = run.start("--save-minutes", "0")
    target = rng.randrange(5, 30)
    wait_for(lambda: run.lines() >= target, process)
    time.sleep(rng.random() / 50)
    process.kill()
    process.communicate()
    steps = [run.saved_step()]
    outputs = []

    # A pipe in place of the temporary file holds the trainer inside its save.
    temporary = run.folder / ".resume.safetensors.tmp"
    temporary.unlink(missing_ok=True)
    os.mkfifo(temporary)
    pipe = os.open(temporary, os.O_RDONLY | os.O_NONBLOCK)
    written = bytearray()
    filler = os.open(temporary, os.O_WRONLY | os.O_NONBLOCK)
    room = os.write(filler, bytes(2**22))

    def save_has_begun():
        try:
            written.extend(os.read(pipe, 4096))
        except BlockingIOError:
            pass
        return len(written) > room

    process = run.start()
    wait_for(save_has_begun, process)
    process.kill()
    outputs.append(process.communicate()[0])
    os.close(pipe), os.close(filler), temporary.unlink()
    temporary.write_bytes(written[room:])
    steps.append(run.saved_step())

    process = run.start("--save-minutes", "0")
    target = run.lines() + rng.randrange(5, 30)
    wait_for(lambda: run.lines() >= target, process)
    process.terminate()
    outputs.append(process.communicate()[0])
    assert process.returncode == 128 + signal.SIGTERM and run.saved_step() == run.lines() * BATCH
    steps.append(run.saved_step())

    process = run.start("--seed", "1", JAX_EXPLAIN_CACHE_MISSES="1")
    outputs.append(process.communicate()[0])
    assert process.returncode == 0, outputs[-1]
    assert 0 < steps[0] == steps[1] < steps[2] < UPDATES * BATCH
    for step, output in zip(steps, outputs, strict=True):
        assert f"Resuming from step {step:,}." in output and "Traceback" not in output
    assert "PERSISTENT COMPILATION CACHE MISS" not in outputs[-1]


@pytest.mark.parametrize("name", ["ff", *slow("lstm", "central")])
def test_killed_runs_resume_to_identical_tensors(trained, tmp_path, name):
    alone = trained(name)
    run = Run(name, tmp_path)
    abuse(run, random.Random(name))
    assert_same_run(run.folder, alone)
    assert [row["global_step"] for row in metrics(run.folder)] == [BATCH * (n + 1) for n in range(UPDATES)]


@pytest.mark.slow
def test_a_live_run_keeps_its_folder_and_a_second_ctrl_c_quits_at_once(run, tmp_path):
    live = Run("ff", tmp_path)
    flags = ["--total-timesteps", "1e7"]
    process = live.start(*flags)
    try:
        wait_for((live.folder / "policy.safetensors").exists, process)
        assert_refusal(run(ippo_ff, *TINY, *flags, "--run-dir", live.folder), "another process", live.folder)
        os.mkfifo(live.folder / ".resume.safetensors.tmp")  # Nothing reads it, so the next save never ends.
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C quits at once" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT and live.saved_step() == BATCH
    finally:
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU])
def test_a_signal_finishes_the_update_and_saves(run, trained, at_update, tmp_path, number):
    at_update(7, lambda: signal.raise_signal(number))
    assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 128 + number
    assert [read(tmp_path / f"{name}.safetensors")[1]["step"] for name in ("resume", "policy")] == [7 * BATCH] * 2
    if number == signal.SIGINT:  # From here on they are all alike.
        assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 0
        assert_same_run(tmp_path, trained("ff"))


def test_under_nohup_a_hang_up_is_ignored(run, at_update, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    at_update(2, lambda: signal.raise_signal(signal.SIGHUP))
    try:
        assert run(ippo_ff, *TINY, "--total-timesteps", 4 * BATCH, "--run-dir", tmp_path) == 0
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.slow
def test_ctrl_c_saves_when_it_has_killed_the_reader_of_the_output(tmp_path):
    live = Run("ff", tmp_path)
    process = live.start("--total-timesteps", "1e7", PYTHONUNBUFFERED="")
    try:
        wait_for(lambda: live.lines() > 5, process)
        process.stdout.close()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and live.saved_step() == live.lines() * BATCH
    finally:
        process.kill()


def test_output_that_nobody_reads_holds_nothing_up():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    room = os.write(writer, bytes(2**22))
    os.set_blocking(writer, True)
    say("dropped", writer)
    assert os.read(reader, 2**22) == bytes(room)
    say("written", writer)
    assert os.read(reader, 99) == b"written\n"
    os.close(reader), os.close(writer)


@pytest.mark.parametrize("survive", [1, 2])
def test_a_full_disk_costs_only_the_work_since_the_last_save(run, trained, at_update, tmp_path, monkeypatch, survive):
    """It fills during the last save: in the resume file, or in the policy after it."""
    calls = iter(range(survive))

    def fsync(descriptor):
        if next(calls, None) is None:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        at_update(UPDATES, lambda: patch.setattr(os, "fsync", fsync))
        assert_refusal(run(ippo_ff, *TINY, "--run-dir", tmp_path), "No space left", tmp_path)
    assert read(tmp_path / "policy.safetensors")[1]["step"] == BATCH
    assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 0
    assert_same_run(tmp_path, trained("ff"))


@pytest.fixture
def unfinished(trained, tmp_path):
    """A finished run, relabelled as being at update 100."""
    shutil.copytree(trained("ff"), tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.safetensors"):
        rewrite(path, step=100 * BATCH, finished=False, log_bytes=0)
    return tmp_path


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_save(run, unfinished):
    tensors, meta = read(unfinished / "resume.safetensors")
    tensors["params/critic/bias"] = np.float32([1e30])
    save(unfinished / "resume.safetensors", tensors, meta)
    before = {path: path.read_bytes() for path in unfinished.glob("*.safetensors")}
    assert_refusal(run(ippo_ff, *TINY, "--save-minutes", 0, "--run-dir", unfinished), "value_loss", "is kept")
    assert contents(unfinished).items() >= before.items()


def test_a_failure_before_any_save_promises_none(run, tmp_path):
    outcome = run(ippo_ff, *TINY, "--learning-rate", 1e9, "--run-dir", tmp_path)
    assert_refusal(outcome, f"not finite at step {BATCH}")
    assert "save" not in outcome and not list(tmp_path.glob("*.safetensors"))


def test_an_empty_policy_file_is_written_again_from_the_resume_file(run, trained, tmp_path):
    shutil.copytree(trained("ff"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "policy.safetensors").write_bytes(b"")
    assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 0 and read(tmp_path / "policy.safetensors")[1]["finished"]
    assert_same_run(tmp_path, trained("ff"))


def test_a_run_crosses_step_2_to_the_31(run, unfinished):
    total = 2**31 // BATCH + 3
    args = parse_flags(ippo_ff.Args, [*TINY, "--total-timesteps", str(total * BATCH)])
    for path in unfinished.glob("*.safetensors"):
        rewrite(path, **as_meta(describe(args), Progress((total - 6) * BATCH)))
    assert run(ippo_ff, *TINY, "--total-timesteps", total * BATCH, "--run-dir", unfinished, "--track") == 0
    rows = metrics(unfinished)
    steps = [(total - left) * BATCH for left in range(5, -1, -1)]
    assert [row["global_step"] for row in rows] == steps and steps[0] < 2**31 < steps[-1]
    np.testing.assert_allclose([row["charts/learning_rate"] for row in rows], 3e-3 * np.arange(6, 0, -1) / total)
    assert [row["global_step"] for row in wandb_history(*wandb_records(unfinished))] == steps


def test_a_finished_run_says_so(run, trained, capsys):
    before = contents(trained("ff"))
    assert run(ippo_ff, *TINY, "--run-dir", trained("ff")) == 0
    assert "is finished" in capsys.readouterr().out and contents(trained("ff")) == before


@pytest.mark.parametrize(
    ("script", "flags", "damage", "words"),
    [
        (ippo_ff, "--ent-coef 0.1 --seed 2", None, ["--ent-coef 0.05 (now 0.1)", "--seed 1 (now 2)"]),
        (ippo_ff, "--ent-coef 0.1 --resume-anyway", None, ["--ent-coef"]),
        (ippo_ff, "--card-features", None, ["--card-features False (now True)"]),
        (ippo_ff, "", lambda path: rewrite(path, args=read(path)[1]["args"] | {"mover_only": True}), ["--mover-only"]),
        (ippo_lstm, "", None, ["ippo_ff.py"]),
        (ippo_ff, "", lambda path: rewrite(path, source="other"), ["edited", "--resume-anyway"]),
        (ippo_ff, "", lambda path: rewrite(path, format=2), ["newer format"]),
        (ippo_ff, "", lambda path: os.truncate(path, path.stat().st_size - 1), ["resume.safetensors", "damaged"]),
        (ippo_ff, "", lambda path: path.unlink(), ["no resume.safetensors"]),
    ],
)
def test_a_folder_of_another_run_is_refused_untouched(run, unfinished, script, flags, damage, words):
    if damage:
        damage(unfinished / "resume.safetensors")
    before = contents(unfinished)
    assert_refusal(run(script, *TINY, *flags.split(), "--run-dir", unfinished), *words, "--run-dir")
    assert contents(unfinished) == before


def test_snapshots_are_evenly_spaced_and_the_seed_matters(trained):
    folder = trained("ff", "--seed", "2", "--num-snapshots", "4")
    assert {int(path.stem) for path in folder.glob("snapshots/*")} == {2800, 5600, 8400, 11200}
    last, policy = (read(folder / name)[0] for name in ("snapshots/11200.safetensors", "policy.safetensors"))
    np.testing.assert_equal(last, policy)
    assert not np.allclose(
        policy["params/embed/kernel"], read(trained("ff") / "policy.safetensors")[0]["params/embed/kernel"]
    )


def test_a_run_of_days_on_a_cpu_says_so_at_once(run, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(ippo_lstm, "training_loop", lambda *_: None)
    monkeypatch.setattr(ippo_lstm.jax, "default_backend", lambda: "cpu")
    for flags, warned in ([], True), (["--preset", "laptop"], False):
        run(ippo_lstm, *flags, "--run-dir", tmp_path)
        assert ("ppo_cards.py" in capfd.readouterr().err) == warned


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_ten_times_the_demos_updates(tmp_path):
    run = Run("ff", tmp_path)
    sizes = []
    process = run.start("--total-timesteps", "1e7", "--save-minutes", "0.01")
    try:
        for updates in (610, 6100):
            wait_for(lambda updates=updates: time.sleep(0.05) or run.lines() >= updates, process)
            with open(f"/proc/{process.pid}/status") as status:
                sizes.append(int(re.search(r"VmRSS:\s*(\d+) kB", status.read())[1]))
    finally:
        process.kill()
    assert sizes[1] - sizes[0] < 5000, sizes  # Keeping each update's metrics would take more.


def test_a_state_that_other_libraries_wrote_names_their_versions(run, unfinished):
    tensors, meta = read(unfinished / "resume.safetensors")
    del tensors["games/state/seat_order"]
    save(unfinished / "resume.safetensors", tensors, meta | {"versions": meta["versions"] | {"jaxmarl": "0.1.9"}})
    outcome = run(ippo_ff, *TINY, "--run-dir", unfinished)
    assert_refusal(outcome, "pip install jaxmarl==0.1.9")
    assert "--run-dir" not in outcome


def test_a_file_system_without_locks_still_has_one_trainer_to_a_folder(run, at_update, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    flags = *TINY, "--total-timesteps", 3 * BATCH, "--run-dir", tmp_path
    at_update(2, lambda: assert_refusal(run(ippo_ff, *flags), "another process", "delete", ".lock.soft"))
    assert run(ippo_ff, *flags) == 0 and not (tmp_path / ".lock.soft").exists()


def test_a_run_may_have_the_whole_gpu_and_is_told_first_how_to_shrink_harmlessly(run, tmp_path, monkeypatch):
    def out_of_memory(*_):
        assert os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.95"
        raise ippo_ff.jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.delenv("XLA_PYTHON_CLIENT_MEM_FRACTION", raising=False)
    monkeypatch.setattr(ippo_ff, "training_loop", out_of_memory)
    assert_refusal(run(ippo_ff, *TINY, "--run-dir", tmp_path), "out of memory: lower --games-per-pass")
