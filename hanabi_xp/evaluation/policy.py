"""Find checkpoints and partner files, and read them without running any code of theirs."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from hanabi_xp.checkpoint import META_KEYS, GameSize, Meta, digest, locate, read_meta
from hanabi_xp.errors import UserError
from hanabi_xp.evaluation.folders import SNAPSHOTS, in_order, policies_below
from hanabi_xp.game import differences, standard_game
from hanabi_xp.training.code import Code
from hanabi_xp.training.lineage import Lineage, lineage_of
from hanabi_xp.training.tensors import read
from hanabi_xp.upgrade import completed

Tree = Any  # weights or memory: a pytree whose shape is the policy's own
DEFAULT_NAME = re.compile(r"_lam.+_[0-9a-f]{8}$")  # of a group's folder


@dataclass
class Entry:
    """A checkpoint or a partner file, before any code of it is run."""

    path: Path
    meta: Meta = field(default_factory=Meta)  # empty for a partner file
    weights: str = ""  # their hash
    curve_only: bool = False  # a snapshot that meets only its own group
    copy: Path | None = None  # of a run that is still training, and so may save over `path`
    ignored: dict[str, object] = field(default_factory=dict)  # its values of what --ignore-setting names
    folder: Path | None = None  # that the user gave, unless it has a run's default name
    name: str = ""  # of a partner file, with as many of its folders as tell it from the others

    @cached_property
    def lineage(self) -> Lineage:
        return lineage_of(Code.stored(self.meta))

    @property
    def player(self) -> object:
        """Equal for two files that hold the same policy. Other code may play the same weights otherwise."""
        return self.weights or self.path.resolve(), self.lineage

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.meta.get("settings", {}).items() if name not in self.ignored}

    @property
    def seed(self) -> object:
        return self.meta.get("args", {}).get("seed")

    @property
    def snapshot_step(self) -> int | None:
        return self.meta["step"] if self.meta and self.path.resolve().parent.name == "snapshots" else None


@dataclass
class LoadedPolicy:
    entry: Entry
    initial_carry: Callable[[int], Tree]
    apply: Callable[..., tuple[Tree, Tree]]  # jitted, and shared by all policies of one architecture
    content: str | None  # a hash of all that decides its moves; None if that cannot be known
    told: bool = False  # whether `apply` takes `first` and `done`
    belief: Callable[[Tree, Tree], jax.Array] | None = None  # (carry, obs) -> [batch, slots, colours x ranks]
    is_player: bool = False  # whether it is a `class Player`, which no jitted code can call
    code: str = ""  # a partner file's hash

    @property
    def params(self) -> Tree:
        return load_params(self.entry.copy or self.entry.path, self.entry.weights) if self.entry.meta else {}

    def news(self, turn: int | jax.Array, alive: np.ndarray | jax.Array) -> dict[str, Tree]:
        """The keywords for `apply`."""
        return dict(first=alive & (turn == 0), done=~alive) if self.told else {}


def read_checkpoint(path: Path, shown_as: Path | None = None) -> tuple[Entry, dict[str, Tree]]:
    """-> (entry, {"params": ..., "probe": ...})"""
    meta = completed(read_meta(path))
    tensors = read(path)
    if not META_KEYS <= meta.keys() or not {"probe/obs", "probe/legal", "probe/log_probs"} <= tensors.keys():
        raise UserError(f"{shown_as or path} is not a policy: give the run's policy.safetensors")
    weights = {k: hashlib.sha256(x.tobytes()).hexdigest() for k, x in tensors.items() if k.startswith("params/")}
    return Entry(path, meta, digest(weights)), unflatten_dict(tensors, sep="/")


@lru_cache(maxsize=5)  # one seating's worth, so memory does not grow with the number of policies
def load_params(path: Path, weights: str) -> Tree:
    entry, tensors = read_checkpoint(path)
    if entry.weights != weights:
        raise UserError(f"{path} changed during the evaluation: run the same command again")
    return jax.device_put(tensors["params"])


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def checkpoint_entry(path: Path) -> Entry:
    if read_meta(path).get("finished") is not False or path.name != "policy.safetensors":
        return read_checkpoint(path)[0]
    copy = Path(shutil.copy(path, tempfile.mkdtemp(dir=scratch().name)))
    return replace(read_checkpoint(copy, path)[0], path=path, copy=copy)


def find_entries(paths: Sequence[Path], snapshots: bool = False) -> list[Entry]:
    entries = []
    for path in map(locate, paths):
        if path.is_dir():
            has_default_name = any(DEFAULT_NAME.search(part) for part in path.absolute().parts[-2:])
            folder = None if has_default_name else path
            entries += [replace(checkpoint_entry(file), folder=folder) for file in policies_below(path)]
        elif path.is_file():
            entries.append(Entry(path) if path.suffix == ".py" else checkpoint_entry(path))
        else:
            raise UserError(f"{path} does not exist: give a checkpoint, a folder of runs or a partner .py file")
    if snapshots:
        runs = {entry.path.parent.resolve(): entry for entry in entries if entry.meta}.values()
        files = {file: run for run in runs for file in in_order(run.path.parent.glob(SNAPSHOTS))}
        if not files:
            raise UserError("--snapshots found none: train with --num-snapshots")
        entries += [replace(checkpoint_entry(file), curve_only=True, folder=run.folder) for file, run in files.items()]
    return entries


def common_game(entries: Sequence[Entry], num_players: int | None) -> GameSize:
    """The checkpoints' game, or standard Hanabi for partner files alone."""
    checkpoints = [entry for entry in entries if entry.meta]
    if not checkpoints:
        players = 2 if num_players is None else num_players
        if players not in range(2, 6):
            raise UserError(f"--num-players must be from 2 to 5, not {players}")
        return standard_game(int(players))
    first = checkpoints[0].path
    game = checkpoints[0].meta["game"]
    for entry in checkpoints:
        if differ := differences(game, entry.meta["game"]):
            raise UserError(f"{first} and {entry.path} play different games ({differ}): evaluate them apart")
    if num_players not in (None, game["num_players"]):
        raise UserError(f"--num-players is {num_players}, but {first} plays with {game['num_players']}: drop the flag")
    return game
