"""Find a run's folder. A run that began with --init-from remembers its parent, and needs that file only to begin."""

import contextlib
import glob
from pathlib import Path
from typing import Any

from hanabi_xp.errors import Refusal
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.identity import ancestry_of, describe, group_prefix, read_parent, read_save


def own_save(folder: Path, args: Flags) -> dict[str, Any] | None:
    """The folder's latest save, if its run has this seed and began with this --init-from."""
    for name in ("resume.safetensors", "policy.safetensors"):
        with contextlib.suppress(Refusal):
            saved = read_save(folder / name, type(args), "")
            if (saved["args"]["seed"], saved["args"]["init_from"]) == (args.seed, args.init_from):
                return saved
    return None


def begun_runs(args: Flags, root: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The folders in which these flags have begun to train, each with the run's metadata."""
    if args.run_dir:
        folders = [Path(args.run_dir)]
    else:
        folders = sorted(root.glob(f"{glob.escape(group_prefix(args))}*/seed{args.seed}"))
    found = []
    for folder in folders:
        if saved := own_save(folder, args):
            ancestry = {name: saved[name] for name in ("parent_seed", "root_seed") if name in saved}
            meta = describe(args, ancestry | {"parent": saved["settings"]["init_from"]})
            if args.run_dir or meta["group"] == folder.parent.name:
                found.append((folder, meta))
    return found


def parent_now(args: Flags) -> str | None:
    """The experiment and step that the file of --init-from holds today, or None if it cannot be used."""
    try:
        return ancestry_of(read_parent(args))["parent"]
    except Refusal:
        return None


def locate_run(args: Flags, root: Path = Path("runs")) -> tuple[Path, dict[str, Any]]:
    """-> (the run's folder, its metadata)"""
    if args.init_from and (found := begun_runs(args, root)):
        # Earlier releases began another run whenever the parent changed, so there may be several.
        current = [(folder, meta) for folder, meta in found if meta["settings"]["init_from"] == parent_now(args)]
        return (current or found)[0]
    meta = describe(args)
    return Path(args.run_dir or root / meta["group"] / f"seed{args.seed}"), meta
