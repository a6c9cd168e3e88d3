"""What the paper's size needs, without running it: `python -m benchmarks.device_memory`.

Memory is by the compiler's analysis for this machine's backend, with a minibatch in one pass, as on a GPU.
"""

from dataclasses import asdict
from functools import partial

import jax
import numpy as np
import tyro

from benchmarks.common import flops_per_step, hardware, load, print_head, print_row
from hanabi_xp.evaluation import play
from hanabi_xp.sweep.experiments import LEARNERS


def gigabytes(function: jax.stages.Wrapped, *inputs: object) -> float:
    need = function.lower(*inputs).compile().memory_analysis()
    assert need, "this backend has no memory analysis"
    total = need.temp_size_in_bytes + need.argument_size_in_bytes + need.output_size_in_bytes
    return (total - need.alias_size_in_bytes) / 1e9


def main(num_players: int = 2, dtype: str = "float32") -> None:
    print(hardware())
    print_head("learner", "update, GB", "evaluating 5,000 games at once, GB", "MFLOP a step")
    flags = ["--num-players", str(num_players), "--dtype", dtype, "--games-per-pass", "256"]
    trainer, args = load("ff", flags)
    env = trainer.make_env(args)
    games = np.arange(5000, dtype=np.int32)
    table = play.shuffle.trace(env, np.uint32(0), games, games >= 0, True).out_info[0]
    turn = gigabytes(play.advance, env, table, games)
    for learner in LEARNERS:
        trainer, args = load(learner, flags)
        state = jax.eval_shape(partial(trainer.init_state, env, args))
        initial_carry, apply = trainer.make_policy(env, asdict(args))
        carry = jax.eval_shape(partial(initial_carry, len(games)))
        seats = num_players * gigabytes(jax.jit(apply), state.params, carry, table.obs[0], table.legal[0])
        cells = f"{gigabytes(trainer.update, env, args, state):.1f}", f"{turn + seats:.1f}"
        print_row(learner, *cells, f"{flops_per_step(args, state.params) / 1e6:.0f}")


if __name__ == "__main__":
    tyro.cli(main)
