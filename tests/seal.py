"""`make seal` marks the trainers, as they now are, as a release that shares its runs with the release before.

`make seal FLAGS=ppo_cards` begins a new lineage of that trainer instead, for a change to how it trains or plays.
"""

import json
import sys

from hanabi_xp.checkpoint import write_json
from hanabi_xp.training.code import Code
from hanabi_xp.training.lineage import SEALS, lineage_of
from tests.helpers import EVERY_TRAINER, ROOT

if __name__ == "__main__":
    seals = json.loads(SEALS.read_bytes())
    for name in EVERY_TRAINER:
        code = Code.read(ROOT / f"{name}.py")
        if not lineage_of(code).trainer:
            if name in sys.argv[1:]:
                seals[name].append([])
            seals[name][-1].append(code.hash)
    write_json(SEALS, seals)
