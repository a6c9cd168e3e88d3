"""Draw the figures of an evaluation, and write its tables, from results.json."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage

from hanabi_xp.checkpoint import differences
from hanabi_xp.errors import Refusal, as_script
from hanabi_xp.evaluation.schema import Group, Results, reading, results_file
from hanabi_xp.report.tables import make_tables, marked, name_without, write_table

STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}


@dataclass
class Args:
    """Redraw the figures and tables of an evaluation."""

    results: tyro.conf.Positional[Path]
    """a results.json of xp_eval, or its folder"""
    out: Path | None = None
    """where to write; by default beside the results"""
    format: Literal["png", "pdf"] = "png"
    """of the figures"""
    figures: tuple[Literal["matrix", "blocks", "entropy", "steps"], ...] = ()
    """by default, all that the results allow"""
    beside: tuple[Path, ...] = ()
    """more evaluations: draw only figure4, with the blocks of each side by side"""


def main_groups(results: Results) -> list[Group]:
    groups = [group for group in results["groups"] if not group["snapshot"]]
    return sorted(groups, key=lambda group: (name_without(group, "ent_coef"), group["settings"].get("ent_coef", 0)))


def short_names(groups: Sequence[Group]) -> tuple[str, list[str]]:
    """What all the groups' names begin with, for the title, and the rest of each, for the axes."""
    script = groups[0]["script"]
    if len(groups) > 1 and all(group["script"] == script and group["labels"] for group in groups):
        return f"{script}: ", [marked(group).removeprefix(script).strip() for group in groups]
    return "", [marked(group) for group in groups]


def paint(images: Sequence[AxesImage]) -> None:
    """Put heatmaps on one colour scale, with numbers that show against it."""
    values = np.concatenate([np.ravel(np.asarray(image.get_array())) for image in images])
    low, high = np.ceil(values.min()) - 1, np.floor(values.max()) + 1
    for image in images:
        image.set_clim(low, high)
        for text, value in zip(image.axes.texts, np.ravel(np.asarray(image.get_array())), strict=False):
            text.set_color("black" if value - low > 0.55 * (high - low) else "white")


def heatmap(
    results: Results,
    title: str,
    values: np.ndarray,
    texts: np.ndarray,
    cell: float,
    sizes: list[int],
    panel: SubFigure | None = None,
) -> Figure:
    """A square of scores, with `cell` inches to each, and a labelled band of `sizes` rows to each group."""
    prefix, names = short_names(main_groups(results))
    names, edges = [textwrap.fill(name, 22) for name in names], np.cumsum([0, *sizes]) - 0.5
    side = min(max(cell * len(values), 3.5), 30)
    figure: Any = panel or Figure((side + 2.4, side + 1.4), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(values)
    for row, column in np.ndindex(values.shape) if cell * len(values) <= 30 else ():
        axes.text(column, row, texts[row][column], ha="center", va="center", size=8)
    paint([image])
    for edge in edges[1:-1]:
        axes.axhline(edge, color="white", linewidth=1.5)
        axes.axvline(edge, color="white", linewidth=1.5)
    middles, crowded = (edges[1:] + edges[:-1]) / 2, side * min(sizes) / len(values) < 1.5
    axes.set_xticks(middles, names, rotation=40 * crowded, ha="right" if crowded else "center")
    axes.set_yticks(middles, names)
    axes.set(title=prefix + title, xlabel="second seat", ylabel="first seat")
    figure.colorbar(image, shrink=0.7, aspect=30, label=f"mean score of {results['num_games']:,} games")
    return figure


def pair_scores(results: Results) -> dict[tuple[int, ...], float]:
    return {tuple(seating["seats"]): seating["mean"] for seating in results["seatings"]}


def all_pairs_met(results: Results) -> bool:
    pool = [index for group in main_groups(results) for index in group["policies"]]
    return pair_scores(results).keys() >= set(product(pool, repeat=2))


def matrix(results: Results) -> Figure | None:
    """Figures 6 to 8: every pair of policies."""
    if not all_pairs_met(results):
        return None
    bands, score = [group["policies"] for group in main_groups(results)], pair_scores(results)
    order = [index for band in bands for index in band]
    values = np.array([[score[first, second] for second in order] for first in order])
    title = "every pair of seeds (self-play on the diagonal)"
    return heatmap(results, title, values, np.char.mod("%.1f", values), 0.36, [len(band) for band in bands])


def blocks(results: Results, panel: SubFigure | None = None) -> Figure | None:
    """Figure 4: the mean over each pair of groups. A diagonal block has XP, and SP in parentheses."""
    if not all_pairs_met(results):
        return None
    groups, score = main_groups(results), pair_scores(results)

    def block(rows: Group, columns: Group) -> tuple[float, str]:
        pairs = [
            score[first, second] for first in rows["policies"] for second in columns["policies"] if first != second
        ]
        lines = [f"{np.mean(pairs):.2f}"] if pairs else []
        lines += [f"({rows['sp']['mean']:.2f})"] if rows is columns else []
        return float(np.mean(pairs)) if pairs else rows["sp"]["mean"], "\n".join(lines)

    cells = np.array([[block(rows, columns) for columns in groups] for rows in groups], object)
    return heatmap(
        results, "cross-play (self-play)", cells[..., 0].astype(float), cells[..., 1], 0.7, [1] * len(groups), panel
    )


def curves(series: dict[str, list[tuple[float, Group]]], xlabel: str) -> Figure | None:
    series = {name: sorted(points, key=lambda point: point[0]) for name, points in series.items() if len(points) > 1}
    if not series:
        return None
    figure = Figure((6.5, 4 + 0.2 * len(series)), layout="constrained")
    axes: Axes = figure.subplots()
    lines, labels = [], []
    for number, (name, points) in enumerate(series.items()):
        colour, xs = f"C{number}", [x for x, _ in points]
        xp = [group["xp"] or {"mean": np.nan, "ci95": None} for _, group in points]
        lines += axes.plot(xs, [group["sp"]["mean"] for _, group in points], "o--", color=colour, fillstyle="none")
        lines += axes.plot(xs, [summary["mean"] for summary in xp], "o-", color=colour)
        low, high = np.transpose([summary["ci95"] or [np.nan] * 2 for summary in xp])
        axes.vlines(xs, low, high, colour, alpha=0.5)
        labels += [f"{name}: SP", f"{name}: XP"]
    axes.set(xlabel=xlabel, ylabel="mean score (bars: 95% interval of XP)")
    axes.grid(alpha=0.3)
    # Matplotlib hides a label that begins with an underscore, so a space goes first.
    figure.legend(lines, [f" {label}" for label in labels], loc="outside lower center", ncols=2, frameon=False)
    return figure


def entropy(results: Results) -> Figure | None:
    series: dict[str, list[tuple[float, Group]]] = {}
    groups = [group for group in main_groups(results) if "ent_coef" in group["settings"]]
    unfinished = {name_without(group, "ent_coef") for group in groups if not group["finished"]}
    for group in groups:
        name = name_without(group, "ent_coef")
        series.setdefault(name + " (unfinished)" * (name in unfinished), []).append(
            (group["settings"]["ent_coef"], group)
        )
    return curves(series, "entropy coefficient")


def steps(results: Results) -> Figure | None:
    series: dict[str, list[tuple[float, Group]]] = {}
    for group in results["groups"]:
        if group["snapshot"]:
            series.setdefault(name_without(group), []).append(
                (results["policies"][group["policies"][0]]["step"], group)
            )
    return curves(series, "training steps")


FIGURES: dict[str, Callable[[Results], Figure | None]] = dict(
    matrix=matrix, blocks=blocks, entropy=entropy, steps=steps
)


def draw(results: Results, only: Sequence[str] = ()) -> dict[str, Figure]:
    """The named figures, or all that these results allow."""
    with matplotlib.rc_context(STYLE):
        figures = {name: figure for name in only or FIGURES if (figure := FIGURES[name](results))}
    if missing := [name for name in only if name not in figures]:
        needs = "matrix and blocks need every pair of two players, entropy several coefficients, and steps --snapshots"
        raise Refusal(f"these results cannot give --figures {' '.join(missing)}: {needs}")
    return figures


def write_all(results: Results, out: Path, suffix: str = "png", only: Sequence[str] = ()) -> list[Path]:
    """Write the tables, and the figures that these results allow. Returns the figures' paths."""
    tables, figures = make_tables(results), draw(results, only)
    with matplotlib.rc_context(STYLE):
        out.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            write_table(table, out / name)
        drawn = {out / f"{name}.{suffix}": figure for name, figure in figures.items()}
        for path, figure in drawn.items():
            figure.savefig(path, dpi=130, bbox_inches="tight")
    return list(drawn)


def panels(evaluations: Sequence[Results]) -> Figure:
    """Figure 4: the block matrices side by side, on one colour scale."""
    for results in evaluations:
        if differ := differences(evaluations[0]["game"], results["game"]):
            raise Refusal(f"--beside needs one game, and these differ ({differ}): draw them apart")
    side = max(3.5, *(0.7 * len(main_groups(results)) for results in evaluations))
    figure = Figure(((side + 2) * len(evaluations), side + 1), layout="constrained")
    for results, panel in zip(evaluations, figure.subfigures(1, len(evaluations), squeeze=False)[0], strict=True):
        blocks(results, panel)
    paint([image for axes in figure.axes for image in axes.images])
    return figure


def write_panels(evaluations: Sequence[Results], path: Path) -> Path | None:
    if not all(map(all_pairs_met, evaluations)):
        return None
    with matplotlib.rc_context(STYLE):
        figure = panels(evaluations)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=130, bbox_inches="tight")
    return path


def main() -> None:
    args = tyro.cli(Args)
    if args.beside and args.figures:
        raise Refusal("--beside draws only figure4: drop --figures")
    evaluations, out = [], args.out or results_file(args.results).parent
    with as_script():
        for path in (args.results, *args.beside):
            with reading(path) as results:
                evaluations.append(results)
                if not args.beside:
                    print(*write_all(results, out, args.format, args.figures), sep="\n")
                elif not (blocks(results) and results["game"]):
                    raise Refusal(f"--beside needs every pair of two players, which {path} lacks: omit --within-groups")
        if args.beside:
            print(write_panels(evaluations, out / f"figure4.{args.format}"))
