"""A study's folder. study/ is its one record, and the games' other files and games.csv are made from that."""

import json
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

from hanabi_xp.checkpoint import FORMAT, write_json
from hanabi_xp.errors import UserError, note, require, unusable, users_code
from hanabi_xp.game import HanabiEnv, size_of
from hanabi_xp.games import files
from hanabi_xp.games.record import Game, Odds
from hanabi_xp.games.sitting import deck_of
from hanabi_xp.report import files as users_folder
from hanabi_xp.report.formats import Column, Table, as_csv

COLUMNS = "file", "person", "seat", "partner", "finished", "score", "turns", "began", "last_move", "weights", "sample"


@dataclass(frozen=True)
class Saved:
    """A file in study/."""

    number: int  # of the deal, and of the game's files
    seed: int
    person: str
    seat: int
    partner: str  # its name
    weights: str  # their hash, or that of a partner file's code; earlier releases stored that file's name
    began: str
    sample: bool | None = None  # None in an earlier release's record
    actions: list[int] = field(default_factory=list)
    times: list[str] = field(default_factory=list)  # of each action
    likeliest: list[Odds] = field(default_factory=list)
    finished: bool = False
    score: int = 0

    def game(self, env: HanabiEnv) -> Game:
        return Game(self.number, self.score, deck_of(env, self.seed, self.number), self.actions, self.likeliest)


class Archive:
    """Its owner holds the folder's lock."""

    def __init__(self, env: HanabiEnv, out: Path) -> None:
        self.env = env
        self.out = out
        records = map(self.read, out.glob(f"{files.RECORDS}/game_*.json"))
        self.games = {saved.number: saved for saved in sorted(records, key=lambda saved: saved.number)}
        self.behind = {number for number, saved in self.games.items() if self.is_behind(saved)}
        self.csv_is_behind = bool(self.games)
        self.csv_name = "games.csv"

    def read(self, path: Path) -> Saved:
        with users_code(f"{path} is damaged: restore it, or choose another --out"):
            data = json.loads(path.read_bytes())
            require(data.pop("format") <= FORMAT, f"{path} has a newer format: upgrade")
            require(data.pop("game") == size_of(self.env), f"{path} is of another game: choose another --out")
            saved = Saved(**data)
            own = files.record_of(self.out, saved.number)
        require(path == own, f"{path} is another copy of {own.name}: keep the right one, under that name")
        return saved

    def is_behind(self, saved: Saved) -> bool:
        """Whether its transcript lacks the last move. One that the researcher has written in since is left alone."""
        path = self.out / files.names_of(saved.number)[0]
        if not path.exists() or not path.stat().st_size:
            return True
        is_older = path.stat().st_mtime <= files.record_of(self.out, saved.number).stat().st_mtime
        return is_older and bool(saved.actions) and b"Turn %d:" % len(saved.actions) not in path.read_bytes()

    def new_number(self) -> int:
        return files.claim_number(self.out, max(self.games, default=-1) + 1)

    def save(self, saved: Saved) -> None:
        """If this fails, nothing has changed."""
        write_json(
            files.record_of(self.out, saved.number), dict(format=FORMAT, game=size_of(self.env), **asdict(saved))
        )
        self.csv_is_behind |= saved.finished or saved.number not in self.games
        self.games[saved.number] = saved
        self.behind.add(saved.number)

    def catch_up(self) -> None:
        """Write what is made from the record. Whatever fails is tried again at the next call."""
        for number in sorted(self.behind):
            saved = self.games[number]
            names = [saved.person if seat == saved.seat else saved.partner for seat in range(self.env.num_agents)]
            texts = files.texts_of(
                self.env, saved.game(self.env), names, number, times=saved.times, people=[saved.seat]
            )
            try:
                files.keep(self.out, texts)
                self.behind.remove(number)
            except OSError as error:
                note(f"{unusable(error)}. The game is safe in {files.record_of(self.out, number)}, and play goes on")
        if self.csv_is_behind:
            self.write_csv()

    def write_csv(self) -> None:
        """As games.csv, or under the next free name if that file was edited or a spreadsheet holds it open."""
        rows = []
        for saved in self.games.values():
            last_move = saved.times[-1] if saved.times else None
            made = dict(file=f"game_{saved.number:03}", turns=len(saved.actions), last_move=last_move)
            rows.append(vars(saved) | made)
        table = Table([Column(name, (f"{{{name}}}",)) for name in COLUMNS], rows)
        text = "\ufeff" + as_csv(table)  # Excel reads UTF-8 only after a byte-order mark.
        for number in count(1):
            name = "games.csv" if number == 1 else f"games-{number}.csv"
            try:
                users_folder.write(self.out, {name: text})
                break
            except (UserError, OSError) as error:
                if not (self.out / name).exists():
                    return note(f"{self.out / name} is not written yet ({error}). The games are safe, and play goes on")
        if name != self.csv_name:
            note(f"{self.out / self.csv_name} is left as it is. The games are now listed in {name}")
        self.csv_name = name
        self.csv_is_behind = False
