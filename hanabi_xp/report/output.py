"""Where an evaluation's results go: a folder, the terminal, wandb."""

from collections.abc import Sequence
from pathlib import Path

from hanabi_xp.checkpoint import require_ours, write_json
from hanabi_xp.errors import Refusal
from hanabi_xp.evaluation.schema import Group, Results, reading
from hanabi_xp.report.plot import FIGURES, write_all
from hanabi_xp.report.tables import FORMATS, as_text, make_tables, values
from hanabi_xp.training.tracking import require_login as require_login


def require_own_results(out: Path) -> None:
    require_ours(out / "results.json", "policies", "seatings", "groups")


def save(results: Results, out: Path) -> list[Path]:
    """results.json, the tables and the figures -> the figures' paths."""
    require_own_results(out)
    if (out / "results.json").exists():  # An earlier evaluation's figures must not pass for this one's.
        with reading(out) as earlier:
            settings = {name for group in earlier["groups"] for name in group["labels"]}
        stale = [f"{name}.png" for name in FIGURES] + [f"table2.{ending}" for ending in FORMATS]
        for name in stale + [f"by_{Path(setting).name}.png" for setting in settings]:
            (out / name).unlink(missing_ok=True)
    write_json(out / "results.json", results)
    return write_all(results, out)


def as_report(results: Results) -> str:
    tables = make_tables(results)
    varied = len({group["settings"].get("gae_lambda") for group in results["groups"]} - {None}) > 1
    shown = ["table1", "table2", "intervals"] if varied else ["table1", "intervals"]
    lines = [as_text(tables[name]) for name in shown]
    for group in results["groups"]:
        if (xp := group["xp"]) and "sampled_from" in xp:
            lines.append(f"{group['name']}: XP is from a sample of {xp['n']:,} of {xp['sampled_from']:,} seatings.")
    games = results["num_games"]
    lines.append(f"± is the spread over seatings, of {games:,} games each; for disjoint seeds, the standard error.")
    lines.append("Intervals take the seed as the unit. Few seeds often miss a rare convention: run 12 to publish.")
    return "\n".join(lines)


def means(group: Group) -> dict[str, float]:
    return {kind: x["mean"] for kind, x in dict(sp=group["sp"], xp=group["xp"], gap=group["gap"]).items() if x}


def send_to_wandb(results: Results, figures: Sequence[Path], out: Path, project: str, entity: str | None) -> None:
    import wandb

    config = {name: results.get(name) for name in ("num_games", "seed", "sample", "game", "policies")}
    groups = [group for group in results["groups"] if not group["snapshot"]]
    best = max(groups, key=lambda group: (bool(group["xp"]), (group["xp"] or group["sp"])["mean"]))
    name = f"xp_eval {out.resolve().name}: {best['name']}"
    if len(groups) > 1:
        name += f" and {len(groups) - 1} more"
    try:
        with wandb.init(entity, project, out.resolve(), name=name, job_type="xp_eval", config=config) as run:
            tables = {name: wandb.Table(*values(table)) for name, table in make_tables(results).items()}
            run.log(tables | {path.stem: wandb.Image(str(path)) for path in figures})
            run.summary.update(means(best) | {"best_group": best["name"]})
            run.summary.update({f"{group['name']}/{kind}": x for group in groups for kind, x in means(group).items()})
    except wandb.Error as error:
        raise Refusal.of(f"the results are in {out}, but --track could not send them", error) from None
