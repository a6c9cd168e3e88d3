"""What every saved file says of its run: its settings, its group, and the code that trained it."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hanabi_xp.checkpoint import FORMAT, digest, locate, read_meta, root_seed
from hanabi_xp.errors import flag, require
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.game import GAME
from hanabi_xp.training.lineage import hash_of, lineage_of

# What --init-from must agree on.
SHAPE = [*GAME, "hidden_size", "card_features", "hint_features", "critic", "token_size", "hint_memory"]
# Flags that came after the first release. At these values they are no settings, so earlier runs keep their folders.
ADDED_LATER = dict(
    card_features=False,
    hint_features=True,
    final_ent_coef=None,
    muon=0,
    init_from=None,
    bomb_weight=None,
    bomb_warmup=0,
    mover_only=False,
)


def as_stored(value: object) -> Any:
    """As it comes back from JSON, where a tuple is a list."""
    return json.loads(json.dumps(value))


def read_save(path: Path, args_class: type[Flags], way_out: str) -> dict[str, Any]:
    """A save's metadata. A flag that the trainer has gained since then was at its default."""
    meta = read_meta(path, way_out)
    defaults = as_stored(asdict(args_class()))
    return {**meta, "args": defaults | meta["args"]}


def parent_file(args: Flags) -> Path:
    path = locate(Path(os.path.expanduser(str(args.init_from).replace("{seed}", str(args.seed)))))
    return path / "policy.safetensors" if path.is_dir() else path


def changes(old: Mapping[str, Any], new: Mapping[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{flag(name)} {old.get(name)} (now {new[name]})" for name in names if old.get(name) != new[name])


def settings_of(args: Flags) -> dict[str, Any]:
    settings = {}
    for name, value in as_stored(asdict(args)).items():
        unused = name in ADDED_LATER and value == ADDED_LATER[name]
        if name not in args.not_settings and not unused:
            settings[name] = value
    return settings


def group_prefix(args: Flags) -> str:
    size = f"{args.num_players}p{args.num_colors}c_w{args.hidden_size}"
    return f"{args.exp_name}_{size}_ent{args.ent_coef:g}_lam{args.gae_lambda:g}_"


def group_name(prefix: str, script: str, settings: Mapping[str, Any]) -> str:
    return prefix + digest([script, settings])[:8]


def read_parent(args: Flags) -> dict[str, Any]:
    parent = read_save(parent_file(args), type(args), "choose another --init-from")
    flags = as_stored(asdict(args))
    unfit = changes(parent["args"], flags, [name for name in SHAPE if name in flags])
    require(not unfit, f"--init-from {parent_file(args)} has {unfit}: use those flags")
    return parent


def ancestry_of(parent: Mapping[str, Any]) -> dict[str, Any]:
    """What a run remembers of its parent. `parent` names the experiment and not the file, so seeds stay one group."""
    group = parent["group"]
    if "raised_at" in parent["settings"]:  # Earlier releases gave such a run the group of a run that was never raised.
        group = group_name(group[:-8], parent["script"], parent["settings"])
    return dict(parent=f"{group}@{parent['step']}", parent_seed=parent["args"]["seed"], root_seed=root_seed(parent))


def describe(args: Flags, ancestry: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The metadata of a run that has not begun. Unless `ancestry` is given, it is read from --init-from."""
    flags = as_stored(asdict(args))
    settings = settings_of(args)
    seeds = {}
    if args.init_from:
        seeds = dict(ancestry or ancestry_of(read_parent(args)))
        settings["init_from"] = seeds.pop("parent")
    return dict(
        format=FORMAT,
        script=args.script.name,
        args=flags,
        settings=settings,
        game={name: flags[name] for name in GAME},
        group=group_name(group_prefix(args), args.script.name, settings),
        versions={name: version(name) for name in ("jax", "flax", "optax", "jaxmarl")},
        **seeds,
        source=args.script.source,
        source_hash=hash_of(args.script.source),
        lineage=lineage_of(args.script.source).name,
    )
