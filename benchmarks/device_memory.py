"""The memory that a paper-size update needs, by the compiler's analysis: `python -m benchmarks.device_memory`.

A minibatch is one pass, as on a GPU. The analysis is that of this machine's backend.
"""

from functools import partial

import jax
import tyro

from benchmarks.common import LEARNERS, hardware, load, print_head, print_row


def main(num_players: int = 2, dtype: str = "float32") -> None:
    print(hardware())
    print_head("learner", "GB")
    env = None
    for learner in LEARNERS:
        trainer, args = load(learner, ["--num-players", str(num_players), "--dtype", dtype, "--games-per-pass", "256"])
        env = env or trainer.make_env(args)
        state = jax.eval_shape(partial(trainer.init_state, env, args))
        need = trainer.update.lower(env, args, state).compile().memory_analysis()
        total = need.temp_size_in_bytes + need.argument_size_in_bytes + need.output_size_in_bytes
        print_row(learner, f"{(total - need.alias_size_in_bytes) / 1e9:.1f}")


if __name__ == "__main__":
    tyro.cli(main)
