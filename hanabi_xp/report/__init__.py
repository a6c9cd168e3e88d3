"""Results -> tables, figures and wandb."""
