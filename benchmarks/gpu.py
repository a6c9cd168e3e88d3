"""The most that a GPU can tell us in ten minutes: `make gpu`. Only the piece `tests` needs more than training does."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import jax
import tyro

from benchmarks.common import gigabytes, hardware, load, lower_for_gpu, new_process, print_head, print_row, timed
from hanabi_xp.checkpoint import write_json
from hanabi_xp.errors import as_script, note, require
from hanabi_xp.training.machine import allow_the_whole_gpu, keep_compiled_programs
from ippo_lstm import unroll_lstm

ROOT = Path(__file__).parent.parent
# A contestant is a learner and its flags. `plain` is the LSTM with the loop over time that a CPU uses.
LSTMS = ["lstm", "lstm --dtype bfloat16", "plain", "plain --dtype bfloat16"]
OTHERS = ["ff", "ff --dtype bfloat16", "central", "central --dtype bfloat16", "lstm --num-players 5"]
CARDS = "cards --num-envs 4096 --num-steps 32"
DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
HEATS = {  # of each piece that times: the contestants under each value of XLA_FLAGS
    "speed": {"": [*LSTMS, CARDS], "--xla_gpu_enable_command_buffer=+WHILE": [*LSTMS, CARDS]},
    "others": {"": OTHERS, DETERMINISTIC: ["lstm", CARDS]},
}
TESTS = [f"tests/trainers/test_{name}.py" for name in ("game", "ppo", "cards", "resume")]
SMALL = "--num-envs 8 --num-steps 8 --hidden-size 16".split()


@dataclass
class Args:
    out: Path = Path("results/gpu")
    """gets speed.json, others.json, and the run folder train/, whose metrics.jsonl is the learning curve"""
    only: tuple[Literal["speed", "others", "tests", "train"], ...] = ()
    """the pieces to run; by default speed, unless that is done, and then train"""
    minutes: float = 9.5
    """from the start of this command until training stops; the same command trains on"""
    rehearse: bool = False
    """on a CPU, with a tiny network, into <out>-rehearsal; its figures say nothing of a GPU"""


def plain_loop(*inputs: Any) -> Any:
    with mock.patch("jax.default_backend", lambda: "cpu"):
        return unroll_lstm(*inputs)


@cache
def prepare(contestant: str, rehearse: bool) -> tuple[jax.stages.Compiled, Any, Any]:
    """-> (the update, its flags, its state)"""
    keep_compiled_programs()  # The LSTM takes minutes to compile, and the piece `train` needs it again.
    name, *flags = contestant.split()
    trainer, args = load("lstm" if name == "plain" else name, flags + SMALL if rehearse else flags)
    env = trainer.make_env(args)
    args = trainer.at_update(args, 1)
    state = trainer.init_state(env, args)
    with mock.patch("ippo_lstm.unroll_lstm", plain_loop if name == "plain" else unroll_lstm):
        return lower_for_gpu(trainer.update, env, args, state).compile(), args, state


def seconds_to_start(contestant: str, rehearse: bool) -> float:
    return timed(prepare, contestant, rehearse)[0]


def measure(contestant: str, rehearse: bool) -> dict[str, Any]:
    program, args, state = prepare(contestant, rehearse)
    laps = []
    for _ in range(6):
        seconds, (state, _) = timed(program, args, state)
        laps.append(seconds)
    speed = args.batch_size / statistics.median(laps[1:])
    return dict(contestant=contestant, steps_per_second=speed, gb=gigabytes(program), hardware=hardware())


def time_piece(piece: str, out: Path, rehearse: bool) -> None:
    """Each contestant has a process, since XLA reads its flags once. All compile at once, and then run in turns."""
    heats = [(name, flags, new_process()) for flags, names in HEATS[piece].items() for name in names]
    starts = []
    for name, flags, process in heats:
        with mock.patch.dict(os.environ, XLA_FLAGS=flags):
            starts.append(process.submit(seconds_to_start, name, rehearse))
    rows = []
    print_head("contestant", "XLA_FLAGS", "steps/s", "seconds to start", "GB", "hardware")
    for (name, flags, process), seconds in zip(heats, [start.result() for start in starts], strict=True):
        with process:
            row = process.submit(measure, name, rehearse).result()
        print_row(name, flags, f"{row['steps_per_second']:,.0f}", f"{seconds:.0f}", f"{row['gb']:.1f}", row["hardware"])
        rows.append(row | dict(xla_flags=flags, seconds_to_start=seconds))
    write_json(out / f"{piece}.json", rows)


def train(folder: Path, seconds: float, rehearse: bool) -> None:
    require(seconds > 0, "no time is left to train: run the same command again")
    command = [sys.executable, str(ROOT / "ippo_lstm.py"), "--run-dir", str(folder)]
    with subprocess.Popen(command + SMALL if rehearse else command) as trainer:
        try:
            require(trainer.wait(seconds) == 0, "ippo_lstm.py failed")
        except subprocess.TimeoutExpired:
            trainer.terminate()  # It saves after this update.
    curve = folder / "metrics.jsonl"
    require(curve.exists() and curve.read_bytes(), "the time was up before the first update: raise --minutes")
    last = json.loads(curve.read_bytes().splitlines()[-1])
    print(f"{curve} has the learning curve of {last['global_step']:,} steps, at {last['charts/SPS']:,} steps/s.")


def main() -> None:
    args = tyro.cli(Args, description=__doc__)
    deadline = time.monotonic() + 60 * args.minutes
    allow_the_whole_gpu()
    with new_process() as process:  # This one stays off the GPU.
        has_gpu = process.submit(jax.default_backend).result() == "gpu"
    require(has_gpu or args.rehearse, 'JAX finds no GPU: pip install "jax[cuda12]", or try the command with --rehearse')
    os.environ["JAX_PLATFORMS"] = "cpu" if args.rehearse else "cuda,cpu"
    out = Path(f"{args.out}-rehearsal") if args.rehearse else args.out
    for piece in args.only or (["train"] if (out / "speed.json").exists() else ["speed", "train"]):
        note(f"Running {piece}.", "")
        if piece == "tests":  # They compare with float32 references, and with reruns bit for bit.
            exact = os.environ | dict(JAX_DEFAULT_MATMUL_PRECISION="highest", XLA_FLAGS=DETERMINISTIC)
            failed = subprocess.call([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT, env=exact)
            require(not failed, "the tests failed")
        elif piece == "train":
            train(out / "train", deadline - time.monotonic(), args.rehearse)
        else:
            time_piece(piece, out, args.rehearse)


if __name__ == "__main__":
    with as_script():
        main()
