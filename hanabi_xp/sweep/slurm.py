"""Run a sweep's commands on Slurm, through submitit. A job that is interrupted saves, and is queued again."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from hanabi_xp.errors import UserError, flag
from hanabi_xp.evaluation.source import SCRIPTS
from hanabi_xp.sweep.device import gpu_variables, has_device
from hanabi_xp.training.signals import SIGNALS

# The exit codes of a trainer that was asked to stop, after its first update or before it.
STOPPED = [code for number in SIGNALS for code in (128 + number, -number)]
POLL_SECONDS = 10
RETRY_SECONDS = 2
# Each of our options, with the other ways to ask for the same thing. sbatch refuses most pairs.
RIVALS = {
    "mem": "mem_per_cpu|mem_per_gpu",
    "gpus_per_node": "gpus|gpus_per_task|gpus_per_socket|(gres|tres_per_task)=.*(gpu|shard|mps).*",
    "cpus_per_task": "cpus_per_gpu",
    "requeue": "no_requeue",
}


@dataclass
class Cluster:
    """Slurm"""

    slurm: bool = False
    """submit the runs and their evaluation to Slurm"""
    detach: bool = False
    """submit the runs and return; the same command later evaluates them"""
    partition: str | None = None
    """by default the cluster's"""
    minutes: int = 1440
    """the time limit of a job, after which it is queued again"""
    gpus: int = 1
    """for each job; 0 on a cluster without"""
    cpus: int = 4
    """for each job"""
    mem_gb: int = 16
    """for each job"""
    sbatch: tuple[str, ...] = ()
    """more options, as in account=lab qos=long"""

    def check(self) -> None:
        if not self.slurm and self != Cluster():
            raise UserError("--detach, --partition, --minutes, --gpus, --cpus, --mem-gb and --sbatch need --slurm")
        for name, low in dict(minutes=5, gpus=0, cpus=1, mem_gb=1).items():
            if getattr(self, name) < low:
                raise UserError(f"{flag(name)} must be at least {low}, not {getattr(self, name)}")
        for name, text in [("--partition", self.partition or ""), *(("--sbatch", text) for text in self.sbatch)]:
            if not text.isprintable():  # A second line would become a command of the job's script.
                raise UserError(f"{name} {text!r} must be one line of plain text")


def queue() -> dict[str, str] | None:
    """The state of each of the user's jobs, or None if Slurm does not answer. Unlike sacct, this needs no database."""
    if not shutil.which("squeue"):
        return None
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T"]  # --all: hidden partitions too
    listing = subprocess.run(command, capture_output=True)
    return None if listing.returncode else dict(line.split() for line in listing.stdout.decode().splitlines())


def patient_queue(tries: int = 5) -> dict[str, str] | None:
    """A busy controller fails to answer now and then."""
    jobs = queue()
    for _ in range(tries - 1):
        if jobs is not None or not shutil.which("squeue"):
            break
        time.sleep(RETRY_SECONDS)
        jobs = queue()
    return jobs


def require_queue() -> dict[str, str]:
    if (jobs := patient_queue()) is None:
        raise UserError("--slurm: squeue is missing or does not answer. Run this on a cluster's login node")
    return jobs


class Job(submitit.helpers.Checkpointable):
    """What runs on the node."""

    def __call__(self, command: Sequence[str], log: Path) -> int:
        # Slurm warns every process of the job with SIGUSR2. The command ignores that, and gets SIGTERM from here.
        requeue: Any = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        with open(log, "ab", buffering=0) as file:
            if not has_device(os.environ, file):
                return 1
            process = subprocess.Popen(command, stdout=file, stderr=file)
        heard = []

        def stop(number: int, _: object) -> None:
            heard.append(number)
            process.terminate()

        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, stop)
        if process.wait() in STOPPED:
            # A job that is cancelled, or that Slurm itself has queued again, is no longer RUNNING. If Slurm will not
            # say, its warning of the time limit is enough.
            jobs = patient_queue(10)
            if jobs is None:
                should_requeue = signal.SIGUSR2 in heard
            else:
                should_requeue = jobs.get(submitit.JobEnvironment().job_id) == "RUNNING"
            if should_requeue:
                requeue(signal.SIGUSR2)
        return process.returncode


def sbatch_options(cluster: Cluster) -> dict[str, str | int]:
    """The user's replace ours."""
    ours: dict[str, str | int] = dict(job_name="hanabi-xp", partition=cluster.partition or "", time=cluster.minutes)
    ours |= dict(gpus_per_node=cluster.gpus, cpus_per_task=cluster.cpus, mem=f"{cluster.mem_gb}G", requeue=True)
    pairs = (text.lstrip("-").partition("=") for text in cluster.sbatch)
    theirs = {name.replace("-", "_"): value or True for name, _, value in pairs}
    return {name: x for name, x in ours.items() if x and not asks_for(name, theirs)} | theirs


def asks_for(ours: str, options: Mapping[str, object]) -> bool:
    return any(re.fullmatch(f"({ours}|{RIVALS.get(ours, ours)})(=.*)?", f"{k}={x}") for k, x in options.items())


def require_plain(root: Path) -> None:
    if re.search(r"[%\\\n]", str(root.resolve())):
        raise UserError(f"--runs {root.resolve()}: Slurm would read its % or \\ as a pattern. Choose another folder")


def submit(
    cluster: Cluster, root: Path, work: Sequence[tuple[Sequence[str], Path]], most: int | None
) -> list[submitit.Job[int]]:
    """One job array for the (command, log) pairs."""
    require_plain(root)
    options = sbatch_options(cluster)
    setup = [f"export PYTHONPATH={shlex.quote(str(SCRIPTS))}${{PYTHONPATH:+:$PYTHONPATH}}"]
    setup.append("unset WANDB_SERVICE")  # It names a socket on the login node.
    # From Slurm 22.05 until 23.11, srun does not inherit the job's cores.
    setup.append('if [ -n "$SLURM_CPUS_PER_TASK" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi')
    if asks_for("gpus_per_node", {name: x for name, x in options.items() if not re.search("(^|:)0$", str(x))}):
        setup.append(shlex.join(["export", *(f"{name}={value}" for name, value in gpu_variables().items())]))
    executor = submitit.SlurmExecutor(root / "slurm", max_num_timeout=10_000)
    executor.update_parameters(
        time=cluster.minutes, array_parallelism=most or 256, setup=setup, additional_parameters=options
    )
    try:
        return executor.map_array(Job(), *zip(*work, strict=True))
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"Slurm refused the jobs: check --partition, --gpus and the rest. {str(error).strip()}"
        ) from None


def exit_code(job: submitit.Job[int]) -> int:
    """Of the command of a job that has left the queue; 1 if the job did not see it end."""
    path = job.paths.result_pickle
    if not path.exists():
        return 1
    outcome, code = submitit.core.utils.pickle_load(path)
    return code if outcome == "success" else 1


class Submitted:
    """One command, to be polled like a process. Slurm is asked no more often than when waiting."""

    def __init__(self, cluster: Cluster, root: Path, command: Sequence[str], log: Path) -> None:
        (self.job,) = submit(cluster, root, [(command, log)], None)
        self.asked_at = time.monotonic()

    def poll(self) -> int | None:
        if time.monotonic() - self.asked_at < POLL_SECONDS:
            return None
        jobs = queue()
        self.asked_at = time.monotonic()
        if jobs is None or self.job.job_id in jobs:
            return None
        return exit_code(self.job)

    def cancel(self) -> None:
        subprocess.run(["scancel", self.job.job_id])


def wait(ours: Collection[str], others: Collection[str] = (), tick: Callable[[], None] = lambda: None) -> None:
    """Until all these jobs have left the queue. Ctrl-C cancels ours."""
    try:
        while (jobs := queue()) is None or jobs.keys() & {*ours, *others}:
            tick()
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        if ours:
            subprocess.run(["scancel", *ours])
        raise
