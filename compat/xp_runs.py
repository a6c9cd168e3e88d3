import sys

from hanabi_xp.sweep import runs

sys.modules[__name__] = runs
