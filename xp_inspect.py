"""What a policy does: how it treats the colours, its conventions, and its games.

python xp_inspect.py symmetry runs/ --out results/symmetry
"""

import sys

from hanabi_xp.analysis import cli

if __name__ == "__main__":
    cli.main()
else:
    sys.modules[__name__] = cli
