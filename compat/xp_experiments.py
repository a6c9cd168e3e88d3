import sys

from hanabi_xp.sweep import experiments

sys.modules[__name__] = experiments
