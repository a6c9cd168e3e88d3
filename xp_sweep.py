"""Many runs, here or on Slurm, and then their tables and figures. Flags that are not listed go to the trainers.

python xp_sweep.py table1 --preset mini
"""

import sys

from hanabi_xp.sweep import cli

if __name__ == "__main__":
    cli.main()
else:
    sys.modules[__name__] = cli
