"""What xp_eval.py imports: finding and loading policies, playing games, and error bars."""
