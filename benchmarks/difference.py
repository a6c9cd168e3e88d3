"""How much wider one setting's gap is than another's, with a 95% interval of its own.

python -m benchmarks.difference docs/results/cards-low.json docs/results/cards-high.json
"""

import math
from itertools import combinations
from pathlib import Path

import tyro
from scipy.special import stdtrit

from benchmarks.common import print_head, print_row
from hanabi_xp import load_results
from hanabi_xp.errors import UserError, as_script, require
from hanabi_xp.evaluation.schema import Group
from hanabi_xp.evaluation.stats import FEWEST_SEEDS


def gap_of(group: Group) -> tuple[float, float, int]:
    """-> (the gap, its variance, the degrees of freedom), from the interval that the evaluator gave it"""
    gap = group["gap"]
    if not gap or not gap["ci95"]:
        raise UserError(f"{group['name']} has no interval: run {FEWEST_SEEDS} seeds or more")
    low, high = gap["ci95"]
    freedom = len(group["policies"]) - 1
    half = max(gap["mean"] - low, high - gap["mean"])  # One end may have been cut to the possible scores.
    return gap["mean"], (half / stdtrit(freedom, 0.975)) ** 2, freedom


def difference(first: Group, second: Group) -> tuple[float, float]:
    """-> (the first gap less the second, half the width of Welch's interval)"""
    gaps, variances, freedoms = zip(gap_of(first), gap_of(second), strict=True)
    freedom = sum(variances) ** 2 / sum(variance**2 / n for variance, n in zip(variances, freedoms, strict=True))
    return gaps[0] - gaps[1], stdtrit(freedom, 0.975) * math.sqrt(sum(variances))


def main(results: tyro.conf.Positional[list[Path]]) -> None:
    groups = [(f"{path}: {group['name']}", group) for path in results for group in load_results(path).groups]
    require(len(groups) > 1, "give results with two groups or more")
    rows = []
    for (name, group), (other_name, other) in combinations(groups, 2):
        mean, half = difference(group, other)
        rows.append((name, other_name, f"{mean:.2f} [{mean - half:.2f}, {mean + half:.2f}]"))
    print_head("the gap of", "less that of", "is")
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    with as_script():
        tyro.cli(main, description=__doc__)
