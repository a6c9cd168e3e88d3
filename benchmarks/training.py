"""Training speed beside the plain baseline: `make bench`. The contestants take turns, so drift hits them alike."""

import contextlib
import runpy
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unittest import mock

import jax
import tyro
import yaml

from benchmarks import plain
from benchmarks.common import hardware, load, new_process, print_head, print_row, timed
from hanabi_xp.errors import as_script, require

Learner = Literal["ff", "lstm", "local", "central"]


@dataclass
class Args:
    paper: tuple[Learner, ...] = ("ff", "lstm", "local", "central")
    """learners to time at the paper's size"""
    mini: tuple[Learner, ...] = ("ff", "lstm")
    """learners to time on the mini preset"""
    laptop: tuple[Learner, ...] = ("ff",)
    """learners to time on the laptop preset"""
    num_envs: int = 128
    """games at once at the paper's size; the paper has 1024"""
    seconds: float = 15
    """the least time that each contestant is timed for"""
    peer: Path | None = None
    """baselines/IPPO/ippo_ff_hanabi.py in a checkout of JaxMARL, to time beside ippo_ff.py"""


class Contestant(NamedTuple):
    update: Callable[[Any], Any]  # of a state, compiled
    state: Any
    batch_size: int


def ours(learner: str, flags: list[str]) -> Contestant:
    trainer, args = load(learner, flags)
    env = trainer.make_env(args)
    args = trainer.at_update(args, 1)
    state = trainer.init_state(env, args)
    update = trainer.update.lower(env, args, state).compile()
    return Contestant(lambda state: update(args, state)[0], state, args.batch_size)


def baseline(learner: str, flags: list[str]) -> Contestant:
    trainer, args = load(learner, flags)
    init, update = plain.make_trainer(learner, trainer.make_env(args), args)
    state = jax.jit(init)(jax.random.PRNGKey(0))
    return Contestant(jax.jit(update).lower(state).compile(), state, args.batch_size)


def config_of(script: Path) -> Path:
    return script.parent / "config" / f"{script.stem}.yaml"


def peer(script: Path) -> Contestant:
    """Its run is one scan over updates. That scan is taken over, so that one update can be timed."""
    import wandb

    config = yaml.safe_load(config_of(script).read_bytes())
    config |= {name: float(config[name]) for name in ("LR", "TOTAL_TIMESTEPS")}  # To YAML 1.1, 5e-4 is text.
    scan = jax.lax.scan
    taken = []

    def take(body: Callable, start: Any, xs: Any = None, length: int | None = None, **rest: Any) -> Any:
        if length != config["NUM_UPDATES"]:
            return scan(body, start, xs, length, **rest)
        taken.extend([body, start])
        return start, None

    wandb.init(mode="disabled")
    train = runpy.run_path(str(script))["make_train"](config)
    with mock.patch.object(jax.lax, "scan", take):
        train(jax.random.PRNGKey(0))
    body, start = taken
    start = jax.tree.map(lambda x, like: jax.numpy.asarray(x, like.dtype), start, jax.eval_shape(body, start, None)[0])
    update = jax.jit(lambda state: body(state, None)[0]).lower(start).compile()
    return Contestant(update, start, config["NUM_ENVS"] * config["NUM_STEPS"])


ENTERED: list[Contestant] = []  # Each process holds one.


def prepare(enter: Callable[[], Contestant]) -> float:
    """-> seconds until its first update can begin."""
    jax.config.update("jax_enable_compilation_cache", False)
    seconds, contestant = timed(enter)
    ENTERED.append(contestant)
    return seconds


def lap() -> tuple[float, int]:
    """One update -> (seconds, steps)"""
    contestant = ENTERED.pop()
    seconds, state = timed(contestant.update, contestant.state)
    ENTERED.append(contestant._replace(state=state))
    return seconds, contestant.batch_size


def race(title: str, contestants: Mapping[str, Callable[[], Contestant]], least_seconds: float) -> None:
    """The ratios are to the first."""
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(new_process(one_core=True)) for name in contestants}
        starts = {name: processes[name].submit(prepare, enter).result() for name, enter in contestants.items()}
        laps: dict[str, list[tuple[float, int]]] = {name: [] for name in contestants}
        while min(sum(seconds for seconds, _ in some) for some in laps.values()) < least_seconds:
            for name, process in processes.items():
                laps[name].append(process.submit(lap).result())
        speeds = [statistics.median(steps / seconds for seconds, steps in some) for some in laps.values()]
        for name, speed in zip(contestants, speeds, strict=True):
            print_row(title, name, f"{speed:,.0f}", f"{speed / speeds[0]:.2f}", f"{starts[name]:.0f}")


@as_script()
def main() -> None:
    args = tyro.cli(Args, description=__doc__)
    require(args.seconds > 0, f"--seconds must be above 0, not {args.seconds}")
    for path in (args.peer, config_of(args.peer)) if args.peer else ():
        require(path.is_file(), f"--peer needs {path}: give baselines/IPPO/ippo_ff_hanabi.py in a checkout of JaxMARL")
    with new_process() as process:  # This one stays off the GPU.
        print(f"{process.submit(hardware).result()}. Each contestant has one core.")
    print_head("learner", "code", "steps/s", "ratio", "seconds to start")
    for preset in ("laptop", "paper", "mini"):
        flags = ["--num-envs", str(args.num_envs)] if preset == "paper" else ["--preset", preset]
        for learner in getattr(args, preset):
            contestants = {"plain": partial(baseline, learner, flags), "ours": partial(ours, learner, flags)}
            race(f"{preset} {learner}", contestants, args.seconds)
    if args.peer:
        race("paper ff", {"JaxMARL": partial(peer, args.peer), "ours": partial(ours, "ff", [])}, args.seconds)


if __name__ == "__main__":
    main()
