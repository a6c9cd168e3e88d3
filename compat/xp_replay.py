import sys

from hanabi_xp.analysis import replay

sys.modules[__name__] = replay
