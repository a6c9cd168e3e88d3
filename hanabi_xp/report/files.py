"""Write into a user's folder, and replace only what we wrote there. A hidden file lists those, with their hashes."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hanabi_xp.checkpoint import as_json, replacing
from hanabi_xp.errors import require
from hanabi_xp.upgrade import is_marked_figure, listed_games

LEDGER = ".hanabi-xp"
WAY_OUT = "and would be lost: move it, or choose another --out"


def ours(folder: Path) -> set[str]:
    """The names of the files that are still as we wrote them."""
    ledger = (folder / LEDGER).read_text("utf-8") if (folder / LEDGER).exists() else ""
    listed = set(re.findall(r"(?m)([0-9a-f]{64})  (.+)$", ledger))
    there = {name for _, name in listed if (folder / name).is_file() and ".." not in name}
    unchanged = {name for name in there if (hashlib.sha256((folder / name).read_bytes()).hexdigest(), name) in listed}
    return unchanged | listed_games(folder)


def require_room(folder: Path, names: Iterable[str], own: set[str] | None = None) -> None:
    own = ours(folder) if own is None else own
    for name in names:
        is_free = name in own or not (folder / name).exists() or is_marked_figure(folder / name)
        require(is_free, f"{folder / name} is not as this project wrote it, {WAY_OUT}")


def require_own_json(path: Path, *keys: str) -> None:
    """A command replaces the JSON that it wrote last time, which has these keys, and nobody else's."""
    try:
        is_own = not path.exists() or set(keys) <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError):
        is_own = False
    require(is_own, f"{path} was not written by this command, {WAY_OUT}")


def as_bytes(name: str, contents: str | Figure) -> bytes:
    if isinstance(contents, str):
        return contents.encode()
    data = io.BytesIO()
    contents.savefig(data, format=name.rpartition(".")[2])
    return data.getvalue()


def write(
    folder: Path,
    files: Mapping[str, Any] | Iterable[tuple[str, str]],  # by name, each a text or a Figure
    stale: Iterable[str] = (),
    results: Mapping[str, object] | None = None,
) -> None:
    """All of these files or none, with the JSON files of `results`, which `require_own_json` has allowed.

    Then ours among the `stale` are removed, so that they do not pass for new ones.
    """
    own = ours(folder)
    hashes = {}
    with replacing() as draft:
        for name, contents in files.items() if isinstance(files, Mapping) else files:
            require_room(folder, [name], own)
            data = as_bytes(name, contents)
            draft(folder / name, data)
            hashes[name] = hashlib.sha256(data).hexdigest()
        for name, value in (results or {}).items():
            draft(folder / name, as_json(value).encode())
        if hashes:
            with open(folder / LEDGER, "a", encoding="utf-8") as ledger:
                ledger.writelines(f"{hashed}  {name}\n" for name, hashed in hashes.items())
    for name in set(stale) - hashes.keys():
        if name in own or is_marked_figure(folder / name):
            (folder / name).unlink(missing_ok=True)
