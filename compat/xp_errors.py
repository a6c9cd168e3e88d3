import sys

from hanabi_xp import errors

sys.modules[__name__] = errors
