"""A user's mistake. The package raises UserError, and a script turns that into a line or two with no traceback."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


class UserError(Exception):
    """A mistake in what was asked for. The message names the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def because(what: str, error: BaseException) -> UserError:
    first_line = str(error).partition("\n")[0]
    return UserError(f"{what} ({type(error).__name__}: {first_line})")


def files_run(error: BaseException | None) -> list[str]:
    """The files of its traceback, without the libraries'. This package's are empty, so the rest are the user's."""
    files = []
    for frame in traceback.extract_tb(error.__traceback__) if error else []:
        if frame.filename.startswith(os.path.dirname(__file__) + os.sep):
            files.append("")
        elif "-packages" not in frame.filename and not frame.filename.startswith((os.path.dirname(os.__file__), "<")):
            files.append(frame.filename)
    return files


@contextlib.contextmanager
def users_code(what: str) -> Iterator[None]:
    """Whatever the block raises is the user's to mend, and so is their own call of sys.exit."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, UserError) or (isinstance(error, SystemExit) and not any(files_run(error))):
            raise
        raise because(what, error) from error


def unusable(error: OSError) -> str:
    return f"cannot use {error.filename or 'a file'}: {error.strerror or error}"


@contextlib.contextmanager
def users_files() -> Iterator[None]:
    """A file that cannot be read or written is the user's to mend."""
    try:
        yield
    except OSError as error:
        raise UserError(unusable(error)) from None


@contextlib.contextmanager
def as_script(if_stopped: str = "") -> Iterator[None]:
    """For a `main`: end with a line or two on a user's mistake, on a file that cannot be used, or on Ctrl-C."""
    with ending_plainly(if_stopped), users_files():
        yield


@contextlib.contextmanager
def ending_plainly(if_stopped: str = "") -> Iterator[None]:
    """Only a failure in the user's own code has a traceback."""
    try:
        yield
    except UserError as error:
        if any(files_run(error.__cause__)):
            traceback.print_exception(error.__cause__)
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        note(f"\nStopped. {if_stopped}", "")
        sys.exit(130)


def note(text: str, prefix: str = "note: ") -> None:
    with contextlib.suppress(OSError):  # Whatever was reading may have gone.
        print(prefix + text, file=sys.stderr)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_name(typed: str) -> str:
    """The inverse of `flag`, for a flag's name however it is typed."""
    return typed.strip().lstrip("-").replace("-", "_")


def as_path(path: PathLike) -> Path:
    require(isinstance(path, str | os.PathLike), f"{path!r} is no path: give a str or a Path")
    return Path(os.path.expanduser(path))


def listed(values: object) -> list[Any]:
    """For a keyword from Python. None is no value, and one value needs no list around it."""
    if values is None:
        return []
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def require_count(name: str, value: object, low: int = 1) -> None:
    if not (isinstance(value, Integral) and low <= int(value) < 2**31):
        raise UserError(f"{flag(name)} must be a whole number from {low} to {2**31 - 1}, not {value!r}")


def require_writable(flag: str, folder: Path) -> None:
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"{flag} {folder}: {existing} is not a folder that you can write to")
