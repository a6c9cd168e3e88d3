import sys

from hanabi_xp.analysis import symmetry

sys.modules[__name__] = symmetry
