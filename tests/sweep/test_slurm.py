"""The sweep on a real Slurm of one node, started here on loopback.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hanabi_xp.sweep import runs as xp_runs
from hanabi_xp.sweep import slurm as xp_slurm
from hanabi_xp.sweep import status
from tests.helpers import ROOT, TINY, assert_same_run, brake, edited, read
from tests.sweep.test_curve import assert_the_curve_begins_before_the_training_ends

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm's daemons, and root"),
]
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("slurm")
    host = "localhost"
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host, ports=[free_port(), free_port()]))
    (folder / "key").write_bytes(os.urandom(128))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    files = {"key-file": "key", "socket": "munge.socket", "pid-file": "munge.pid", "seed-file": "seed"}
    daemons = [subprocess.Popen(["munged", "-F", "-f", *(f"--{k}={folder / name}" for k, name in files.items())])]
    try:
        until((folder / "munge.socket").exists)
        daemons += [subprocess.Popen(["slurmctld", "-D"]), subprocess.Popen(["slurmd", "-D", "-N", host])]
        until(lambda: b"idle" in subprocess.run(["sinfo"], capture_output=True).stdout)
        yield
        subprocess.run(["scancel", "--me"])
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def test_jobs_are_cancelled_requeued_and_finish_with_identical_tensors(slurm, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edited("ippo_ff", Path("mine.py"), brake(0.5))
    Path("slow").touch()
    sweep = [sys.executable, ROOT / "xp_sweep.py", "grid", "mine.py", *TINY, "--seeds", "1", "2", "--num-games", "50"]
    sweep += ["--slurm", "--gpus", "0", "--cpus", "1"]
    folder = xp_runs.PlannedRun(tmp_path / "mine.py", TINY, Path("runs")).folder

    def goes_on():
        step = status.progress(folder)[0]
        until(lambda: status.progress(folder)[0] > step + 100)

    def resumptions():
        return (folder / "train.log").read_text().count("Resuming from step")

    refused = subprocess.run([*sweep, "--partition", "none"], capture_output=True, text=True)
    assert refused.returncode == 1 and "partition" in refused.stderr and "Traceback" not in refused.stderr

    process = subprocess.Popen(sweep)
    goes_on()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    until(lambda: xp_slurm.queue() == {})
    assert read(folder / "resume.safetensors")[1]["step"] == status.progress(folder)[0]
    assert status.state_of(folder, {}) == "stopped"

    subprocess.run([*sweep, "--detach"], check=True)
    job = xp_runs.noted(folder)["job"]
    process = subprocess.Popen(sweep, stdout=subprocess.PIPE, text=True)
    # The warning before a time-out, the grace period of a pre-emption, and a pre-emption that requeues.
    for count, command in enumerate(["scancel --signal=USR2", "scancel --signal=TERM", "scontrol requeue"], 1):
        until(lambda count=count: resumptions() == count)
        goes_on()
        assert status.state_of(folder, xp_slurm.queue()) == "running"
        subprocess.run([*command.split(), job], check=True)
    Path("slow").unlink()
    assert "Submitted 0 jobs; 2 were in the queue" in process.communicate(timeout=400)[0] and process.returncode == 0
    assert resumptions() == 4 and (folder / "train.log").read_text().count("Stopped and saved") == 4
    assert_same_run(folder, trained("ff"))
    assert len(json.loads(Path("results/grid/results.json").read_text())["policies"]) == 2


def test_snapshots_are_evaluated_by_a_job_while_the_runs_train(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_the_curve_begins_before_the_training_ends("--slurm", "--gpus", "0", "--cpus", "1")
