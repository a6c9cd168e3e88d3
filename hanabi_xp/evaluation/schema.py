"""The shape of results.json (docs/evaluate.md), and reading it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from hanabi_xp.checkpoint import FORMAT, GameSize
from hanabi_xp.errors import UserError, because

Seats = tuple[int, ...]  # who sits in each seat, as indices of the policies


class Score(TypedDict):
    mean: float
    sem: float
    perfect: float
    bombed: float


class Played(Score):
    blocks: list[float]  # the mean of each block of deals


class SeatingScore(Score):
    seats: list[int]


class Disjoint(TypedDict):
    """The paper's later estimate of XP, from teams that share no seed."""

    mean: float
    sem: float
    n: int


class Summary(TypedDict, total=False):
    mean: float
    perfect: float
    bombed: float
    std: float
    n: int
    sem: float  # over the games, where the summary is of one seating
    worst: float  # seating
    best: float
    ci95: list[float] | None
    sampled_from: int  # how many seatings there are, if only `n` of them were played
    disjoint: Disjoint | None


class Summaries(TypedDict, total=False):
    sp: Summary
    xp: Summary | None
    gap: Summary | None


class Group(Summaries):
    name: str
    policies: list[int]
    script: str
    settings: dict[str, Any]
    labels: dict[str, str]
    finished: bool
    snapshot: bool
    sources: NotRequired[list[str]]  # more than one: its seeds were trained by different code
    independent_seeds: int  # fewer than `policies` if some share a seed, or began from one policy
    partner: NotRequired[bool]  # one policy of --against
    title: NotRequired[str]  # the name that the user gave it


class WithPartner(TypedDict):
    policy: int
    mean: float
    sem: float
    sp: float  # the partner's own


class Against(TypedDict):
    name: str
    policies: list[int]
    mean: float
    ci95: list[float] | None
    ci95_over: str | None  # "deals", or "deals and seeds"
    worst: float  # seed
    best: float
    share: float | None  # of the partners' own mean score
    partners: list[WithPartner]


class Difference(TypedDict):
    mean: float  # a group's less the baseline's
    ci95: list[float] | None


class Differences(TypedDict, total=False):
    name: str
    baseline: str
    sp: Difference
    xp: Difference | None
    gap: Difference | None
    against: Difference  # in place of those three


class Described(TypedDict):
    name: str
    path: str
    args: dict[str, object]
    step: int
    finished: bool
    source: NotRequired[str | None]


class Evaluation(TypedDict):
    format: int
    num_games: int
    seed: int
    sample: bool
    game: GameSize
    policies: list[Described]
    seatings: list[SeatingScore]
    groups: list[Group]
    against: NotRequired[list[Against]]
    differences: NotRequired[list[Differences]]
    ordered: NotRequired[bool]  # The user has put the groups in order, so no table or figure sorts them.
    math: NotRequired[bool]  # The user has asked for $...$ in the names to be set as maths.


def as_rows(played: Mapping[Seats, Played]) -> list[SeatingScore]:
    return [
        SeatingScore(seats=list(seats), mean=x["mean"], sem=x["sem"], perfect=x["perfect"], bombed=x["bombed"])
        for seats, x in played.items()
    ]


def results_file(path: Path) -> Path:
    return path / "results.json" if path.is_dir() else path


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Evaluation]:
    """The results in a file or its folder. Whatever the block finds missing in them is blamed on the file."""
    path = results_file(path)
    try:
        results = json.loads(path.read_text(encoding="utf-8-sig"))
        if results["format"] > FORMAT:
            raise UserError(f"{path} has format {results['format']}, newer than this code's {FORMAT}: upgrade")
        yield results
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise because(f"{path} is not a whole results.json of xp_eval", error) from None
