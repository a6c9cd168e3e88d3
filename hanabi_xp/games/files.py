"""The files of `export` and `play`. Only an export's own games are ever replaced, since those can be made again."""

import secrets
from collections.abc import Mapping, Sequence
from itertools import count, zip_longest
from pathlib import Path

from hanabi_xp.checkpoint import as_json, replacing, write_safely
from hanabi_xp.errors import users_code
from hanabi_xp.game import HanabiEnv, size_of, standard_game
from hanabi_xp.games.board import Board
from hanabi_xp.games.hanab_live import PRESENT_FOLDER, format_3, present_form
from hanabi_xp.games.record import Game

RECORDS = "study"  # the folder of a study's own record
LEGEND = """Each turn: fireworks, tokens and discards; each hand; the move, and the mover's likeliest moves.
Slot 1 is the newest card, as on hanab.live. In brackets: the colours and ranks that hints leave open; ? is any."""


def names_of(number: int) -> list[str]:
    """Of all the files that one game may have: its transcript, and hanab.live's format 3 and present form."""
    stem = f"game_{number:03}"
    return [f"{stem}.txt", f"{stem}.json", f"{PRESENT_FOLDER}/{stem}.json"]


def record_of(out: Path, number: int) -> Path:
    return out / RECORDS / names_of(number)[1]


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


def texts_of(env: HanabiEnv, game: Game, names: Sequence[str], number: int, **more: object) -> dict[str, str]:
    """By the files' names. hanab.live's formats are for standard Hanabi alone, and `more` goes into format 3."""
    names = [f"seat {seat}: {name}" for seat, name in enumerate(names)]
    texts = [transcript(env, game, names)]
    if size_of(env) == standard_game(env.num_agents):
        texts += [as_json(format_3(env, game, names) | more), as_json(present_form(env, game))]
    return dict(zip(names_of(number), texts, strict=False))


def keep(out: Path, texts: Mapping[str, str]) -> None:
    """A person's game. It stays out of the list of files that a command may replace."""
    with replacing() as draft:
        for name, text in texts.items():
            draft(out / name, text.encode())


def is_taken(out: Path, number: int) -> bool:
    return record_of(out, number).exists() or any((out / name).exists() for name in names_of(number))


def claim_number(out: Path, first: int = 0) -> int:
    """For a game of `play`. Its transcript is created at once, so that two sessions never take the same number."""
    out.mkdir(parents=True, exist_ok=True)
    for number in count(first):
        try:
            if not is_taken(out, number):
                (out / names_of(number)[0]).touch(exist_ok=False)
                break
        except FileExistsError:
            continue
    return number


def seed_of(out: Path, given: int | None) -> int:
    """Of the deals that people get. Each folder draws its own, so that no other game has shown them their cards."""
    path = out / ".seed"
    if given is not None:
        return given
    if not path.exists():
        write_safely(path, str(secrets.randbelow(2**31)).encode())
    with users_code(f"{path} is damaged: delete it, and new games get another seed"):
        return int(path.read_bytes())
