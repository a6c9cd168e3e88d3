"""The files of `export` and `play`. Only an export's own games are ever replaced, since those can be made again."""

import hashlib
import json
from collections.abc import Sequence
from itertools import count, zip_longest
from pathlib import Path

from hanabi_xp.checkpoint import write_json, write_safely
from hanabi_xp.errors import UserError
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board
from hanabi_xp.games.hanab_live import PRESENT_FOLDER, format_3, present_form
from hanabi_xp.games.record import Game
from hanabi_xp.report.files import require_own_json
from hanabi_xp.upgrade import is_unhashed_export

LEGEND = """Each turn: fireworks, tokens and discards; each hand; the move, and the mover's likeliest moves.
Slot 1 is the newest card, as on hanab.live. In brackets: the colours and ranks that hints leave open; ? is any."""


def files_of(stem: Path) -> list[Path]:
    """All that one game may have."""
    return [stem.with_suffix(".txt"), stem.with_suffix(".json"), stem.parent / PRESENT_FOLDER / f"{stem.name}.json"]


def transcript(env: HanabiEnv, game: Game, names: Sequence[str]) -> str:
    board = Board(env, game.deck)
    lines = [*names, "", LEGEND, ""]
    for action, likeliest in zip_longest(game.actions, game.likeliest):
        odds = ", ".join(f"{board.move_name(move)} {chance:.0%}" for move, chance in likeliest or ())
        move = f"  {board.narrate(action)}"
        if odds:
            move += f"   [{odds}]"
        lines += [board.show(), move, ""]
        board.step(action)
    return "\n".join([*lines, f"Score: {game.score}", ""])


def write(
    env: HanabiEnv, game: Game, names: Sequence[str], stem: Path, text_only: bool, times: Sequence[str] = ()
) -> Path:
    """The transcript, and both of hanab.live's forms -> the file in format 3, or with `text_only` the transcript."""
    text_file, old_file, present_file = files_of(stem)
    write_safely(text_file, transcript(env, game, names).encode())
    if text_only:
        return text_file
    write_json(old_file, format_3(env, game, names) | (dict(times=times) if times else {}))
    write_json(present_file, present_form(env, game))
    return old_file


def fingerprint(stem: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files_of(stem) if path.exists())).hexdigest()


def earlier_export(out: Path) -> list[Path]:
    """The files of the games that games.json lists, if they are still as they were written."""
    if not (out / "games.json").exists():
        return []
    require_own_json(out / "games.json", "format", "players", "games")
    files = []
    for game in json.loads((out / "games.json").read_bytes())["games"]:
        stem = out / Path(game["file"]).stem
        if "sha256" in game:
            is_unchanged = fingerprint(stem) == game["sha256"]
        else:
            is_unchanged = is_unhashed_export(stem.with_suffix(".txt"))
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
                raise UserError(
                    f"{path} is not from an earlier export, or was edited: move it, or choose another --out"
                )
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
