"""Which code trained a policy. Only its text counts: what a file says of its own hash or lineage is never believed."""

import json
from pathlib import Path
from typing import NamedTuple

from hanabi_xp.training.code import Code

# For each trainer, its lineages from the oldest. A lineage lists the hashes of releases that train and play alike,
# and the first in its list is its name.
SEALS = Path(__file__).with_name("seals.json")


class Lineage(NamedTuple):
    name: str  # for code that is no release, its hash
    trainer: str | None  # the trainer that it is a release of; None for any other code
    has_ended: bool = False  # whether that trainer has begun another since


def trainers() -> dict[str, list[list[str]]]:
    return json.loads(SEALS.read_bytes())


def lineage_of(code: Code) -> Lineage:
    own = code.hash
    for trainer, lineages in trainers().items():
        for releases in lineages:
            if own in releases:
                return Lineage(releases[0], trainer, releases is not lineages[-1])
    return Lineage(own, None)
