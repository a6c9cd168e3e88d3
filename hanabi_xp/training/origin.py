"""Find a run's folder. A run that began with --init-from remembers its parent, and needs that file only to begin."""

import contextlib
import glob
from pathlib import Path

from hanabi_xp.errors import UserError
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.identity import Identity, Parent, describe, group_prefix, read_parent, read_save


def default_folders(args: Flags, root: Path = Path("runs")) -> list[Path]:
    """Those that exist for this seed, and whose names differ from this run's at most in their hash."""
    return sorted(root.glob(f"{glob.escape(group_prefix(args))}*/seed{args.seed}"))


def remembered_parent(folder: Path, args: Flags) -> Parent | None:
    """If the folder's run has this seed and began with this --init-from."""
    for name in ("resume.safetensors", "policy.safetensors"):
        with contextlib.suppress(UserError):
            saved = read_save(folder / name, type(args), "")
            if (saved["args"]["seed"], saved["args"]["init_from"]) == (args.seed, args.init_from):
                return Parent(saved["settings"]["init_from"], saved["parent_seed"], saved["root_seed"])
    return None


def parent_has_changed(args: Flags, identity: Identity) -> bool:
    """Whether --init-from now holds another policy than the run began from."""
    try:
        return bool(args.init_from) and read_parent(args).name != identity.settings["init_from"]
    except UserError:
        return False


def locate_run(args: Flags, root: Path = Path("runs")) -> tuple[Path, Identity]:
    begun = []
    if args.init_from:
        for folder in [Path(args.run_dir)] if args.run_dir else default_folders(args, root):
            if parent := remembered_parent(folder, args):
                identity = describe(args, parent)
                if args.run_dir or identity.group == folder.parent.name:
                    begun.append((folder, identity))
    if begun:
        return min(begun, key=lambda run: parent_has_changed(args, run[1]))
    identity = describe(args)
    return Path(args.run_dir or root / identity.group / f"seed{args.seed}"), identity
