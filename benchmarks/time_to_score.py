"""Minutes to a self-play score on standard Hanabi: our presets beside JaxMARL's own IPPO. `make bench` ends with it."""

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

import ippo_ff
from benchmarks.common import new_process, peak_gigabytes, print_head, print_row
from hanabi_xp.evaluation.play import Rules, play
from hanabi_xp.evaluation.policy import Entry, Policy, Tree, common_game, make_env
from hanabi_xp.training import parse_flags

MARKS = 10, 15, 20
SCORE_EVERY = 5  # seconds of training


class Contestant(NamedTuple):
    state: Tree
    update: Callable[[int, Tree], Tree]  # (its number from 1, state), compiled
    weights: Callable[[Tree], Tree]  # of a state
    apply: Callable  # by the policy contract, with no memory
    batch_size: int
    num_updates: int


class Outcome(NamedTuple):
    minutes: dict[int, float]  # to each mark that was reached
    last_score: float
    steps: int
    speed: float  # steps a second, compiling aside
    gigabytes: float


def ours(*flags: str) -> Contestant:
    args = parse_flags(ippo_ff.Args, flags)
    state = ippo_ff.init_state(env := ippo_ff.make_env(args), args)
    step = ippo_ff.update.lower(env, ippo_ff.at_update(args, 1), state).compile()

    def update(number: int, state: Tree) -> Tree:
        return step(ippo_ff.at_update(args, number), state)[0]

    apply = ippo_ff.make_policy(env, asdict(args))[1]
    return Contestant(state, update, lambda state: state.params, apply, args.batch_size, args.num_updates)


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
    return Contestant(start, lambda _, state: step(state), lambda state: state[0][0].params, apply, *sizes)


def race(enter: Callable[[], Contestant], cap_minutes: float) -> Outcome:
    """The clock counts compiling and training, and not the scoring: 500 greedy games, the same for all."""
    jax.config.update("jax_enable_compilation_cache", False)
    env = make_env(common_game([], 2))
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    began = clock()
    contestant = enter()
    state = contestant.state
    apply = jax.jit(contestant.apply)
    minutes = dict[int, float]()
    compiling = spent = scored_at = clock() - began
    for number in range(1, contestant.num_updates + 1):
        began = clock()
        state = jax.block_until_ready(contestant.update(number, state))
        spent += clock() - began
        if (last := spent >= 60 * cap_minutes or number == contestant.num_updates) or spent - scored_at > SCORE_EVERY:
            act = partial(lambda weights, _, *inputs: apply(weights, *inputs), contestant.weights(state))
            score = play(env, [Policy(Entry(Path()), lambda _: (), act, None)] * 2, Rules(500))["mean"]
            scored_at = spent
            minutes = {mark: spent / 60 for mark in MARKS if score >= mark and spent <= 60 * cap_minutes} | minutes
            if last or len(minutes) == len(MARKS):
                break
    steps = number * contestant.batch_size
    return Outcome(minutes, score, steps, steps / (spent - compiling), peak_gigabytes())


@dataclass
class Args:
    peer: Path | None = None
    """baselines/IPPO/ippo_ff_hanabi.py in your checkout of JaxMARL; it needs hydra-core and distrax"""
    cap_minutes: float = 3
    """give up on a score after this long; 0 leaves the race out"""

    def __post_init__(self) -> None:
        for path in (self.peer, config_of(self.peer)) if self.peer else ():
            if not path.is_file():
                sys.exit(f"error: --peer needs {path}: give baselines/IPPO/ippo_ff_hanabi.py in a checkout of JaxMARL")
        if not 0 <= self.cap_minutes < math.inf:
            sys.exit(f"error: --cap-minutes must be 0 or more, not {self.cap_minutes}")


def main(args: Args) -> None:
    entries = {"JaxMARL's IPPO": partial(peer, args.peer)} if args.peer else {}
    entries |= {
        f"ippo_ff.py --preset {name}": partial(ours, "--preset", name, "--seed", "5") for name in ("paper", "laptop")
    }
    titles = "last SP", "steps", "steps/s", "peak GB"
    print_head("one core, or one GPU", *(f"minutes to SP {mark}" for mark in MARKS), *titles)
    for name, enter in entries.items():
        try:
            with new_process(one_core=True) as process:
                end = process.submit(race, enter, args.cap_minutes).result()
        except ImportError as error:
            sys.exit(f"error: --peer cannot run ({error}): pip install hydra-core distrax")
        times = [f"{end.minutes[mark]:.1f}" if mark in end.minutes else f"over {args.cap_minutes:g}" for mark in MARKS]
        print_row(name, *times, f"{end.last_score:.1f}", f"{end.steps:,}", f"{end.speed:,.0f}", f"{end.gigabytes:.1f}")


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))
