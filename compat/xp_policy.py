import sys

from hanabi_xp.evaluation import policy

sys.modules[__name__] = policy
