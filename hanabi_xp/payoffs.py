"""Read a payoff matrix as people type it or spreadsheets save it. What is ambiguous is refused, with its line."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from hanabi_xp.errors import require

MAX_ACTIONS = 32
NUMBER = re.compile(r"[+-]?(\.?\d[\d.,]*(e[+-]?\d+)?|nan|inf(inity)?|∞)", re.IGNORECASE)
SUMMARY = re.compile(r"((grand|row|col|column)[ _])?(totals?|sum|summe|mean|average|avg):?", re.IGNORECASE)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # Is 1,000 one or a thousand?
# Typographic minuses and spaces become plain, and invisible marks go. \udc96 and \udca0 are bytes of Windows' cp1252.
PLAIN = str.maketrans("\u2212\u2013\udc96\u00a0\u202f\udca0", "---   ", "\u200b\ufeff\x1a")

Rows = dict[int, list[str]]  # the cells of each line, by its number


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in cells]


def separator_of(line: str) -> str:
    """The first that splits the line into cells, with a number among them."""
    for separator in ";\t, ":
        cells = split(line, separator)
        if separator == "," and any(re.fullmatch(r"(.*\s)?[+-]?\d+\s+[+-]?\d+", cell) for cell in cells):
            continue  # "1,5 2,5" has decimal commas.
        if len(cells) > 1 and any(NUMBER.fullmatch(cell) for cell in cells):
            return separator
    return ","


def read_cells(path: Path) -> tuple[Rows, str]:
    """-> (rows, separator). The last row shows which separator is used."""
    require(path.stat().st_size < 2**20, f"{path} is too large for a matrix of at most {MAX_ACTIONS} x {MAX_ACTIONS}")
    raw = path.read_bytes()
    text = raw.decode(json.detect_encoding(raw), "surrogateescape")
    require("\0" not in text, f"{path} is not a text file: save it as CSV")
    lines = {}
    for number, line in enumerate(text.translate(PLAIN).splitlines(), 1):
        if line.strip(' \t,;"') and not re.match(r"\s*# ", line):
            lines[number] = line
    require(lines, f"{path} holds no payoffs")
    separator = separator_of(lines[max(lines)])
    return {number: split(line, separator) for number, line in lines.items()}, separator


def counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def words(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell and not NUMBER.fullmatch(cell))


def is_heading(cells: list[str], below: list[str], last_row: list[str], separator: str) -> bool:
    """A title or column labels. They have no numbers, or amid spaces at least as many words as numbers."""
    if words(cells) == len(cells):
        return True
    if separator != " " or 2 * words(cells) < len(cells):
        return False
    wordier_than_a_row = words(cells) > words(last_row) or words(below) == len(below)
    return wordier_than_a_row and words(cells[:1]) == 1 and len(cells) != len(last_row)


def without_headings(path: Path, rows: Rows, separator: str) -> tuple[Rows, list[str]]:
    """-> (the other rows, the last heading)"""
    rows = dict(rows)
    heading: list[str] = []
    while len(rows) > 1:
        number, next_number, *_ = rows
        cells = [cell for cell in rows[number] if cell]
        below = [cell for cell in rows[next_number] if cell]
        if not is_heading(cells, below, rows[max(rows)], separator):
            break
        heading = rows.pop(number)
        if len(below) >= len(cells) >= len(below) - words(below) > 1:  # It labels the columns.
            question = f"is {cells[-1]!r} an action? Remove the column, or rename it"
            require(not SUMMARY.fullmatch(cells[-1]), f"{path}, line {number}: {question}")
    return rows, heading


def without_first_column(rows: Rows) -> Rows:
    return {number: cells[1:] for number, cells in rows.items()}


def strip_labels(path: Path, rows: Rows, separator: str) -> Rows:
    """Leave the cells that should be payoffs. Where numbers might be labels, stop rather than guess."""
    rows, heading = without_headings(path, rows, separator)
    if separator == " " and words(rows[max(rows)]):  # A label of several words is one cell.
        for number, cells in rows.items():
            start = next((index for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)), 0)
            rows[number] = [" ".join(cells[:start]), *cells[start:]]
    while not any(cells[0] for cells in rows.values()):  # an empty margin
        rows = without_first_column(rows)
        heading = heading[1:]
    for cells in rows.values():
        while not cells[-1]:
            cells.pop()

    first = min(rows)
    where = f"{path}, line {first}"
    top = rows[first]
    left = [cells[0] for cells in rows.values()]
    words_below = words(left[1:]) == len(left[1:]) and words(left[-1:]) == 1
    if len(rows) > 1 and not top[0] and counts_up(top[1:]) and (words_below or counts_up(left[1:])):  # as pandas saves
        del rows[first]
        return without_first_column(rows)

    has_corner = len(heading) >= len(top) and not heading[0] and all(heading[1 : len(top)])
    if has_corner or (words_below and words(left[:1])):
        require(len(set(left)) == len(left), f"{where}: row labels repeat: separate the cells with commas")
        question = f"is {left[-1]!r} an action? Remove the row, or rename it"
        require(not SUMMARY.fullmatch(left[-1]), f"{path}, line {max(rows)}: {question}")
        rows = without_first_column(rows)
    elif len(top) == len(rows) + 1 and len(rows) > (1 if heading else 2):
        require(not counts_up(left), f"{where}: is the first column payoffs or labels? Label the rows in words")

    width = len(rows[first])
    labels = sum(1 for cell in heading if cell)
    if separator != " " and heading[:1] == [""]:
        require(labels <= width, f"{where} has {width} payoffs under {labels} column labels")
    if labels < 2 and len(rows) - 1 == width > 2:
        require(not counts_up(rows[first]), f"{where}: is this row payoffs or labels? Label the columns in words")
    return rows


def decimal_mark(cells: list[str], separator: str) -> str:
    marks = {mark for cell in cells for mark in ".," if mark in cell and not GROUPED.fullmatch(cell)}
    if "," in marks or (not marks and separator == ";"):
        return ","
    return "."


def read_number(cell: str, mark: str, where: str) -> float:
    require(NUMBER.fullmatch(cell), f"{where}: {cell[:40]!r} is not a number")
    is_plain = re.findall("[.,]", cell) in ([], [mark])
    require(is_plain, f"{where}: {cell} is ambiguous: use one decimal mark throughout, and no thousands separator")
    value = float(cell.replace(",", ".").replace("∞", "inf"))
    require(abs(value) < 1e15, f"{where}: {cell} is not a finite number below 1e15")
    return value


def read_payoffs(path: Path) -> np.ndarray:
    rows, separator = read_cells(path)
    rows = strip_labels(path, rows, separator)
    first = min(rows)
    width = len(rows[first])
    every = [cell for cells in rows.values() for cell in cells]
    mark = decimal_mark(every, separator)
    payoffs: list[list[float]] = []
    for number, cells in rows.items():
        where = f"{path}, line {number}"
        too_many = len(payoffs) == MAX_ACTIONS or len(cells) > MAX_ACTIONS
        require(not too_many, f"{where}: more than {MAX_ACTIONS} actions for a player")
        payoffs.append([read_number(cell, mark, where) for cell in cells])
        require(len(cells) == width > 0, f"{where} has {len(cells)} payoffs, but line {first} has {width}")

    # If both players' halves hold the same numbers, as in a common-payoff or symmetric game, they may well be pairs.
    before_commas = sorted(cell.partition(",")[0] for cell in every)
    after_commas = sorted(cell.partition(",")[2] for cell in every)
    question = f"is {every[0]} a pair? Give one number a cell, with a point"
    require(before_commas != after_commas, f"{path}, line {first}: {question}")
    starts = [number for number in rows if number - 1 not in rows and number + 1 in rows]
    require(len(starts) < 2, f"{path}, line {max(starts, default=0)}: is this a second matrix? Give one, with no gap")
    return np.array(payoffs)
