"""How often xp_eval's 95% intervals hold the truth, on simulated two-player seeds: `python -m benchmarks.coverage`."""

from itertools import product

import numpy as np

from benchmarks.common import print_head, print_row
from xp_play import BLOCKS
from xp_stats import summarise

# For each world: the spread of seeds' skill, of pairs' fit and of the deals' luck; the rarer convention's share.
WORLDS = {
    "seeds differ in skill": (1, 0.3, 0, 0),
    "pairs differ in fit": (0, 1, 0, 0),
    "the deals' luck is as large": (0.3, 0.1, 0.3, 0),
    "two conventions, even": (0.1, 0.1, 0, 0.5),
    "two conventions, 9 to 1": (0.1, 0.1, 0, 0.1),
}
SP, COST = 20, 10  # the mean self-play score, and what a clash of conventions costs


def coverage(world: str, seeds: int, trials: int) -> np.ndarray:
    """-> the shares of trials in which the intervals hold the true XP, and the true gap."""
    (skill, fit, luck, rare), rng, hits = WORLDS[world], np.random.default_rng(0), []
    gap = COST * 2 * rare * (1 - rare)
    for _ in range(trials):
        ability, convention = rng.normal(0, skill, seeds), rng.random(seeds) < rare
        noise, deals = rng.normal(0, fit, (seeds, seeds)), rng.normal(0, luck * BLOCKS**0.5, BLOCKS)
        scores = (
            SP + (ability + ability[:, None]) / 2 + (noise + noise.T) / 2 - COST * (convention != convention[:, None])
        )
        played = {
            seats: dict(mean=scores[seats] + deals.mean(), blocks=scores[seats] + deals, perfect=0, bombed=0)
            for seats in product(range(seeds), repeat=2)
        }
        summary = summarise(range(seeds), 2, played)
        (xp_low, xp_high), (gap_low, gap_high) = summary["xp"]["ci95"], summary["gap"]["ci95"]
        hits.append([xp_low <= SP - gap <= xp_high, gap_low <= gap <= gap_high])
    return np.mean(hits, 0)


if __name__ == "__main__":
    print_head("world (XP / gap)", "4 seeds", "5 seeds", "10 seeds")
    for name in WORLDS:
        print_row(name, *("{:.0%} / {:.0%}".format(*coverage(name, seeds, 1000)) for seeds in (4, 5, 10)))
