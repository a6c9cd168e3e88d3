"""Compile for an H100 without one, and count the kernels and the memory that it would need: `make h100`.

A count is no time. Without a card the compiler cannot try kernels out, so with one it may choose others.
"""

import os
import re
from dataclasses import asdict
from functools import cache, partial
from typing import Any, Literal

import jax
import numpy as np
import tyro
from jax.experimental import topologies
from jax.stages import Compiled

from benchmarks.common import gigabytes, load, lower_for_gpu, print_head, print_row
from hanabi_xp.errors import as_script, because
from hanabi_xp.evaluation import play
from hanabi_xp.training.greedy import choose

Name = Literal["ff", "lstm", "local", "central", "cards"]
CARD = """
gpu_device_info {
  threads_per_block_limit: 1024  threads_per_warp: 32  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  memory_bandwidth: 3352320000000  l2_cache_size: 52428800  device_memory_size: 84942979072
  cuda_compute_capability { major: 9  feature_extension: ACCELERATED_FEATURES }
  %s
}
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"  dnn_version_info { major: 9  minor: 10 }
""" % ('driver_version: "13.0.0"  runtime_version: "13.0.0"' if jax.__version_info__ >= (0, 11) else "")


@cache
def card() -> jax.sharding.Sharding:
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # It asks for cuDNN, which compiling does not need.
    jax.devices()
    try:
        (device,) = topologies.get_topology_desc("h100", "cuda", target_config=CARD, topology="1x1x1").devices
    except NotImplementedError as error:
        raise because("JAX's CUDA plugin is missing: `make h100` installs it", error) from None
    return jax.sharding.SingleDeviceSharding(device)


def on_card(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card()), tree)


def count_kernels(program: str) -> int:
    """The launches in one run of a compiled program, from its text."""
    bodies = dict(re.findall(r"(?ms)^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", program))

    def launches(name: str) -> int:
        count = 0
        for line in bodies[name].splitlines():
            if re.search(r" (fusion|custom-call|copy|sort)\(", line):
                count += 1
            elif " while(" in line:
                (body,) = re.findall(r"body=%([\w.-]+)", line)
                (trips,) = re.findall(r'known_trip_count":\{"n":"(\d+)', line)
                count += int(trips) * launches(body)
            elif called := re.search(r" call\(.*to_apply=%([\w.-]+)", line):
                count += launches(called[1])
        return count

    (entry,) = re.findall(r"(?m)^ENTRY %(\S+)", program)
    return launches(entry)


def compile_update(learner: str, flags: list[str]) -> Compiled:
    trainer, args = load(learner, flags)
    env = trainer.make_env(args)
    state = on_card(jax.eval_shape(partial(trainer.init_state, env, args)))
    return lower_for_gpu(trainer.update, env, trainer.at_update(args, 1), state).compile()


def compile_turn(learner: str, flags: list[str]) -> list[Compiled]:
    """The programs that the evaluator runs on one turn of 5,000 games."""
    trainer, args = load(learner, flags)
    env = trainer.make_env(args)
    initial_carry, apply = trainer.make_policy(env, asdict(args))
    params = on_card(jax.eval_shape(partial(trainer.init_state, env, args)).params)
    games = np.arange(5000, dtype=np.int32)
    carry = on_card(jax.eval_shape(partial(initial_carry, len(games))))
    has_memory = bool(jax.tree.leaves(carry))
    table = on_card(play.shuffle.trace(env, np.uint32(0), games, games >= 0, has_memory).out_info[0])
    view = params, carry, table.obs[0], table.legal[0]
    with jax.default_matmul_precision("highest"):
        act = lower_for_gpu(jax.jit(apply), *view).compile()
        watch = lower_for_gpu(play.watch, apply, *view).compile()
    luck = on_card(np.float32(games))
    pick = choose.lower(on_card(act.out_info[1]), table.legal[0], table.alive, luck, False).compile()
    advance = play.advance.lower(env, table, on_card(games)).compile()
    return [act, pick, advance, *[watch] * (len(table.obs) - 1)]


def main(
    learners: tuple[Name, ...] = ("ff", "lstm", "local", "central", "cards"),
    num_players: tuple[int, ...] = (2, 5),
    dtype: Literal["float32", "bfloat16"] = "float32",
) -> None:
    card()
    print(f"jax {jax.__version__}, {dtype}")
    print_head("learner", "players", "kernels in an update", "GB", "kernels in a turn of evaluation", "GB")
    for learner in learners:
        for players in num_players:
            flags = ["--num-players", str(players)]
            if learner != "cards":  # which has only float32
                flags += ["--dtype", dtype]
            cells = []
            for programs in ([compile_update(learner, flags)], compile_turn(learner, flags)):
                cells.append(f"{sum(count_kernels(str(program.as_text())) for program in programs):,}")
                cells.append(f"{sum(map(gigabytes, programs)):.1f}")
            print_row(learner, players, *cells)


if __name__ == "__main__":
    with as_script():
        tyro.cli(main, description=__doc__)
