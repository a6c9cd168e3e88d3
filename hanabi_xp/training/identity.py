"""What every saved file says of its run: what the run is, and how far it has come."""

import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from hanabi_xp.checkpoint import FORMAT, Meta, group_name, locate, read_meta, root_seed
from hanabi_xp.errors import UserError, as_path, flag, require
from hanabi_xp.game import GAME
from hanabi_xp.training.code import Code
from hanabi_xp.training.flags import ADDITIONS, Flags
from hanabi_xp.training.lineage import lineage_of
from hanabi_xp.upgrade import completed

SHAPE = [*GAME, "hidden_size", "card_features", "hint_features"]  # that --init-from must agree on


class Part:
    """Of a save's metadata."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{one.name: saved[one.name] for one in fields(cls) if one.name in saved})


@dataclass(frozen=True)
class Identity(Part):
    script: str
    source: str
    args: dict[str, Any]
    settings: dict[str, Any]  # equal for the seeds of one experiment
    group: str  # that experiment's name, and its folder's
    helpers: dict[str, str] | None = None  # None in an earlier release's save
    parent_seed: int | None = None  # with --init-from, as is the next
    root_seed: int | None = None  # of the ancestor that began from random weights

    @property
    def code(self) -> Code:
        return Code(self.source, self.helpers or {})

    @property
    def group_of_code(self) -> str:
        """For wandb, and for the runs that start from this one. Each edit of a trainer is another experiment."""
        is_edited = self.helpers is not None and not lineage_of(self.code).trainer
        return f"{self.group}_code{self.code.hash[:6]}" if is_edited else self.group


def new_wandb_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass
class Progress(Part):
    step: int = 0
    finished: bool = False
    log_bytes: int = 0  # of metrics.jsonl at the last save
    wandb_id: str = field(default_factory=new_wandb_id)
    wandb_step: int = 0  # the last that wandb was sent


class Parent(NamedTuple):
    name: str  # of its experiment and step, and not of its file, so that the children of seeds are one group
    seed: int
    root_seed: int


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("jax", "flax", "optax", "jaxmarl")}


def as_meta(identity: Identity, progress: Progress) -> dict[str, Any]:
    meta = {name: value for name, value in asdict(identity).items() if value is not None}
    meta |= dict(format=FORMAT, game={name: identity.args[name] for name in GAME}, versions=library_versions())
    meta |= dict(source_hash=identity.code.hash, lineage=lineage_of(identity.code).name)
    return meta | asdict(progress)


def as_stored(args: Flags) -> dict[str, Any]:
    """As they come back from JSON, where a tuple is a list."""
    return json.loads(json.dumps(asdict(args)))


def read_save(path: Path, args_class: type[Flags], way_out: str) -> Meta:
    """A save's metadata. A flag that the trainer has gained since then was at its default."""
    meta = completed(read_meta(path, way_out))
    return meta | Meta(args=as_stored(args_class()) | meta["args"])


def parent_file(args: Flags) -> Path:
    path = locate(as_path(str(args.init_from).replace("{seed}", str(args.seed))))
    return path / "policy.safetensors" if path.is_dir() else path


def changes(old: Mapping[str, Any], new: Mapping[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{flag(name)} {old.get(name)} (now {new[name]})" for name in names if old.get(name) != new[name])


def group_prefix(args: Flags) -> str:
    size = f"{args.num_players}p{args.num_colors}c_w{args.hidden_size}"
    return f"{args.exp_name}_{size}_ent{args.ent_coef:g}_lam{args.gae_lambda:g}_"


def read_parent(args: Flags) -> Parent:
    saved = read_save(parent_file(args), type(args), "choose another --init-from")
    flags = as_stored(args)
    if lineage_of(Code.stored(saved)).has_ended and saved["args"].keys() - flags.keys():
        code = f"import hanabi_xp; hanabi_xp.save_source({str(parent_file(args))!r}, 'earlier.py')"
        way_out = f'To train it on, run earlier.py with --init-from, after: python -c "{code}"'
        raise UserError(f"--init-from {parent_file(args)} is of an earlier release's network.\n{way_out}")
    unfit = changes(saved["args"], flags, [name for name in SHAPE if name in flags])
    require(not unfit, f"--init-from {parent_file(args)} has {unfit}: use those flags")
    return Parent(f"{Identity.of(saved).group_of_code}@{saved['step']}", saved["args"]["seed"], root_seed(saved))


def describe(args: Flags, parent: Parent | None = None) -> Identity:
    """Of a run that has not begun. Unless its `parent` is given, that is read from --init-from."""
    flags = as_stored(args)
    settings = {}
    for name, value in flags.items():
        is_unused = name in ADDITIONS and value == ADDITIONS[name]
        if name not in args.not_settings and not is_unused:
            settings[name] = value
    seeds: list[int] = []
    if args.init_from:
        settings["init_from"], *seeds = parent or read_parent(args)
    group = group_name(group_prefix(args), args.script.name, settings)
    source, helpers = args.script.code
    return Identity(args.script.name, source, flags, settings, group, helpers, *seeds)
