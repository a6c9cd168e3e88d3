"""SP, XP and their gap for a group of seeds, with intervals that take the seed as the unit (docs/evaluating.md)."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from scipy.special import stdtrit


def interval(mean: float, without_each_seed: np.ndarray, blocks: np.ndarray) -> list[float]:
    """Student's 95% interval, from the jackknife's variance over seeds plus the variance over deals.

    All seatings play the same deals, so their luck does not show in the spread over seeds.
    """
    seeds = len(without_each_seed)
    variance = (seeds - 1) * without_each_seed.var() + (blocks.var(ddof=1) / len(blocks) if len(blocks) > 1 else 0)
    half = stdtrit(seeds - 1, 0.975) * np.sqrt(variance)
    return [float(mean - half), float(mean + half)]


def pooled(seatings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    rates = {name: float(np.mean([seating[name] for seating in seatings])) for name in ("mean", "perfect", "bombed")}
    return rates | {"std": float(np.std([seating["mean"] for seating in seatings])), "n": len(seatings)}


def summarise(members: Sequence[int], players: int, played: dict[tuple[int, ...], dict[str, Any]]) -> dict[str, Any]:
    """The `sp`, `xp` and `gap` of results.json. `played` has the result of each seating."""
    alone, together = [(member,) * players for member in members], list(permutations(members, players))
    sp = pooled([played[seats] for seats in alone])
    if not together:
        return {"sp": sp, "xp": None, "gap": None}
    xp = pooled([played[seats] for seats in together]) | {"ci95": None}
    gap = {"mean": sp["mean"] - xp["mean"], "ci95": None}

    def average(seatings: list[tuple[int, ...]], name: str, without: int | None = None) -> Any:
        return np.mean([played[seats][name] for seats in seatings if without not in seats], axis=0)

    if len(members) > players:  # Otherwise no table is left once a seed is left out.
        sps, xps = (np.array([average(kind, "mean", member) for member in members]) for kind in (alone, together))
        xp["ci95"] = interval(xp["mean"], xps, average(together, "blocks"))
        gap["ci95"] = interval(gap["mean"], sps - xps, average(alone, "blocks") - average(together, "blocks"))
    return {"sp": sp, "xp": xp, "gap": gap}
