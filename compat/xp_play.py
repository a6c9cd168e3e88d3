import sys

from hanabi_xp.evaluation import play

sys.modules[__name__] = play
