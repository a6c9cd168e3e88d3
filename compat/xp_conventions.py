import sys

from hanabi_xp.analysis import conventions

sys.modules[__name__] = conventions
