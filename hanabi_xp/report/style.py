"""What the figures have in common."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}
LINE = 0.17  # inches to a line of text


def inches(text: str, size: float = 9) -> float:
    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def add_legend(figure: Figure, entries: Sequence[tuple[Line2D, str]]) -> None:
    """Below the axes, in a figure made taller for it."""
    # Matplotlib hides a label that begins with an underscore, so a space goes first.
    labels = [textwrap.fill(f" {label}", 80) for _, label in entries]
    width, height = figure.get_size_inches()
    columns = max(int(width / (max(map(inches, labels)) + 0.7)), 1)
    rows = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(width, height + 1.15 * LINE * rows)
    figure.legend([line for line, _ in entries], labels, loc="outside lower center", ncols=columns, frameon=False)


def save(figure: Figure, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130, bbox_inches="tight")
    return path
