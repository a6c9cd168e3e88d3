"""What a policy loses, and how differently it plays, when the colours have other names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.play import Players, Position, Rules, batches, greedy, play_batch
from hanabi_xp.evaluation.policy import LoadedPolicy, Tree
from hanabi_xp.evaluation.schema import Group, reading
from hanabi_xp.game import HanabiEnv, relabelling
from hanabi_xp.report.formats import Row
from hanabi_xp.report.style import add_legend, ink, marker


@jax.jit
def relabelled(views: list[Array], index: Array) -> list[Array]:
    return [jnp.take_along_axis(view, index, -1) for view in views]


@jax.jit
def distances(logits: Array, other: Array, moves: Array, legal: Array, alive: Array) -> Array:
    """Sums over the live games: of the total variation between the greedy policies, of the stochastic ones', of 1."""
    both = jnp.stack([logits, jnp.take_along_axis(other, moves.argsort(-1), -1)])
    probs = jnp.stack([greedy(both, legal), jax.nn.softmax(jnp.nan_to_num(both), where=legal)])
    return jnp.append((abs(probs[:, 0] - probs[:, 1]).sum(-1) / 2).sum(-1, where=alive), alive.sum())


def in_other_colors(policy: LoadedPolicy, features: Array, moves: Array) -> LoadedPolicy:
    """For one batch of games, with a relabelling for each."""
    back = moves.argsort(-1)

    def apply(params: Tree, carry: Tree, obs: Array, legal: Array, **news: Array) -> tuple[Tree, Array]:
        carry, logits = policy.apply(params, carry, *relabelled([obs], features), *relabelled([legal], moves), **news)
        return carry, relabelled([logits], back)[0]

    return replace(policy, apply=apply)


def measure(env: HanabiEnv, policy: LoadedPolicy, rules: Rules, batch_size: int | None = None) -> dict[str, float]:
    """Self-play, with a second copy of every seat following it under other colours; then the same deals with every
    seat but the first in other colours."""
    others = [relabelling(env, order) for order in permutations(range(env.num_colors))][1:]  # not the identity
    all_features = np.stack([features for features, _ in others])
    all_moves = np.stack([moves for _, moves in others])
    seats = [policy] * env.num_agents

    def play_both(games: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rngs = [np.random.default_rng([rules.seed, game]) for game in games]
        picks = [[rng.integers(len(others)) for rng in rngs] for _ in seats[1:]]
        maps = [(jnp.asarray(all_features[some]), jnp.asarray(all_moves[some])) for some in picks]
        features, moves = maps[0]
        shadows = Players(seats, games)
        sums = []

        def compare(turn: int, table: Position, logits: Array, action: Array) -> None:
            other = shadows.think(turn, relabelled(table.obs, features), relabelled(table.legal, moves), table.alive)
            sums.append(np.asarray(distances(logits, other, moves, table.legal[0], table.alive), float))

        alone = play_batch(env, seats, rules, games, compare, [shadows]).score
        mixed = play_batch(env, [policy, *(in_other_colors(policy, *one) for one in maps)], rules, games).score
        return np.sum(sums, 0), np.stack([alone, mixed])[:, games < rules.num_games]

    sums, scores = zip(*map(play_both, batches(rules.num_games, batch_size)), strict=True)
    differ, stochastic, turns = np.sum(sums, 0)
    alone, mixed = np.hstack(scores)
    lost = alone - mixed
    return dict(
        points_lost=lost.mean(),
        points_lost_sem=lost.std() / len(lost) ** 0.5,
        sp=alone.mean(),
        disagreement=differ / turns,
        total_variation=stochastic / turns,
        turns=int(turns),
    )


def seed_gaps(path: Path, policies: Sequence[Path]) -> list[float | None]:
    """From an evaluation, each policy's SP minus its mean XP within its group; None where the group has no XP."""
    gaps = {}
    with reading(path) as results:
        for group in results["groups"]:
            within = [one for one in results["seatings"] if set(one["seats"]) <= set(group["policies"])]
            for index in group["policies"]:
                own = [seating for seating in within if index in seating["seats"]]
                (sp,) = (seating["mean"] for seating in own if len(set(seating["seats"])) == 1)
                xp = [seating["mean"] for seating in own if len(set(seating["seats"])) == len(seating["seats"])]
                gaps[Path(results["policies"][index]["path"]).resolve()] = sp - float(np.mean(xp)) if xp else None
    if missing := [policy for policy in policies if policy.resolve() not in gaps]:
        raise UserError(f"--results {path} does not hold {missing[0]}: evaluate the same PATHs, from this folder")
    return [gaps[policy.resolve()] for policy in policies]


def draw(rows: Sequence[Row], groups: Sequence[Group]) -> Figure:
    """A point for each seed, against its entropy coefficient, and against its gap if that is known."""
    figure = Figure((8, 3.6), layout="constrained")
    (panels,) = figure.subplots(1, 2 if "gap" in rows[0] else 1, squeeze=False)
    legend = []
    for number, group in enumerate(groups):
        seeds = [rows[index] for index in group["policies"]]
        color, lap = ink(number)
        style = dict(color=color, marker=marker(lap), fillstyle="none", linestyle="")
        lost = [seed["points_lost"] for seed in seeds]
        errors = [seed["points_lost_sem"] for seed in seeds]
        points = panels[0].errorbar([group["settings"]["ent_coef"]] * len(seeds), lost, errors, **style)
        legend.append((points[0], group["name"]))
        if len(panels) > 1:
            panels[1].errorbar(lost, np.array([seed["gap"] for seed in seeds], float), None, errors, **style)
            panels[1].set(xlabel="points lost", ylabel="the seed's SP - XP")
    panels[0].set(xlabel="entropy coefficient", ylabel="points lost")
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    add_legend(figure, legend)
    return figure
