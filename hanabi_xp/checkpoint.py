"""Read what the trainers save (docs/train.md), and write a file safely."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import safetensors

from hanabi_xp.errors import Refusal

FORMAT = 1
META_KEYS = {"script", "args", "settings", "game", "step", "finished", "source", "source_hash"}


class GameSize(TypedDict):
    num_players: int
    num_colors: int
    cards_per_rank: list[int]
    hand_size: int
    max_info_tokens: int
    max_life_tokens: int


class Meta(TypedDict, total=False):
    """A checkpoint has META_KEYS. A partner file has none."""

    format: int
    script: str
    args: dict[str, object]
    settings: dict[str, float]  # The coefficients are read as numbers; the rest are only compared and shown.
    game: GameSize
    group: str
    step: int
    finished: bool
    source: str
    source_hash: str
    lineage: str  # equal for the unedited releases of a trainer; the first release has only source_hash
    parent_seed: int  # only with --init-from
    root_seed: int  # of the ancestor that began from random weights; earlier releases have only parent_seed


class Damaged(Refusal):
    """The file is there, but is no whole safetensors file."""


def read_meta(path: Path, way_out: str | None = None) -> Meta:
    """A refusal ends with `way_out`, or by default with advice for someone who wants to play the policy."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            meta = json.loads((file.metadata() or {})["hanabi_xp"])
        is_newer = meta["format"] > FORMAT
    except FileNotFoundError:
        raise Refusal(f"{path} is missing: {way_out or 'copy it again'}") from None
    except (safetensors.SafetensorError, OSError) as error:
        if way_out:
            way_out = f"restore it, or {way_out}"
        elif path.with_name("resume.safetensors").exists():
            way_out = "run its training command again"
        else:
            way_out = "copy it again"
        kind = Refusal if isinstance(error, OSError) else Damaged
        raise kind(f"{path} is damaged, cut short or no safetensors file ({error}): {way_out}") from None
    except (KeyError, TypeError, ValueError):
        way_out = way_out or "wrap other agents in a partner .py file"
        raise Refusal(f"{path} is not from one of the trainers: {way_out}") from None
    if is_newer:
        way_out = f"upgrade, or {way_out}" if way_out else "upgrade"
        raise Refusal(f"{path} has a newer format ({meta['format']}) than this code's {FORMAT}: {way_out}")
    return meta


def locate(path: Path) -> Path:
    """The path itself, or if there is none, the shipped policies of that name: in a checkout, or inside a wheel."""
    package = Path(__file__).resolve().parent
    places = [path, package.parent / path, package / path] if path.parts[:1] == ("policies",) else []
    return next((place for place in places if place.exists()), path)


def root_seed(meta: Mapping[str, Any]) -> object:
    """Runs with the same one began from the same random weights."""
    return meta.get("root_seed", meta.get("parent_seed", meta.get("args", {}).get("seed")))


def differences(game: GameSize, other: GameSize) -> str:
    """Empty if they are the same game."""
    return ", ".join(f"{name} {game.get(name)} and {x}" for name, x in other.items() if x != game.get(name))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def require_ours(path: Path, *keys: str) -> None:
    """A command replaces the JSON that it wrote last time, which has these keys, and nobody else's."""
    if not path.exists():
        return
    try:
        is_ours = {"format", *keys} <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError):
        is_ours = False
    if not is_ours:
        raise Refusal(f"{path} was not written by this command, and would be lost: move it, or choose another --out")


def write_safely(path: Path, contents: bytes) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".tmp"), "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def write_json(path: Path, value: object) -> None:
    write_safely(path, f"{json.dumps(value, indent=1)}\n".encode())
