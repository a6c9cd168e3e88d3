"""Write into a user's folder, and replace only what we wrote there.

A figure says in its metadata that it is ours. A table cannot, so a hidden file lists the hashes of those that we wrote.
"""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from hanabi_xp.errors import require
from hanabi_xp.upgrade import is_unmarked_output

LEDGER = ".hanabi-xp"
MARK = "Drawn by hanabi-xp"
MARK_KEYS = {".png": "Software", ".pdf": "Creator"}
WAY_OUT = "and would be lost: move it, or choose another --out"


def ledger_line(name: str, contents: bytes) -> str:
    return f"{hashlib.sha256(contents).hexdigest()}  {name}\n"


def is_ours(path: Path) -> bool:
    ledger = path.with_name(LEDGER).read_text("utf-8") if path.with_name(LEDGER).exists() else ""
    if f"  {path.name}\n" in ledger:
        return ledger_line(path.name, path.read_bytes()) in ledger
    return (path.suffix in MARK_KEYS and MARK.encode() in path.read_bytes()) or is_unmarked_output(path)


def require_room(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        require(not path.exists() or is_ours(path), f"{path} is not as this project wrote it, {WAY_OUT}")


def require_own_json(path: Path, *keys: str) -> None:
    """A command replaces the JSON that it wrote last time, which has these keys, and nobody else's."""
    try:
        is_own = not path.exists() or set(keys) <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError):
        is_own = False
    require(is_own, f"{path} was not written by this command, {WAY_OUT}")


def write(folder: Path, files: Mapping[str, str | Figure], stale: Iterable[str] = ()) -> None:
    """All of these files or none. Ours among the `stale` are removed, so that they do not pass for new ones."""
    require_room(folder, files)
    folder.mkdir(parents=True, exist_ok=True)
    for path in (folder / name for name in stale):
        if path.is_file() and is_ours(path):
            path.unlink()
    for name, contents in files.items():
        path = folder / name
        data = io.BytesIO()
        if isinstance(contents, Figure):
            contents.savefig(data, format=path.suffix[1:], metadata={MARK_KEYS[path.suffix]: MARK})
        else:
            data.write(contents.encode())
            with open(folder / LEDGER, "a", encoding="utf-8") as ledger:
                ledger.write(ledger_line(name, data.getvalue()))
        path.write_bytes(data.getvalue())
