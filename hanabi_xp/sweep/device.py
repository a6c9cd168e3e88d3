"""Left to itself, JAX falls back to the CPU when it cannot use a GPU. A run that was given one must fail instead."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import IO


def gpu_variables() -> dict[str, str]:
    """For the environment of a process that is given a GPU."""
    chosen = os.environ.get("JAX_PLATFORMS", "").split(",")
    platform = next((name for name in chosen if name not in ("", "cpu")), "cuda")
    return dict(HANABI_XP_PLATFORM=platform, JAX_PLATFORMS=f"{platform},cpu")  # Callbacks need the CPU.


def has_device(env: Mapping[str, str], log: IO[bytes]) -> bool:
    """Whether JAX finds the GPU of that environment, if it has one. If not, the log says so."""
    platform = env.get("HANABI_XP_PLATFORM")
    probe = [sys.executable, "-c", f"import jax; jax.devices({platform!r})"]
    if platform and subprocess.run(probe, stderr=log, env=env).returncode > 0:
        way_out = 'install "jax[cuda12]". For the CPU, give --gpus 0 with --slurm, or else set JAX_PLATFORMS=cpu'
        log.write(f"error: this run asked for a GPU and JAX finds none: {way_out}\n".encode())
        return False
    return True
