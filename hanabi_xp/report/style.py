"""What the figures have in common."""

import contextlib
import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib import rcParams
from matplotlib.cbook import is_math_text
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from hanabi_xp.errors import UserError

STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}
STYLE |= {"figure.figsize": [6.5, 3.9], "savefig.dpi": 130, "savefig.bbox": "tight"}
LINE = 0.17  # inches to a line of text, at our own size of font
MATHS = re.compile(r"(\$[^$]+\$)")


class Picture(Figure):
    """A figure that a notebook shows even if pyplot has never been used there."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100, bbox_inches="tight")
        return picture.getvalue()


@contextlib.contextmanager
def styled(styles: Sequence[Any] = (), math: bool = False) -> Iterator[None]:
    """Our style, and over it the user's. Text is never given to LaTeX, which most of our names would break."""
    with matplotlib.rc_context(STYLE):
        for style in styles:
            try:
                matplotlib.style.use(style)
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                raise UserError(f"--style {style} is neither one of matplotlib's styles nor a style file") from None
        rcParams.update({"text.parse_math": math, "text.usetex": False})
        yield


def scale() -> float:
    """How much larger the style's font is than ours."""
    return rcParams["font.size"] / STYLE["font.size"]


def inches(text: str, size: float = 9) -> float:
    font = FontProperties(size=size)
    widths = []
    for line in text.split("\n"):
        is_math = rcParams["text.parse_math"] and is_math_text(line)
        width, _, _ = text_to_path.get_text_width_height_descent(line, font, is_math)
        widths.append(width)
    return max(widths) / 72


def require_maths(text: str) -> None:
    """That matplotlib can set the text, when its dollar signs mark maths."""
    if text.count("$") % 2:
        raise UserError(f"--math: {text!r} has a $ that is not closed")
    try:
        with styled(math=True):
            inches(text)
    except ValueError as error:
        raise UserError(f"--math cannot set {text!r}: {str(error).strip().splitlines()[-1]}") from None


def fill(text: str, width: int) -> str:
    """Like textwrap.fill, but a formula stays on one line."""
    if not rcParams["text.parse_math"]:
        return textwrap.fill(text, width)
    unbreakable = MATHS.sub(lambda formula: formula[0].replace(" ", "\0"), text)
    return textwrap.fill(unbreakable, width, break_long_words=False, break_on_hyphens=False).replace("\0", " ")


def ink(number: int) -> tuple[str, int]:
    """A line's colour, and how often the style's colours were used up before it."""
    colors = rcParams["axes.prop_cycle"].by_key().get("color", ["k"])
    distinct = list(dict.fromkeys(map(to_hex, colors)))
    return distinct[number % len(distinct)], number // len(distinct)


def marker(number: int) -> Any:
    """There is no end to them: past these, stars with ever more points."""
    return "os^DvPX<>"[number] if number < 9 else (number - 5, 1, 0)


def add_legend(figure: Figure, entries: Sequence[tuple[Line2D, str]], title: str = "") -> None:
    """Below the axes, in a figure made taller for it."""
    width, height = figure.get_size_inches()
    letters = int(12 * width / scale())  # that fit in a line
    # Matplotlib hides a label that begins with an underscore, so a space goes first.
    labels = [fill(f" {label}", min(letters, 80)) for _, label in entries]
    title = fill(title, letters)
    columns = max(int(width / scale() / (max(map(inches, labels)) + 0.7)), 1)
    rows = math.ceil(len(labels) / columns) * max(label.count("\n") + 1 for label in labels) + len(title.splitlines())
    figure.set_size_inches(width, height + 1.15 * LINE * scale() * rows)
    lines = [line for line, _ in entries]
    figure.legend(lines, labels, title=title or None, loc="outside lower center", ncols=columns, frameon=False)
