"""Read a payoff matrix in the forms that docs/toys.md names. Any other is refused, with its line."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from hanabi_xp.errors import require

MAX_ACTIONS = 32
NUMBER = re.compile(r"[+-]?(\.?\d[\d.,]*(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
NO_ACTION = re.compile(r"(.*[ _])?(total|sum|summe|mean|average|avg|payoff|reward|value|score)s?:?", re.IGNORECASE)

Rows = dict[int, list[str]]  # the cells of each line, by its number


def read_cells(path: Path) -> tuple[Rows, str]:
    """-> (the rows that are not empty, their separator). The last row shows which separator is used."""
    require(path.stat().st_size < 10**5, f"{path} is too large for a matrix of at most {MAX_ACTIONS} x {MAX_ACTIONS}")
    raw = path.read_bytes()
    text = raw.decode(json.detect_encoding(raw), "replace").replace("\N{MINUS SIGN}", "-")
    require("\0" not in text, f"{path} is not a text file: save it as CSV")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"')}
    require(lines, f"{path} holds no payoffs")
    separator = next((mark for mark in ";,\t" if mark in lines[max(lines)].strip()), " ")
    rows = {}
    for number, line in lines.items():
        if separator == " ":
            rows[number] = line.split()
        else:
            (cells,) = csv.reader([line.rstrip(f"{separator} ")], delimiter=separator)
            rows[number] = [cell.strip() for cell in cells]
    return rows, separator


def are_words(cells: list[str]) -> bool:
    return not any(NUMBER.fullmatch(cell) for cell in cells)


def counts_from(start: int, cells: list[str]) -> bool:
    return cells == [str(start + index) for index in range(len(cells))]


def without_labels(path: Path, rows: Rows) -> Rows:
    """The cells that should be payoffs. Where numbers might be labels, stop rather than guess."""
    heading: list[str] = []
    while len(rows) > 1:  # A title, and the columns' labels
        (number, top), (_, below), *_ = rows.items()
        has_corner = not top[0] and (counts_from(0, top[1:]) or counts_from(1, top[1:]))  # as pandas saves
        if not (are_words(top) or has_corner or (are_words(top[:1]) and are_words(below))):
            break
        heading = rows.pop(number)
        if len(top) > 1 and not are_words(below):
            require(not NO_ACTION.fullmatch(top[-1]), f"{path}, line {number}: is {top[-1]!r} an action? Give a matrix")

    where = f"{path}, line {min(rows)}"
    left = [cells[0] for cells in rows.values()]
    if are_words(left) or (heading[:1] == [""] and len(heading) == len(rows[max(rows)])):
        require(len(set(left) - {""}) == len(left) or not any(left), f"{where}: row labels repeat: give a matrix")
        require(not NO_ACTION.fullmatch(left[-1]), f"{path}, line {max(rows)}: is {left[-1]!r} an action? Remove it")
        rows = {number: cells[1:] for number, cells in rows.items()}
    elif len(rows[min(rows)]) == len(rows) + 1 and (heading or len(rows) > 2):
        is_numbered = counts_from(0, left) or counts_from(1, left)
        require(not is_numbered, f"{where}: is the first column payoffs or labels? Label the rows in words")

    top = rows[min(rows)]
    if len(heading) < max(len(top), 2) and len(rows) > 2:
        is_numbered = counts_from(0, top) or (counts_from(1, top) and len(rows) == len(top) + 1)
        require(not is_numbered, f"{where}: is this row payoffs or labels? Label the columns in words")
    return rows


def read_number(cell: str, mark: str, where: str) -> float:
    require(NUMBER.fullmatch(cell), f"{where}: {cell[:40]!r} is not a number")
    way_out = "write decimals with a point, or with a comma between semicolons, and no thousands separator"
    require(re.findall("[.,]", cell) in ([], [mark]), f"{where}: {cell} is ambiguous: {way_out}")
    value = float(cell.replace(",", "."))
    require(abs(value) < 1e15, f"{where}: {cell} is not a finite number below 1e15")
    return value


def read_payoffs(path: Path) -> np.ndarray:
    rows, separator = read_cells(path)
    has_named_rows = rows[max(rows)][0][:1].isalpha()
    rows = without_labels(path, rows)
    first = min(rows)
    width = len(rows[first])
    every = [cell for cells in rows.values() for cell in cells]
    has_points = any("." in cell and not re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", cell) for cell in every)
    mark = "," if separator == ";" and (not has_points or "," in "".join(every)) else "."
    payoffs: list[list[float]] = []
    for number, cells in rows.items():
        where = f"{path}, line {number}"
        has_room = len(payoffs) < MAX_ACTIONS and len(cells) <= MAX_ACTIONS
        require(has_room, f"{where}: more than {MAX_ACTIONS} actions for a player")
        require(cells, f"{where} has no payoffs")
        payoffs.append([read_number(cell, mark, where) for cell in cells])
        require(len(cells) == width, f"{where} has {len(cells)} payoffs, but line {first} has {width}")

    where = f"{path}, line {first}"
    # If both players' halves hold the same numbers, as in a common-payoff or symmetric game, they may well be pairs.
    before, _, after = map(sorted, zip(*(cell.partition(",") for cell in every), strict=True))
    require(before != after, f"{where}: is {every[0]} a pair? Give one number a cell, with a point")
    if width in (3, 4) and not has_named_rows:
        pairs = {(row[0], row[1]) for row in payoffs}
        firsts, seconds = (len(set(actions)) for actions in zip(*pairs, strict=True))
        is_a_list = min(firsts, seconds) > 1 and len(pairs) == len(payoffs) == firsts * seconds
        question = "is there a row for each pair of actions? Give a matrix, and label its rows in words"
        require(not is_a_list, f"{where}: {question}")
    starts = [number for number in rows if number - 1 not in rows and number + 1 in rows]
    require(len(starts) < 2, f"{path}, line {max(starts, default=0)}: is this a second matrix? Give one, with no gap")
    return np.array(payoffs)
