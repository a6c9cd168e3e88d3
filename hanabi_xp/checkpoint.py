"""Read what the trainers save (docs/train.md), and write a file safely."""

import hashlib
import json
import os
from pathlib import Path
from typing import TypedDict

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


def read_meta(path: Path) -> Meta:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            meta = json.loads((file.metadata() or {})["hanabi_xp"])
        if meta["format"] > FORMAT:
            raise Refusal(f"{path} has format {meta['format']}, newer than this code's {FORMAT}: upgrade")
    except (safetensors.SafetensorError, OSError) as error:
        way_out = "run its training command again" if path.with_name("resume.safetensors").exists() else "copy it again"
        raise Refusal(f"{path} is cut short or is no safetensors file ({error}): {way_out}") from None
    except (KeyError, TypeError, ValueError):
        raise Refusal(f"{path} is not from one of the trainers: wrap other agents in a partner .py file") from None
    return meta


def lineage(meta: Meta) -> str:
    return meta.get("lineage", meta.get("source_hash", ""))


def differences(game: GameSize, other: GameSize) -> str:
    """Empty if they are the same game."""
    return ", ".join(f"{name} {game.get(name)} and {x}" for name, x in other.items() if x != game.get(name))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_json(path: Path, value: object) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".tmp"), "w") as file:
        file.write(json.dumps(value, indent=1) + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
