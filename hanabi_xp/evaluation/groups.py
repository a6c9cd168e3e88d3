"""Sort policies into groups of seeds, name them, and decide who plays with whom."""

import difflib
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import permutations, product

from hanabi_xp.checkpoint import Meta, digest, lineage, root_seed
from hanabi_xp.errors import Refusal, as_name, note
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.schema import Described, Group, Seats

MAX_SEATINGS = 1_000_000


def experiment(entry: Entry) -> str:
    """Equal for the seeds of one setting. Each step of a run's snapshots is an experiment of its own."""
    if not entry.meta:
        return str(entry.path.resolve())
    step = entry.meta["step"] if entry.path.resolve().parent.name == "snapshots" else None
    return digest([entry.meta["script"], entry.meta["settings"], step, entry.curve_only])


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    kept: dict[object, Entry] = {}
    for entry in entries:
        policy = entry.weights or entry.path.resolve()
        key = policy, (experiment(entry) if entry.curve_only else None)
        if kept.setdefault(key, entry) is not entry:
            note(f"{entry.path} is the same policy as {kept[key].path}, and counts once")
    return list(kept.values())


def ignoring(entries: Sequence[Entry], names: Iterable[str]) -> list[Entry]:
    """The entries without these settings, so that runs which differ only in them are one group."""
    known = {name for entry in entries for name in [*entry.meta.get("args", {}), *entry.meta.get("settings", {})]}
    wanted = {as_name(name) for name in names}
    kept = []
    if unknown := wanted - known:
        close = difflib.get_close_matches(min(unknown), known, 1)
        guess = f": did you mean {close[0]}?" if close else ""
        raise Refusal(f"--ignore-setting {min(unknown)} is no flag of any of these runs{guess}")
    for entry in entries:
        settings = entry.meta.get("settings", {})
        if ignored := dict[str, object]((name, x) for name, x in settings.items() if name in wanted):
            rest = {name: x for name, x in settings.items() if name not in wanted}
            entry = replace(entry, meta=entry.meta | Meta(settings=rest), ignored=ignored)
        kept.append(entry)
    return kept


def printable(name: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def exp_name(entry: Entry) -> str:
    return str(entry.meta.get("args", {}).get("exp_name"))


def pools(entries: Sequence[Entry]) -> list[list[int]]:
    """The seeds of each experiment. Another --exp-name is another experiment, unless it has the same source."""
    sources = defaultdict(set)
    for entry in entries:
        sources[experiment(entry), exp_name(entry)].add(lineage(entry.meta))
    members = defaultdict(list)
    seen = Counter[object]()
    for index, entry in enumerate(entries):
        pool = experiment(entry), frozenset(sources[experiment(entry), exp_name(entry)])
        seed = pool, entry.meta.get("args", {}).get("seed"), str(entry.ignored)
        seen[seed] += 1  # A second run of one seed is not independent of the first, so it starts another group.
        members[pool, seen[seed]].append(index)
    return list(members.values())


def telling_settings(entries: Sequence[Entry]) -> set[str]:
    """Those with several values, or that only some runs of a script have: a later flag at its default is absent."""
    runs = [(entry.meta["script"], entry.meta["settings"]) for entry in entries if entry.meta]
    values = {(name, str(x)) for _, settings in runs for name, x in settings.items()}
    names = {(script, frozenset(settings)) for script, settings in runs}
    telling = {name for name, count in Counter(name for name, _ in values).items() if count > 1}
    for (script, some), (other_script, others) in permutations(names, 2):
        if script == other_script:
            telling |= others - some
    return telling | {"ent_coef"}


def make_groups(entries: Sequence[Entry]) -> list[Group]:
    """The `groups` of results.json, as yet without scores. A name has the settings that tell the groups apart."""
    shown = telling_settings(entries)
    members = pools(entries)
    groups = []
    seen = Counter[str]()
    firsts = [entries[indices[0]] for indices in members]
    names = Counter(key for key, _ in {(experiment(entry), exp_name(entry)) for entry in firsts})
    for entry, indices in zip(firsts, members, strict=True):
        metas = [entries[index].meta for index in indices]
        settings = entry.meta.get("settings", {})
        script = printable(entry.meta.get("script", entry.path.stem))
        labels = {name: printable(f"{name}={x}") for name, x in settings.items() if name in shown}
        if names[experiment(entry)] > 1:
            labels["exp_name"] = printable(f"exp_name={exp_name(entry)}")
        name = " ".join([script, *labels.values()])
        if entry.meta and entry.path.resolve().parent.name == "snapshots":
            name += f" step={entry.meta['step']}"
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        sources = sorted({lineage(meta) for meta in metas if meta})
        if len(sources) > 1:
            note(f"the seeds of {name} were trained by different versions of {script}.py")
        starts = [root_seed(meta) for meta in metas]
        if len(set(starts)) < len(starts) and not entry.curve_only:
            note(f"some runs of {name} share a seed or began from one policy, so its XP is not of independent seeds")
        groups.append(
            Group(
                name=name,
                policies=indices,
                script=script,
                settings=settings,
                labels=labels,
                finished=all(meta.get("finished", True) for meta in metas),
                snapshot=entry.curve_only,
                sources=sources,
            )
        )
    return groups


def describe_policies(entries: Sequence[Entry], groups: Sequence[Group]) -> list[Described]:
    """The `policies` of results.json."""
    group_names = {index: group["name"] for group in groups for index in group["policies"]}

    def own(entry: Entry) -> dict[str, object]:
        return entry.ignored | {"seed": entry.meta["args"].get("seed")} if entry.meta else {}

    return [
        Described(
            name=printable(" ".join([group_names[index], *(f"{name}={x}" for name, x in own(entry).items())])),
            path=str(entry.path),
            args=entry.meta.get("args", {}),
            step=entry.meta.get("step", 0),
            finished=entry.meta.get("finished", True),
            source=lineage(entry.meta) or None,
        )
        for index, entry in enumerate(entries)
    ]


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
        raise Refusal(f"--max-seatings must be at least {count}, to seat each of a group's {count} seeds in each seat")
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
        raise Refusal(f"about {count:,} seatings is over {MAX_SEATINGS:,}: give --max-seatings or {way_out}")
    seatings = {(index,) * players for group in groups for index in group["policies"]}
    seatings |= {seats for group in groups for seats in cross_tables(group["policies"], players, max_seatings, seed)}
    if players > 2:
        return sorted(seatings.union(mixed_tables(pool, players, seatings, max_mixed)))
    home = {index: number for number, group in enumerate(groups) for index in group["policies"]}
    return sorted(seatings | {(one, other) for one, other in product(pool, repeat=2) if home[one] != home[other]})
