"""--against: the PATHs meet only some partners, and each group gets one number."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from scipy.special import stdtrit

from hanabi_xp.errors import note, require
from hanabi_xp.evaluation.groups import make_groups
from hanabi_xp.evaluation.names import place_name
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.schema import Against, Group, Played, Seats, WithPartner
from hanabi_xp.evaluation.stats import FEWEST_SEEDS


def partner_group(entry: Entry, index: int) -> Group:
    """A partner is a policy, whatever its settings share with another's. Its place names it."""
    (group,) = make_groups([entry])
    group["name"] = place_name(entry)
    group["policies"] = [index]
    group["partner"] = True
    return group


def tables_with(member: int, partner: int, players: int) -> list[Seats]:
    """The member in each seat in turn, with copies of the partner in the others."""
    return [tuple(member if seat == own else partner for seat in range(players)) for own in range(players)]


def tables_against(entries: Sequence[Entry], partners: Sequence[int], players: int) -> list[Seats]:
    """Each of the entries before the partners meets every partner but itself."""
    tables = []
    for member, entry in enumerate(entries[: partners[0]]):
        others = [partner for partner in partners if entries[partner].player != entry.player]
        require(others, f"{entry.path} is its own only partner: give --against others")
        if len(others) < len(partners):
            note(f"{entry.path} is among the partners, and is scored only with the other {len(others)}")
        tables += [seats for partner in others for seats in tables_with(member, partner, players)]
    return tables


def variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def summarise_against(group: Group, partners: Sequence[int], played: Mapping[Seats, Played], perfect: int) -> Against:
    players = len(next(iter(played)))
    members = group["policies"]
    # The arrays are [members, partners], and NaN for a policy that is among its own partners.
    means = np.full((len(members), len(partners)), np.nan)
    blocks = np.full((*means.shape, len(next(iter(played.values()))["blocks"])), np.nan)
    for (row, member), (column, partner) in product(enumerate(members), enumerate(partners)):
        if seatings := [played[seats] for seats in tables_with(member, partner, players) if seats in played]:
            means[row, column] = np.mean([seating["mean"] for seating in seatings])
            blocks[row, column] = np.mean([seating["blocks"] for seating in seatings], 0)

    rows = []
    for column, partner in enumerate(partners):
        if not np.isnan(means[:, column]).all():
            sem = variance_of_mean(np.nanmean(blocks[:, column], 0)) ** 0.5
            alone = played[(partner,) * players]["mean"]
            rows.append(WithPartner(policy=partner, mean=float(np.nanmean(means[:, column])), sem=sem, sp=alone))

    of_seeds = np.nanmean(means, 1)
    mean = float(of_seeds.mean())
    samples = {"deals": np.nanmean(blocks, 1).mean(0)} | ({"seeds": of_seeds} if len(members) > 1 else {})
    has_enough = len(members) == 1 or group["independent_seeds"] == len(members) >= FEWEST_SEEDS
    ci95 = None
    if has_enough and (fewest := min(map(len, samples.values()))) > 1:
        half = stdtrit(fewest - 1, 0.975) * sum(map(variance_of_mean, samples.values())) ** 0.5
        ci95 = np.clip([mean - half, mean + half], 0, perfect).tolist()
    partners_own = float(np.mean([row["sp"] for row in rows]))
    return Against(
        name=group["name"],
        policies=members,
        mean=mean,
        ci95=ci95,
        ci95_over=" and ".join(samples) if ci95 else None,
        worst=float(of_seeds.min()),
        best=float(of_seeds.max()),
        share=mean / partners_own if partners_own else None,
        partners=rows,
    )
