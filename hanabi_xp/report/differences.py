"""--baseline: how much more each group scores than one of them, with Welch's interval (docs/evaluate.md)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from hanabi_xp.errors import require
from hanabi_xp.evaluation.schema import Difference, Differences, Evaluation, Group
from hanabi_xp.evaluation.stats import FEWEST_SEEDS
from hanabi_xp.game import differences as game_differences
from hanabi_xp.report.tables import against_rows, final_groups


class Estimate(NamedTuple):
    mean: float
    variance: float | None  # of the mean; None if the seeds are too few
    freedom: int


def from_interval(mean: float, ci95: Sequence[float] | None, freedom: int) -> Estimate:
    if not ci95:
        return Estimate(mean, None, freedom)
    half = max(mean - ci95[0], ci95[1] - mean)  # One end may have been cut to the possible scores.
    return Estimate(mean, float(half / stdtrit(freedom, 0.975)) ** 2, freedom)


def estimates(results: Evaluation, group: Group) -> dict[str, Estimate]:
    freedom = len(group["policies"]) - 1
    has_enough = group["independent_seeds"] == len(group["policies"]) >= FEWEST_SEEDS
    for other, row in against_rows(results):
        if other is group:
            return {"against": from_interval(row["mean"], row["ci95"] if has_enough else None, freedom)}
    alone = [one for one in results["seatings"] if len(set(one["seats"])) == 1 and one["seats"][0] in group["policies"]]
    means, sems = np.transpose([(one["mean"], one["sem"]) for one in alone])
    # Seeds that play alike share the luck of the deals, so their spread does not show it.
    variance = float(means.var(ddof=1) / len(means) + np.mean(sems**2)) if has_enough else None
    found = {"sp": Estimate(group["sp"]["mean"], variance, freedom)}
    for kind, summary in dict(xp=group["xp"], gap=group["gap"]).items():
        if summary:
            found[kind] = from_interval(summary["mean"], summary["ci95"], freedom)
    return found


def welch(one: Estimate, baseline: Estimate) -> Difference:
    mean = one.mean - baseline.mean
    if one.variance is None or baseline.variance is None:
        return Difference(mean=mean, ci95=None)
    variance = one.variance + baseline.variance
    spread = one.variance**2 / one.freedom + baseline.variance**2 / baseline.freedom
    half = float(stdtrit(variance**2 / spread, 0.975)) * variance**0.5 if spread else 0.0
    return Difference(mean=mean, ci95=[mean - half, mean + half])


def differences_from(baseline: Group, evaluations: Sequence[Evaluation]) -> list[Differences]:
    """A row for each other group of any of the evaluations."""
    groups = [(results, group) for results in evaluations for group in final_groups(results)]
    home = next(results for results, group in groups if group is baseline)
    base = estimates(home, baseline)

    def conditions(results: Evaluation) -> object:
        partners = [group["name"] for group in results["groups"] if group.get("partner")]
        return results.get("sample", False), partners

    rows = []
    for results, group in groups:
        differ = game_differences(home["game"], results["game"])
        require(not differ, f"--baseline needs one game, and these differ ({differ})")
        require(conditions(results) == conditions(home), "--baseline needs one --sample and one --against for all")
        if group is not baseline:
            own = estimates(results, group)
            found = {kind: welch(own[kind], base[kind]) for kind in own.keys() & base.keys()}
            row = Differences(name=group["name"], baseline=baseline["name"])
            if "against" in found:
                rows.append(row | {"against": found["against"]})
            else:
                rows.append(row | {"sp": found["sp"], "xp": found.get("xp"), "gap": found.get("gap")})
    return rows
