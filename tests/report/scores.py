"""Results that are made up."""

from itertools import permutations, product
from pathlib import Path

import numpy as np

from hanabi_xp.evaluation.groups import describe_policies, make_groups
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.stats import summarise


def played(score, count, blocks=(0, 0)):
    pairs = product(range(count), repeat=2)
    return {
        seats: dict(mean=score(*seats), blocks=score(*seats) + np.array(blocks), perfect=0, bombed=0, sem=0.25)
        for seats in pairs
    }


def summary_of(scores, members):
    return summarise(members, scores, list(permutations(members, 2)), perfect=25)


def made_up(script, coefs, seeds, lambdas=(0.9,)):
    settings = [{"ent_coef": x, "gae_lambda": lam} for x in coefs for lam in lambdas]
    metas = [dict(script=script, settings=one, args={"seed": seed}) for one in settings for seed in range(seeds)]
    entries = [Entry(Path(), meta) for meta in metas]
    scores = played(lambda a, b: 24.0 if a == b else (3 * a + b) % 23, len(metas))
    groups = [group | summary_of(scores, group["policies"]) for group in make_groups(entries)]
    game = dict(num_players=2, num_colors=5, cards_per_rank=[3, 2, 2, 2, 1])
    seatings = [{"seats": seats, "mean": result["mean"]} for seats, result in scores.items()]
    policies = describe_policies(entries, groups)
    return dict(format=1, num_games=5000, game=game, policies=policies, seatings=seatings, groups=groups)
