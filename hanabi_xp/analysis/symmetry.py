"""How differently a policy would have played if the colours had had other names."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.analysis.colors import relabelling
from hanabi_xp.errors import Refusal
from hanabi_xp.evaluation.play import Players, Rules, Table, batches, play_batch
from hanabi_xp.evaluation.policy import Policy
from hanabi_xp.evaluation.schema import Group, reading
from hanabi_xp.report.plot import STYLE
from hanabi_xp.report.tables import Row, name_without

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

TIE = 1e-5  # Logits this close to the best, relative to it, are tied: relabelling changes the order of a policy's sums.


@jax.jit
def relabelled(views: list[Array], index: Array) -> list[Array]:
    return [jnp.take_along_axis(view, index, -1) for view in views]


@jax.jit
def distances(logits: Array, other: Array, moves: Array, legal: Array, alive: Array) -> Array:
    """Sums over the live games: of the total variation between the greedy policies, of the stochastic ones', of 1."""
    both = jnp.stack([logits, jnp.take_along_axis(other, moves.argsort(-1), -1)])
    both = jnp.where(legal, jnp.nan_to_num(both), -jnp.inf)
    best = both.max(-1, keepdims=True)
    weights = jnp.stack([legal & (best - both <= TIE * abs(best)), jnp.exp(both - best)])
    probs = weights / weights.sum(-1, keepdims=True)
    return jnp.append((abs(probs[:, 0] - probs[:, 1]).sum(-1) / 2).sum(-1, where=alive), alive.sum())


def measure(env: HanabiEnv, policy: Policy, rules: Rules, batch_size: int | None = None) -> dict[str, float]:
    """Beside each self-play game, a second copy of every seat follows the whole history under other colours."""
    others = [relabelling(env, order) for order in permutations(range(env.num_colors))][1:]  # not the identity
    tables, seats = [np.stack(part) for part in zip(*others, strict=True)], [policy] * env.num_agents

    def batch_totals(games: np.ndarray) -> np.ndarray:
        picks = [np.random.default_rng([rules.seed, game]).integers(len(others)) for game in games]
        (features, moves), shadows, sums = (jnp.asarray(table[picks]) for table in tables), Players(seats, games), []

        def compare(turn: int, table: Table, logits: Array, action: Array) -> None:
            other = shadows.think(turn, relabelled(table.obs, features), relabelled(table.legal, moves))
            sums.append(np.asarray(distances(logits, other, moves, table.legal[0], table.alive), float))

        play_batch(env, seats, rules, games, compare)
        return np.sum(sums, 0)

    greedy, stochastic, turns = np.sum([batch_totals(games) for games in batches(rules.num_games, batch_size)], 0)
    return dict(disagreement=greedy / turns, total_variation=stochastic / turns, turns=int(turns))


def seed_gaps(path: Path, policies: Sequence[Path]) -> list[float | None]:
    """From an evaluation, each policy's SP minus its mean XP within its group; None where the group has no XP."""
    gaps = {}
    with reading(path) as results:
        for group in results["groups"]:
            for index in group["policies"]:
                tables = [
                    t for t in results["seatings"] if index in t["seats"] and {*t["seats"]} <= {*group["policies"]}
                ]
                (sp,) = (table["mean"] for table in tables if len(set(table["seats"])) == 1)
                xp = [table["mean"] for table in tables if len(set(table["seats"])) == len(table["seats"])]
                gaps[Path(results["policies"][index]["path"]).resolve()] = sp - float(np.mean(xp)) if xp else None
    if missing := [policy for policy in policies if policy.resolve() not in gaps]:
        raise Refusal(f"--results {path} does not hold {missing[0]}: evaluate the same PATHs, from this folder")
    return [gaps[policy.resolve()] for policy in policies]


def draw(path: Path, rows: Sequence[Row], groups: Sequence[Group]) -> None:
    """A point for each seed: a colour to each coefficient, and a shape to each of the other settings."""
    groups = [group for group in groups if "ent_coef" in group["settings"]]
    if not groups:
        path.unlink(missing_ok=True)
        return
    alphas = sorted({group["settings"]["ent_coef"] for group in groups})
    kinds = list(dict.fromkeys(name_without(group, "ent_coef") for group in groups))
    with matplotlib.rc_context(STYLE):
        figure = Figure((10, 4), layout="constrained")
        panels = figure.subplots(1, 1 + ("gap" in rows[0]), squeeze=False)[0]
        for group in groups:
            alpha, seeds = group["settings"]["ent_coef"], [rows[index] for index in group["policies"]]
            style = dict(color=f"C{alphas.index(alpha)}", fillstyle="none", linestyle="")
            style["marker"] = "oxs^+vD"[kinds.index(name_without(group, "ent_coef")) % 7]
            meter = [seed["disagreement"] for seed in seeds]
            panels[0].plot([alpha] * len(seeds), meter, label=f" {group['name']}", **style)
            for panel in panels[1:]:
                panel.plot(meter, np.array([seed["gap"] for seed in seeds], float), **style)
                panel.set(xlabel="disagreement", ylabel="the seed's SP - XP")
        panels[0].set(xlabel="entropy coefficient", ylabel="disagreement")
        panels[0].set_ylim(bottom=0)
        panels[0].locator_params(axis="x", nbins=5)
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(path, dpi=130, bbox_inches="tight")
