"""What we ask of Slurm, and what a job does, against stand-ins for its commands."""

import os
import signal
import subprocess

import pytest

from hanabi_xp.sweep import cli, slurm, status
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.runs import plan


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "RETRY_SECONDS", 0)
    monkeypatch.chdir(tmp_path)

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.fixture
def submitted(program, tmp_path):
    """-> the lines of the script that sbatch gets."""
    program("srun", "")
    program("sbatch", 'cp "$1" script; echo Submitted batch job 7')

    def call(**options):
        slurm.submit(slurm.Cluster(slurm=True, **options), tmp_path, [(["true"], tmp_path / "log")] * 2, None)
        return (tmp_path / "script").read_text().replace("#SBATCH ", "").splitlines()

    return call


@pytest.mark.parametrize(
    ("option", "gone"),
    [
        ("mem-per-cpu=3G", "--mem=16G"),
        ("--mem=3G", "--mem=16G"),
        ("gres=gpu:1", "--gpus-per-node=1"),
        ("gpus=2", "--gpus-per-node=1"),
        ("cpus-per-task=9", "--cpus-per-task=4"),
        ("time=2-00:00:00", "--time=1440"),
        ("no-requeue", "--requeue"),
        ("gres=scratch:9G", None),
    ],
)
def test_the_users_option_replaces_ours(submitted, option, gone):
    ours = {"--mem=16G", "--gpus-per-node=1", "--cpus-per-task=4", "--time=1440", "--requeue"}
    lines = submitted(sbatch=(option,))
    assert ours & set(lines) == ours - {gone} and f"--{option.lstrip('-')}" in lines


def test_a_job_that_asked_for_a_gpu_fails_without_one(submitted, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # as on many login nodes
    for options, gpu in [({}, True), (dict(gpus=0), False), (dict(gpus=0, sbatch=("gres=gpu:a100:1",)), True)]:
        assert ("export HANABI_XP_PLATFORM=cuda JAX_PLATFORMS=cuda,cpu" in submitted(**options)) == gpu
    monkeypatch.setenv("HANABI_XP_PLATFORM", "cuda")
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert job(["touch", "trained"], tmp_path) == (1, 0) and not (tmp_path / "trained").exists()
    assert "asked for a GPU" in (tmp_path / "log").read_text().splitlines()[-1]


def test_a_job_has_its_cores_and_not_the_login_nodes_wandb(submitted, program, tmp_path):
    submitted()
    program("srun", "env > seen")
    subprocess.run(
        ["bash", "script"], env=os.environ | dict(WANDB_SERVICE="socket", SLURM_CPUS_PER_TASK="4"), check=True
    )
    seen = (tmp_path / "seen").read_text()
    assert "SRUN_CPUS_PER_TASK=4\n" in seen and "WANDB_SERVICE" not in seen


def test_ctrl_c_cancels_the_job_that_evaluates_the_curve(submitted, program, tmp_path, monkeypatch):
    program("scancel", 'echo "$@" > cancelled')
    options = cli.Sweep(runs=tmp_path, cluster=slurm.Cluster(slurm=True))
    planned, _ = plan([Setting("ippo_ff", {}, (1,))], ["--num-snapshots", "2"], tmp_path)
    (planned[0].folder / "snapshots").mkdir(parents=True)
    (planned[0].folder / "snapshots" / "1.safetensors").touch()

    def interrupted(runs, options, curves):
        curves[0].tick()
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "train_on_slurm", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cli.train(planned, {tmp_path / "out": planned}, options)
    assert (tmp_path / "cancelled").read_text() == "7\n"


def job(command, folder):
    """-> (its exit code, how often it asked to be queued again)"""
    requeues = []
    before = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGUSR2, lambda *_: requeues.append(1))
    try:
        return slurm.Job()(command, folder / "log"), len(requeues)
    finally:
        signal.signal(signal.SIGTERM, before)
        signal.signal(signal.SIGUSR2, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("squeue", "name", "requeues"),
    [
        ("[ -e failed ] || { touch failed; exit 1; }; echo 7 RUNNING", "TERM", 1),
        ("exit 1", "USR2", 1),
        ("exit 1", "TERM", 0),
        ("echo 7 COMPLETING", "TERM", 0),
    ],
)
def test_a_stopped_job_is_queued_again_though_squeue_fails(program, tmp_path, monkeypatch, squeue, name, requeues):
    program("squeue", squeue)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    trainer = f"sleep 0.5; kill -{name} $PPID; exec sleep 60"
    assert job(["sh", "-c", trainer], tmp_path) == (-signal.SIGTERM, requeues)


def test_a_job_in_a_hidden_partition_is_seen_and_a_silent_slurm_fails_none(program, tmp_path):
    (tmp_path / "sweep.json").write_text('{"command": ["python", "a.py"], "total": 9, "job": "7_0"}')
    program("squeue", 'case "$*" in *--all*) echo 7_0 PENDING;; esac')
    assert status.status([tmp_path])[1] == "1 queued"
    program("squeue", "exit 1")
    assert status.status([tmp_path])[1] == "1 unknown"
