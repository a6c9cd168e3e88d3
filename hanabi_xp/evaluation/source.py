"""The released name of hanabi_xp.source."""

import sys

from hanabi_xp import source

sys.modules[__name__] = source
