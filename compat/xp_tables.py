import sys

from hanabi_xp.report import tables

sys.modules[__name__] = tables
