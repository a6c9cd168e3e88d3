"""Many runs, here or on Slurm, and then their tables and figures. Flags that are not listed go to the trainers.

python xp_sweep.py table1 --preset mini
"""

from hanabi_xp.sweep.cli import main

if __name__ == "__main__":
    main()
