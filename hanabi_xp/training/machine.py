"""What a run asks of the machine: memory, time, and a place for compiled programs."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax

from hanabi_xp.errors import require
from hanabi_xp.training.flags import Flags


def how_to_shrink(args: Flags) -> str:
    last = "--games-per-pass" if hasattr(args, "games_per_pass") else "--token-size"
    return f"lower --num-envs, --num-steps, --hidden-size or {last}"


class CacheMender:
    """JAX warns of a damaged entry in its cache and compiles again, but stores the result only if the entry is gone."""

    def __init__(self, show: Callable[..., None]) -> None:
        self.show = show

    def __call__(self, message: Warning | str, *details: Any, **named_details: Any) -> None:
        if found := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message)):
            with contextlib.suppress(OSError):
                for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*-cache"):
                    entry.unlink()
        self.show(message, *details, **named_details)


def keep_compiled_programs() -> None:
    if not jax.config.values["jax_compilation_cache_dir"]:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(caches / "hanabi-xp"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA's own cache of GPU tunings would go there too, and a failed write to that one ends the process.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if not isinstance(warnings.showwarning, CacheMender):
        warnings.showwarning = CacheMender(warnings.showwarning)


def takes_days_on_a_cpu(runs: Iterable[Flags]) -> bool:
    work = sum(args.total_timesteps * (args.hidden_size + 64) ** 2 for args in runs)
    return work > 5e13  # A CPU does 1e13 to 5e13 a day.


def require_memory(args: Flags) -> None:
    """For a CPU, where a run that is too large would swap or be killed. A GPU reports that it is full."""
    cards_seen = args.num_steps * args.num_players**2 * (args.hand_size or 0)  # in one game's rollout
    deck = args.num_colors * sum(args.cards_per_rank)
    bytes_a_card = 8 * args.num_colors * len(args.cards_per_rank)
    need = args.num_envs * (cards_seen + deck) * bytes_a_card + 64 * args.hidden_size**2
    have = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    way_out = how_to_shrink(args)
    require(need < have, f"this run needs about {need / 1e9:,.0f} GB or more, which this machine lacks: {way_out}")
