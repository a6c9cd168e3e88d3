"""Cross-play from Python. Nothing here exits, or writes a file unless asked. A mistake raises UserError.

results = hanabi_xp.cross_play(["runs/mine", "examples/rule_bot.py"], num_games=1000)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hanabi_xp.agent import Agent
    from hanabi_xp.errors import UserError
    from hanabi_xp.interface import (
        Policy,
        Results,
        cross_play,
        load_agent,
        load_policy,
        load_results,
        plot,
        save_source,
    )

__all__ = ["Agent", "Policy", "Results", "UserError", "cross_play", "load_agent", "load_policy", "load_results", "plot"]
__all__ += ["save_source"]


def __getattr__(name: str) -> Any:
    """The interface is imported on first use, so that a trainer does not load the evaluator and matplotlib."""
    if name in __all__:
        return getattr(importlib.import_module("hanabi_xp.interface"), name)
    raise AttributeError(f"module 'hanabi_xp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
