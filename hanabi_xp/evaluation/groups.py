"""Sort policies into groups: the seeds of one experiment."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from hanabi_xp.checkpoint import digest, root_seed
from hanabi_xp.errors import UserError, as_name, note
from hanabi_xp.evaluation.names import label, labels_of, script_of, short_names, stems_of
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.schema import Described, Group


def experiment(entry: Entry) -> str:
    """Equal for the seeds of one code and one setting. Each step of a run's snapshots is an experiment of its own."""
    if not entry.meta:
        return str(entry.path.resolve())
    code = None if "source" in entry.ignored else entry.lineage.name
    settings = sorted(label(name, value) for name, value in entry.settings.items())
    return digest([code, settings, entry.snapshot_step, entry.curve_only])


def without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    kept: dict[object, Entry] = {}
    for entry in entries:
        key = entry.player, (experiment(entry) if entry.curve_only else None)
        if kept.setdefault(key, entry).path != entry.path:
            note(f"{entry.path} is the same policy as {kept[key].path}, and counts once")
    return list(kept.values())


def ignoring(entries: Sequence[Entry], names: Iterable[str]) -> list[Entry]:
    """The entries without these settings, so that runs which differ only in them are one group."""
    known = {"source"} | {name for entry in entries for name in [*entry.meta.get("args", {}), *entry.settings]}
    wanted = sorted({as_name(name) for name in names})
    for name in set(wanted) - known:
        guesses = "".join(f": did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
        raise UserError(f"--ignore-setting {name} is no flag of any of these runs{guesses}")
    kept = []
    for entry in entries:
        values = entry.meta.get("args", {}) | entry.settings | {"source": entry.lineage.name[:6]}
        ignored = {name: values[name] for name in wanted if entry.meta and name in values}
        kept.append(replace(entry, ignored=ignored))
    return kept


def make_groups(entries: Sequence[Entry]) -> list[Group]:
    """The `groups` of results.json, as yet without scores."""
    members = defaultdict(list)
    runs = Counter[object]()
    for index, entry in enumerate(entries):
        run = experiment(entry), entry.seed, str(entry.ignored)
        runs[run] += 1  # A second run of one seed is not independent of the first, so it starts another group.
        members[experiment(entry), runs[run]].append(index)

    seeds = [[entries[index] for index in indices] for indices in members.values()]
    rows = labels_of([first for first, *_ in seeds])
    for (_, repeat), row in zip(members, rows, strict=True):
        if repeat > 1:
            row["repeat"] = f"#{repeat}"
    groups = []
    taken = Counter[str]()
    for indices, some, labels, name in zip(
        members.values(), seeds, rows, short_names(stems_of(seeds), rows), strict=True
    ):
        if some[0].snapshot_step is not None:
            name += f" step={some[0].snapshot_step}"
        taken[name] += 1
        if taken[name] > 1:  # as with two partner files of one name
            name += f" #{taken[name]}"
        groups.append(
            Group(
                name=name,
                policies=indices,
                script=script_of(some[0]),
                settings=some[0].settings,
                labels=labels,
                finished=all(entry.meta.get("finished", True) for entry in some),
                snapshot=some[0].curve_only,
                sources=sorted({entry.lineage.name for entry in some if entry.meta}),
                independent_seeds=len({root_seed(entry.meta) for entry in some}),
            )
        )
    return groups


def describe_policies(entries: Sequence[Entry], groups: Sequence[Group]) -> list[Described]:
    """The `policies` of results.json."""
    group_names = {index: group["name"] for group in groups for index in group["policies"]}
    partners = {group["policies"][0] for group in groups if group.get("partner")}
    policies = []
    for index, entry in enumerate(entries):
        own = entry.ignored | {"seed": entry.seed} if entry.meta and index not in partners else {}
        policies.append(
            Described(
                name=" ".join([group_names[index], *(label(name, value) for name, value in own.items())]),
                path=str(entry.path),
                args=entry.meta.get("args", {}),
                step=entry.meta.get("step", 0),
                finished=entry.meta.get("finished", True),
                source=entry.lineage.name if entry.meta else None,
            )
        )
    return policies
