"""Draw the figures of an evaluation, and write its tables, from results.json.

python xp_plot.py results/results.json --format pdf
"""

from hanabi_xp.report.cli import main

if __name__ == "__main__":
    main()
