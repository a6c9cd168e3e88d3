"""`make seal` marks the trainers, as they now are, as a release that shares its runs with all earlier releases."""

import json

from hanabi_xp.checkpoint import write_json
from hanabi_xp.training.identity import SEALS, hash_of
from tests.helpers import EVERY_TRAINER, ROOT

if __name__ == "__main__":
    seals = json.loads(SEALS.read_bytes())
    for name in EVERY_TRAINER:
        seal = hash_of((ROOT / f"{name}.py").read_text(encoding="utf-8"))
        if seal not in seals.setdefault(name, []):
            seals[name].append(seal)
    write_json(SEALS, seals)
