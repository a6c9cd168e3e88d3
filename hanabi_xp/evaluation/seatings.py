"""Decide who plays with whom."""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import permutations, product

from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.schema import Group, Seats

MAX_SEATINGS = 1_000_000


def cross_tables(members: Sequence[int], players: int, limit: int | None = None, seed: int = 0) -> list[Seats]:
    """Every seating of distinct seeds, or past `limit` a sample that has each seed equally often in each seat.

    Stand the seeds in a circle. Moving all of a seating's seeds one place on gives another, so the seatings fall into
    rounds of one seating to a seed. The sample is of whole rounds.
    """
    count = len(members)
    rng = random.Random(seed)
    if limit is None or math.perm(count, players) <= limit:
        return list(permutations(members, players))
    if limit < count:
        raise UserError(
            f"--max-seatings must be at least {count}, to seat each of a group's {count} seeds in each seat"
        )
    circle = rng.sample(members, count)
    rounds = set[Seats]()
    while len(rounds) < limit // count:
        rounds.add((0, *rng.sample(range(1, count), players - 1)))
    return sorted(tuple(circle[(start + x) % count] for x in places) for places in rounds for start in range(count))


def mixed_tables(pool: Sequence[int], players: int, known: set[Seats], limit: int) -> list[Seats]:
    """Seatings from the pool beyond those known: all of them, or a fixed uniform sample of `limit`.

    No policy sits twice, unless there are fewer policies than seats.
    """
    enough = len(pool) >= players
    rng = random.Random(0)
    total = math.perm(len(pool), players) if enough else len(pool) ** players
    if total <= 2 * (limit + len(known)):
        every: Iterable[Seats] = permutations(pool, players) if enough else product(pool, repeat=players)
        tables = [seats for seats in every if seats not in known]
        return sorted(rng.sample(tables, min(limit, len(tables))))
    drawn: set[Seats] = set()
    while len(drawn) < limit:
        seats = tuple(rng.sample(pool, players) if enough else rng.choices(pool, k=players))
        drawn |= {seats} - known
    return sorted(drawn)


def make_seatings(
    groups: Sequence[Group],
    players: int,
    max_mixed: int,
    within_groups: bool = False,
    max_seatings: int | None = None,
    seed: int = 0,
) -> list[Seats]:
    pool = [] if within_groups else sorted(i for group in groups if not group["snapshot"] for i in group["policies"])
    count = sum(min(math.perm(len(group["policies"]), players), max_seatings or math.inf) for group in groups)
    count += len(pool) ** 2 if players == 2 else min(max_mixed, len(pool) ** players)
    if count > MAX_SEATINGS:
        way_out = "--within-groups" if players == 2 else "a lower --max-mixed"
        raise UserError(f"about {count:,} seatings is over {MAX_SEATINGS:,}: give --max-seatings or {way_out}")
    seatings = {(index,) * players for group in groups for index in group["policies"]}
    seatings |= {seats for group in groups for seats in cross_tables(group["policies"], players, max_seatings, seed)}
    if players > 2:
        return sorted(seatings.union(mixed_tables(pool, players, seatings, max_mixed)))
    home = {index: number for number, group in enumerate(groups) for index in group["policies"]}
    return sorted(seatings | {(one, other) for one, other in product(pool, repeat=2) if home[one] != home[other]})
