"""Runs that are killed, resumed and misdirected."""

import errno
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
from benchmarks.common import LEARNERS
from tests.helpers import (
    BATCH,
    DATA,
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
    wandb_items,
    wandb_records,
)


class Run:
    """A trainer copied alone into a folder, and started there as a real process."""

    def __init__(self, name, folder):
        self.script, self.folder = shutil.copy(ROOT / f"{LEARNERS[name][0]}.py", folder), folder / "run"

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
    process, target = run.start("--save-minutes", "0"), rng.randrange(5, 30)
    wait_for(lambda: run.lines() >= target, process)
    time.sleep(rng.random() / 50)
    process.kill()
    process.communicate()
    steps, outputs = [run.saved_step()], []

    # A pipe in place of the temporary file holds the trainer inside its save.
    temporary = run.folder / "resume.tmp"
    temporary.unlink(missing_ok=True)
    os.mkfifo(temporary)
    pipe, written = os.open(temporary, os.O_RDONLY | os.O_NONBLOCK), bytearray()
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

    process, target = run.start("--save-minutes", "0"), run.lines() + rng.randrange(5, 30)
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


@pytest.mark.parametrize("name", ["lstm", *slow("ff", "central")])
def test_killed_runs_resume_to_identical_tensors(trained, tmp_path, name):
    alone, run = trained(name), Run(name, tmp_path)
    abuse(run, random.Random(name))
    assert_same_run(run.folder, alone)
    assert [row["global_step"] for row in metrics(run.folder)] == [BATCH * (n + 1) for n in range(UPDATES)]


def test_a_live_run_keeps_its_folder_and_a_second_ctrl_c_quits_at_once(run, tmp_path):
    live, flags = Run("ff", tmp_path), ["--total-timesteps", "1e7"]
    process = live.start(*flags)
    try:
        wait_for((live.folder / "policy.safetensors").exists, process)
        assert_refusal(run(ippo_ff, *TINY, *flags, "--run-dir", live.folder), "another process", live.folder)
        os.mkfifo(live.folder / "resume.tmp")  # Nothing reads it, so the save that Ctrl-C asks for never ends.
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C quits at once" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT and live.saved_step() == BATCH
    finally:
        process.kill()


@pytest.fixture
def at_update():
    """Runs an action when the trainer has logged the given update. JSON is written just once an update."""

    def arrange(number, action):
        real = ippo_ff.json.dumps

        def dumps(value, **options):
            if isinstance(value, dict) and value.get("global_step") == number * BATCH:
                patch.undo()
                action()
            return real(value, **options)

        patch = pytest.MonkeyPatch()
        patch.setattr(ippo_ff.json, "dumps", dumps)

    return arrange


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_finishes_the_update_and_saves(run, trained, at_update, tmp_path, number):
    at_update(70, lambda: signal.raise_signal(number))
    assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 128 + number
    assert [read(tmp_path / f"{name}.safetensors")[1]["step"] for name in ("resume", "policy")] == [70 * BATCH] * 2
    assert run(ippo_ff, *TINY, "--run-dir", tmp_path) == 0
    assert_same_run(tmp_path, trained("ff"))


@pytest.mark.parametrize("survive", [1, 2])
def test_a_full_disk_costs_only_the_work_since_the_last_save(run, trained, at_update, tmp_path, monkeypatch, survive):
    """It fills during the last save: in the resume file, or in the policy after it."""
    calls = iter(range(survive))

    def fsync(descriptor):
        if next(calls, None) is None:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    at_update(UPDATES, lambda: monkeypatch.setattr(os, "fsync", fsync))
    assert_refusal(run(ippo_ff, *TINY, "--run-dir", tmp_path), "No space left", tmp_path)
    monkeypatch.undo()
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
    ippo_ff.save(unfinished / "resume.safetensors", tensors, meta)
    before = {path: path.read_bytes() for path in unfinished.glob("*.safetensors")}
    assert_refusal(run(ippo_ff, *TINY, "--save-minutes", 0, "--run-dir", unfinished), "value_loss", "not finite")
    assert contents(unfinished).items() >= before.items()


def test_a_run_crosses_step_2_to_the_31(run, unfinished):
    total = 2**31 // BATCH + 3
    args = ippo_ff.parse_args([*TINY, "--total-timesteps", str(total * BATCH)])
    for path in unfinished.glob("*.safetensors"):
        rewrite(path, **ippo_ff.describe(args), step=(total - 6) * BATCH)
    assert run(ippo_ff, *TINY, "--total-timesteps", total * BATCH, "--run-dir", unfinished, "--track") == 0
    rows, steps = metrics(unfinished), [(total - left) * BATCH for left in range(5, -1, -1)]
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
        (ippo_lstm, "", None, ["ippo_ff.py"]),
        (ippo_ff, "", lambda path: rewrite(path, source_hash="other"), ["edited", "--resume-anyway"]),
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


def test_a_format_1_resume_file_goes_on(run, tmp_path, capsys):
    tensors, meta = read(shutil.copy(DATA / "format1" / "resume.safetensors", tmp_path))
    assert run(ippo_lstm, *TINY, "--resume-anyway", "--run-dir", tmp_path) == 0
    assert f"Resuming from step {meta['step']:,}." in capsys.readouterr().out
    assert len(metrics(tmp_path)) == UPDATES - meta["step"] // BATCH > 0
    assert read(tmp_path / "resume.safetensors")[0]["adam/count"] == 4 * UPDATES > tensors["adam/count"] > 0


def test_a_run_of_days_on_a_cpu_says_so_at_once(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ippo_lstm, "train", lambda *_: 0)
    monkeypatch.setattr(ippo_lstm.jax, "default_backend", lambda: "cpu")
    for flags, warned in ([], True), (["--preset", "mini"], False):
        run(ippo_lstm, *flags, "--run-dir", tmp_path)
        assert ("--preset mini" in capsys.readouterr().err) == warned


def test_wandb_gets_one_run_for_each_seed_and_continues_it(run, at_update, tmp_path):
    flags = [*TINY, "--total-timesteps", 6 * BATCH, "--track", "--run-dir"]
    at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    assert run(ippo_ff, *flags, tmp_path / "1") == 128 + signal.SIGTERM
    assert run(ippo_ff, *flags, tmp_path / "1") == 0 and run(ippo_ff, *flags, tmp_path / "2", "--seed", 2) == 0
    starts = wandb_records(tmp_path / "1") + wandb_records(tmp_path / "2")
    first, resumed, other = (next(record.run for record in start if record.HasField("run")) for start in starts)
    assert first.run_id == resumed.run_id != other.run_id
    assert first.run_group == other.run_group and "ent0.05" in first.run_group and other.display_name.endswith("seed2")
    assert wandb_items(other.config.update).items() >= {"ent_coef": 0.05, "seed": 2}.items()
    assert any((record.metric.glob_name, record.metric.step_metric) == ("*", "global_step") for record in starts[1])
    logged = [{k: x for k, x in row.items() if k[0] != "_"} for start in starts[:2] for row in wandb_history(start)]
    assert logged == metrics(tmp_path / "1")


def test_a_missing_login_is_refused_before_anything_is_written(tmp_path):
    home = dict(HOME=str(tmp_path), NETRC=str(tmp_path / "netrc"), WANDB_MODE="online")
    command = [sys.executable, ROOT / "ippo_ff.py", "--track"]
    env = {name: x for name, x in os.environ.items() if name != "WANDB_API_KEY"} | home
    done = subprocess.run(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert_refusal(done.stderr.strip(), "wandb login", "WANDB_MODE=offline")
    assert done.returncode == 1 and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_ten_times_the_demos_updates(tmp_path):
    run, sizes = Run("ff", tmp_path), []
    process = run.start("--total-timesteps", "1e7", "--save-minutes", "0.01")
    try:
        for updates in (610, 6100):
            wait_for(lambda updates=updates: time.sleep(0.05) or run.lines() >= updates, process)
            with open(f"/proc/{process.pid}/status") as status:
                sizes.append(int(re.search(r"VmRSS:\s*(\d+) kB", status.read())[1]))
    finally:
        process.kill()
    assert sizes[1] - sizes[0] < 5000, sizes  # Keeping each update's metrics would take more.
