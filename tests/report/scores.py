"""Results that are made up."""

from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np

from hanabi_xp.evaluation.groups import describe_policies, make_groups
from hanabi_xp.evaluation.policy import Entry
from xp_eval import Args, cross_play, self_play, summarise


def played(score, count, blocks=(0, 0)):
    pairs = product(range(count), repeat=2)
    return {
        seats: dict(mean=score(*seats), blocks=score(*seats) + np.array(blocks), perfect=0, bombed=0, sem=0.25)
        for seats in pairs
    }


def summary_of(scores, members):
    return summarise(members, scores, list(permutations(members, 2)), perfect=25, independent=True)


def coverage(skill, fit, seeds, trials, players=2, max_seatings=None):
    """How often the intervals hold the true XP of 20 and the true gap of 0, where seeds' skill and pairs' fit vary."""
    rng = np.random.default_rng(0)
    hits = []
    for trial in range(trials):
        ability = rng.normal(0, skill, seeds)
        noise = rng.normal(0, fit, (seeds, seeds))
        together = cross_play(Args((), max_seatings=max_seatings, seed=trial), range(seeds), players)
        scores = {}
        for seats in [*together, *self_play(range(seeds), players)]:
            fits = [(noise[one, other] + noise[other, one]) / 2 for one, other in combinations(seats, 2)]
            score = 20 + ability[[*seats]].mean() + np.mean(fits)
            scores[seats] = dict(mean=score, blocks=[score] * 20, sem=0, perfect=0, bombed=0)
        summary = summarise(range(seeds), scores, together, perfect=25, independent=True)
        (xp_low, xp_high), (gap_low, gap_high) = summary["xp"]["ci95"], summary["gap"]["ci95"]
        hits.append([xp_low <= 20 <= xp_high, gap_low <= 0 <= gap_high])
    return np.mean(hits, 0)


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
