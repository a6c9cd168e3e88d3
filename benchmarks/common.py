"""What the benchmarks share."""

import importlib
import multiprocessing
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import jax

from hanabi_xp.training import parse_flags
from ippo_lstm import Args  # The other trainers have these flags too.

LEARNERS = {  # the paper's four, each as its script and flags
    "ff": ("ippo_ff", []),
    "lstm": ("ippo_lstm", []),
    "local": ("mappo_pp_lstm", ["--critic", "local"]),
    "central": ("mappo_pp_lstm", ["--critic", "central"]),
}


def load(learner: str, flags: Sequence[str] = ()) -> tuple[ModuleType, Args]:
    """One of the paper's learners, or "cards" -> (the trainer's module, its args)"""
    script, own_flags = ("ppo_cards", []) if learner == "cards" else LEARNERS[learner]
    trainer = importlib.import_module(script)
    return trainer, parse_flags(trainer.Args, [*own_flags, *flags])


def lower_for_gpu(function: Any, *inputs: Any) -> jax.stages.Lowered:
    """With the branches that the code takes on a GPU, whatever this machine has."""
    with mock.patch("jax.default_backend", lambda: "gpu"):
        return function.lower(*inputs)


def gigabytes(program: jax.stages.Compiled) -> float:
    """That it needs to run, by the compiler's analysis."""
    need: Any = program.memory_analysis()
    total = need.temp_size_in_bytes + need.argument_size_in_bytes + need.output_size_in_bytes
    return (total - need.alias_size_in_bytes) / 1e9


def keep_to_one_core() -> None:
    """As a sweep runs it. This comes before JAX starts its threads."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def new_process(one_core: bool = False) -> ProcessPoolExecutor:
    """A process of its own gives a contestant a cold compiler."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_to_one_core if one_core else None)


def timed(function: Callable[..., Any], *inputs: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(function(*inputs))
    return time.perf_counter() - began, result


def hardware() -> str:
    model = sys.platform == "linux" and re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"{cpu if jax.default_backend() == 'cpu' else jax.devices()[0].device_kind}, jax {jax.__version__}"


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
