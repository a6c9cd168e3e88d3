"""A square of scores, sized so that no label prints over another."""

import re
import string
from collections.abc import Sequence

import numpy as np
from matplotlib import rcParams
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage

from hanabi_xp.report.style import LINE, MATHS, fill, inches, scale

LARGEST = 30  # inches to a side


def wrapped(text: str, most_lines: int) -> str:
    for width in range(24, len(text)):
        if fill(text, width).count("\n") < most_lines:
            return fill(text, width)
    return text


def stacked(name: str, room: float, font: float) -> str | None:
    """The name in up to four lines of `room` inches, or None. It breaks at spaces, and if it must after an =."""
    formula = f"{MATHS.pattern}|" if rcParams["text.parse_math"] else ""
    for breaks in (" ", " ="):
        lines = [""]
        for piece in re.finditer(rf"(?:{formula}[^{breaks}])*[{breaks}]*", name):
            if lines[-1] and inches((lines[-1] + piece[0]).strip(), font) > room:
                lines.append("")
            lines[-1] += piece[0]
        text = "\n".join(line.strip() for line in lines if line.strip())
        if len(lines) <= 4 and inches(text, font) <= room:
            return text
    return None


def letter(index: int) -> str:
    """A to Z, then AA and so on."""
    rounds, last = divmod(index, 26)
    return (letter(rounds - 1) if rounds else "") + string.ascii_uppercase[last]


def paint(images: Sequence[AxesImage], limits: tuple[float, float] | None = None) -> None:
    """Put heatmaps on one colour scale, with numbers that show against it.

    By default it is the range of their scores, and at least one point wide, so that noise does not look like a pattern.
    """
    values = np.concatenate([np.ravel(np.asarray(image.get_array())) for image in images])
    top = max(values.max(), 1)
    low, high = limits or (min(values.min(), top - 1), top)
    for image in images:
        image.set_clim(low, high)
        for text, value in zip(image.axes.texts, np.ravel(np.asarray(image.get_array())), strict=False):
            brightness = np.dot(image.cmap(image.norm(value))[:3], [0.3, 0.59, 0.11])
            text.set_color("black" if brightness > 0.5 else "white")


class Layout:
    """`names` label bands of `sizes` rows, with `cell` inches to a row. `seeds` label the rows, if any."""

    def __init__(self, names: Sequence[str], sizes: Sequence[int], cell: float, seeds: Sequence[str] = ()) -> None:
        cell *= scale()
        self.line = LINE * scale()
        self.sizes = sizes
        self.seeds = seeds
        self.side = min(max(cell * sum(sizes), 3.5 * scale()), LARGEST)
        self.cell = self.side / sum(sizes)
        self.has_numbers = cell * sum(sizes) <= LARGEST
        self.font = rcParams["font.size"] * min(1, self.cell / self.line)
        bands = [self.cell * size for size in sizes]

        # Names stand upright under their columns. If one has no room there, letters stand for them all.
        below = [stacked(name, 0.93 * band, self.font) for name, band in zip(names, bands, strict=True)]
        self.column_names = [name or "" for name in below]
        if None in below:
            self.column_names = [letter(index) for index in range(len(names))]
            names = [f"{short}: {name}" for short, name in zip(self.column_names, names, strict=True)]
        self.names = [
            wrapped(name, max(int(0.9 * band / self.line), 1)) for name, band in zip(names, bands, strict=True)
        ]

        self.seed_width = max((inches(seed, self.font) for seed in seeds), default=0)
        left = max(inches(name, self.font) for name in self.names)
        bottom = self.line * max(name.count("\n") + 1 for name in self.column_names)
        square = self.side + self.seed_width
        self.size = square + left + 1.7 * scale(), square + bottom + 1.2 * scale()

    def label(self, axis: Axis, edges: np.ndarray, names: Sequence[str], seed_angle: int, room: float) -> None:
        """The seeds stand next to the axis, in `room` inches, and the names beyond them."""
        axis.remove_overlapping_locs = False
        axis.set_ticks((edges[1:] + edges[:-1]) / 2, names, size=self.font)
        axis.set_ticks(range(len(self.seeds)), self.seeds, minor=True, rotation=seed_angle, size=self.font)
        axis.set_tick_params(length=0, pad=9 * scale() + 72 * room)

    def draw(self, panel: Figure | SubFigure, values: np.ndarray, texts: np.ndarray, title: str, bar: str) -> None:
        axes = panel.subplots()
        edges = np.cumsum([0, *self.sizes]) - 0.5
        image = axes.imshow(values)
        axes.grid(False, which="both")
        if self.has_numbers:
            for row, column in np.ndindex(values.shape):
                axes.text(column, row, texts[row][column], ha="center", va="center", size=8 * scale())
        paint([image])
        for edge in edges[1:-1]:
            axes.axhline(edge, color="white", linewidth=1.5)
            axes.axvline(edge, color="white", linewidth=1.5)
        seeds_are_wide = self.seed_width > 0.85 * self.cell
        seed_height = self.line if self.seeds else 0
        room_below = self.seed_width if seeds_are_wide else seed_height
        self.label(axes.xaxis, edges, self.column_names, 90 if seeds_are_wide else 0, room_below)
        self.label(axes.yaxis, edges, self.names, 0, self.seed_width)
        note = ", by seed" if any(self.seeds) else ""
        axes.set(xlabel=f"second seat{note}", ylabel=f"first seat{note}")
        axes.set_title(fill(title, int(11 * self.side / scale())))
        panel.colorbar(image, cax=axes.inset_axes((1 + 0.15 / self.side, 0, 0.15 / self.side, 1)), label=bar)
