"""A table as text, Markdown, LaTeX and CSV."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from hanabi_xp.report.style import MATHS

Row = dict[str, Any]  # by the fields of the columns


class Column(NamedTuple):
    title: str
    layouts: tuple[str, ...]  # A cell takes the first of these whose fields its row has.
    optional: bool = False  # whether the column is left out if no row has any


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    math: bool = False  # whether $...$ in a cell is maths


LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {char: "\\" + char for char in "&%$#_{}"}
# LaTeX knows accented letters, but not these.
SYMBOLS = {char: unicodedata.name(char).split()[-1].lower() for char in "αβγδεζηθικμνξπρστυφχψω"} | {"λ": "lambda"}
SYMBOLS |= {char: SYMBOLS[char.lower()].capitalize() for char in "ΓΔΘΛΞΠΣΥΦΨΩ"}
SYMBOLS |= {"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "×": "times", "·": "cdot", "→": "to", "∞": "infty"}
MATH_LATEX = {char: rf"\ensuremath{{\{name}}}" for char, name in SYMBOLS.items()} | {"−": r"\ensuremath{-}"}
LATEX |= MATH_LATEX


def fields_of(layout: str) -> list[str]:
    return re.findall(r"{(\w+)", layout)


def cell(column: Column, row: Row) -> str:
    for layout in column.layouts:
        if all(row.get(name) is not None for name in fields_of(layout)):
            return layout.format(**row)
    return "n/a"


def cells(table: Table, escape: Callable[[str], str] = str) -> list[list[str]]:
    columns = []
    for column in table.columns:
        texts = [cell(column, row) for row in table.rows]
        if not column.optional or set(texts) != {"n/a"}:
            columns.append([escape(text) for text in [column.title, *texts]])
    return [list(line) for line in zip(*columns, strict=True)]


def as_text(table: Table) -> str:
    lines = cells(table)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("   ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def outside_maths(table: Table, escape: Callable[[str], str], inside: Callable[[str], str]) -> list[list[str]]:
    def escape_cell(text: str) -> str:
        pieces = MATHS.split(text) if table.math else [text]  # Every other piece is a formula.
        return "".join(inside(piece) if index % 2 else escape(piece) for index, piece in enumerate(pieces))

    return cells(table, escape_cell)


def as_markdown(table: Table) -> str:
    def in_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", text)

    def in_maths(formula: str) -> str:
        return formula.replace("\\|", r"\Vert ").replace("|", r"\vert ")

    head, *body = outside_maths(table, in_text, in_maths)
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])


def as_latex(table: Table) -> str:
    def in_maths(formula: str) -> str:
        return re.sub(r"(?<!\\)([&%#])", r"\\\1", formula).translate(str.maketrans(MATH_LATEX))

    lines = outside_maths(table, lambda text: text.translate(str.maketrans(LATEX)), in_maths)
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    return "\n".join([rf"\begin{{tabular}}{{{'l' * len(lines[0])}}}", head, r"\hline", *body, "\\end{tabular}\n"])


def values(table: Table) -> tuple[list, list]:
    """-> (the fields, their values in each row at full precision)"""
    first_choices = [name for column in table.columns for name in fields_of(column.layouts[0])]
    others = [name for column in table.columns for name in fields_of("".join(column.layouts))]
    names = list(dict.fromkeys(first_choices + others))
    return names, [[row.get(name) for name in names] for row in table.rows]


def as_csv(table: Table) -> str:
    names, rows = values(table)
    # A spreadsheet would run a cell that begins like a formula, and in many countries a semicolon begins a cell.
    formula = re.compile(r'(^|[;\t])(?=[\s"]*[-=+@])')
    rows = [[formula.sub(r"\1'", x) if isinstance(x, str) else x for x in row] for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([names, *rows])
    return text.getvalue()


FORMATS = {"md": as_markdown, "tex": as_latex, "csv": as_csv}


def as_files(tables: dict[str, Table]) -> dict[str, str]:
    """Each table in each format, by the file's name."""
    return {f"{name}.{ending}": render(table) for name, table in tables.items() for ending, render in FORMATS.items()}
