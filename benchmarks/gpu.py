"""All that the first GPU should tell us, in pieces of under ten minutes: `make gpu`. Run again, it does the rest."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import tyro

from benchmarks.common import Learner, hardware, new_process, peak_gigabytes, print_head, print_row
from hanabi_xp.checkpoint import write_json
from hanabi_xp.errors import UserError, as_script, note
from hanabi_xp.training.machine import allow_the_whole_gpu

ROOT = Path(__file__).parent.parent
LIMIT = 570  # seconds for a piece
TESTS = {
    "tests-game": ["tests/trainers/test_game.py", "tests/evaluation/test_eval.py"],
    "tests-ppo": ["tests/trainers/test_ppo.py"],
    "tests-cards": ["tests/trainers/test_cards.py"],
    "tests-resume": ["tests/trainers/test_resume.py", "-k", "identical or full_disk or snapshots"],
}
# The tests compare with float32 references, and with reruns bit for bit.
EXACT = dict(JAX_DEFAULT_MATMUL_PRECISION="highest", XLA_FLAGS="--xla_gpu_deterministic_ops=true")
SIZES = [(2, "float32"), (2, "bfloat16"), (5, "float32")]
RUNS = {f"{name}-{n}p-{dtype}": (name, n, dtype) for name in ("lstm", "ff", "central") for n, dtype in SIZES}
RUNS |= {f"cards-{n}p-float32": ("cards", n, "float32") for n in (2, 5)}
RUNS |= {f"{name}-2p-deterministic": (name, 2, "float32") for name in ("lstm", "cards")}
RUNS["profile"] = "lstm", 2, "float32"
SMALL = "--num-envs 8 --num-steps 8 --hidden-size 16".split()


@dataclass
class Args:
    out: Path = Path("results/gpu")
    """gets a .json and a .log for each piece, and the profile"""
    only: tuple[str, ...] = ()
    """pieces to run, by the names in the table; by default those that have not passed"""
    seconds: float = 20
    """the least time that each trainer is timed for"""
    rehearse: bool = False
    """on a CPU, with a tiny network, into <out>-rehearsal"""


def measure(piece: str, out: Path, rehearse: bool, seconds: float) -> None:
    name, players, dtype = RUNS[piece]
    flags = ["--num-players", str(players)]
    if dtype != "float32":
        flags += ["--dtype", dtype]
    if rehearse:
        flags += SMALL
    learner = Learner(name, flags)
    laps: list[float] = []
    while len(laps) < 3 or sum(laps[1:]) < seconds:
        laps.append(learner.step())
    if piece == "profile":
        with jax.profiler.trace(out / "profile", create_perfetto_trace=True):
            learner.step()
    speed = learner.args.batch_size / statistics.median(laps[1:])
    found = dict(hardware=hardware(), steps_per_second=speed, peak_gb=peak_gigabytes())
    found["compile_seconds"] = learner.compile_seconds
    write_json(out / f"{piece}.json", found)


def run(piece: str, out: Path, rehearse: bool, seconds: float) -> None:
    allow_the_whole_gpu()
    env = os.environ | dict(JAX_PLATFORMS="cpu" if rehearse else "cuda,cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if piece in TESTS:
        command = ["-m", "pytest", "-q", *TESTS[piece]]
        if not rehearse:
            env |= EXACT
    else:
        call = f"measure({piece!r}, Path({str(out)!r}), {rehearse}, {seconds})"
        command = ["-c", f"from benchmarks.gpu import Path, measure; {call}"]
    if piece.endswith("deterministic"):  # the mode in which a resumed run ends bit for bit as one left alone
        env["XLA_FLAGS"] = EXACT["XLA_FLAGS"]
    (out / f"{piece}.json").unlink(missing_ok=True)
    with open(out / f"{piece}.log", "wb") as log:
        try:
            done = subprocess.run([sys.executable, *command], cwd=ROOT, env=env, stdout=log, stderr=log, timeout=LIMIT)
        except subprocess.TimeoutExpired:
            log.write(f"\nStopped after {LIMIT} seconds.\n".encode())
            return
    if piece in TESTS and not done.returncode:
        write_json(out / f"{piece}.json", {})


def print_piece(piece: str, out: Path) -> None:
    path = out / f"{piece}.json"
    blanks = "", "", "", ""
    if not path.exists():
        print_row(piece, f"failed: see {piece}.log" if path.with_suffix(".log").exists() else "not run", *blanks)
    elif piece in TESTS:
        print_row(piece, "passed", *blanks)
    else:
        found = json.loads(path.read_bytes())
        speed = found["steps_per_second"]
        costs = f"{1e10 / speed / 3600:,.1f}", f"{found['peak_gb']:.1f}", f"{found['compile_seconds']:.0f}"
        print_row(piece, found["hardware"], f"{speed:,.0f}", *costs)


def main() -> None:
    args = tyro.cli(Args, description=__doc__)
    pieces = [*RUNS, *TESTS]
    if unknown := set(args.only) - set(pieces):
        raise UserError(f"--only {' '.join(sorted(unknown))}: the pieces are {' '.join(pieces)}")
    with new_process() as process:  # This one stays off the GPU.
        if not args.rehearse and process.submit(jax.default_backend).result() != "gpu":
            raise UserError('JAX finds no GPU: pip install "jax[cuda12]", or try the command with --rehearse')
    out = Path(f"{args.out.resolve()}-rehearsal") if args.rehearse else args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    wanted = args.only or [piece for piece in pieces if not (out / f"{piece}.json").exists()]
    for piece in wanted:
        note(f"Running {piece}.", "")
        run(piece, out, args.rehearse, 1 if args.rehearse else args.seconds)
    print_head("piece", "outcome", "steps/s", "hours for 1e10 steps, projected", "peak GB", "compile, s")
    for piece in pieces:
        print_piece(piece, out)
    print(f"\nIn {out}.")
    if args.rehearse:
        print("A rehearsal's figures say nothing of the paper's size.")
    sys.exit(not all((out / f"{piece}.json").exists() for piece in wanted))


if __name__ == "__main__":
    with as_script("The same command goes on from this piece."):
        main()
