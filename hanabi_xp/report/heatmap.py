"""A square of scores, sized so that no label prints over another."""

import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage

from hanabi_xp.report.style import LINE, inches

LARGEST = 30  # inches to a side


def wrapped(text: str, most_lines: int) -> str:
    lines = (textwrap.wrap(text, width) for width in itertools.count(24))
    return "\n".join(next(some for some in lines if len(some) <= most_lines))


def paint(images: Sequence[AxesImage], limits: tuple[float, float] | None = None) -> None:
    """Put heatmaps on one colour scale, by default that of their scores, with numbers that show against it."""
    values = np.concatenate([np.ravel(np.asarray(image.get_array())) for image in images])
    low, high = limits or (values.min(), values.max() if np.ptp(values) else values.max() + 1)
    for image in images:
        image.set_clim(low, high)
        for text, value in zip(image.axes.texts, np.ravel(np.asarray(image.get_array())), strict=False):
            text.set_color("black" if value - low > 0.55 * (high - low) else "white")


class Layout:
    """`names` label bands of `sizes` rows, with `cell` inches to a row. `seeds` label the rows, if any."""

    def __init__(self, names: Sequence[str], sizes: Sequence[int], cell: float, seeds: Sequence[str] = ()) -> None:
        self.sizes = sizes
        self.seeds = seeds
        self.side = min(max(cell * sum(sizes), 3.5), LARGEST)
        self.cell = self.side / sum(sizes)
        self.has_numbers = cell * sum(sizes) <= LARGEST
        self.font = 9 * min(1, self.cell / LINE)
        bands = [self.cell * size for size in sizes]
        self.names = [wrapped(name, max(int(0.9 * band / LINE), 1)) for name, band in zip(names, bands, strict=True)]
        widths = [inches(name, self.font) for name in self.names]
        self.turned = any(width > 0.85 * band for width, band in zip(widths, bands, strict=True))
        self.seed_width = max((inches(seed, self.font) for seed in seeds), default=0)
        below = max(widths) if self.turned else LINE * max(name.count("\n") + 1 for name in self.names)
        self.size = self.side + max(widths) + self.seed_width + 1.7, self.side + below + self.seed_width + 1.2

    def label(self, axis: Axis, edges: np.ndarray, name_angle: int, seed_angle: int, room: float) -> None:
        """The seeds stand next to the axis, in `room` inches, and the names beyond them."""
        axis.remove_overlapping_locs = False
        axis.set_ticks((edges[1:] + edges[:-1]) / 2, self.names, rotation=name_angle, size=self.font)
        axis.set_ticks(range(len(self.seeds)), self.seeds, minor=True, rotation=seed_angle, size=self.font)
        axis.set_tick_params(length=0, pad=9 + 72 * room)

    def draw(self, panel: Figure | SubFigure, values: np.ndarray, texts: np.ndarray, title: str, bar: str) -> None:
        axes = panel.subplots()
        edges = np.cumsum([0, *self.sizes]) - 0.5
        image = axes.imshow(values)
        if self.has_numbers:
            for row, column in np.ndindex(values.shape):
                axes.text(column, row, texts[row][column], ha="center", va="center", size=8)
        paint([image])
        for edge in edges[1:-1]:
            axes.axhline(edge, color="white", linewidth=1.5)
            axes.axvline(edge, color="white", linewidth=1.5)
        seeds_are_wide = self.seed_width > 0.85 * self.cell
        seed_height = LINE if self.seeds else 0
        room_below = self.seed_width if seeds_are_wide else seed_height
        self.label(axes.xaxis, edges, 90 if self.turned else 0, 90 if seeds_are_wide else 0, room_below)
        self.label(axes.yaxis, edges, 0, 0, self.seed_width)
        note = ", by seed" if any(self.seeds) else ""
        axes.set(xlabel=f"second seat{note}", ylabel=f"first seat{note}")
        axes.set_title(textwrap.fill(title, int(11 * self.side)))
        panel.colorbar(image, cax=axes.inset_axes((1 + 0.15 / self.side, 0, 0.15 / self.side, 1)), label=bar)
