# From the repository's root: wandb sweep examples/wandb_sweep.yaml, then the `wandb agent` line that it prints.
program: ippo_lstm.py
method: grid
metric:
  name: charts/greedy_return
  goal: maximize
parameters:
  preset:
    value: mini
  track:
    value: true
  ent_coef:
    values: [0.01, 0.05, 0.1]
  seed:
    values: [1, 2, 3, 4]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - ${args}
