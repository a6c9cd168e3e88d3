"""How often xp_eval's 95% intervals hold on real matrices: `python -m benchmarks.coverage --matrices FILE...`."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro

from benchmarks.common import print_head, print_row
from hanabi_xp import load_results
from hanabi_xp.evaluation.stats import interval


def read_matrices(path: Path) -> dict[str, np.ndarray]:
    """From models/op_raw_data.txt of facebookresearch/hanabi_SAD: a title, and then rows M0 to M11 with their mean."""
    _, *parts = re.split(r"self-play & cross-play of (\S+)", path.read_text(encoding="utf-8"))
    rows = [[line.split()[1:-1] for line in re.findall(r"(?m)^M\d+ .*", text)] for text in parts[1::2]]
    return {name: np.array(some, float) for name, some in zip(parts[::2], rows, strict=True)}


def real_coverage(matrix: np.ndarray, seeds: int) -> float:
    """Over all subsets of that many seeds: how often the interval would hold the XP of them all."""
    truth = matrix[~np.eye(len(matrix), dtype=bool)].mean()
    hits = []
    for members in combinations(range(len(matrix)), seeds):
        teams = np.array(list(combinations(members, 2)))
        low, high = interval(teams, (matrix + matrix.T)[*teams.T] / 2, np.zeros(1))
        hits.append(low <= truth <= high)
    return float(np.mean(hits))


def main(matrices: tuple[Path, ...]) -> None:
    """Each of the matrices is a results.json of one group, or op_raw_data.txt."""
    print_head("matrix", "4 seeds", "6 seeds", "8 seeds")
    for path in matrices:
        found = {path.stem: load_results(path).matrix} if path.suffix == ".json" else read_matrices(path)
        for name, matrix in found.items():
            print_row(name, *(f"{real_coverage(matrix, seeds):.0%}" for seeds in (4, 6, 8)))


if __name__ == "__main__":
    tyro.cli(main)
