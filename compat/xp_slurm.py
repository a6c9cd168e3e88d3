import sys

from hanabi_xp.sweep import slurm

sys.modules[__name__] = slurm
