"""The spread and the error bars of a group's scores, which take the seed as the unit (docs/evaluate.md)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hanabi_xp.evaluation.schema import Disjoint, Played, Seats, Summary

# With fewer, real matrices show the interval to hold far less often than 95% of the time (docs/evaluate.md).
FEWEST_SEEDS = 8


def interval(tables: np.ndarray, scores: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Student's 95% interval for the mean score. `tables` [count, players] are teams, with each seed equally often."""
    without_each = [scores[(tables != seed).all(1)].mean() for seed in np.unique(tables)]
    jackknife = (len(without_each) - 1) * np.var(without_each)
    # The jackknife is blind to seeds that split evenly between conventions. Teams that share seeds can never be more
    # precise than independent ones, which gives a floor.
    over_seeds = max(jackknife, scores.var(ddof=1) / len(scores))
    # All seatings play the same deals, so their luck does not show in the spread over seeds.
    over_deals = blocks.var(ddof=1) / len(blocks) if len(blocks) > 1 else 0
    half = stdtrit(len(without_each) - 1, 0.975) * np.sqrt(over_seeds + over_deals)
    return scores.mean() + np.array([-half, half])


def spread(played: Mapping[Seats, Played], seatings: Sequence[Seats]) -> Summary:
    scores = [played[seats] for seats in seatings]
    means, perfect, bombed = np.transpose([(one["mean"], one["perfect"], one["bombed"]) for one in scores])
    summary = Summary(std=float(means.std()), n=len(scores))
    summary |= Summary(perfect=float(perfect.mean()), bombed=float(bombed.mean()))
    if len(scores) == 1:
        return summary | Summary(sem=scores[0]["sem"])
    return summary | Summary(worst=float(means.min()), best=float(means.max()))


def disjoint(members: Sequence[int], players: int, played: Mapping[Seats, Played]) -> Disjoint | None:
    """The first seeds are a team, the next another, and so on. None unless two such teams met in every order."""
    starts = range(0, len(members) - players + 1, players)
    teams = [list(permutations(members[start : start + players])) for start in starts]
    if len(teams) < 2 or not all(seats in played for team in teams for seats in team):
        return None
    means = np.array([[played[seats]["mean"] for seats in team] for team in teams]).mean(1)
    return Disjoint(mean=float(means.mean()), sem=float(means.std(ddof=1) / len(means) ** 0.5), n=len(means))


class ErrorBars(NamedTuple):
    disjoint: Disjoint | None = None
    xp: list[float] | None = None  # the 95% interval, as is the next
    gap: list[float] | None = None


def error_bars(
    members: Sequence[int], played: Mapping[Seats, Played], together: Sequence[Seats], perfect: float
) -> ErrorBars:
    """Of independent seeds, whose cross-play seatings are `together`."""
    players = len(together[0])
    alone = [(member,) * players for member in members]
    papers = disjoint(members, players, {seats: played[seats] for seats in together})
    if len(members) < FEWEST_SEEDS or any(all(member in seats for seats in together) for member in members):
        return ErrorBars(papers)  # The jackknife cannot leave out a seed that is at every table.

    def mean(seatings: Iterable[Seats]) -> float:
        return float(np.mean([played[seats]["mean"] for seats in seatings]))

    def blocks(seatings: Iterable[Seats]) -> np.ndarray:
        return np.mean([played[seats]["blocks"] for seats in seatings], axis=0)

    # In a sample each seating is a team of its own, so the spread over seeds takes in the luck of the draw.
    is_whole = len(together) == math.perm(len(members), players) and all(len(set(x)) == players for x in together)
    teams = list(combinations(members, players)) if is_whole else together
    xps = np.array([mean(permutations(team) if is_whole else [team]) for team in teams])
    sps = np.array([mean((member,) * players for member in team) for team in teams])
    xp = interval(np.array(teams), xps, blocks(together)).clip(0, perfect)
    gap = interval(np.array(teams), sps - xps, blocks(alone) - blocks(together)).clip(-perfect, perfect)
    return ErrorBars(papers, xp.tolist(), gap.tolist())
