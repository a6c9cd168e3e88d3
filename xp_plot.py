"""Draw the figures of an evaluation, and write its tables, from results.json.

python xp_plot.py results/results.json --format pdf
"""

import sys

from hanabi_xp.report import plot

if __name__ == "__main__":
    plot.main()
else:
    sys.modules[__name__] = plot
