"""Run a sweep's commands on Slurm, through submitit. A job that is interrupted saves, and is queued again."""

from __future__ import annotations

import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from xp_errors import Refusal

# The exit codes of a trainer that was asked to stop, after its first update or before it.
STOPPED = [code for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) for code in (128 + number, -number)]
POLL_SECONDS = 10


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
            raise Refusal("--detach, --partition, --minutes, --gpus, --cpus, --mem-gb and --sbatch need --slurm")
        for name, low in dict(minutes=5, gpus=0, cpus=1, mem_gb=1).items():
            if getattr(self, name) < low:
                raise Refusal(f"--{name.replace('_', '-')} must be at least {low}, not {getattr(self, name)}")


def queue() -> dict[str, str] | None:
    """The state of each of the user's jobs, or None if Slurm does not answer. Unlike sacct, this needs no database."""
    if not shutil.which("squeue"):
        return None
    listing = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i %T"], capture_output=True)
    return None if listing.returncode else dict(line.split() for line in listing.stdout.decode().splitlines())


def require_queue() -> dict[str, str]:
    if (jobs := queue()) is None:
        raise Refusal("--slurm: squeue is missing or does not answer. Run this on a cluster's login node")
    return jobs


class Job(submitit.helpers.Checkpointable):
    """What runs on the node."""

    def __call__(self, command: Sequence[str], log: Path) -> int:
        # Slurm warns every process of the job with SIGUSR2. The command ignores that, and gets SIGTERM from here.
        requeue: Any = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        with open(log, "ab") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file)
        for number in (signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, lambda *_: process.terminate())
        # A job that is cancelled, or that Slurm itself has queued again, is no longer RUNNING.
        if process.wait() in STOPPED and (queue() or {}).get(submitit.JobEnvironment().job_id) == "RUNNING":
            requeue(signal.SIGUSR2)
        return process.returncode


def submit(cluster: Cluster, root: Path, work: Sequence[tuple[Sequence[str], Path]], most: int | None) -> list[Any]:
    """One job array for the (command, log) pairs -> submitit's jobs."""
    executor = submitit.SlurmExecutor(root / "slurm", max_num_timeout=10_000)
    options = {name.lstrip("-"): value or True for name, _, value in (text.partition("=") for text in cluster.sbatch)}
    executor.update_parameters(
        job_name="hanabi-xp",
        partition=cluster.partition,
        time=cluster.minutes,
        gpus_per_node=cluster.gpus or None,
        cpus_per_task=cluster.cpus,
        mem=f"{cluster.mem_gb}G",
        array_parallelism=most or 256,
        setup=[f"export PYTHONPATH={shlex.quote(str(Path(__file__).resolve().parent))}${{PYTHONPATH:+:$PYTHONPATH}}"],
        additional_parameters={"requeue": True} | options,
    )
    try:
        return executor.map_array(Job(), *zip(*work, strict=True))
    except submitit.core.utils.FailedJobError as error:
        raise Refusal(f"Slurm refused the jobs: check --partition, --gpus and the rest. {str(error).strip()}") from None


def exit_code(job: Any) -> int:
    """Of the command of a job that has left the queue; 1 if the job did not see it end."""
    path = job.paths.result_pickle
    outcome, code = submitit.core.utils.pickle_load(path) if path.exists() else ("lost", 1)
    return code if outcome == "success" else 1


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
