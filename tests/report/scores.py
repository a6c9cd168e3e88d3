"""Results that are made up."""

from itertools import product
from pathlib import Path

import numpy as np

from hanabi_xp.evaluation.groups import make_groups
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.stats import summarise


def played(score, count, blocks=(0, 0)):
    pairs = product(range(count), repeat=2)
    return {
        seats: dict(mean=score(*seats), blocks=score(*seats) + np.array(blocks), perfect=0, bombed=0) for seats in pairs
    }


def made_up(script, coefs, seeds):
    settings = [{"ent_coef": x, "gae_lambda": 0.9} for x in coefs]
    metas = [dict(script=script, settings=one, args={"seed": seed}) for one in settings for seed in range(seeds)]
    scores = played(lambda a, b: 24.0 if a == b else (3 * a + b) % 23, len(metas))
    groups = [
        group | summarise(group["policies"], 2, scores) for group in make_groups([Entry(Path(), x) for x in metas])
    ]
    game = dict(num_players=2, num_colors=5, cards_per_rank=[3, 2, 2, 2, 1])
    seatings = [{"seats": seats, "mean": result["mean"]} for seats, result in scores.items()]
    return dict(format=1, num_games=5000, game=game, policies=metas, seatings=seatings, groups=groups)
