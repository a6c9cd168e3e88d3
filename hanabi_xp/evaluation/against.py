"""--against: the PATHs meet only some partners, and each group gets one number."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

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


def variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else 0.0


def summarise_against(group: Group, partners: Sequence[int], played: Mapping[Seats, Played], perfect: int) -> Against:
    players = len(next(iter(played)))
    members = group["policies"]
    met = [[[played[seats] for seats in tables_with(one, other, players)] for other in partners] for one in members]
    means = np.array([[[seating["mean"] for seating in some] for some in row] for row in met])
    blocks = np.array([[[seating["blocks"] for seating in some] for some in row] for row in met])

    rows = []  # The arrays are [members, partners, seats], and then for `blocks` the blocks of deals.
    for index, partner in enumerate(partners):
        sem = variance_of_mean(blocks[:, index].mean((0, 1))) ** 0.5
        alone = played[(partner,) * players]["mean"]
        rows.append(WithPartner(policy=partner, mean=float(means[:, index].mean()), sem=sem, sp=alone))

    mean = float(means.mean())
    samples = {"deals": blocks.mean((0, 1, 2))}
    if group["independent_seeds"] == len(members) >= FEWEST_SEEDS:
        samples["seeds"] = means.mean((1, 2))
    ci95 = None
    if (fewest := min(map(len, samples.values()))) > 1:
        half = stdtrit(fewest - 1, 0.975) * sum(map(variance_of_mean, samples.values())) ** 0.5
        ci95 = np.clip([mean - half, mean + half], 0, perfect).tolist()
    partners_own = float(np.mean([row["sp"] for row in rows]))
    return Against(
        name=group["name"],
        policies=members,
        mean=mean,
        ci95=ci95,
        ci95_over=" and ".join(samples),
        share=mean / partners_own if partners_own else None,
        partners=rows,
    )
