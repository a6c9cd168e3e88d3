"""Training speed beside the plain baseline: `make bench`. The contestants take turns, so drift hits them alike."""

import contextlib
import statistics
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import jax
import jax.numpy as jnp
import tyro

from benchmarks import common, plain, time_to_score
from benchmarks.common import (
    flops_per_step,
    hardware,
    load,
    new_process,
    peak_gigabytes,
    print_head,
    print_row,
    timed,
)
from hanabi_xp.sweep.local import cpu_has_bfloat16

Learner = Literal["ff", "lstm", "local", "central"]


@dataclass
class Args:
    """Time the trainers beside the plain baseline."""

    paper: tuple[Learner, ...] = ("ff", "lstm", "local", "central")
    """learners to time at the paper's size"""
    mini: tuple[Learner, ...] = ("ff", "lstm")
    """learners to time on the mini preset"""
    num_envs: int | None = None
    """games at once at the paper's size; by default 1024, or 128 on a CPU"""
    seconds: float = 15
    """the least time that each contestant is timed for"""
    bfloat16: bool | None = None
    """time bfloat16 too; by default where the hardware has it"""
    laptop: tuple[Learner, ...] = ("ff",)
    """learners to time on the laptop preset, on one core"""
    race: tyro.conf.OmitArgPrefixes[time_to_score.Args] = field(default_factory=time_to_score.Args)


class Plain(common.Learner):
    """The baseline, with a trainer's flags."""

    def __init__(self, name: str, flags: list[str]) -> None:
        trainer, args = load(name, flags)
        init, update = plain.make_trainer(name, trainer.make_env(args), args)
        self.state = jax.jit(init)(jax.random.PRNGKey(0))
        self.compile_seconds, self.compiled = timed(lambda: jax.jit(update).lower(self.state).compile())

    def step(self) -> float:
        seconds, self.state = timed(self.compiled, self.state)
        return seconds


CONTESTANTS: list[common.Learner] = []  # Each process holds one.


def prepare(name: str, flags: list[str], kind: str) -> float:
    """-> seconds to trace and compile the update."""
    jax.config.update("jax_enable_compilation_cache", False)
    CONTESTANTS.append(Plain(name, flags) if kind == "plain" else common.Learner(name, [*flags, "--dtype", kind]))
    return CONTESTANTS[0].compile_seconds


def time_update() -> float:
    return CONTESTANTS[0].step()


def time_parts() -> tuple[float, float]:
    """-> seconds of a rollout, and of the game alone on the same moves and deals."""
    trainer, env, args, state = attrgetter("trainer", "env", "args", "state")(CONTESTANTS[0])

    def turn(loop: Any, action: Any) -> tuple[Any, Any]:
        games, key = loop
        key, _, deal_key = jax.random.split(key, 3)
        seen = games.obs, trainer.legal_moves(env, games.state)
        games, _, _ = trainer.step_games(env, games, action, deal_key)
        return (games, key), seen

    rollout = jax.jit(partial(trainer.rollout, env))
    game = jax.jit(lambda actions: jax.lax.scan(turn, (state.games, state.key), actions))
    actions = rollout(args, state)[1].action
    timed(game, actions)  # compiles
    laps: list[list[float]] = []
    while sum(map(sum, laps)) < 3:
        laps.append([timed(rollout, args, state)[0], timed(game, actions)[0]])
    return statistics.median(lap[0] for lap in laps), statistics.median(lap[1] for lap in laps)


def flops_per_update() -> float:
    (learner,) = CONTESTANTS
    return learner.args.batch_size * flops_per_step(learner.args, learner.state.params)


def matmul_rate(dtype: str) -> float:
    """FLOP/s: the best of several large products, as in a forward pass and as in a weight's gradient."""
    rows = 4096 if jax.default_backend() == "cpu" else 65536
    x, weight, y = (jnp.ones(shape, dtype) for shape in [(rows, 1024), (1024, 1024), (rows, 1024)])
    matmul = partial(jnp.matmul, preferred_element_type=jnp.float32)
    products = [partial(jax.jit(matmul), x, weight), partial(jax.jit(lambda x, y: matmul(x.T, y)), x, y)]
    return 2 * rows * weight.size / min(timed(product)[0] for product in products * 8)


def compare(name: str, learner: str, flags: list[str], kinds: list[str], least_seconds: float) -> None:
    with contextlib.ExitStack() as stack:
        processes = {kind: stack.enter_context(new_process(one_core="laptop" in flags)) for kind in kinds}

        def ask(kind: str, *call: Any) -> Any:
            return processes[kind].submit(*call).result()

        compiling = {kind: ask(kind, prepare, learner, flags, kind) for kind in kinds}
        times: dict[str, list[float]] = {kind: [] for kind in kinds}
        while min(map(sum, times.values())) < least_seconds:
            for kind in kinds:
                times[kind].append(ask(kind, time_update))
        for kind in kinds:
            seconds = statistics.median(times[kind])
            memory = ask(kind, peak_gigabytes)
            speed = load(learner, flags)[1].batch_size / seconds
            share = ""
            split = ""
            if kind != "plain":
                rate = ask(kind, matmul_rate, kind)
                share = f"{ask(kind, flops_per_update) / seconds / rate:.0%} of {rate / 1e9:,.0f}"
                rollout, game = ask(kind, time_parts)
                split = " / ".join(f"{part / seconds:.0%}" for part in (game, rollout - game, seconds - rollout))
            ratio = f"{statistics.median(times['plain']) / seconds:.2f}"
            cells = f"{speed:,.0f}", ratio, f"{compiling[kind]:.0f}", f"{memory:.2f}", share, split
            print_row(name, kind, *cells, f"{1e10 / speed / 3600:,.1f}", len(times[kind]))


def main() -> None:
    args = tyro.cli(Args)
    with new_process() as process:  # This one stays off the GPU.
        cpu = process.submit(jax.default_backend).result() == "cpu"
        games = args.num_envs or (128 if cpu else 1024)
        print(f"{process.submit(hardware).result()}. Paper size with {games} games at once.")
    kinds = ["plain", "float32"]
    if args.bfloat16 or (args.bfloat16 is None and (not cpu or cpu_has_bfloat16())):
        kinds.append("bfloat16")
    titles = "steps/s", "x plain", "compile, s", "peak GB", "share of GFLOP/s", "game / acting / learning"
    print_head("learner", "code", *titles, "hours for 1e10, projected", "updates timed")
    for learner in args.laptop:
        compare(f"laptop {learner}", learner, ["--preset", "laptop"], kinds, args.seconds)
    for learner in args.paper:
        compare(f"paper {learner}", learner, ["--num-envs", str(games)], kinds, args.seconds)
    for learner in args.mini:
        compare(f"mini {learner}", learner, ["--preset", "mini"], kinds, args.seconds)
    if args.race.cap_minutes:
        time_to_score.main(args.race)


if __name__ == "__main__":
    main()
