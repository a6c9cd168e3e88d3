"""Where an evaluation's results go: a folder, the terminal, wandb."""

from pathlib import Path
from statistics import fmean

from hanabi_xp.errors import because
from hanabi_xp.evaluation.schema import Evaluation, Group
from hanabi_xp.evaluation.stats import FEWEST_SEEDS
from hanabi_xp.report import files
from hanabi_xp.report.figures import FIGURES, PLAIN, all_pairs_met, draw, pair_scores
from hanabi_xp.report.formats import FORMATS, as_files, as_text, values
from hanabi_xp.report.tables import TABLES, final_groups, make_tables

OUTPUTS = [f"{name}.png" for name in FIGURES] + [f"{name}.{ending}" for name in TABLES for ending in FORMATS]


def require_room(out: Path) -> None:
    files.require_own_json(out / "results.json", "format", "policies", "seatings", "groups")
    files.require_room(out, OUTPUTS)


def save(results: Evaluation, out: Path) -> None:
    """results.json, the tables and the figures, in place of an earlier evaluation's."""
    require_room(out)
    figures = {f"{name}.png": figure for name, figure in draw(results).items()}
    stale = OUTPUTS + [path.name for path in out.glob("by_*.png") if (out / "results.json").exists()]
    with PLAIN.in_force([results]):
        files.write(out, {**as_files(make_tables(results)), **figures}, stale, {"results.json": results})


def figures_in(out: Path) -> list[Path]:
    return [out / f"{name}.png" for name in FIGURES if (out / f"{name}.png").exists()]


def as_report(results: Evaluation) -> str:
    tables = make_tables(results)
    games = results["num_games"]
    if "against" in tables:
        lines = [as_text(tables[name]) for name in ("against", "key", "differences") if name in tables]
        needs = f"An interval needs one policy, or {FEWEST_SEEDS} seeds or more."
        return "\n".join([*lines, f"{games:,} games in each seat. {needs}"])
    lines = [as_text(table) for table in tables.values()]
    if all_pairs_met(results) and len(groups := final_groups(results)) > 1:
        pool = {index for group in groups for index in group["policies"]}
        strangers = [
            mean for (one, other), mean in pair_scores(results).items() if one != other and {one, other} <= pool
        ]
        lines.append(
            f"Over every pair of the {len(pool)} policies, whatever their groups, XP is {fmean(strangers):.2f}."
        )
    for group in results["groups"]:
        if (xp := group["xp"]) and "sampled_from" in xp:
            lines.append(f"{group['name']}: XP is from a sample of {xp['n']:,} of {xp['sampled_from']:,} seatings.")
    lines.append(f"± is the spread over seatings, of {games:,} games each; for disjoint seeds, the standard error.")
    lines.append(f"An interval needs {FEWEST_SEEDS} seeds. Few seeds often miss a rare convention: run 12 to publish.")
    return "\n".join(lines)


def means(group: Group) -> dict[str, float]:
    return {kind: x["mean"] for kind, x in dict(sp=group["sp"], xp=group["xp"], gap=group["gap"]).items() if x}


def send_to_wandb(results: Evaluation, out: Path, project: str, entity: str | None) -> None:
    import wandb

    config = {name: results.get(name) for name in ("num_games", "seed", "sample", "game", "policies")}
    groups = final_groups(results)
    best = max(groups, key=lambda group: (bool(group["xp"]), (group["xp"] or group["sp"])["mean"]))
    name = f"xp_eval {out.resolve().name}: {best['name']}"
    if len(groups) > 1:
        name += f" and {len(groups) - 1} more"
    try:
        with wandb.init(entity, project, out.resolve(), name=name, job_type="xp_eval", config=config) as run:
            tables = {name: wandb.Table(*values(table)) for name, table in make_tables(results).items()}
            run.log(tables | {path.stem: wandb.Image(str(path)) for path in figures_in(out)})
            run.summary.update(means(best) | {"best_group": best["name"]})
            run.summary.update({f"{group['name']}/{kind}": x for group in groups for kind, x in means(group).items()})
            if rows := results.get("against"):
                run.summary.update({f"{row['name']}/against": row["mean"] for row in rows})
                run.summary["against"] = max(row["mean"] for row in rows)
    except wandb.Error as error:
        raise because(f"the results are in {out}, but --track could not send them", error) from None
