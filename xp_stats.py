"""SP, XP and their gap for a group of seeds, with intervals that take the seed as the unit (docs/evaluating.md)."""

from collections.abc import Iterable, Sequence
from itertools import combinations, permutations
from typing import Any

import numpy as np
from scipy.special import stdtrit


def interval(tables: np.ndarray, scores: np.ndarray, blocks: np.ndarray) -> list[float]:
    """Student's 95% interval for the mean score. tables [count, players] are all the sets of distinct seeds."""
    without_each = [scores[(tables != seed).all(1)].mean() for seed in np.unique(tables)]
    jackknife = (len(without_each) - 1) * np.var(without_each)
    # The jackknife is blind to seeds that split evenly between conventions. Tables that share seeds can never be more
    # precise than independent ones, which gives a floor.
    over_seeds = max(jackknife, scores.var(ddof=1) / len(scores))
    # All seatings play the same deals, so their luck does not show in the spread over seeds.
    over_deals = blocks.var(ddof=1) / len(blocks) if len(blocks) > 1 else 0
    half = stdtrit(len(without_each) - 1, 0.975) * np.sqrt(over_seeds + over_deals)
    return [float(scores.mean() - half), float(scores.mean() + half)]


def pooled(seatings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    rates = {name: float(np.mean([seating[name] for seating in seatings])) for name in ("mean", "perfect", "bombed")}
    return rates | {"std": float(np.std([seating["mean"] for seating in seatings])), "n": len(seatings)}


def summarise(members: Sequence[int], players: int, played: dict[tuple[int, ...], dict[str, Any]]) -> dict[str, Any]:
    """The `sp`, `xp` and `gap` of results.json. `played` has the result of each seating."""
    alone, together = [(member,) * players for member in members], list(permutations(members, players))
    sp = pooled([played[seats] for seats in alone])
    if not together:
        return {"sp": sp, "xp": None, "gap": None}
    xp: dict[str, Any] = pooled([played[seats] for seats in together]) | {"ci95": None}
    gap: dict[str, Any] = {"mean": sp["mean"] - xp["mean"], "ci95": None}

    def average(seatings: Iterable[tuple[int, ...]], name: str = "mean") -> Any:
        return np.mean([played[seats][name] for seats in seatings], axis=0)

    if len(members) > players:  # Otherwise no table is left once a seed is left out.
        tables = list(combinations(members, players))
        xps = np.array([average(permutations(table)) for table in tables])
        sps = np.array([average((member,) * players for member in table) for table in tables])
        xp["ci95"] = interval(np.array(tables), xps, average(together, "blocks"))
        gap["ci95"] = interval(np.array(tables), sps - xps, average(alone, "blocks") - average(together, "blocks"))
    return {"sp": sp, "xp": xp, "gap": gap}
