"""A user's mistake. A script ends with a line or two and no traceback; the Python interface raises UserError."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


class UserError(Exception):
    """A mistake in what was asked for. The message names the cause."""


class Refusal(SystemExit):
    def __init__(self, cause: str) -> None:
        super().__init__(f"error: {cause}")
        self.cause = cause

    @classmethod
    def of(cls, what: str, error: BaseException) -> Refusal:
        first_line = str(error).partition("\n")[0]
        return cls(f"{what} ({type(error).__name__}: {first_line})")


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


@contextlib.contextmanager
def as_script(if_stopped: str = "") -> Iterator[None]:
    """End without a traceback on Ctrl-C, or when a file cannot be used."""
    try:
        yield
    except OSError as error:
        raise Refusal(unusable(error)) from None
    except KeyboardInterrupt:
        note(f"\nStopped. {if_stopped}", "")
        sys.exit(130)


@contextlib.contextmanager
def as_library() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise UserError(refusal.cause) from None
    except OSError as error:
        raise UserError(unusable(error)) from error


def unusable(error: OSError) -> str:
    return f"cannot use {error.filename or 'a file'}: {error.strerror or error}"


def note(text: str, prefix: str = "note: ") -> None:
    with contextlib.suppress(OSError):  # Whatever was reading may have gone.
        print(prefix + text, file=sys.stderr)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_name(typed: str) -> str:
    """The inverse of `flag`, for a flag's name however it is typed."""
    return typed.strip().lstrip("-").replace("-", "_")


def require_writable(flag: str, folder: Path) -> None:
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise Refusal(f"{flag} {folder}: {existing} is not a folder that you can write to")
