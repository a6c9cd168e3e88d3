import sys

from hanabi_xp.evaluation import stats

sys.modules[__name__] = stats
