"""Search a folder for policies, and say what the search leaves out."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from hanabi_xp.errors import UserError, note, unusable

SNAPSHOTS = "snapshots/[!.]*.safetensors"  # in a run folder


def in_order(files: Iterable[Path]) -> list[Path]:
    """seed2 before seed10."""
    return sorted(files, key=lambda file: re.sub(r"(?<![.\d])\d+", lambda number: number[0].zfill(20), str(file)))


def files_below(root: Path) -> list[Path]:
    """Through symbolic links, with each real folder once. What is hidden, such as a Mac's ._ files, is left out."""

    def refuse(error: OSError) -> None:
        raise UserError(f"{unusable(error)}. It may hold runs: make it readable, or name the other runs one by one")

    files = []
    seen = set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(folder).resolve()
        seen.add(real)
        # A link to a folder above would lead out of the root. A real folder wins over a link to it.
        visible = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        links_first = sorted(visible, key=lambda name: not (real / name).is_symlink())
        fresh = {(real / name).resolve(): name for name in links_first}  # Of two ways to a folder, the later is kept.
        folders[:] = [name for path, name in fresh.items() if path not in seen and not real.is_relative_to(path)]
        seen.update(fresh)
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    return in_order(files)


def policies_below(root: Path) -> list[Path]:
    """The runs' policies, or with no runs the folder's own checkpoints."""
    files = files_below(root)
    runs = [file for file in files if file.name == "policy.safetensors"]
    others = [file for file in files if file.suffix == ".safetensors" and file.stem not in ("policy", "resume")]
    found = runs or [file for file in others if file.parent == root]
    if not found:
        raise UserError(f"{root} holds no runs: give a folder with a policy.safetensors somewhere below it")
    begun = {file.parent for file in files if file.name in ("resume.safetensors", "metrics.jsonl", "sweep.json")}
    left_out = dict.fromkeys(begun - {file.parent for file in found}, "the run has no policy.safetensors")
    loose = [file for file in others if file not in found and file.parent.name != "snapshots"]
    left_out |= {file if file.parent == root else file.parent: "name it to play it" for file in loose}
    left_out |= {f: "the link leads nowhere" for f in files if not f.exists() and "wandb" not in f.parts}
    for path in in_order(left_out):
        note(f"{path} is left out: {left_out[path]}")
    return found
