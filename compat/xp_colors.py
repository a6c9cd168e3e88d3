import sys

from hanabi_xp.analysis import colors

sys.modules[__name__] = colors
