"""All that a trainer imports from this project. docs/hack.md lists the names.

Checkpoints store their trainer's source, and that source calls these names. So names may be added, and never removed.
Importing this package loads no matplotlib and starts no JAX backend.
"""

from hanabi_xp.errors import as_script
from hanabi_xp.game import Observation, copies_left, make_env, read_obs, relabelling
from hanabi_xp.training.additions import card_features, muon
from hanabi_xp.training.command_line import parse_flags
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.opening import open_run
from hanabi_xp.training.run import Run
from hanabi_xp.training.signals import say
from hanabi_xp.upgrade import add_released_names

__all__ = ["Flags", "Run", "as_script", "open_run", "parse_flags", "say"]
__all__ += ["Observation", "copies_left", "make_env", "read_obs", "relabelling"]
__all__ += ["add_released_names", "card_features", "muon"]
