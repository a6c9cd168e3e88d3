"""`make seal` marks the trainers, as they now are, as a release that shares its runs with the release before.

`make seal FLAGS=ppo_cards` begins a new lineage of that trainer instead, for a change to how it trains or plays.
"""

import json
import sys

from hanabi_xp.checkpoint import write_json
from hanabi_xp.training.lineage import SEALS, hash_of, lineage_of
from tests.helpers import EVERY_TRAINER, ROOT

if __name__ == "__main__":
    seals = json.loads(SEALS.read_bytes())
    for name in EVERY_TRAINER:
        source = (ROOT / f"{name}.py").read_text(encoding="utf-8")
        if not lineage_of(source).trainer:
            if name in sys.argv[1:]:
                seals[name].append([])
            seals[name][-1].append(hash_of(source))
    write_json(SEALS, seals)
