"""xp_plot: draw the figures of an evaluation, and write its tables, from results.json."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro
from matplotlib.figure import Figure

from hanabi_xp.errors import UserError, as_name, as_script, require
from hanabi_xp.evaluation.names import tail
from hanabi_xp.evaluation.schema import Evaluation, reading, results_file
from hanabi_xp.report import files
from hanabi_xp.report.arrange import arranged
from hanabi_xp.report.figures import Look, all_pairs_met, draw, draw_against, panels
from hanabi_xp.report.formats import as_files, as_text
from hanabi_xp.report.learning import learning_curves, unplayed
from hanabi_xp.report.tables import final_groups, make_tables

RETURNS = "charts/episodic_return", "charts/greedy_return"


@dataclass
class Args:
    """Redraw the figures and tables of an evaluation, or draw the learning curves of runs."""

    results: tyro.conf.Positional[Path]
    """a results.json of xp_eval, or its folder; or a folder of runs"""
    out: Path | None = None
    """where to write; by default beside the results"""
    format: Literal["png", "pdf"] = "png"
    """of the figures"""
    figures: tuple[Literal["matrix", "blocks", "entropy", "steps", "against"], ...] = ()
    """draw only these; by default all that the results allow, and the tables"""
    beside: tuple[Path, ...] = ()
    """more evaluations: draw only figure4, with the blocks of each side by side; or more folders of runs"""
    curves: bool = False
    """draw only the learning curves of the evaluation's runs"""
    metrics: tuple[str, ...] = RETURNS
    """of the learning curves"""
    rename: tyro.conf.UseAppendAction[list[tuple[str, str]]] = field(default_factory=list)
    """OLD NEW; OLD is a script, or a group by its row in table1 or by words of its name or flags"""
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
    baseline: str | None = None
    """a group, given as in --rename: write only how the other groups differ from it, those of --beside too"""


def load(path: Path, side_by_side: bool) -> Evaluation:
    if path.is_dir() and not results_file(path).exists() and any(path.rglob("metrics.jsonl")):
        return unplayed(path)
    with reading(path) as results:
        # A file that is not whole fails here, where the failure is blamed on it.
        make_tables(results)
        arranged([results])
        if not all_pairs_met(results) and side_by_side:
            players = results["game"]["num_players"]
            if players > 2:
                cause = f"it has {players} players"
            elif any("sampled_from" in (group["xp"] or {}) for group in results["groups"]):
                cause = "evaluate again with no --max-seatings, so that every pair meets"
            else:
                cause = "omit --within-groups"
            raise UserError(f"--beside needs every pair of two players, which {path} lacks: {cause}")
        return results


def own_figure(args: Args, evaluations: Sequence[Evaluation], curves_only: bool, look: Look) -> dict[str, Figure]:
    """The one figure that a flag asks for, by its name. Empty if none does."""
    if curves_only or not all(results["num_games"] for results in evaluations):
        require(not args.x, "--x needs an evaluation, and draws no learning curves: run xp_eval.py first")
        return {"learning": look.apply(learning_curves(evaluations, args.metrics or RETURNS, args.smooth))}
    if args.x:
        return {f"by_{as_name(args.x)}": draw_against(evaluations[0], args.x, look)}
    return {"figure4": look.apply(panels(evaluations))} if args.beside else {}


@as_script()
def main() -> None:
    args = tyro.cli(Args)
    curves_only = args.curves or args.metrics != RETURNS or args.smooth != 0
    if args.figures and (args.beside or curves_only or args.x):
        raise UserError("--beside, --x and the flags of learning curves each draw their own figure: drop --figures")
    if args.x and (args.beside or curves_only):
        raise UserError("--x draws one evaluation's scores: drop --beside, --curves, --metrics and --smooth")
    require(args.smooth >= 0, f"--smooth must be 0 or more, not {args.smooth}")
    compares = args.baseline is not None
    if compares and (args.figures or curves_only or args.x):
        raise UserError("--baseline writes a table and no figure: drop --figures, --x and the flags of learning curves")
    paths = [args.results, *args.beside]
    loaded = [load(path, bool(args.beside) and not curves_only and not compares) for path in paths]
    names = [group["name"] for results in loaded for group in final_groups(results)]
    if compares and len(set(names)) < len(names):  # A name tells a group only from the others of its own file.
        for path, results in zip(paths, loaded, strict=True):
            for group in final_groups(results):
                group["name"] += f" in {tail(path, paths)}"
    require(not compares or all(x["num_games"] for x in loaded), "--baseline needs evaluations: run xp_eval.py first")
    evaluations = arranged(loaded, args.order, args.rename, args.math, args.baseline)
    out = args.out or results_file(args.results).parent
    if compares:
        table = make_tables(evaluations[0])["differences"]
        files.write(out, as_files({"differences": table}))
        return print(f"{as_text(table)}This table is {out / 'differences.md'}.")
    look = Look(args.title, args.color_range, args.math, args.style)
    with look.in_force(evaluations):
        figures = own_figure(args, evaluations, curves_only, look)
        tables = {} if figures or args.figures else as_files(make_tables(evaluations[0]))
        figures = figures or draw(evaluations[0], args.figures, look)
        named = {f"{name}.{args.format}": figure for name, figure in figures.items()}
        files.write(out, {**tables, **named})
    print("\n".join(str(out / name) for name in named) or f"These results allow no figure. The tables are in {out}.")
