import sys

from hanabi_xp.evaluation import groups

sys.modules[__name__] = groups
