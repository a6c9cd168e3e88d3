"""An evaluation as `import hanabi_xp` offers it: to read, to arrange, to save and to draw."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hanabi_xp.errors import PathLike, UserError, as_path, listed, users_files
from hanabi_xp.evaluation import schema
from hanabi_xp.report import output
from hanabi_xp.report.arrange import arranged
from hanabi_xp.report.figures import FIGURES, Look, draw, draw_against


@dataclass(repr=False)
class Results:
    """An evaluation. `data` is results.json, whole."""

    data: schema.Evaluation

    @property
    def policies(self) -> list[schema.Described]:
        return self.data["policies"]

    @property
    def seatings(self) -> list[schema.SeatingScore]:
        return self.data["seatings"]

    @property
    def groups(self) -> list[schema.Group]:
        return self.data["groups"]

    @property
    def against(self) -> list[schema.Against]:
        """Empty unless it was played with `against`."""
        return self.data.get("against", [])

    @property
    def differences(self) -> list[schema.Differences]:
        """Empty unless there is a `baseline`."""
        return self.data.get("differences", [])

    @property
    def matrix(self) -> np.ndarray:
        """Mean scores, [first seat, second seat], in the order of `policies`. NaN where a pair did not meet."""
        if (players := self.data["game"]["num_players"]) != 2:
            raise UserError(f"a matrix needs two players, and this game has {players}: use .seatings")
        matrix = np.full((len(self.policies),) * 2, np.nan)
        for seating in self.seatings:
            matrix[tuple(seating["seats"])] = seating["mean"]
        return matrix

    @users_files()
    def arrange(
        self,
        order: Iterable[str | int] = (),
        rename: Mapping[str, str] | None = None,
        *,
        math: bool = False,
        baseline: str | int | None = None,
    ) -> Results:
        """A copy with its groups as xp_plot's --order, --rename, --math and --baseline would have them."""
        if not isinstance(rename, Mapping | None):
            raise UserError(f"rename must be a dict from old names to new ones, not {rename!r}")
        names = [(str(old), str(new)) for old, new in (rename or {}).items()]
        first = [str(group) for group in listed(order)]
        (data,) = arranged([self.data], first, names, math, None if baseline is None else str(baseline))
        return Results(data)

    @users_files()
    def save(self, out: PathLike) -> None:
        """Write what xp_eval does: results.json, the tables and the figures."""
        output.save(self.data, as_path(out))

    def __repr__(self) -> str:
        return output.as_report(self.data)


def as_range(value: object) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        low, high = map(float, listed(value))
    except (TypeError, ValueError):
        raise UserError(f"color_range must be two scores, a low and a high, not {value!r}") from None
    return low, high


@users_files()
def load_results(path: PathLike) -> Results:
    """From a results.json, or its folder."""
    with schema.reading(as_path(path)) as data:
        output.as_report(data)  # reads the groups, so a file that is not whole is refused here
        return Results(data | {"policies": list(data["policies"]), "seatings": list(data["seatings"])})


@users_files()
def plot(
    results: Results,
    name: str = "matrix",
    *,
    title: str | None = None,
    color_range: tuple[float, float] | None = None,
    x: str | None = None,
    math: bool = False,
    style: Any = None,
) -> Figure:
    """One of xp_eval's figures: matrix, blocks, entropy, steps or against. With `x`, SP and XP against a setting."""
    if not isinstance(results, Results):
        raise UserError(f"plot needs what cross_play or load_results returns, not a {type(results).__name__}")
    if not isinstance(name, str) or name not in FIGURES:
        raise UserError(f"there is no figure {name!r}: choose from {', '.join(FIGURES)}")
    look = Look(None if title is None else str(title), as_range(color_range), math, listed(style))
    if x is not None:
        return draw_against(results.data, str(x), look)
    return draw(results.data, [name], look)[name]
