"""Read what the trainers save (docs/train.md), and lock and write a file safely."""

import contextlib
import errno
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import filelock
import safetensors

from hanabi_xp.errors import UserError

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
    args: dict[str, Any]
    settings: dict[str, Any]
    game: GameSize
    group: str
    step: int
    finished: bool
    source: str
    helpers: dict[str, str]  # the files that the source imports; earlier releases stored none
    source_hash: str
    lineage: str
    versions: dict[str, str]  # of the libraries
    parent_seed: int  # only with --init-from
    root_seed: int  # of the ancestor that began from random weights
    log_bytes: int  # of metrics.jsonl, when this was saved
    wandb_id: str
    wandb_step: int  # the last that wandb was sent


class Damaged(UserError):
    """The file is there, but is no whole safetensors file."""


def read_meta(path: Path, way_out: str | None = None) -> Meta:
    """A refusal ends with `way_out`, or by default with advice for someone who wants to play the policy."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            meta = json.loads((file.metadata() or {})["hanabi_xp"])
        is_newer = meta["format"] > FORMAT
    except FileNotFoundError:
        raise UserError(f"{path} is missing: {way_out or 'copy it again'}") from None
    except (safetensors.SafetensorError, OSError) as error:
        if way_out:
            way_out = f"restore it, or {way_out}"
        elif path.with_name("resume.safetensors").exists():
            way_out = "run its training command again"
        else:
            way_out = "copy it again"
        kind = UserError if isinstance(error, OSError) else Damaged
        raise kind(f"{path} is damaged, cut short or no safetensors file ({error}): {way_out}") from None
    except (KeyError, TypeError, ValueError):
        way_out = way_out or "wrap other agents in a partner .py file"
        raise UserError(f"{path} is not from one of the trainers: {way_out}") from None
    if is_newer:
        way_out = f"upgrade, or {way_out}" if way_out else "upgrade"
        raise UserError(f"{path} has a newer format ({meta['format']}) than this code's {FORMAT}: {way_out}")
    return meta


def locate(path: Path) -> Path:
    """The path itself, or if there is none, the shipped policies of that name: in a checkout, or inside a wheel."""
    package = Path(__file__).resolve().parent
    places = [path, package.parent / path, package / path] if path.parts[:1] == ("policies",) else []
    return next((place for place in places if place.exists()), path)


def root_seed(meta: Meta) -> Any:
    """Runs with the same one began from the same random weights."""
    return meta.get("root_seed", meta.get("args", {}).get("seed"))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def group_name(prefix: str, script: str, settings: Mapping[str, Any]) -> str:
    return prefix + digest([script, settings])[:8]


@contextlib.contextmanager
def locked(path: Path, timeout: float = 0) -> Iterator[None]:
    """Raises filelock.Timeout if another process has the lock."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, timeout))
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            stack.enter_context(filelock.SoftFileLock(f"{path}.soft", timeout))  # as on NFS without its lock daemon
        yield


@contextlib.contextmanager
def replacing(mode: int = 0o666) -> Iterator[Callable[[Path, bytes], None]]:
    """-> draft(path, contents). No file is replaced before the block has ended with all drafts on the disk."""
    drafts: dict[Path, Path] = {}

    def draft(path: Path, contents: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        drafts[path] = path.with_name(f".{path.name}.tmp")
        with open(drafts[path], "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())

    try:
        yield draft
        for path, written in drafts.items():
            os.replace(written, path)
    finally:
        for written in filter(Path.is_file, drafts.values()):
            written.unlink()


def write_safely(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """A reader, or a crash, sees the old file or the new one."""
    with replacing(mode) as draft:
        draft(path, contents)


def as_json(value: object) -> str:
    return f"{json.dumps(value, indent=1)}\n"


def write_json(path: Path, value: object) -> None:
    write_safely(path, as_json(value).encode())
