"""People's games with agents, each saved after every move, so that it goes on after a restart."""

import json
import random
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from hanabi_xp.checkpoint import FORMAT, write_json
from hanabi_xp.errors import UserError, require, users_code
from hanabi_xp.evaluation.lineup import Lineup
from hanabi_xp.evaluation.play import Rules
from hanabi_xp.game import standard_game
from hanabi_xp.games import files
from hanabi_xp.games.frames import Frame, frames_of
from hanabi_xp.games.page import replays
from hanabi_xp.games.sitting import Sitting
from hanabi_xp.report import files as users_folder
from hanabi_xp.report.formats import Column, Table, as_csv

MAX_OPEN = 200  # games that have begun and not ended
MAX_NAME = 40
COLUMNS = "file", "person", "seat", "partner", "finished", "score", "turns", "began", "last_move"


class Unfit(UserError):
    """A request that cannot be met. The message is for the person who made it."""


@dataclass
class Saved:
    """A file in study/."""

    number: int  # of the deal, and of the game's files
    seed: int
    person: str
    seat: int
    partner: str  # its name
    weights: str  # their hash, or a partner file's name
    began: str
    actions: list[int] = field(default_factory=list)
    times: list[str] = field(default_factory=list)  # of each action
    finished: bool = False
    score: int = 0


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def replay_of(sitting: Sitting, partner: str, name: str) -> Frame:
    agents = [None if seat == sitting.person else 0 for seat in range(sitting.env.num_agents)]
    return replays(sitting.env, sitting.players.seats[:1], [partner], {name: (agents, sitting.game)}, 1)[0]


class Study:
    """Its methods take a person's name, and give what that person's browser may know."""

    def __init__(self, lineup: Lineup, seat: int) -> None:
        self.lineup = lineup
        self.seat = seat
        self.out = lineup.args.out
        self.partners = [entry.weights or entry.path.name for entry in lineup.entries]
        require(len(set(self.partners)) == len(self.partners), "two PATHs have one name or the same weights: drop one")
        users_folder.require_room(self.out, ["games.csv"])
        self.games = [self.read(path) for path in self.out.glob("study/game_*.json")]
        self.games.sort(key=lambda saved: saved.number)
        self.sittings: dict[int, Sitting] = {}  # of the open games, by their numbers

    def read(self, path: Path) -> Saved:
        with users_code(f"{path} is damaged: restore it, or choose another --out"):
            data = json.loads(path.read_bytes())
            require(data.pop("format") <= FORMAT, f"{path} has a newer format: upgrade")
            game = data.pop("game")
            saved = Saved(**data)
        way_out = "give the same PATHs, or choose another --out"
        require(game == self.lineup.game, f"{path} is of another game: {way_out}")
        require(
            saved.finished or saved.weights in self.partners, f"{path} is unfinished, with {saved.partner}: {way_out}"
        )
        return saved

    def sit(self, partner: int, seat: int, seed: int, number: int) -> Sitting:
        seats = [self.lineup.policies[partner]] * self.lineup.env.num_agents
        return Sitting(self.lineup.env, seats, seat, Rules(1, seed, self.lineup.args.sample), number)

    def warm_up(self) -> None:
        """Compile all that a move needs, so that no person waits for that."""
        for partner in range(len(self.partners)):
            sitting = self.sit(partner, self.seat, 0, 0)
            sitting.move(sitting.agents_move())
            replay_of(sitting, "", "")
            sitting.players.finish(sitting.table)

    def sitting_of(self, saved: Saved) -> Sitting:
        sitting = self.sittings.get(saved.number)
        if not sitting:
            sitting = self.sit(self.partners.index(saved.weights), saved.seat, saved.seed, saved.number)
            for action in saved.actions:
                sitting.move(action)
        return sitting

    def save(self, saved: Saved, sitting: Sitting) -> None:
        saved.actions = list(sitting.game.actions)
        saved.times += [now()] * (len(saved.actions) - len(saved.times))
        saved.finished = sitting.board.over
        saved.score = sitting.board.score
        game = self.lineup.game
        write_json(self.out / "study" / f"game_{saved.number:03}.json", dict(format=FORMAT, game=game, **asdict(saved)))
        names = [f"seat {x}: {saved.person if x == saved.seat else saved.partner}" for x in range(game["num_players"])]
        text_only = game != standard_game(game["num_players"])
        files.write(sitting.env, sitting.game, names, self.out / f"game_{saved.number:03}", text_only, saved.times)

    def write_csv(self) -> None:
        rows = []
        for saved in self.games:
            last_move = saved.times[-1] if saved.times else None
            rows.append(
                vars(saved) | dict(file=f"game_{saved.number:03}", turns=len(saved.actions), last_move=last_move)
            )
        table = Table([Column(name, (f"{{{name}}}",)) for name in COLUMNS], rows)
        users_folder.write(self.out, {"games.csv": as_csv(table)})

    def begin(self, person: str) -> None:
        """With a partner that this person has met least, and of those one that everyone has."""
        if sum(not saved.finished for saved in self.games) >= MAX_OPEN:
            raise Unfit(f"{MAX_OPEN} games are open, which is the most: try later")
        own = Counter(saved.weights for saved in self.games if saved.person == person)
        every = Counter(saved.weights for saved in self.games)
        weights = min(self.partners, key=lambda one: (own[one], every[one], random.random()))
        name = self.lineup.short_names[self.partners.index(weights)]
        saved = Saved(files.claim_number(self.out), self.lineup.args.seed, person, self.seat, name, weights, now())
        self.games.append(saved)
        self.save(saved, self.sitting_of(saved))

    def answer(self, what: str, request: Frame) -> Frame:
        """To "join", "move" or "again". A request that names an earlier game or turn changes nothing."""
        person = " ".join(str(request.get("name") or "").split())
        if not (0 < len(person) <= MAX_NAME and person.isprintable()):
            raise Unfit(f"Give a name of 1 to {MAX_NAME} characters")
        own = [saved for saved in self.games if saved.person.casefold() == person.casefold()]
        is_current = request.get("game") == str(len(own))
        can_show = own and own[-1].weights in self.partners
        if not can_show or (what == "again" and is_current and own[-1].finished):
            self.begin(own[0].person if own else person)
            own.append(self.games[-1])
        saved = own[-1]
        sitting = self.sitting_of(saved)
        self.sittings.pop(saved.number, None)  # If a move fails halfway, the game is played again from its file.

        if what == "move" and is_current and request.get("turn") == sitting.board.turn and sitting.is_persons_turn:
            action = request.get("action")
            if type(action) is not int or sitting.board.objection(action):
                raise Unfit("That move is not legal")
            sitting.move(action)
            self.save(saved, sitting)
        while not sitting.board.over and not sitting.is_persons_turn:
            sitting.move(sitting.agents_move())
            self.save(saved, sitting)
        if what != "move" or saved.finished:
            self.write_csv()
        return dict(seat=saved.seat, over=saved.finished, game=self.shown(saved, sitting, str(len(own))))

    def shown(self, saved: Saved, sitting: Sitting, name: str) -> Frame:
        if saved.finished:
            return replay_of(sitting, saved.partner, name)
        self.sittings[saved.number] = sitting
        seats = ["you" if seat == saved.seat else "your partner" for seat in range(sitting.env.num_agents)]
        frames = frames_of(sitting.env, sitting.game, saved.seat)
        return dict(id=name, seats=seats, agents=[None] * len(seats), frames=frames)
