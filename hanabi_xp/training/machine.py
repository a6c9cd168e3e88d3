"""What a run asks of the machine: memory, time, and a place for compiled programs."""

import os
from collections.abc import Iterable
from pathlib import Path

import jax

from hanabi_xp.training.flags import Flags

MEMORY_VARIABLES = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"


def allow_the_whole_gpu() -> None:
    """Left alone, JAX takes 75% of a GPU's memory at once, and never more. This comes before JAX starts."""
    if not any(name in os.environ for name in MEMORY_VARIABLES):
        os.environ[MEMORY_VARIABLES[0]] = "0.95"
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def how_to_shrink(args: Flags) -> str:
    same = f"stop whatever else uses the device, or raise {MEMORY_VARIABLES[0]} if you have set it"
    if hasattr(args, "games_per_pass"):
        same = f"lower --games-per-pass, {same}"
    return f"{same}. That leaves the experiment as it is.\nLowering --num-envs, --num-steps or --hidden-size changes it"


def keep_compiled_programs() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(caches / "hanabi-xp"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA's own cache of GPU tunings would go there too, and a failed write to that one ends the process.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def warning_of_days(runs: Iterable[Flags]) -> str:
    """For runs on a CPU. Empty if they take less."""
    work = sum(args.total_timesteps * (args.hidden_size + 64) ** 2 for args in runs)  # A CPU does 1e13 to 5e13 a day.
    return "This will take days or more on a CPU. Use a GPU, or try ppo_cards.py with no flags." if work > 5e13 else ""
