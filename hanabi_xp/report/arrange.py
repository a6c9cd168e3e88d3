"""Rename and reorder an evaluation's groups, without playing again."""

import copy
from collections.abc import Iterable, Sequence

from hanabi_xp.errors import Refusal, note
from hanabi_xp.evaluation.names import printable
from hanabi_xp.evaluation.schema import Group, Results
from hanabi_xp.report.style import require_maths
from hanabi_xp.report.tables import name_without


def pick(groups: Sequence[Group], wanted: str, flag: str) -> Group:
    """By its name, its row in the Table 1 that xp_eval wrote, or words that only its name has."""
    found = [group for group in groups if group["name"] == wanted]
    found = found or [group for row, group in enumerate(groups, 1) if str(row) == wanted]
    found = found or [group for group in groups if set(wanted.split()) <= set(group["name"].split())]
    if len(found) != 1:
        listed = "; ".join(f"{row}: {group['name']}" for row, group in enumerate(groups, 1))
        raise Refusal(f"{flag} {wanted!r} fits {len(found)} groups: give a number or a name from these.\n{listed}")
    return found[0]


def arranged(
    evaluations: Sequence[Results], order: Iterable[str], rename: Iterable[tuple[str, str]], math: bool = False
) -> list[Results]:
    """Copies, with the groups of `order` first. Renaming a script renames it in all its groups."""
    evaluations = copy.deepcopy(list(evaluations))
    every = [group for results in evaluations for group in results["groups"]]
    main = [group for group in every if not group["snapshot"]]
    names = {old: printable(new) for old, new in rename}
    first = [id(pick(main, wanted, "--order")) for wanted in order]
    scripts = {old: names.pop(old) for old in list(names) if any(group["script"] == old for group in every)}
    titles = {id(pick(main, old, "--rename")): new for old, new in names.items()}

    def place(group: Group) -> int:
        return first.index(id(group)) if id(group) in first else len(first)

    for old in names:
        before_ordering = pick(main, old, "--rename")
        after_ordering = pick(sorted(main, key=place), old, "--rename")
        if before_ordering is not after_ordering:
            both = f"{before_ordering['name']!r} before --order, and {after_ordering['name']!r} after it"
            raise Refusal(f"--rename {old} could mean two groups: that row is {both}. Give the name")
        if old.isdigit() and old != before_ordering["name"]:  # An earlier --order may have moved the rows on disk.
            note(f"--rename {old} is {before_ordering['name']}")
    for results in evaluations:
        series = {name_without(group): titles[id(group)] for group in results["groups"] if id(group) in titles}
        for group in results["groups"]:
            before = group["name"]
            script = group["script"]
            title = series.get(name_without(group)) if group["snapshot"] else titles.get(id(group))
            if title:
                group["name"] = group["title"] = title
            elif script in scripts:
                group["name"] = scripts[script] + before.removeprefix(script)
            group["script"] = scripts.get(script, script)
            for index in group["policies"]:
                policy = results["policies"][index]
                policy["name"] = group["name"] + policy.get("name", before).removeprefix(before)
        if first:
            results["groups"].sort(key=place)
            results["ordered"] = True
        if math:
            results["math"] = True
            for group in results["groups"]:
                require_maths(group["name"])
    return list(evaluations)
