"""Train a sweep's runs on this machine, one to each GPU or share of the cores."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import IO, NamedTuple

from hanabi_xp.sweep.device import gpu_variables, has_device
from hanabi_xp.sweep.runs import PlannedRun, is_live


class Slot(NamedTuple):
    env: dict[str, str]
    cores: list[int]  # empty: any


def visible_gpus() -> list[str]:
    """Found without starting JAX, which would take their memory."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not entry_points(group="jax_plugins"):
        return []
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    return [] if listing.returncode else listing.stdout.decode().split()


def cpu_has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    return sys.platform == "linux" and bool(re.search("avx512_bf16|amx_bf16", Path("/proc/cpuinfo").read_text()))


def make_slots(jobs: int | None) -> list[Slot]:
    if gpus := visible_gpus():
        count = jobs or len(gpus)
        shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if count > len(gpus) else {}
        return [
            Slot(gpu_variables() | shared | {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]}, [])
            for index in range(count)
        ]
    if sys.platform != "linux":
        return [Slot({}, [])] * (jobs or max((os.cpu_count() or 1) // 2, 1))
    # Shares are equal, and do not depend on how many runs are left, since a run's rounding depends on its cores.
    cores = sorted(os.sched_getaffinity(0))
    count = jobs or len(cores)
    share = max(len(cores) // count, 1)
    return [Slot({}, cores[index * share % len(cores) :][:share]) for index in range(count)]


def start(command: Sequence[str], slot: Slot, log: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
    libc = ctypes.CDLL(None)

    def prepare() -> None:
        if sys.platform == "linux":
            libc.prctl(1, signal.SIGTERM)  # PR_SET_PDEATHSIG: stop even if the sweep is killed outright.
            if slot.cores:
                os.sched_setaffinity(0, slot.cores)

    env = os.environ | slot.env
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, preexec_fn=prepare)


@contextlib.contextmanager
def children() -> Iterator[list[subprocess.Popen[bytes]]]:
    """No process in the list outlives the block. They may save first, unless a second Ctrl-C comes."""
    processes: list[subprocess.Popen[bytes]] = []
    try:
        yield processes
    finally:
        try:
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()
        finally:
            for process in processes:
                process.kill()
                process.wait()


def train(runs: Sequence[PlannedRun], jobs: int | None, tick: Callable[[], None]) -> None:
    slots = make_slots(jobs)
    waiting = list(runs)
    busy: dict[int, tuple[PlannedRun, subprocess.Popen[bytes]]] = {}
    for run in runs:
        run.note()
    with children() as processes:
        while waiting or busy:
            for index, (run, process) in list(busy.items()):
                if process.poll() is not None:
                    del busy[index]
                    if process.returncode == 1 and is_live(run.folder):  # Another sweep took it first.
                        waiting.append(run)
                    else:
                        run.note(code=process.returncode)
            free = [index for index in range(len(slots)) if index not in busy]
            for index, run in zip(free, (run for run in list(waiting) if not is_live(run.folder)), strict=False):
                waiting.remove(run)
                if run.finished():
                    continue
                with open(run.log, "ab") as log:
                    if has_device(os.environ | slots[index].env, log):
                        processes.append(start(run.command, slots[index], log))
                        busy[index] = run, processes[-1]
                    else:
                        run.note(code=1)
            tick()
            time.sleep(0.5)


def call(command: Sequence[str]) -> int:
    with children() as processes:
        processes.append(start(command, Slot({}, [])))
        return processes[0].wait()
