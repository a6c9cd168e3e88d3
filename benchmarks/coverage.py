"""How often xp_eval's 95% intervals hold the truth, on simulated seeds: `python -m benchmarks.coverage`."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro

from benchmarks.common import print_head, print_row
from hanabi_xp import load_results
from hanabi_xp.evaluation.play import BLOCKS
from hanabi_xp.evaluation.schema import Played, Summary
from hanabi_xp.evaluation.seatings import cross_tables
from hanabi_xp.evaluation.stats import interval, summarise

# For each world: the spread of seeds' skill, of pairs' fit and of the deals' luck; the rarer convention's share.
WORLDS = {
    "seeds differ in skill": (1, 0.3, 0, 0),
    "pairs differ in fit": (0, 1, 0, 0),
    "the deals' luck is as large": (0.3, 0.1, 0.3, 0),
    "two conventions, even": (0.1, 0.1, 0, 0.5),
    "two conventions, 9 to 1": (0.1, 0.1, 0, 0.1),
}
SP = 20  # the mean self-play score
COST = 10  # what a clash of conventions costs


def holds(summary: Summary | None, truth: float) -> bool:
    assert summary and summary["ci95"], "too few seeds for an interval"
    return summary["ci95"][0] <= truth <= summary["ci95"][1]


def coverage(world: str, seeds: int, trials: int, players: int = 2, max_seatings: int | None = None) -> np.ndarray:
    """-> the shares of trials in which the intervals hold the true XP, and the true gap."""
    skill, fit, luck, rare = WORLDS[world]
    rng = np.random.default_rng(0)
    hits = []
    gap = COST * (1 - rare**players - (1 - rare) ** players)
    for trial in range(trials):
        ability = rng.normal(0, skill, seeds)
        convention = rng.random(seeds) < rare
        noise = rng.normal(0, fit, (seeds, seeds))
        deals = rng.normal(0, luck * BLOCKS**0.5, BLOCKS)
        together = cross_tables(range(seeds), players, max_seatings, trial)
        played = {}
        for seats in [*together, *((seed,) * players for seed in range(seeds))]:
            fits = [(noise[one, other] + noise[other, one]) / 2 for one, other in combinations(seats, 2)]
            score = SP + ability[[*seats]].mean() + np.mean(fits)
            if len(set(convention[[*seats]])) > 1:
                score -= COST
            played[seats] = Played(mean=score + deals.mean(), blocks=list(score + deals), sem=0, perfect=0, bombed=0)
        summary = summarise(range(seeds), played, together, perfect=25)
        hits.append([holds(summary["xp"], SP - gap), holds(summary["gap"], gap)])
    return np.mean(hits, 0)


def read_matrices(path: Path) -> dict[str, np.ndarray]:
    """From models/op_raw_data.txt of facebookresearch/hanabi_SAD: a title, and then rows M0 to M11 with their mean."""
    _, *parts = re.split(r"self-play & cross-play of (\S+)", path.read_text(encoding="utf-8"))
    rows = [[line.split()[1:-1] for line in re.findall(r"(?m)^M\d+ .*", text)] for text in parts[1::2]]
    return {name: np.array(some, float) for name, some in zip(parts[::2], rows, strict=True)}


def own_matrix(path: Path) -> dict[str, np.ndarray]:
    return {path.stem: load_results(path).matrix}


def real_coverage(matrix: np.ndarray, seeds: int) -> float:
    """Over all subsets of that many seeds: how often the interval would hold the XP of them all."""
    truth = matrix[~np.eye(len(matrix), dtype=bool)].mean()
    hits = []
    for members in combinations(range(len(matrix)), seeds):
        teams = np.array(list(combinations(members, 2)))
        low, high = interval(teams, (matrix + matrix.T)[*teams.T] / 2, np.zeros(1))
        hits.append(low <= truth <= high)
    return float(np.mean(hits))


def main(matrices: tuple[Path, ...] = ()) -> None:
    """Simulated worlds, or with --matrices real ones: each a results.json of one group, or op_raw_data.txt."""
    if matrices:
        print_head("matrix", "4 seeds", "6 seeds", "8 seeds")
        for path in matrices:
            for name, matrix in (own_matrix if path.suffix == ".json" else read_matrices)(path).items():
                print_row(name, *(f"{real_coverage(matrix, seeds):.0%}" for seeds in (4, 6, 8)))
        return
    print_head("world (XP / gap)", "8 seeds", "12 seeds", "10 seeds, 20 seatings", "5 players, 12 seeds, 120 seatings")
    for name in WORLDS:
        studies = (8, 1000, 2, None), (12, 1000, 2, None), (10, 1000, 2, 20), (12, 1000, 5, 120)
        print_row(name, *("{:.0%} / {:.0%}".format(*coverage(name, *study)) for study in studies))


if __name__ == "__main__":
    tyro.cli(main)
