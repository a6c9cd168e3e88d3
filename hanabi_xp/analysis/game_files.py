"""The files of `export` and `play`. Only an export's own games are ever replaced, since those can be made again."""

import hashlib
import json
from itertools import count
from pathlib import Path

from hanabi_xp.analysis.hanab_live import PRESENT_FOLDER
from hanabi_xp.checkpoint import require_ours
from hanabi_xp.errors import Refusal


def files_of(stem: Path) -> list[Path]:
    """All that one game may have."""
    return [stem.with_suffix(".txt"), stem.with_suffix(".json"), stem.parent / PRESENT_FOLDER / f"{stem.name}.json"]


def fingerprint(stem: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files_of(stem) if path.exists())).hexdigest()


def earlier_export(out: Path) -> list[Path]:
    """The files of the games that games.json lists, if they are still as they were written."""
    if not (out / "games.json").exists():
        return []
    require_ours(out / "games.json", "players", "games")
    files = []
    for game in json.loads((out / "games.json").read_bytes())["games"]:
        stem = out / Path(game["file"]).stem
        if "sha256" in game:
            is_unchanged = fingerprint(stem) == game["sha256"]
        else:  # Earlier releases kept no hash. `play` may have used the name since, and names the person "you".
            transcript = stem.with_suffix(".txt")
            is_unchanged = transcript.exists() and b": you\n" not in transcript.read_bytes()
        if is_unchanged:
            files += files_of(stem)
    return files


def require_room(out: Path, games: int) -> list[Path]:
    """Refuse an export that would overwrite any other file -> the files that it replaces."""
    replaced = earlier_export(out)
    ours = set(replaced)
    for number in range(games):
        for path in files_of(out / f"game_{number:03}"):
            if path.exists() and path not in ours:
                raise Refusal(f"{path} is not from an earlier export, or was edited: move it, or choose another --out")
    return replaced


def claim_number(out: Path) -> int:
    """For a game of `play`. Its transcript is created at once, so that two sessions never take the same number."""
    out.mkdir(parents=True, exist_ok=True)
    for number in count():
        transcript, *others = files_of(out / f"game_{number:03}")
        try:
            if not any(path.exists() for path in others):
                transcript.touch(exist_ok=False)
                break
        except FileExistsError:
            continue
    return number
