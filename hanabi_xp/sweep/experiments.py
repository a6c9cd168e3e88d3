"""The paper's experiments as lists of runs, its published scores, and its recipe for choosing the coefficient."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.schema import Group, Summary


class Setting(NamedTuple):
    script: str
    flags: dict[str, object]
    seeds: Sequence[int] = (1, 2, 3, 4)
    published: tuple[float, float, float, float] | None = None  # the paper's SP, its ±, XP and its ±
    cost: float = 1  # of a run at the paper's size, by its matrix products, in runs of the two-player LSTM


FF = "ippo_ff"
LSTM = "ippo_lstm"
PP = "mappo_pp_lstm"
FRESH = (5, 6, 7, 8)  # Section 4.2.2: not the seeds on which Figure 4 chose the coefficient.

TABLE1 = [
    Setting(LSTM, dict(num_players=2, ent_coef=0.05), FRESH, (24.48, 0.02, 24.45, 0.02)),
    Setting(PP, dict(critic="local", num_players=2, ent_coef=0.05), FRESH, (24.49, 0.02, 24.46, 0.02), 1.25),
    Setting(PP, dict(critic="central", num_players=2, ent_coef=0.05), FRESH, (24.49, 0.02, 24.47, 0.02), 1.25),
    Setting(LSTM, dict(num_players=3, ent_coef=0.05), FRESH, (24.48, 0.02, 24.28, 0.03), 1.54),
    Setting(PP, dict(critic="local", num_players=3, ent_coef=0.05), FRESH, (24.66, 0.02, 24.55, 0.03), 1.9),
    Setting(PP, dict(critic="central", num_players=3, ent_coef=0.05), FRESH, (24.66, 0.01, 24.54, 0.02), 1.9),
    Setting(PP, dict(critic="local", num_players=4, ent_coef=0.05), FRESH, (24.55, 0.01, 24.30, 0.03), 2.52),
    Setting(PP, dict(critic="local", num_players=5, ent_coef=0.08), (*FRESH, 9), (23.73, 0.02, 23.59, 0.03), 3.21),
]

TABLE2_SCORES = {
    (0.01, 0.00): (22.75, 0.41, 18.04, 1.01),
    (0.01, 0.50): (24.43, 0.08, 5.58, 8.08),
    (0.01, 0.80): (24.41, 0.07, 14.36, 6.45),
    (0.01, 0.90): (24.18, 0.10, 22.78, 0.79),
    (0.01, 0.95): (24.16, 0.01, 22.59, 1.00),
    (0.01, 1.00): (23.52, 0.08, 23.14, 0.25),
    (0.05, 0.00): (22.45, 0.20, 20.09, 1.42),
    (0.05, 0.50): (24.43, 0.03, 7.94, 9.60),
    (0.05, 0.80): (24.51, 0.01, 16.18, 7.37),
    (0.05, 0.90): (24.47, 0.01, 24.48, 0.02),
    (0.05, 0.95): (24.31, 0.03, 24.23, 0.08),
    (0.05, 1.00): (14.96, 0.01, 14.96, 0.01),
    (0.10, 0.00): (22.12, 0.17, 20.99, 1.03),
    (0.10, 0.50): (24.16, 0.19, 22.13, 2.08),
    (0.10, 0.80): (24.35, 0.02, 24.32, 0.03),
    (0.10, 0.90): (24.14, 0.02, 24.13, 0.02),
    (0.10, 0.95): (14.99, 0.01, 14.99, 0.01),
    (0.10, 1.00): (10.07, 0.02, 10.07, 0.01),
}
TABLE2 = [
    Setting(LSTM, dict(ent_coef=alpha, gae_lambda=lam), published=scores)
    for (alpha, lam), scores in TABLE2_SCORES.items()
]

FIGURE4 = [
    Setting(script, flags | dict(ent_coef=hundredths / 100), cost=cost)
    for script, flags, cost in [(LSTM, {}, 1), (PP, dict[str, object](critic="local"), 1.25), (FF, {}, 0.17)]
    for hundredths in range(1, 11)
]

LAPTOP = [Setting(FF, dict(preset="laptop", ent_coef=alpha), FRESH) for alpha in (0.035, 0.25)]  # tuned on 1 to 4
CARDS = [  # tuned on seeds 1 to 4
    Setting("ppo_cards", dict(ent_coef=0.005, final_ent_coef=None), FRESH),
    Setting("ppo_cards", dict(ent_coef=0.18, final_ent_coef=0.02), FRESH),
]
DEMO = [Setting(FF, dict(preset="mini", ent_coef=alpha)) for alpha in (0.01, 0.10)]


def grid(scripts: Sequence[str], over: Sequence[str], seeds: Sequence[int]) -> list[Setting]:
    """Every script with every combination of `over`, whose items are like ent-coef=0.01,0.05."""
    axes: dict[str, list[str]] = {}
    for text in over:
        name, _, listed = text.partition("=")
        name = name.strip().replace("-", "_")
        values = [value.strip() for value in listed.split(",")]
        if not name or not all(values) or name in axes:
            raise UserError(f"--over {text}: name each flag once, with its values, as in --over ent-coef=0.01,0.05")
        if re.search(r"(^|,)(0|[1-9]\d*),0\d", ",".join(values)) or values.count("0") > 1:
            raise UserError(
                f"--over {text}: commas separate the values, so write numbers with a point, as in 0.01,0.05"
            )
        axes[name] = values
    cells = [dict[str, object](zip(axes, values, strict=True)) for values in product(*axes.values())]
    return [Setting(script, flags, seeds) for script in scripts for flags in cells]


def choose_alpha(groups: Sequence[Group], tolerance: float, min_sp: float) -> dict[str, Any]:
    """The lowest coefficient at which XP meets SP. One that has stopped learning has no gap, and is no answer."""
    best = max(group["sp"]["mean"] for group in groups)
    rows: list[dict[str, Any]] = []
    chosen = None
    doubts = []
    for group in sorted(groups, key=lambda group: group["settings"]["ent_coef"]):
        alpha, sp = group["settings"]["ent_coef"], group["sp"]["mean"]
        gap = group["gap"] or Summary()
        has_learned = sp >= min_sp * best and sp > 0
        is_closed = gap.get("mean", math.inf) <= tolerance
        low, high = gap.get("ci95") or (-math.inf, math.inf)
        if is_closed and not has_learned:
            verdict = "no gap, but SP has collapsed"
        elif low <= tolerance < high:
            verdict = "too few seeds to tell"
        else:
            verdict = "meets" if is_closed else "gap"
        if chosen is None and verdict == "too few seeds to tell":
            doubts.append(f"At {alpha:g}, the seeds are too few to tell: give more --seeds.")
        if chosen is None and is_closed and has_learned:
            chosen = alpha
        row = dict(ent_coef=alpha, sp=sp, xp=group["xp"] and group["xp"]["mean"])
        rows.append(row | dict(gap=gap.get("mean"), gap_ci95=gap.get("ci95"), verdict=verdict))
    for row, side in [(rows[0], "lower"), (rows[-1], "higher")]:
        if chosen and chosen == row["ent_coef"]:
            doubts.append(f"{chosen:g} is at the edge of the grid: add a {side} value to --ent-coefs.")
    return dict(ent_coef=chosen, tolerance=tolerance, min_sp=min_sp, rows=rows, doubts=doubts)
