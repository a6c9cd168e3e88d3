"""results.json -> the paper's Table 1 and Table 2, and the intervals, as text, Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hanabi_xp.evaluation.schema import Group, Results
from hanabi_xp.report.style import MATHS

Row = dict[str, Any]  # by the fields of the columns


class Column(NamedTuple):
    title: str
    layout: str
    fields: tuple[str, ...]  # the CSV's columns, at full precision


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    math: bool = False  # whether $...$ in a cell is maths


NAME = Column("", "{}", ("name",))
SCORES = [Column(kind.upper(), "{:.2f} ± {:.2f}", (f"{kind}_mean", f"{kind}_std")) for kind in ("sp", "xp")]
SETTINGS = [Column("Entropy", "{:g}", ("ent_coef",)), Column("GAE", "{:g}", ("gae_lambda",))]
SEEDS = Column("Seeds", "{}", ("sp_n",))
GAP = Column("SP - XP", "{:.2f}", ("gap_mean",))
GAP_INTERVAL = Column("SP - XP, 95%", "[{:.2f}, {:.2f}]", ("gap_low", "gap_high"))
DETAILS = [
    SEEDS,
    Column("XP, 95%", "[{:.2f}, {:.2f}]", ("xp_low", "xp_high")),
    GAP,
    GAP_INTERVAL,
    Column("Perfect SP / XP", "{:.0%} / {:.0%}", ("sp_perfect", "xp_perfect")),
    Column("Bombed SP / XP", "{:.0%} / {:.0%}", ("sp_bombed", "xp_bombed")),
    Column("XP, disjoint seeds", "{:.2f} ± {:.2f}", ("disjoint_mean", "disjoint_sem")),
]
PUBLISHED = [Column(f"The paper's {c.title}", c.layout, tuple(f"paper_{name}" for name in c.fields)) for c in SCORES]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {char: "\\" + char for char in "&%$#_{}"}
# LaTeX knows accented letters, but not these.
GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi
omega"""
SYMBOLS = dict(zip("αβγδεζηθικλμνξπρστυφχψω", GREEK.split(), strict=True))
SYMBOLS |= {char: SYMBOLS[char.lower()].capitalize() for char in "ΓΔΘΛΞΠΣΥΦΨΩ"}
SYMBOLS |= {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "×": "times", "·": "cdot", "→": "to", "∞": "infty"}
MATH_LATEX = {char: rf"\ensuremath{{\{name}}}" for char, name in SYMBOLS.items()} | {"−": r"\ensuremath{-}"}
LATEX |= MATH_LATEX


def marked(group: Group, name: str | None = None) -> str:
    name = name or group["name"]
    if len(group.get("sources", [])) > 1:
        name += " (mixed sources)"
    if not group.get("finished", True) and not group.get("snapshot"):
        name += " (unfinished)"
    if "sampled_from" in (group.get("xp") or {}):
        name += " (sampled seatings)"
    return name


def name_without(group: Group, *settings: str) -> str:
    labels = [text for name, text in group["labels"].items() if name not in settings]
    return " ".join([group["script"], *labels, *re.findall(r"(?<= )#\d+$", group["name"])])


def main_groups(results: Results) -> list[Group]:
    """In the figures' order."""
    groups = [group for group in results["groups"] if not group["snapshot"]]
    if not results.get("ordered"):
        groups.sort(key=lambda group: (name_without(group, "ent_coef"), group["settings"].get("ent_coef", 0)))
    return groups


def snapshot_step(results: Results, group: Group) -> int | None:
    policy = results["policies"][group["policies"][0]]
    return policy["step"] if group["snapshot"] or Path(policy.get("path", "")).parent.name == "snapshots" else None


def scores(group: Group) -> Row:
    row: Row = {}
    for kind, summary in [("sp", group["sp"]), ("xp", group["xp"] or {}), ("gap", group["gap"] or {})]:
        row |= {f"{kind}_{name}": x for name, x in summary.items()}
        row[f"{kind}_low"], row[f"{kind}_high"] = summary.get("ci95") or (None, None)
    return row | {f"disjoint_{name}": x for name, x in (row.pop("xp_disjoint", None) or {}).items()}


def make_tables(results: Results) -> dict[str, Table]:
    groups = [group for group in results["groups"] if not group["snapshot"]]
    players = f"{results['game']['num_players']}P"
    if results.get("sample"):
        players += ", sampled moves"
    rows = [scores(group) | {"name": f"{players}: {marked(group)}"} for group in groups]
    tables = {"table1": Table([NAME, *SCORES], rows), "intervals": Table([NAME, *DETAILS], rows)}
    keys = "ent_coef", "gae_lambda"
    rows = [
        scores(group)
        | {key: group["settings"][key] for key in keys}
        | {"name": marked(group, group.get("title") or name_without(group, *keys))}
        for group in groups
        if group["settings"].keys() >= set(keys)
    ]
    if rows:
        named = len({row["name"] for row in rows}) > 1 or any(marked(group) != group["name"] for group in groups)
        if not results.get("ordered"):
            rows.sort(key=lambda row: (row["name"].partition(" (")[0], row["ent_coef"], row["gae_lambda"]))
        tables["table2"] = Table([NAME, *SETTINGS, *SCORES] if named else [*SETTINGS, *SCORES], rows)
    return {name: table._replace(math=results.get("math", False)) for name, table in tables.items()}


def sweep_table(evaluations: Sequence[Results], published: dict[str, Sequence[float]]) -> Table:
    """All the groups of several evaluations. `published` has the paper's SP, ±, XP and ± by a policy's path."""
    rows = []
    fields = [name for column in PUBLISHED for name in column.fields]
    for results in evaluations:
        groups = [group for group in results["groups"] if not group["snapshot"]]
        for group, row in zip(groups, make_tables(results)["table1"].rows, strict=True):
            paper = published.get(results["policies"][group["policies"][0]]["path"], ())
            rows.append(row | dict(zip(fields, paper, strict=False)))
    columns = [NAME, SEEDS, *SCORES, GAP, GAP_INTERVAL]
    if published:
        columns += PUBLISHED
    return Table(columns, rows)


def alpha_table(rows: Sequence[Row]) -> Table:
    """Of the rows of alpha.json."""
    means = [Column(title, "{:.2f}", (name,)) for title, name in [("SP", "sp"), ("XP", "xp"), ("SP - XP", "gap")]]
    rows = [row | dict(zip(GAP_INTERVAL.fields, row["gap_ci95"] or (), strict=False)) for row in rows]
    return Table([SETTINGS[0], *means, GAP_INTERVAL, Column("", "{}", ("verdict",))], rows)


def cells(table: Table, escape: Callable[[str], str] = str) -> list[list[str]]:
    def cell(column: Column, row: Row) -> str:
        values = [row.get(name) for name in column.fields]
        if values[0] is None:
            return "n/a"
        if None in values:  # It has SP and no XP.
            return column.layout.split(" / ")[0].format(values[0])
        return column.layout.format(*values)

    lines = [[column.title for column in table.columns], *([cell(c, row) for c in table.columns] for row in table.rows)]
    return [[escape(text) for text in line] for line in lines]


def as_text(table: Table) -> str:
    lines = cells(table)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("   ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def outside_maths(table: Table, escape: Callable[[str], str], inside: Callable[[str], str] = str) -> list[list[str]]:
    def escape_cell(text: str) -> str:
        pieces = MATHS.split(text) if table.math else [text]  # Every other piece is a formula.
        return "".join(inside(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces))

    return cells(table, escape_cell)


def as_markdown(table: Table) -> str:
    head, *body = outside_maths(table, lambda text: re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", text))
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])


def as_latex(table: Table) -> str:
    in_text = str.maketrans(LATEX)
    in_maths = str.maketrans(MATH_LATEX)
    lines = outside_maths(table, lambda text: text.translate(in_text), lambda text: text.translate(in_maths))
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    return "\n".join([rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}", head, r"\hline", *body, "\\end{tabular}\n"])


def values(table: Table) -> tuple[list, list]:
    names = [name for column in table.columns for name in column.fields]
    return names, [[row.get(name) for name in names] for row in table.rows]


def as_csv(table: Table) -> str:
    names, rows = values(table)
    # A spreadsheet would run a name that begins like a formula.
    rows = [[f"'{x}" if isinstance(x, str) and x.lstrip()[:1] in "=+-@" else x for x in row] for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([names, *rows])
    return text.getvalue()


FORMATS = {"md": as_markdown, "tex": as_latex, "csv": as_csv}


def write_table(table: Table, stem: Path) -> None:
    for ending, render in FORMATS.items():
        stem.with_suffix(f".{ending}").write_text(render(table), encoding="utf-8")
