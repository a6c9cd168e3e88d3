"""results.json -> the paper's Table 1 and Table 2, the intervals, and a key to the groups' names."""

from collections.abc import Sequence
from pathlib import Path

from hanabi_xp.evaluation.names import short_names
from hanabi_xp.evaluation.schema import Against, Evaluation, Group
from hanabi_xp.evaluation.stats import FEWEST_SEEDS
from hanabi_xp.report.formats import Column, Row, Table
from hanabi_xp.upgrade import completed_results

TABLES = "table1", "table2", "intervals", "against", "key", "differences"
NAME = Column("", ("{name}",))
SP = Column("SP", ("{sp_mean:.2f} ± {sp_std:.2f}", "{sp_mean:.2f} (s.e. {sp_sem:.2f})"))
XP = Column("XP", ("{xp_mean:.2f} ± {xp_std:.2f}",))
ENTROPY = Column("Entropy", ("{ent_coef:g}",))
SEEDS = Column("Seeds", ("{sp_n}",))
GAP = Column("SP - XP", ("{gap_mean:.2f}",))
GAP_INTERVAL = Column("SP - XP, 95%", ("[{gap_low:.2f}, {gap_high:.2f}]",), optional=True)
DETAILS = [
    SEEDS,
    Column("XP, 95%", ("[{xp_low:.2f}, {xp_high:.2f}]",), optional=True),
    Column("XP, worst to best", ("{xp_worst:.2f} to {xp_best:.2f}",), optional=True),
    GAP,
    GAP_INTERVAL,
    Column("Perfect SP / XP", ("{sp_perfect:.0%} / {xp_perfect:.0%}", "{sp_perfect:.0%}")),
    Column("Bombed SP / XP", ("{sp_bombed:.0%} / {xp_bombed:.0%}", "{sp_bombed:.0%}")),
    Column("XP, disjoint seeds", ("{disjoint_mean:.2f} ± {disjoint_sem:.2f}",), optional=True),
]
PUBLISHED_FIELDS = "paper_sp_mean", "paper_sp_std", "paper_xp_mean", "paper_xp_std"
PUBLISHED = [
    Column("The paper's SP", ("{paper_sp_mean:.2f} ± {paper_sp_std:.2f}",), optional=True),
    Column("The paper's XP", ("{paper_xp_mean:.2f} ± {paper_xp_std:.2f}",), optional=True),
]


def as_shown(results: Evaluation) -> Evaluation:
    return completed_results(results, FEWEST_SEEDS)


def marked(name: str, *groups: Group) -> str:
    """The name, with what a reader must know about any of these groups."""
    if any(len(group.get("sources", [])) > 1 for group in groups):
        name += " (mixed sources)"
    if any(group["independent_seeds"] < len(group["policies"]) for group in groups):
        name += " (shared seeds)"
    if any(not group["finished"] and not group["snapshot"] for group in groups):
        name += " (unfinished)"
    if any("sampled_from" in (group.get("xp") or {}) for group in groups):
        name += " (sampled seatings)"
    return name


def series_names(groups: Sequence[Group], *settings: str) -> list[str]:
    """For each group, a name that it shares with those that differ from it only in these settings."""
    rows = [{name: text for name, text in group["labels"].items() if name not in settings} for group in groups]
    return short_names([group["script"] for group in groups], rows)


def final_groups(results: Evaluation) -> list[Group]:
    """Without the snapshots and the partners that flags added."""
    return [group for group in results["groups"] if not group["snapshot"] and not group.get("partner")]


def main_groups(results: Evaluation) -> list[Group]:
    """In the figures' order."""
    groups = final_groups(results)
    if results.get("ordered"):
        return groups
    series = dict(zip(map(id, groups), series_names(groups, "ent_coef"), strict=True))
    first_seen = list(dict.fromkeys(series.values()))
    return sorted(groups, key=lambda group: (first_seen.index(series[id(group)]), group["settings"].get("ent_coef", 0)))


def snapshot_step(results: Evaluation, group: Group) -> int | None:
    policy = results["policies"][group["policies"][0]]
    return policy["step"] if group["snapshot"] or Path(policy["path"]).parent.name == "snapshots" else None


def row_of(results: Evaluation, group: Group) -> Row:
    row: Row = {}
    for kind, summary in [("sp", group["sp"]), ("xp", group["xp"] or {}), ("gap", group["gap"] or {})]:
        row |= {f"{kind}_{name}": x for name, x in summary.items()}
        row[f"{kind}_low"], row[f"{kind}_high"] = summary.get("ci95") or (None, None)
    row |= {f"disjoint_{name}": x for name, x in (row.pop("xp_disjoint", None) or {}).items()}
    if row["sp_n"] == 1:  # One seating has no spread.
        row["sp_std"] = None
    name = group.get("title") or f"{results['game']['num_players']}P: {group['name']}"
    if results.get("sample"):
        name += " (sampled moves)"
    return group["settings"] | row | dict(name=marked(name, group), sp_n=group["independent_seeds"])


def table2(results: Evaluation) -> Table | None:
    """Entropy against lambda, if lambda was varied with all else equal."""
    groups = [group for group in final_groups(results) if "gae_lambda" in group["settings"]]
    series = series_names(groups, "ent_coef", "gae_lambda")
    lambdas = {(name, group["settings"]["gae_lambda"]) for name, group in zip(series, groups, strict=True)}
    if len(lambdas) == len(set(series)):
        return None
    names = [marked(group.get("title") or name, group) for group, name in zip(groups, series, strict=True)]
    rows = [row_of(results, group) | {"name": name} for group, name in zip(groups, names, strict=True)]
    if not results.get("ordered"):
        rows.sort(key=lambda row: (row["name"].partition(" (")[0], row["ent_coef"], row["gae_lambda"]))
    columns = [ENTROPY, Column("GAE", ("{gae_lambda:g}",)), SP, XP]
    return Table(columns if set(names) == {groups[0]["script"]} else [NAME, *columns], rows)


def against_rows(results: Evaluation) -> list[tuple[Group, Against]]:
    """In the groups' order."""
    rows = {tuple(row["policies"]): row for row in results.get("against", [])}
    return [(group, rows[tuple(group["policies"])]) for group in final_groups(results) if rows]


def against_table(results: Evaluation) -> Table | None:
    rows = []
    for group, row in against_rows(results):
        worst = min(row["partners"], key=lambda partner: partner["mean"])
        low, high = row["ci95"] or (None, None)
        name = results["policies"][worst["policy"]]["name"]
        found = dict(low=low, high=high, worst=worst["mean"], worst_partner=name)
        seeds = dict(worst_seed=row["worst"], best_seed=row["best"]) if len(row["policies"]) > 1 else {}
        rows.append({**row, **found, **seeds, **row_of(results, group)})
    columns = [
        NAME,
        SEEDS,
        Column("With the partners", ("{mean:.2f}",)),
        Column("95%", ("[{low:.2f}, {high:.2f}]",), optional=True),
        Column("over", ("{ci95_over}",), optional=True),
        Column("Seeds, worst to best", ("{worst_seed:.2f} to {best_seed:.2f}",), optional=True),
        Column("Worst partner", ("{worst:.2f}, with {worst_partner}",)),
        Column("Of the partners' own", ("{share:.0%}",)),
    ]
    return Table(columns, rows) if rows else None


def differences_table(results: Evaluation) -> Table | None:
    titles = dict(sp="SP", xp="XP", gap="SP - XP", against="With the partners")
    rows: list[Row] = [dict(row) for row in results.get("differences", [])]
    columns = [NAME, Column("less", ("{baseline}",))]
    for kind, title in titles.items():
        for row in rows:
            if difference := row.get(kind):
                row[f"{kind}_mean"] = difference["mean"]
                row[f"{kind}_low"], row[f"{kind}_high"] = difference["ci95"] or (None, None)
        if any(row.get(kind) for row in rows):
            mean = f"{{{kind}_mean:+.2f}}"
            interval = f"[{{{kind}_low:+.2f}}, {{{kind}_high:+.2f}}]"
            columns.append(Column(title, (f"{mean} {interval}", f"{mean} (too few seeds)")))
    return Table(columns, rows) if rows else None


def key(groups: Sequence[Group]) -> Table | None:
    """All that sets each group apart, if their names leave any of that out."""
    shared = set.intersection(*({*group["labels"].values(), group["script"]} for group in groups))
    words = [[group["script"], *group["labels"].values()] for group in groups]
    if all(set(some) - shared <= set(group["name"].split()) for group, some in zip(groups, words, strict=True)):
        return None
    rows = [dict(name=group["name"], key=" ".join(some)) for group, some in zip(groups, words, strict=True)]
    return Table([NAME, Column("is", ("{key}",))], rows)


def make_tables(results: Evaluation) -> dict[str, Table]:
    results = as_shown(results)
    groups = final_groups(results)
    rows = [row_of(results, group) for group in groups]
    tables = [Table([NAME, SP, XP], rows), table2(results), Table([NAME, *DETAILS], rows)]
    tables += [against_table(results), key(groups), differences_table(results)]
    return {name: x._replace(math=results.get("math", False)) for name, x in zip(TABLES, tables, strict=True) if x}


def sweep_table(evaluations: Sequence[Evaluation], published: dict[str, Sequence[float]]) -> Table:
    """All the groups of several evaluations. `published` has the paper's SP, ±, XP and ± by a policy's path."""
    rows = []
    for results in map(as_shown, evaluations):
        for group in final_groups(results):
            paper = published.get(results["policies"][group["policies"][0]]["path"], ())
            rows.append(row_of(results, group) | dict(zip(PUBLISHED_FIELDS, paper, strict=False)))
    return Table([NAME, SEEDS, SP, XP, GAP, GAP_INTERVAL, *(PUBLISHED if published else [])], rows)


def plan_table(rows: Sequence[Row]) -> Table:
    """The rows of one of the paper's experiments, before they are trained."""
    total = sum(row["cost"] for row in rows)
    columns = [Column("Row", ("{row}",)), NAME, Column("Seeds", ("{seeds}",)), *PUBLISHED]
    columns += [Column("Cost, in two-player LSTM runs", ("{cost:.1f}",)), Column("Share", ("{share:.0%}",))]
    return Table(columns, [row | {"share": row["cost"] / total} for row in rows])


def alpha_table(rows: Sequence[Row]) -> Table:
    """Of the rows of alpha.json."""
    means = [Column("SP", ("{sp:.2f}",)), Column("XP", ("{xp:.2f}",)), Column("SP - XP", ("{gap:.2f}",))]
    rows = [row | dict(zip(["gap_low", "gap_high"], row["gap_ci95"] or (), strict=False)) for row in rows]
    return Table([ENTROPY, *means, GAP_INTERVAL, Column("", ("{verdict}",))], rows)
