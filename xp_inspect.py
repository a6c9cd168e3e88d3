"""What a policy does: how it treats the colours, its conventions, and its games.

python xp_inspect.py symmetry runs/ --out results/symmetry
"""

from hanabi_xp.analysis.cli import main

if __name__ == "__main__":
    main()
