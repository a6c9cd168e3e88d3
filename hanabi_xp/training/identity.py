"""What every saved file says of its run: its settings, its group, and the code that trained it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hanabi_xp.checkpoint import FORMAT, digest, read_meta
from hanabi_xp.errors import flag, require
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.game import GAME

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
# For each trainer, the hashes of its released sources. `make seal` adds to them.
SEALS = Path(__file__).with_name("seals.json")


def hash_of(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def lineage_of(source: str) -> str:
    """All unedited releases of a trainer count as its first, and so share their runs."""
    for hashes in json.loads(SEALS.read_bytes()).values():
        if hash_of(source) in hashes:
            return hashes[0]
    return hash_of(source)


def as_stored(value: object) -> Any:
    """As it comes back from JSON, where a tuple is a list."""
    return json.loads(json.dumps(value))


def read_save(path: Path, args_class: type[Flags], way_out: str) -> dict[str, Any]:
    """A save's metadata. A flag that the trainer has gained since then was at its default."""
    meta = read_meta(path, way_out)
    defaults = as_stored(asdict(args_class()))
    return {**meta, "args": defaults | meta["args"]}


def parent_file(args: Flags) -> Path:
    path = Path(str(args.init_from).replace("{seed}", str(args.seed))).expanduser()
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


def describe(args: Flags) -> dict[str, Any]:
    """The metadata of a run that has not begun."""
    flags = as_stored(asdict(args))
    settings = settings_of(args)
    ancestry = {}
    if args.init_from:
        parent = read_save(parent_file(args), type(args), "choose another --init-from")
        unfit = changes(parent["args"], flags, [name for name in SHAPE if name in flags])
        require(not unfit, f"--init-from {parent_file(args)} has {unfit}: use those flags")
        # The setting is the parent's experiment and not its file, so that seeds stay one group.
        settings["init_from"] = f"{parent['group']}@{parent['step']}"
        ancestry["parent_seed"] = parent["args"]["seed"]

    size = f"{args.num_players}p{args.num_colors}c_w{args.hidden_size}"
    coefficients = f"ent{args.ent_coef:g}_lam{args.gae_lambda:g}"
    return dict(
        format=FORMAT,
        script=args.script.name,
        args=flags,
        settings=settings,
        game={name: flags[name] for name in GAME},
        group=f"{args.exp_name}_{size}_{coefficients}_{digest([args.script.name, settings])[:8]}",
        versions={name: version(name) for name in ("jax", "flax", "optax", "jaxmarl")},
        **ancestry,
        source=args.script.source,
        source_hash=hash_of(args.script.source),
        lineage=lineage_of(args.script.source),
    )
