"""Many runs, here or on Slurm."""
