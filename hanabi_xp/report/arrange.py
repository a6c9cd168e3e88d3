"""Rename and reorder an evaluation's groups, without playing again."""

import contextlib
import copy
from collections.abc import Iterable, Sequence

from hanabi_xp.errors import UserError, as_name, note, require
from hanabi_xp.evaluation.names import label, printable
from hanabi_xp.evaluation.schema import Described, Evaluation, Group
from hanabi_xp.report.differences import differences_from
from hanabi_xp.report.style import require_maths
from hanabi_xp.report.tables import against_rows, as_shown, final_groups, series_names


def words_of(policies: Sequence[Described], group: Group) -> set[str]:
    """Those of its name, its script, and each of its flags as name=value."""
    flags = policies[group["policies"][0]]["args"] | group["settings"]
    named = [*group["name"].split(), group["script"], *group["labels"].values()]
    return {*named, *(label(name, value) for name, value in flags.items() if name != "seed")}


def as_label(word: str) -> str:
    """So that --gae-lambda=0.90 is gae_lambda=0.9."""
    name, equals, value = word.partition("=")
    with contextlib.suppress(ValueError):
        return label(as_name(name), float(value))
    return f"{as_name(name)}={value}" if equals else word


def pick(groups: Sequence[Group], words: dict[int, set[str]], wanted: str, flag: str) -> Group:
    """By its name, its row in the Table 1 that xp_eval wrote, or words that only it has."""
    found = [group for group in groups if group["name"] == wanted]
    found = found or [group for row, group in enumerate(groups, 1) if str(row) == wanted]
    found = found or [group for group in groups if set(map(as_label, wanted.split())) <= words[id(group)]]
    if len(found) != 1:
        listed = "; ".join(f"{row}: {group['name']}" for row, group in enumerate(groups, 1))
        raise UserError(f"{flag} {wanted!r} fits {len(found)} groups: give a number or a name from these.\n{listed}")
    return found[0]


def check_baseline(groups: Sequence[Group], policies: Sequence[Described], wanted: str) -> None:
    """Before anything is played."""
    groups = [group for group in groups if not group["snapshot"] and not group.get("partner")]
    pick(groups, {id(group): words_of(policies, group) for group in groups}, wanted, "--baseline")
    require(len(groups) > 1, "--baseline needs another group to compare with it")


def arranged(
    evaluations: Sequence[Evaluation],
    order: Iterable[str] = (),
    rename: Iterable[tuple[str, str]] = (),
    math: bool = False,
    baseline: str | None = None,
) -> list[Evaluation]:
    """Copies, with the groups of `order` first. Renaming a script renames it in all its groups.

    With a `baseline`, the first evaluation has the differences of all their groups from it.
    """
    evaluations = copy.deepcopy([as_shown(results) for results in evaluations])
    every = [group for results in evaluations for group in results["groups"]]
    main = [group for results in evaluations for group in final_groups(results)]
    words = {id(group): words_of(x["policies"], group) for x in evaluations for group in x["groups"]}
    names = {old: printable(new) for old, new in rename}
    first = [id(pick(main, words, wanted, "--order")) for wanted in order]
    scripts = {old: names.pop(old) for old in list(names) if any(group["script"] == old for group in every)}
    titles = {id(pick(main, words, old, "--rename")): new for old, new in names.items()}
    base = None if baseline is None else pick(main, words, baseline, "--baseline")

    def place(group: Group) -> int:
        return first.index(id(group)) if id(group) in first else len(first)

    for old in names:
        before_ordering = pick(main, words, old, "--rename")
        after_ordering = pick(sorted(main, key=place), words, old, "--rename")
        if before_ordering is not after_ordering:
            both = f"{before_ordering['name']!r} before --order, and {after_ordering['name']!r} after it"
            raise UserError(f"--rename {old} could mean two groups: that row is {both}. Give the name")
        if old.isdigit() and old != before_ordering["name"]:  # An earlier --order may have moved the rows on disk.
            note(f"--rename {old} is {before_ordering['name']}")
    for results in evaluations:
        series = list(zip(results["groups"], series_names(results["groups"]), strict=True))
        of_snapshots = {name: titles[id(group)] for group, name in series if id(group) in titles}
        new_names = {}
        for group, name in series:
            before = group["name"]
            script = group["script"]
            title = of_snapshots.get(name) if group["snapshot"] else titles.get(id(group))
            if title:
                group["name"] = group["title"] = title
            elif script in scripts:
                group["name"] = f" {before} ".replace(f" {script} ", f" {scripts[script]} ", 1)[1:-1]
            new_names[before] = group["name"]
            group["script"] = scripts.get(script, script)
            for index in group["policies"]:
                policy = results["policies"][index]
                policy["name"] = group["name"] + policy["name"].removeprefix(before)
        for group, row in against_rows(results):
            row["name"] = group["name"]
        for line in results.get("differences", []):
            line["name"], line["baseline"] = (new_names.get(name, name) for name in (line["name"], line["baseline"]))
        if first:
            results["groups"].sort(key=place)
            results["ordered"] = True
        if math:
            results["math"] = True
            for group in results["groups"]:
                require_maths(group["name"])
    if base:
        require(len(main) > 1, "--baseline needs another group to compare with it")
        evaluations[0]["differences"] = differences_from(base, evaluations)
    return list(evaluations)
