"""The released name of hanabi_xp.partners."""

import sys

from hanabi_xp import partners

sys.modules[__name__] = partners
