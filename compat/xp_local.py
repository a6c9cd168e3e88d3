import sys

from hanabi_xp.sweep import local

sys.modules[__name__] = local
