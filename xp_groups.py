"""Sort policies into groups of seeds, name them, and decide who plays with whom."""

import math
import random
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import permutations, product
from typing import Any

from xp_policy import Entry, digest


def experiment(entry: Entry) -> str:
    """Equal for the seeds of one setting. Each step of a run's snapshots is an experiment of its own."""
    if not entry.meta:
        return str(entry.path.resolve())
    step = entry.meta["step"] if entry.path.resolve().parent.name == "snapshots" else None
    return digest([entry.meta["script"], entry.meta["settings"], step, entry.curve_only])


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    kept: dict[Any, Entry] = {}
    for entry in entries:
        key = entry.weights or entry.path.resolve(), experiment(entry) if entry.curve_only else None
        if kept.setdefault(key, entry) is not entry:
            print(f"note: {entry.path} is the same policy as {kept[key].path}, and counts once", file=sys.stderr)
    return list(kept.values())


def printable(name: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def make_groups(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The `groups` of results.json, as yet without scores. A name has the settings that tell the groups apart."""
    members: dict[Any, list[int]] = {}
    seen: Counter[Any] = Counter()
    for index, entry in enumerate(entries):
        seed = experiment(entry), entry.meta.get("args", {}).get("seed")
        seen[seed] += 1  # A second run of one seed is not independent of the first, so it starts another group.
        members.setdefault((experiment(entry), seen[seed]), []).append(index)

    values = {(name, str(x)) for entry in entries for name, x in entry.meta.get("settings", {}).items()}
    shown = {name for name, count in Counter(name for name, _ in values).items() if count > 1} | {"ent_coef"}
    groups = []
    for indices in members.values():
        entry, metas = entries[indices[0]], [entries[index].meta for index in indices]
        settings, script = entry.meta.get("settings", {}), printable(entry.meta.get("script", entry.path.stem))
        labels = {name: printable(f"{name}={x}") for name, x in settings.items() if name in shown}
        name = " ".join([script, *labels.values()])
        if entry.meta and entry.path.resolve().parent.name == "snapshots":
            name += f" step={entry.meta['step']}"
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        if len({meta.get("source_hash") for meta in metas}) > 1:
            print(f"note: the seeds of {name} were trained by different versions of {script}.py", file=sys.stderr)
        group = dict(name=name, policies=indices, script=script, settings=settings, labels=labels)
        groups.append(
            group | dict(finished=all(meta.get("finished", True) for meta in metas), snapshot=entry.curve_only)
        )
    return groups


def describe_policies(entries: Sequence[Entry], groups: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The `policies` of results.json."""
    group_names, described = {index: group["name"] for group in groups for index in group["policies"]}, []
    for index, entry in enumerate(entries):
        meta: dict[str, Any] = {"args": {}, "step": 0, "finished": True} | entry.meta
        name = group_names[index] + (f" seed={meta['args'].get('seed')}" if entry.meta else "")
        described.append({"name": name, "path": str(entry.path)} | {k: meta[k] for k in ("args", "step", "finished")})
    return described


def mixed_tables(pool: Sequence[int], players: int, known: set[tuple[int, ...]], limit: int) -> list[tuple[int, ...]]:
    """Tables from the pool beyond those known: all of them, or a fixed uniform sample of `limit`.

    No policy sits twice, unless there are fewer policies than seats.
    """
    enough, rng = len(pool) >= players, random.Random(0)
    total = math.perm(len(pool), players) if enough else len(pool) ** players
    if total <= 2 * (limit + len(known)):
        every: Iterable[tuple[int, ...]] = permutations(pool, players) if enough else product(pool, repeat=players)
        tables = [seats for seats in every if seats not in known]
        return sorted(rng.sample(tables, min(limit, len(tables))))
    drawn: set[tuple[int, ...]] = set()
    while len(drawn) < limit:
        seats = tuple(rng.sample(pool, players) if enough else rng.choices(pool, k=players))
        drawn |= {seats} - known
    return sorted(drawn)


def make_seatings(
    groups: Sequence[dict[str, Any]], players: int, max_mixed: int, within_groups: bool = False
) -> list[tuple[int, ...]]:
    seatings = {(index,) * players for group in groups for index in group["policies"]}
    seatings |= {seats for group in groups for seats in permutations(group["policies"], players)}
    if within_groups:
        return sorted(seatings)
    pool = sorted(index for group in groups if not group["snapshot"] for index in group["policies"])
    across = product(pool, repeat=2) if players == 2 else mixed_tables(pool, players, seatings, max_mixed)
    return sorted(seatings.union(across))
