"""How the xp_* scripts end on a user's mistake: a line or two on standard error, and no traceback."""

from __future__ import annotations

import os
from pathlib import Path


class Refusal(SystemExit):
    def __init__(self, cause: str) -> None:
        super().__init__(f"error: {cause}")
        self.cause = cause

    @classmethod
    def of(cls, what: str, error: BaseException) -> Refusal:
        first_line = str(error).partition("\n")[0]
        return cls(f"{what} ({type(error).__name__}: {first_line})")


def require_writable(flag: str, folder: Path) -> None:
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise Refusal(f"{flag} {folder}: {existing} is not a folder that you can write to")
