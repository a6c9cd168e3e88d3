"""Short names for groups. A group's `labels` have all that sets it apart, and its name only what is needed."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.training.lineage import trainers

Labels = dict[str, str]  # such as {"ent_coef": "ent_coef=0.05"}
CODE = ("exp_name", "source")  # A name always shows these labels, so that other code never passes for ours.
LONGEST_VALUE = 20


def printable(name: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def tail(path: Path, among: Collection[Path]) -> str:
    """The shortest end of the path that none of the others has."""
    own, *others = (Path(os.path.abspath(one)).parts for one in [path, *among])
    length = 1
    while any(parts[-length:] == own[-length:] and parts != own for parts in others):
        length += 1
    return printable("/".join(own[-length:]))


def name_partner_files(entries: Sequence[Entry]) -> None:
    paths = {entry.path for entry in entries if not entry.meta}
    for entry in entries:
        if not entry.meta:
            entry.name = tail(entry.path, paths).removesuffix(".py")


def place_name(entry: Entry) -> str:
    """Such as pool/seed5."""
    path = entry.path.absolute()
    path = path.parent if path.name == "policy.safetensors" else path.with_suffix("")
    return printable(f"{path.parent.name}/{path.name}" if entry.meta else entry.name)


def label(name: str, value: object) -> str:
    """A number reads the same whether it was typed as 10 or as 10.0."""
    if type(value) in (int, float) and float(f"{value:g}") == value:
        value = f"{value:g}".replace("e+0", "e").replace("e+", "e")
    return printable(f"{name}={value}")


def shortened(text: str) -> str:
    name, _, value = text.partition("=")
    return text if len(value) <= LONGEST_VALUE else f"{name}=...{value[3 - LONGEST_VALUE :]}"


def fewest(rows: Sequence[Labels]) -> list[str]:
    """Settings that tell the rows apart, taken one at a time. Of equally good ones, the entropy's or the shortest."""

    def kinds(names: Sequence[str]) -> int:
        return len({tuple(row.get(name) for name in names) for row in rows})

    lengths = {name: len(text) for row in rows for name, text in row.items() if name != "repeat"}
    candidates = sorted(lengths, key=lambda name: (name != "ent_coef", lengths[name], name))
    chosen = [name for name in CODE if name in candidates]
    while kinds(chosen) < kinds(candidates):
        chosen.append(max(candidates, key=lambda name: kinds([*chosen, name])))
    return [*chosen, "repeat"]


def short_names(stems: Sequence[str], rows: Sequence[Labels]) -> list[str]:
    """Each stem, with the fewest labels that tell it from the others with that stem."""
    shown = {stem: fewest([row for other, row in zip(stems, rows, strict=True) if other == stem]) for stem in stems}
    names = []
    for stem, row in zip(stems, rows, strict=True):
        names.append(" ".join([stem, *(shortened(text) for name, text in row.items() if name in shown[stem])]))
    return names


def script_of(entry: Entry) -> str:
    return printable(entry.meta.get("script", entry.name))


def labels_of(entries: Sequence[Entry]) -> list[Labels]:
    """For one entry of each group: the settings in which the groups differ, and the code if that does."""
    names = dict.fromkeys(name for entry in entries for name in entry.settings)
    rows = []
    for entry in entries:
        flags = entry.meta.get("args", {}) | entry.settings  # Some flags are not stored as settings at their default.
        rows.append({name: label(name, flags[name]) for name in names if name in flags})
    scripts = list(map(script_of, entries))

    def varies(name: str) -> bool:
        found = {(script, row.get(name)) for script, row in zip(scripts, rows, strict=True)}
        return len(found) > len(set(scripts)) or len({text for _, text in found if text}) > 1

    telling = {"ent_coef", *filter(varies, names)}
    rows = [{name: text for name, text in row.items() if name in telling} for row in rows]
    versions = Counter(script for script, _ in {(script_of(entry), entry.lineage) for entry in entries if entry.meta})
    for entry, script, row in zip(entries, scripts, rows, strict=True):
        is_edited = not entry.lineage.trainer
        if entry.meta and "source" not in entry.ignored:
            if versions[script] > 1 or (is_edited and script in trainers()):
                if (exp_name := entry.meta["args"].get("exp_name", script)) != script:
                    row["exp_name"] = label("exp_name", exp_name)
                row["source"] = f"source={'edited' if is_edited else 'released'}-{entry.lineage.name[:6]}"
    return rows


def stems_of(groups: Sequence[Sequence[Entry]]) -> list[str]:
    """The folder that the user named, if they named several and the group is all from one. Otherwise the script."""
    homes = [seeds[0].folder if len({entry.folder for entry in seeds}) == 1 else None for seeds in groups]
    paths = {home for home in homes if home}
    scripts = {script_of(seeds[0]) for seeds in groups if seeds[0].meta}
    stems = []
    for home, (entry, *_) in zip(homes, groups, strict=True):
        if not home or len(paths) < 2:
            stems.append(script_of(entry))
            continue
        stem = tail(home, paths)
        stems.append(f"{stem} {script_of(entry)}" if len(scripts) > 1 else stem)
    return stems
