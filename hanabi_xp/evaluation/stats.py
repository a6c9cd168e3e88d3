"""SP, XP and their gap for a group of seeds, with intervals that take the seed as the unit (docs/evaluate.md)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, permutations

import numpy as np
from scipy.special import stdtrit

from hanabi_xp.evaluation.schema import Disjoint, Played, Seats, Summaries, Summary


def interval(tables: np.ndarray, scores: np.ndarray, blocks: np.ndarray) -> list[float]:
    """Student's 95% interval for the mean score. tables [count, players] hold each seed equally often."""
    without_each = [scores[(tables != seed).all(1)].mean() for seed in np.unique(tables)]
    jackknife = (len(without_each) - 1) * np.var(without_each)
    # The jackknife is blind to seeds that split evenly between conventions. Tables that share seeds can never be more
    # precise than independent ones, which gives a floor.
    over_seeds = max(jackknife, scores.var(ddof=1) / len(scores))
    # All seatings play the same deals, so their luck does not show in the spread over seeds.
    over_deals = blocks.var(ddof=1) / len(blocks) if len(blocks) > 1 else 0
    half = stdtrit(len(without_each) - 1, 0.975) * np.sqrt(over_seeds + over_deals)
    return [float(scores.mean() - half), float(scores.mean() + half)]


def pooled(seatings: Sequence[Played]) -> Summary:
    means, perfect, bombed = np.transpose([(one["mean"], one["perfect"], one["bombed"]) for one in seatings])
    mean, std = float(means.mean()), float(means.std())
    return Summary(mean=mean, perfect=float(perfect.mean()), bombed=float(bombed.mean()), std=std, n=len(seatings))


def disjoint(members: Sequence[int], players: int, played: Mapping[Seats, Played]) -> Disjoint | None:
    """The first seeds are a table, the next another, and so on. None unless two such tables met in every order."""
    tables = [list(permutations(table)) for table in zip(*[iter(members)] * players, strict=False)]
    if len(tables) < 2 or not all(seats in played for table in tables for seats in table):
        return None
    means = np.array([[played[seats]["mean"] for seats in table] for table in tables]).mean(1)
    return Disjoint(mean=float(means.mean()), sem=float(means.std(ddof=1) / len(means) ** 0.5), n=len(means))


def summarise(
    members: Sequence[int], players: int, played: Mapping[Seats, Played], together: Sequence[Seats] | None = None
) -> Summaries:
    """The `sp`, `xp` and `gap` of results.json. `together` are the cross-play seatings, if a sample was played."""
    alone, together = [(member,) * players for member in members], together or list(permutations(members, players))
    sp = pooled([played[seats] for seats in alone])
    if not together:
        return {"sp": sp, "xp": None, "gap": None}
    xp = pooled([played[seats] for seats in together]) | Summary(ci95=None, disjoint=disjoint(members, players, played))
    gap = Summary(mean=sp["mean"] - xp["mean"], ci95=None)
    if sampled := len(together) < math.perm(len(members), players):
        xp["sampled_from"] = math.perm(len(members), players)

    def mean(seatings: Iterable[Seats]) -> float:
        return float(np.mean([played[seats]["mean"] for seats in seatings]))

    def blocks(seatings: Iterable[Seats]) -> np.ndarray:
        return np.mean([played[seats]["blocks"] for seats in seatings], axis=0)

    if len(members) > players:  # Otherwise no table is left once a seed is left out.
        # In a sample each seating is a table of its own, so the spread over seeds takes in the luck of the draw.
        tables = together if sampled else list(combinations(members, players))
        xps = np.array([mean([table] if sampled else permutations(table)) for table in tables])
        sps = np.array([mean((member,) * players for member in table) for table in tables])
        xp["ci95"] = interval(np.array(tables), xps, blocks(together))
        gap["ci95"] = interval(np.array(tables), sps - xps, blocks(alone) - blocks(together))
    return {"sp": sp, "xp": xp, "gap": gap}
