"""Minutes to a self-play score on standard Hanabi: our trainers, and JaxMARL's IPPO. `make bench` ends with it."""

import math
import runpy
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import tyro
import yaml

from benchmarks.common import Learner, new_process, peak_gigabytes, print_head, print_row
from hanabi_xp.evaluation.play import Rules, play
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy, Tree
from hanabi_xp.game import make_env, standard_game

MARKS = 10, 15, 20, 23, 24


class Contestant(NamedTuple):
    state: Tree
    update: Callable[[Tree], Tree]  # of a state, compiled
    weights: Callable[[Tree], Tree]  # of a state
    policy: tuple[Callable, Callable]  # by the policy contract
    batch_size: int
    num_updates: int


class Outcome(NamedTuple):
    minutes: dict[int, float]  # to each mark that was reached
    total_minutes: float
    last_score: float
    steps: int
    speed: float  # steps a second, compiling aside
    gigabytes: float


def ours(name: str, flags: str = "") -> Contestant:
    learner = Learner(name, [*flags.split(), "--seed", "5"])
    args = learner.args

    def update(state: Tree) -> Tree:
        learner.step()
        return learner.state

    policy = learner.trainer.make_policy(learner.env, asdict(args))
    return Contestant(learner.state, update, lambda state: state.params, policy, args.batch_size, args.num_updates)


def config_of(script: Path) -> Path:
    return script.parent / "config" / f"{script.stem}.yaml"


def peer(script: Path) -> Contestant:
    """Its run is one scan over updates. That scan is taken over, so that it can be timed, scored and stopped."""
    import wandb

    config = yaml.safe_load(config_of(script).read_bytes())
    scan = jax.lax.scan
    taken = []
    config |= {name: float(config[name]) for name in ("LR", "TOTAL_TIMESTEPS")}  # To YAML 1.1, 5e-4 is text.

    def take(body: Callable, start: Tree, xs: Tree = None, length: int | None = None, **rest: Tree) -> Tree:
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
    step = jax.jit(lambda state: body(state, None)[0]).lower(start).compile()
    network = start[0][0].apply_fn

    def apply(params: Tree, carry: Tree, obs: jax.Array, legal: jax.Array) -> tuple[Tree, jax.Array]:
        return carry, network(params, (obs, None, 1.0 * legal))[0].logits

    sizes = config["NUM_ENVS"] * config["NUM_STEPS"], int(config["NUM_UPDATES"])
    policy = (lambda _: ()), apply
    return Contestant(start, step, lambda state: state[0][0].params, policy, *sizes)


def race(enter: Callable[[], Contestant], cap_minutes: float, most_updates: float = math.inf) -> Outcome:
    """The clock counts compiling and training, and not the scoring: 500 greedy games, the same for all."""
    jax.config.update("jax_enable_compilation_cache", False)
    env = make_env(standard_game(2))
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    began = clock()
    contestant = enter()
    compiling = spent = scored_at = clock() - began
    initial_carry, apply = contestant.policy
    apply = jax.jit(apply)

    def score_of(state: Tree) -> float:
        weights = contestant.weights(state)
        policy = LoadedPolicy(Entry(Path()), initial_carry, lambda _, *inputs: apply(weights, *inputs), None)
        return play(env, [policy] * 2, Rules(500))["mean"]

    state = contestant.state
    minutes: dict[int, float] = {}
    for number in range(1, contestant.num_updates + 1):
        began = clock()
        state = jax.block_until_ready(contestant.update(state))
        spent += clock() - began
        is_last = spent >= 60 * cap_minutes or number in (contestant.num_updates, most_updates)
        if is_last or spent - scored_at > max(5, spent / 25):
            score = score_of(state)
            scored_at = spent
            for mark in MARKS:
                if score >= mark:
                    minutes.setdefault(mark, spent / 60)
            if is_last or len(minutes) == len(MARKS):
                break
    steps = number * contestant.batch_size
    return Outcome(minutes, spent / 60, score, steps, steps / (spent - compiling), peak_gigabytes())


def alone(enter: Callable[[], Contestant], cap_minutes: float, most_updates: float = math.inf) -> Outcome:
    with new_process(one_core=True) as process:
        return process.submit(race, enter, cap_minutes, most_updates).result()


@dataclass
class Args:
    peer: Path | None = None
    """baselines/IPPO/ippo_ff_hanabi.py in your checkout of JaxMARL; it needs hydra-core and distrax"""
    cap_minutes: float = 20
    """stop a run after this long; 0 leaves the race out"""
    paper_size: bool = True
    """also time three updates of the paper preset, and of the peer"""

    def __post_init__(self) -> None:
        for path in (self.peer, config_of(self.peer)) if self.peer else ():
            if not path.is_file():
                sys.exit(f"error: --peer needs {path}: give baselines/IPPO/ippo_ff_hanabi.py in a checkout of JaxMARL")
        if not 0 <= self.cap_minutes < math.inf:
            sys.exit(f"error: --cap-minutes must be 0 or more, not {self.cap_minutes}")


def main(args: Args) -> None:
    racers = {
        "ppo_cards.py": partial(ours, "cards"),
        "ippo_ff.py --preset laptop": partial(ours, "ff", "--preset laptop"),
    }
    marks = [f"minutes to SP {mark}" for mark in MARKS]
    print_head("one core, or one GPU", *marks, "minutes in all", "last SP", "steps", "steps/s", "peak GB")
    for name, enter in racers.items():
        end = alone(enter, args.cap_minutes)
        times = [f"{end.minutes[mark]:.1f}" if mark in end.minutes else "not reached" for mark in MARKS]
        ending = f"{end.total_minutes:.1f}", f"{end.last_score:.1f}", f"{end.steps:,}"
        print_row(name, *times, *ending, f"{end.speed:,.0f}", f"{end.gigabytes:.1f}")
    if not args.paper_size:
        return

    # These are sized for a GPU. On a CPU they make a few updates in minutes, which says nothing about a score.
    giants = {"ippo_ff.py": partial(ours, "ff")}
    if args.peer:
        giants["JaxMARL's IPPO"] = partial(peer, args.peer)
    print_head("three updates at the paper's size", "steps/s", "peak GB")
    for name, enter in giants.items():
        try:
            end = alone(enter, args.cap_minutes, most_updates=3)
        except ImportError as error:
            sys.exit(f"error: --peer cannot run ({error}): pip install hydra-core distrax")
        print_row(name, f"{end.speed:,.0f}", f"{end.gigabytes:.1f}")


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))
