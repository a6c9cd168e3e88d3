"""What a user waits for, beside an earlier commit: `python -m benchmarks.release 9f2e8a7`.

The two trees take turns on one core, each in a new process with nothing compiled.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tyro

from benchmarks.common import print_head, print_row

UPDATES = 90  # before the first greedy score, which would compile


def start(tree: Path, *command: object) -> subprocess.Popen:
    pinned = ["taskset", "-c", "0", sys.executable, *map(str, command)]
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    return subprocess.Popen(pinned, cwd=tree, env=cold, stdout=subprocess.DEVNULL)


def measure(tree: Path, out: Path) -> list[float]:
    """-> seconds to the first update, of a later one, and of the README's first evaluation."""
    metrics = out / "run" / "metrics.jsonl"
    began = time.monotonic()
    logged: list[float] = []
    with start(tree, "ppo_cards.py", "--run-dir", metrics.parent) as trainer:
        while len(logged) < UPDATES:
            assert trainer.poll() is None, "the trainer failed"
            rows = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            logged += [time.monotonic() - began] * (rows - len(logged))
            time.sleep(0.002)
        trainer.kill()
    began = time.monotonic()
    evaluator = start(tree, "xp_eval.py", "policies/cards/demo", "--num-games", 100, "--out", out / "results")
    assert evaluator.wait() == 0, "the evaluation failed"
    return [logged[0], float(np.median(np.diff(logged))), time.monotonic() - began]


def main(commit: tyro.conf.Positional[str], rounds: int = 2) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trees = [Path(folder, "earlier"), Path.cwd()]
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ".", trees[0]], check=True)
        subprocess.run(["git", "checkout", "--quiet", commit], cwd=trees[0], check=True)
        laps = [[measure(tree, Path(tempfile.mkdtemp(dir=folder))) for tree in trees] for _ in range(rounds)]
    print_head("seconds", commit, "this tree", "ratio")
    names = "ppo_cards.py, to its first update", "a later update", "the README's first evaluation"
    for name, earlier, now in zip(names, *np.median(laps, 0), strict=True):
        print_row(name, f"{earlier:.3g}", f"{now:.3g}", f"{now / earlier:.2f}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
