"""For seatings that are too many to play: samples of them, and the limit."""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import permutations, product

from hanabi_xp.errors import UserError, require
from hanabi_xp.evaluation.schema import Seats

MAX_SEATINGS = 1_000_000


def balanced_sample(members: Sequence[int], players: int, limit: int, seed: int) -> list[Seats]:
    """At most `limit` seatings of different seeds, with each seed equally often in each seat.

    Stand the seeds in a circle. Moving all of a seating's seeds one place on gives another, so the seatings fall into
    rounds of one seating to a seed. The sample is of whole rounds.
    """
    count = len(members)
    rng = random.Random(seed)
    require(limit >= count, f"--max-seatings must be at least {count}, to seat each of a group's seeds in each seat")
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


def require_few_enough(
    groups: Sequence[Sequence[int]], pool: int, players: int, max_seatings: int | None, max_mixed: int
) -> None:
    """Before they are listed. `pool` is the number of policies that meet across groups."""
    count = sum(min(math.perm(len(seeds), players), max_seatings or math.inf) for seeds in groups)
    count += pool**2 if players == 2 else min(max_mixed, pool**players)
    if count > MAX_SEATINGS:
        way_out = "--within-groups" if players == 2 else "a lower --max-mixed"
        raise UserError(f"about {count:,} seatings is over {MAX_SEATINGS:,}: give --max-seatings or {way_out}")
