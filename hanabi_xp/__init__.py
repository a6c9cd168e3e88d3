"""Cross-play from Python. Nothing here exits, or writes a file unless asked. A mistake raises UserError.

results = hanabi_xp.cross_play(["runs/mine", "examples/rule_bot.py"], num_games=1000)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hanabi_xp.agent import Agent
    from hanabi_xp.errors import UserError
    from hanabi_xp.interface import Policy, cross_play, load_agent, load_policy, save_source
    from hanabi_xp.report.results import Results, load_results, plot

__all__ = ["Agent", "Policy", "Results", "UserError", "cross_play", "load_agent", "load_policy", "load_results", "plot"]
__all__ += ["save_source"]


def __getattr__(name: str) -> Any:
    """The interface is imported on first use, so that a trainer does not load the evaluator and matplotlib."""
    if name in __all__:
        home = "report.results" if name in ("Results", "load_results", "plot") else "interface"
        return getattr(importlib.import_module(f"hanabi_xp.{home}"), name)
    raise AttributeError(f"module 'hanabi_xp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
