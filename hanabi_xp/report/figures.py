"""The figures of an evaluation."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure, SubFigure

from hanabi_xp.errors import UserError, as_name
from hanabi_xp.evaluation.schema import Evaluation, Group
from hanabi_xp.game import differences, perfect_score
from hanabi_xp.report.heatmap import Layout, paint
from hanabi_xp.report.style import Picture, add_legend, fill, ink, marker, require_maths, scale, styled
from hanabi_xp.report.tables import against_rows, as_shown, main_groups, marked, series_names, snapshot_step

SETTING_NAMES = dict(ent_coef="entropy coefficient", gae_lambda="lambda of GAE", gamma="discount factor")


class Look(NamedTuple):
    title: str | None = None
    color_range: tuple[float, float] | None = None
    math: bool = False
    styles: Sequence[Any] = ()

    def in_force(self, evaluations: Sequence[Evaluation]) -> AbstractContextManager[None]:
        """Figures are drawn and saved inside this."""
        math = self.math or any(results.get("math") for results in evaluations)
        if math and self.title:
            require_maths(self.title)
        return styled(self.styles, math)

    def apply(self, figure: Figure) -> Figure:
        if self.color_range and not -math.inf < self.color_range[0] < self.color_range[-1] < math.inf:
            raise UserError(f"--color-range needs a low score and then a higher one, not {self.color_range}")
        if images := [image for axes in figure.axes for image in axes.images]:
            paint(images, self.color_range)
        title = fill(self.title or "", int(8 * figure.get_figwidth() / scale()))
        if self.title is not None and len(figure.axes) == 1:
            figure.axes[0].set_title(title)
        elif title:
            figure.suptitle(title)
        return figure


PLAIN = Look()


def axis_names(groups: Sequence[Group]) -> tuple[str, list[str]]:
    """What all the groups' names begin with, for the title, and the rest of each, for the axes."""
    script = groups[0]["script"]
    if len(groups) > 1 and all(group["name"].startswith(f"{script} ") and "title" not in group for group in groups):
        return f"{script}: ", [marked(group["name"].removeprefix(f"{script} "), group) for group in groups]
    return "", [marked(group["name"], group) for group in groups]


def heatmap(
    results: Evaluation,
    title: str,
    values: np.ndarray,
    texts: np.ndarray,
    cell: float,
    sizes: list[int],
    panel: SubFigure | None = None,
    seeds: Sequence[str] = (),
) -> Figure:
    """A square of scores, with `cell` inches to each, and a labelled band of `sizes` rows to each group."""
    prefix, names = axis_names(main_groups(results))
    layout = Layout(names, sizes, cell, seeds)
    figure = panel or Picture(layout.size, layout="constrained")
    layout.draw(figure, values, texts, prefix + title, f"mean score of {results['num_games']:,} games")
    return figure.figure


def pair_scores(results: Evaluation) -> dict[tuple[int, ...], float]:
    return {tuple(seating["seats"]): seating["mean"] for seating in results["seatings"]}


def all_pairs_met(results: Evaluation) -> bool:
    pool = [index for group in main_groups(results) for index in group["policies"]]
    return "against" not in results and pair_scores(results).keys() >= set(product(pool, repeat=2))


def matrix(results: Evaluation) -> Figure | None:
    """Figures 6 to 8: every pair of policies."""
    if not all_pairs_met(results):
        return None
    bands = [group["policies"] for group in main_groups(results)]
    score = pair_scores(results)
    order = [index for band in bands for index in band]
    values = np.array([[score[first, second] for second in order] for first in order])
    title = "every pair of seeds"
    seeds = [str(results["policies"][index]["args"].get("seed", "")) for index in order]
    return heatmap(results, title, values, np.char.mod("%.1f", values), 0.36, list(map(len, bands)), seeds=seeds)


def blocks(results: Evaluation, panel: SubFigure | None = None) -> Figure | None:
    """Figure 4: the mean over each pair of groups. A diagonal block has XP, and SP in parentheses."""
    if not all_pairs_met(results):
        return None
    groups = main_groups(results)
    score = pair_scores(results)

    def block(rows: Group, columns: Group) -> tuple[float, str]:
        if rows is not columns:
            mean = float(np.mean([score[pair] for pair in product(rows["policies"], columns["policies"])]))
            return mean, f"{mean:.2f}"
        sp = rows["sp"]["mean"]
        return (xp["mean"], f"{xp['mean']:.2f}\n({sp:.2f})") if (xp := rows["xp"]) else (sp, f"({sp:.2f})")

    cells = np.array([[block(rows, columns) for columns in groups] for rows in groups], object)
    values = cells[..., 0].astype(float)
    texts = cells[..., 1]
    return heatmap(results, "cross-play (self-play)", values, texts, 0.7, [1] * len(groups), panel)


def curves(points: Sequence[tuple[float, Group]], setting: str, xlabel: str) -> Figure | None:
    """A pair of lines through each set of groups that differ only in the setting."""
    series = defaultdict(list)
    for point, name in zip(points, series_names([group for _, group in points], setting), strict=True):
        series[name].append(point)
    lines = {name: sorted(some, key=lambda point: point[0]) for name, some in series.items() if len(some) > 1}
    if not lines:
        return None
    figure = Picture(layout="constrained")
    axes = figure.subplots()
    legend = []
    bars = set()
    renamed = []
    for number, (name, some) in enumerate(lines.items()):
        color, lap = ink(number)
        xs, groups = zip(*some, strict=True)
        titles = {group.get("title") for group in groups}
        if len(titles) == 1:
            name = titles.pop() or name
        else:
            renamed += [(x, group, color) for x, group in some if "title" in group]
        style = dict(color=color, marker=marker(lap))
        (sp,) = axes.plot(xs, [group["sp"]["mean"] for group in groups], linestyle="--", fillstyle="none", **style)
        (xp,) = axes.plot(xs, [(group["xp"] or {}).get("mean", np.nan) for group in groups], linestyle="-", **style)
        legend += [(sp, f"{marked(name, *groups)}: SP"), (xp, f"{marked(name, *groups)}: XP")]
        for x, group in some:
            if (summary := group["xp"]) and summary["ci95"]:
                axes.vlines(x, summary["ci95"][0], summary["ci95"][1], color, alpha=0.5)
                bars.add("A solid bar is the 95% interval of XP.")
            elif summary:
                axes.vlines(x, summary["worst"], summary["best"], color, linestyle=":")
                bars.add("A dotted bar runs from the worst seating to the best.")
    for number, (x, group, color) in enumerate(renamed):  # A group that has a name of its own is ringed.
        score = (group["xp"] or group["sp"])["mean"]
        (ring,) = axes.plot(x, score, color=color, marker=marker(number + 1), ms=13, fillstyle="none", linestyle="")
        legend.append((ring, marked(group["name"], group)))
    axes.set(xlabel=xlabel, ylabel="mean score")
    axes.grid(alpha=0.3)
    add_legend(figure, legend, " ".join(sorted(bars)))
    return figure


def against(results: Evaluation, setting: str) -> Figure | None:
    """SP and XP against a setting."""
    points: list[tuple[Any, Group]] = []
    for group in main_groups(results):
        flags = results["policies"][group["policies"][0]]["args"] | group["settings"]  # Not every flag is in both.
        if setting in flags and snapshot_step(results, group) is None:
            points.append((flags[setting], group))
    xlabel = SETTING_NAMES.get(setting, setting.replace("_", " "))
    if all(type(value) in (int, float) for value, _ in points):
        return curves(points, setting, xlabel)
    categories = sorted({str(value) for value, _ in points})
    if figure := curves([(categories.index(str(value)), group) for value, group in points], setting, xlabel):
        figure.axes[0].set_xticks(range(len(categories)), categories)
    return figure


def entropy(results: Evaluation) -> Figure | None:
    return against(results, "ent_coef")


def steps(results: Evaluation) -> Figure | None:
    points = [(step, group) for group in results["groups"] if (step := snapshot_step(results, group))]
    return curves(points, "step", "training steps")


def with_each_partner(results: Evaluation) -> Figure | None:
    if not (rows := against_rows(results)):
        return None
    partners = dict(sorted({one["policy"]: one["sp"] for _, row in rows for one in row["partners"]}.items()))
    places = np.arange(len(partners))
    figure = Picture(layout="constrained")
    axes = figure.subplots()
    legend = []
    for number, (group, row) in enumerate(rows):
        color, lap = ink(number)
        means, errors = np.transpose([(one["mean"], 2 * one["sem"]) for one in row["partners"]])
        met = places[[list(partners).index(one["policy"]) for one in row["partners"]]]
        xs = met + 0.5 * (number - (len(rows) - 1) / 2) / len(rows)
        points = axes.errorbar(xs, means, errors, color=color, marker=marker(lap), linestyle="")
        legend.append((points[0], f"{marked(group['name'], group)}: {row['mean']:.2f}"))
    (own,) = axes.plot(places, list(partners.values()), "_", color="0.5", markersize=22, markeredgewidth=2)
    names = [results["policies"][index]["name"] for index in partners]
    axes.set_xticks(places, names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(
        xlabel="partner", ylabel="mean score", xlim=(-0.5, len(places) - 0.5), ylim=(0, perfect_score(results["game"]))
    )
    axes.grid(axis="y", alpha=0.3)
    add_legend(figure, [*legend, (own, "the partner with itself")], "A bar is two standard errors over the deals.")
    return figure


FIGURES: dict[str, Callable[[Evaluation], Figure | None]] = dict(
    matrix=matrix, blocks=blocks, entropy=entropy, steps=steps, against=with_each_partner
)


def draw(results: Evaluation, only: Sequence[str] = (), look: Look = PLAIN) -> dict[str, Figure]:
    """The named figures, or all that these results allow."""
    results = as_shown(results)
    with look.in_force([results]):
        figures = {name: look.apply(figure) for name in only or FIGURES if (figure := FIGURES[name](results))}
    if missing := [name for name in only if name not in figures]:
        needs = "matrix and blocks need every pair of two players, entropy several coefficients, steps --snapshots"
        needs += ", and against --against"
        raise UserError(f"these results cannot give --figures {' '.join(missing)}: {needs}")
    return figures


def draw_against(results: Evaluation, setting: str, look: Look = PLAIN) -> Figure:
    results = as_shown(results)
    with look.in_force([results]):
        figure = against(results, as_name(setting))
        if not figure:
            varied = sorted({name for group in results["groups"] for name in group["labels"]})
            choices = [name for name in varied if against(results, name)]
            way_out = f"choose from {', '.join(choices)}" if choices else "these results have no such setting"
            raise UserError(f"--x {setting}: no two groups differ in that setting alone: {way_out}")
        return look.apply(figure)


def panels(evaluations: Sequence[Evaluation]) -> Figure:
    """Figure 4: the block matrices side by side, on one colour scale."""
    for results in evaluations:
        if differ := differences(evaluations[0]["game"], results["game"]):
            raise UserError(f"--beside needs one game, and these differ ({differ}): draw them apart")
    widths, heights = np.transpose([alone.get_size_inches() for alone in map(blocks, evaluations) if alone])
    widths += max(heights) - heights + 0.6  # Each square grows to the figure's height, and must not crowd the next.
    figure = Picture((sum(widths), max(heights)), layout="constrained")
    (row,) = figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths)
    for results, panel in zip(evaluations, row, strict=True):
        blocks(results, panel)
    return PLAIN.apply(figure)
