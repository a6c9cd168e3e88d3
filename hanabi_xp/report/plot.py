"""Draw the figures of an evaluation, and write its tables, from results.json."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from hanabi_xp.checkpoint import differences
from hanabi_xp.errors import Refusal, as_name, as_script
from hanabi_xp.evaluation.schema import Group, Results, reading, results_file
from hanabi_xp.report.arrange import arranged
from hanabi_xp.report.heatmap import Layout, paint
from hanabi_xp.report.learning import learning_curves, unplayed
from hanabi_xp.report.style import STYLE as STYLE
from hanabi_xp.report.style import Picture, add_legend, fill, require_maths, save, scale, styled
from hanabi_xp.report.tables import main_groups, make_tables, marked, name_without, snapshot_step, write_table

RETURNS = "charts/episodic_return", "charts/greedy_return"
SETTING_NAMES = dict(ent_coef="entropy coefficient", gae_lambda="lambda of GAE", gamma="discount factor")


@dataclass
class Args:
    """Redraw the figures and tables of an evaluation, or draw the learning curves of runs."""

    results: tyro.conf.Positional[Path]
    """a results.json of xp_eval, or its folder; or a folder of runs"""
    out: Path | None = None
    """where to write; by default beside the results"""
    format: Literal["png", "pdf"] = "png"
    """of the figures"""
    figures: tuple[Literal["matrix", "blocks", "entropy", "steps"], ...] = ()
    """by default, all that the results allow"""
    beside: tuple[Path, ...] = ()
    """more evaluations: draw only figure4, with the blocks of each side by side; or more folders of runs"""
    curves: bool = False
    """draw only the learning curves of the evaluation's runs"""
    metrics: tuple[str, ...] = RETURNS
    """of the learning curves"""
    rename: tyro.conf.UseAppendAction[list[tuple[str, str]]] = field(default_factory=list)
    """OLD NEW; OLD is a script, or a group by its row in table1 or by words of its name"""
    order: tuple[str, ...] = ()
    """groups to put first, given as in --rename"""
    title: str | None = None
    """of each figure; an empty one is left out"""
    color_range: tuple[float, float] | None = None
    """the scores at the ends of the heatmaps' colours; by default the lowest and the highest"""
    x: str | None = None
    """a setting, such as gae-lambda: draw only SP and XP against it, as by_<setting>"""
    math: bool = False
    """set $...$ in titles and names as maths, in the figures and in LaTeX"""
    style: tuple[str, ...] = ()
    """matplotlib styles, by name or as files, for the fonts and sizes"""
    smooth: int = 0
    """average each of a learning curve's 100 points with this many on each side"""


class Look(NamedTuple):
    title: str | None = None
    color_range: tuple[float, float] | None = None
    math: bool = False
    styles: Sequence[Any] = ()

    def in_force(self, evaluations: Sequence[Results]) -> AbstractContextManager[None]:
        """Figures are drawn and saved inside this."""
        math = self.math or any(results.get("math") for results in evaluations)
        if math and self.title:
            require_maths(self.title)
        return styled(self.styles, math)

    def apply(self, figure: Figure) -> Figure:
        if self.color_range and not -math.inf < self.color_range[0] < self.color_range[-1] < math.inf:
            raise Refusal(f"--color-range needs a low score and then a higher one, not {self.color_range}")
        if images := [image for axes in figure.axes for image in axes.images]:
            paint(images, self.color_range)
        title = fill(self.title or "", int(8 * figure.get_figwidth() / scale()))
        if self.title is not None and len(figure.axes) == 1:
            figure.axes[0].set_title(title)
        elif title:
            figure.suptitle(title)
        return figure


PLAIN = Look()


def short_names(groups: Sequence[Group]) -> tuple[str, list[str]]:
    """What all the groups' names begin with, for the title, and the rest of each, for the axes."""
    script = groups[0]["script"]
    if len(groups) > 1 and all(group["name"].startswith(f"{script} ") and "title" not in group for group in groups):
        return f"{script}: ", [marked(group).removeprefix(script).strip() for group in groups]
    return "", [marked(group) for group in groups]


def heatmap(
    results: Results,
    title: str,
    values: np.ndarray,
    texts: np.ndarray,
    cell: float,
    sizes: list[int],
    panel: SubFigure | None = None,
    seeds: Sequence[str] = (),
) -> Figure:
    """A square of scores, with `cell` inches to each, and a labelled band of `sizes` rows to each group."""
    prefix, names = short_names(main_groups(results))
    layout = Layout(names, sizes, cell, seeds)
    figure = panel or Picture(layout.size, layout="constrained")
    layout.draw(figure, values, texts, prefix + title, f"mean score of {results['num_games']:,} games")
    return figure.figure


def pair_scores(results: Results) -> dict[tuple[int, ...], float]:
    return {tuple(seating["seats"]): seating["mean"] for seating in results["seatings"]}


def all_pairs_met(results: Results) -> bool:
    pool = [index for group in main_groups(results) for index in group["policies"]]
    return pair_scores(results).keys() >= set(product(pool, repeat=2))


def matrix(results: Results) -> Figure | None:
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


def blocks(results: Results, panel: SubFigure | None = None) -> Figure | None:
    """Figure 4: the mean over each pair of groups. A diagonal block has XP, and SP in parentheses."""
    if not all_pairs_met(results):
        return None
    groups = main_groups(results)
    score = pair_scores(results)

    def block(rows: Group, columns: Group) -> tuple[float, str]:
        pairs = product(rows["policies"], columns["policies"])
        crossed = [score[first, second] for first, second in pairs if first != second]
        lines = [f"{np.mean(crossed):.2f}"] if crossed else []
        if rows is columns:
            lines.append(f"({rows['sp']['mean']:.2f})")
        value = float(np.mean(crossed)) if crossed else rows["sp"]["mean"]
        return value, "\n".join(lines)

    cells = np.array([[block(rows, columns) for columns in groups] for rows in groups], object)
    values = cells[..., 0].astype(float)
    texts = cells[..., 1]
    return heatmap(results, "cross-play (self-play)", values, texts, 0.7, [1] * len(groups), panel)


def curves(series: dict[str, list[tuple[float, Group]]], xlabel: str, best: float = math.inf) -> Figure | None:
    """Intervals are cut off at 0 and at `best`, the perfect score."""
    series = {name: sorted(points, key=lambda point: point[0]) for name, points in series.items() if len(points) > 1}
    if not series:
        return None
    figure = Picture(layout="constrained")
    legend = []
    axes: Axes = figure.subplots()
    for number, (name, points) in enumerate(series.items()):
        colour = f"C{number}"
        marker = "os^D"[number // 10 % 4]
        xs = [x for x, _ in points]
        sp = [group["sp"]["mean"] for _, group in points]
        xp = [group["xp"] or {"mean": np.nan, "ci95": None} for _, group in points]
        (sp_line,) = axes.plot(xs, sp, f"{marker}--", color=colour, fillstyle="none")
        (xp_line,) = axes.plot(xs, [x["mean"] for x in xp], f"{marker}-", color=colour)
        legend += [(sp_line, f"{name}: SP"), (xp_line, f"{name}: XP")]
        low, high = np.transpose([summary["ci95"] or [np.nan] * 2 for summary in xp]).clip(0, best)
        axes.vlines(xs, low, high, colour, alpha=0.5)
    axes.set(xlabel=xlabel, ylabel="mean score (bars: 95% interval of XP)")
    axes.grid(alpha=0.3)
    add_legend(figure, legend)
    return figure


def perfect_score(results: Results) -> int:
    return results["game"]["num_colors"] * len(results["game"]["cards_per_rank"])


def against(results: Results, setting: str) -> Figure | None:
    """SP and XP against a setting, with a pair of lines for each combination of the other settings."""
    groups = [group for group in main_groups(results) if snapshot_step(results, group) is None]
    points: list[tuple[Any, Group]] = []
    for group in groups:
        flags = (
            results["policies"][group["policies"][0]]["args"] | group["settings"]
        )  # Not every flag is stored in both.
        if setting in flags:
            points.append((flags[setting], group))
    values = [value for value, _ in points]
    are_numbers = all(type(value) in (int, float) for value in values)
    categories = sorted(set(map(str, values)))

    series: dict[str, list[tuple[float, Group]]] = {}
    unfinished = {name_without(group, setting) for _, group in points if not group["finished"]}
    for value, group in points:
        name = name_without(group, setting)
        if name in unfinished:
            name += " (unfinished)"
        series.setdefault(name, []).append((value if are_numbers else categories.index(str(value)), group))
    figure = curves(series, SETTING_NAMES.get(setting, setting.replace("_", " ")), perfect_score(results))
    if figure and not are_numbers:
        figure.axes[0].set_xticks(range(len(categories)), categories)
    return figure


def entropy(results: Results) -> Figure | None:
    return against(results, "ent_coef")


def steps(results: Results) -> Figure | None:
    series: dict[str, list[tuple[float, Group]]] = {}
    for group in results["groups"]:
        if step := snapshot_step(results, group):
            series.setdefault(group.get("title") or name_without(group), []).append((step, group))
    return curves(series, "training steps", perfect_score(results))


FIGURES: dict[str, Callable[[Results], Figure | None]] = dict(
    matrix=matrix, blocks=blocks, entropy=entropy, steps=steps
)


def draw(results: Results, only: Sequence[str] = (), look: Look = PLAIN) -> dict[str, Figure]:
    """The named figures, or all that these results allow."""
    with look.in_force([results]):
        figures = {name: look.apply(figure) for name in only or FIGURES if (figure := FIGURES[name](results))}
    if missing := [name for name in only if name not in figures]:
        needs = "matrix and blocks need every pair of two players, entropy several coefficients, and steps --snapshots"
        raise Refusal(f"these results cannot give --figures {' '.join(missing)}: {needs}")
    return figures


def draw_against(results: Results, setting: str, look: Look = PLAIN) -> Figure:
    with look.in_force([results]):
        figure = against(results, as_name(setting))
        if not figure:
            varied = sorted({name for group in results["groups"] for name in group["labels"]})
            choices = [name for name in varied if against(results, name)]
            way_out = f"choose from {', '.join(choices)}" if choices else "these results have no such setting"
            raise Refusal(f"--x {setting}: no two groups differ in that setting alone: {way_out}")
        return look.apply(figure)


def write_all(
    results: Results, out: Path, suffix: str = "png", only: Sequence[str] = (), look: Look = PLAIN
) -> list[Path]:
    """Write the tables, and the figures that these results allow. Returns the figures' paths."""
    tables = make_tables(results)
    figures = draw(results, only, look)
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_table(table, out / name)
    with look.in_force([results]):
        return [save(figure, out / f"{name}.{suffix}") for name, figure in figures.items()]


def panels(evaluations: Sequence[Results]) -> Figure:
    """Figure 4: the block matrices side by side, on one colour scale."""
    for results in evaluations:
        if differ := differences(evaluations[0]["game"], results["game"]):
            raise Refusal(f"--beside needs one game, and these differ ({differ}): draw them apart")
    widths, heights = np.transpose([alone.get_size_inches() for alone in map(blocks, evaluations) if alone])
    widths += max(heights) - heights + 0.6  # Each square grows to the figure's height, and must not crowd the next.
    figure = Picture((sum(widths), max(heights)), layout="constrained")
    (row,) = figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths)
    for results, panel in zip(evaluations, row, strict=True):
        blocks(results, panel)
    return PLAIN.apply(figure)


def write_panels(evaluations: Sequence[Results], path: Path, look: Look = PLAIN) -> Path | None:
    if not all(map(all_pairs_met, evaluations)):
        return None
    with look.in_force(evaluations):
        return save(look.apply(panels(evaluations)), path)


def load(path: Path, side_by_side: bool) -> Results:
    if path.is_dir() and not results_file(path).exists() and any(path.rglob("metrics.jsonl")):
        return unplayed(path)
    with reading(path) as results:
        # A file that is not whole fails here, where the failure is blamed on it.
        make_tables(results)
        perfect_score(results)
        if not all("args" in policy for policy in results["policies"]):
            raise KeyError("args")
        if not all_pairs_met(results) and side_by_side:
            players = results["game"]["num_players"]
            if players > 2:
                cause = f"it has {players} players"
            elif any("sampled_from" in (group["xp"] or {}) for group in results["groups"]):
                cause = "evaluate again with no --max-seatings, so that every pair meets"
            else:
                cause = "omit --within-groups"
            raise Refusal(f"--beside needs every pair of two players, which {path} lacks: {cause}")
        return results


def write(args: Args, evaluations: Sequence[Results], curves_only: bool) -> str:
    """-> what to tell the user"""
    out = args.out or results_file(args.results).parent
    look = Look(args.title, args.color_range, args.math, args.style)
    with look.in_force(evaluations):
        if curves_only or not all(results["num_games"] for results in evaluations):
            if args.x:
                raise Refusal("--x needs an evaluation, and draws no learning curves: run xp_eval.py first")
            figure = learning_curves(evaluations, args.metrics or RETURNS, args.smooth)
            return str(save(look.apply(figure), out / f"learning.{args.format}"))
        if args.x:
            return str(save(draw_against(evaluations[0], args.x, look), out / f"by_{as_name(args.x)}.{args.format}"))
    if args.beside:
        return str(write_panels(evaluations, out / f"figure4.{args.format}", look))
    drawn = write_all(evaluations[0], out, args.format, args.figures, look)
    return "\n".join(map(str, drawn)) or f"These results allow no figure. The tables are in {out}."


def main() -> None:
    args = tyro.cli(Args)
    curves_only = args.curves or args.metrics != RETURNS or args.smooth != 0
    if args.figures and (args.beside or curves_only or args.x):
        raise Refusal(
            "--beside, --x and the flags of learning curves each draw one figure of their own: drop --figures"
        )
    if args.x and (args.beside or curves_only):
        raise Refusal("--x draws one evaluation's scores: drop --beside, --curves, --metrics and --smooth")
    if args.smooth < 0:
        raise Refusal(f"--smooth must be 0 or more, not {args.smooth}")
    with as_script():
        loaded = [load(path, bool(args.beside) and not curves_only) for path in (args.results, *args.beside)]
        print(write(args, arranged(loaded, args.order, args.rename, args.math), curves_only))
