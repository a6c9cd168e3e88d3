"""All that a trainer imports from this project. docs/hack.md explains each name.

Checkpoints store their trainer's source, and that source calls these names. So names may be added, and never removed.
Importing this package loads no matplotlib and starts no JAX backend.
"""

from hanabi_xp.training.additions import card_features, muon
from hanabi_xp.training.command_line import parse_flags
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.game import make_env
from hanabi_xp.training.released import add_released_names
from hanabi_xp.training.run import Run, open_run
from hanabi_xp.training.signals import say

__all__ = ["Flags", "Run", "add_released_names", "card_features", "make_env", "muon", "open_run", "parse_flags", "say"]
