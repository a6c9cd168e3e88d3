"""People's games with agents, each saved after every move, so that it goes on after a restart."""

import random
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from hanabi_xp.errors import UserError, require
from hanabi_xp.evaluation.play import Rules
from hanabi_xp.evaluation.roster import Roster
from hanabi_xp.games import files
from hanabi_xp.games.archive import Archive, Saved
from hanabi_xp.games.frames import Frame, frames_of
from hanabi_xp.games.page import replays
from hanabi_xp.games.record import Game
from hanabi_xp.games.sitting import Sitting

MAX_SITTINGS = 200  # games held in memory. Any other is taken up from its record.
MAX_GAMES = 100_000  # in one study
MAX_NAME = 40
LEFT_AFTER = timedelta(minutes=10)  # with no move, a game no longer counts in the balance of partners


class Unfit(UserError):
    """A request that cannot be met. The message is for the person who made it."""


def now(less: timedelta = timedelta()) -> str:
    return (datetime.now(UTC) - less).isoformat(timespec="milliseconds")


def identity_of(person: str) -> str:
    """Equal for names that differ only in case, in their Unicode form, or in marks that cannot be seen."""
    visible = "".join(char for char in person if unicodedata.category(char) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def name_in(request: Frame) -> str:
    person = " ".join(unicodedata.normalize("NFC", str(request.get("name") or "")).split())
    person = "".join(char for char in person if unicodedata.category(char) != "Cf" or char in "\u200c\u200d")
    if not (identity_of(person) and identity_of(person).isprintable() and len(person) <= MAX_NAME):
        raise Unfit(f"Give a name of 1 to {MAX_NAME} characters")
    return person


class Study:
    """Its methods take a person's name, and give what that person's browser may know."""

    def __init__(self, roster: Roster, out: Path, seat: int, seed: int | None = None, sample: bool = False) -> None:
        self.roster = roster
        self.env = roster.env
        self.seat = seat
        self.sample = sample
        self.names = roster.short_names
        self.hashes = [policy.entry.weights or policy.code for policy in roster.policies]
        self.archive = Archive(self.env, out)
        self.sittings: dict[int, Sitting] = {}  # by the games' numbers, the longest idle first
        self.numbers = defaultdict[str, list[int]](list)  # of each person's games
        for saved in self.archive.games.values():
            self.numbers[identity_of(saved.person)].append(saved.number)
            problem = f"{files.record_of(self.archive.out, saved.number)} is unfinished, with {saved.partner}"
            way_out = "give the same PATHs, unedited, or choose another --out"
            require(saved.finished or self.partner_of(saved) is not None, f"{problem}: {way_out}")
        self.seed = files.seed_of(self.archive.out, seed)
        self.archive.catch_up()

    def partner_of(self, saved: Saved) -> int | None:
        """Among the PATHs. Two partner files may be one code with other weights, and then their names decide."""
        entries = self.roster.entries
        found = [index for index, one in enumerate(self.hashes) if saved.weights in (one, entries[index].path.name)]
        if len(found) > 1:
            found = [index for index in found if self.names[index] == saved.partner]
        return found[0] if found else None

    def sit(self, partner: int, seat: int, rules: Rules, number: int) -> Sitting:
        return Sitting(self.env, [self.roster.policies[partner]] * self.env.num_agents, seat, rules, number)

    def warm_up(self) -> None:
        """Compile all that a move needs, so that no person waits for that."""
        for partner in range(len(self.names)):
            sitting = self.sit(partner, 1, Rules(1, 0, self.sample), 0)
            sitting.move(sitting.agents_move())
            self.replay(sitting.game, partner, 1, "")
            sitting.leave()

    def take_up(self, saved: Saved, partner: int) -> Sitting:
        """It leaves the memory meanwhile. So if a move fails halfway, the game is played again from its record."""
        if sitting := self.sittings.pop(saved.number, None):
            return sitting
        sample = self.sample if saved.sample is None else saved.sample
        sitting = self.sit(partner, saved.seat, Rules(1, saved.seed, sample), saved.number)
        for action in saved.actions:
            sitting.move(action)
        sitting.likeliest[: len(saved.likeliest)] = saved.likeliest
        return sitting

    def move(self, sitting: Sitting, action: int) -> None:
        sitting.move(action)
        saved = self.archive.games[sitting.number]
        game = sitting.game
        saved = replace(saved, actions=game.actions, likeliest=list(game.likeliest), times=[*saved.times, now()])
        self.archive.save(replace(saved, finished=sitting.board.over, score=game.score))

    def begin(self, person: str, own: list[Saved]) -> Saved:
        """With a partner that this person has met least. Of those, one with the fewest games finished or going on."""
        if len(self.archive.games) >= MAX_GAMES:
            raise Unfit(f"This study has {MAX_GAMES:,} games, which is the most")
        lately = now(LEFT_AFTER)
        counted = [x for x in self.archive.games.values() if x.finished or [x.began, *x.times[-1:]][-1] > lately]
        met, every = Counter(map(self.partner_of, own)), Counter(map(self.partner_of, counted))
        partner = min(range(len(self.names)), key=lambda one: (met[one], every[one], random.random()))
        name, weights = self.names[partner], self.hashes[partner]
        if any(saved.partner == name and self.partner_of(saved) != partner for saved in self.archive.games.values()):
            name += f" ({weights[:6]})"
        number = self.archive.new_number()
        saved = Saved(number, self.seed, person, self.seat, name, weights, now(), self.sample)
        self.archive.save(saved)
        self.numbers[identity_of(person)].append(number)
        return saved

    def answer(self, what: str, request: Frame) -> Frame:
        """To "join", "move" or "again". A request that names an earlier game or turn changes nothing."""
        person = name_in(request)
        own = [self.archive.games[number] for number in self.numbers.get(identity_of(person), [])]
        wants_another = what == "again" and request.get("game") == str(len(own))
        if all(saved.finished for saved in own) and (not own or wants_another or self.partner_of(own[-1]) is None):
            own.append(self.begin(own[0].person if own else person, own))
        saved = next((saved for saved in own if not saved.finished), own[-1])
        name = str(own.index(saved) + 1)
        partner = self.partner_of(saved) or 0
        move = request if what == "move" and request.get("game") == name else {}
        try:
            if not saved.finished:
                self.play_on(self.take_up(saved, partner), move)
        finally:
            self.archive.catch_up()
        saved = self.archive.games[saved.number]
        is_made = (move.get("turn"), move.get("action")) in list(enumerate(saved.actions))
        shown = self.shown(saved, partner, name)
        return dict(name=saved.person, seat=saved.seat, over=saved.finished, made=is_made, game=shown)

    def play_on(self, sitting: Sitting, move: Frame) -> None:
        """The person's move, if it is for this turn, and then the agents'."""
        if move.get("turn") == sitting.board.turn and sitting.is_persons_turn:
            action = move.get("action")
            if type(action) is not int or sitting.board.objection(action):
                self.sittings[sitting.number] = sitting
                raise Unfit("That move is not legal")
            self.move(sitting, action)
        while not sitting.board.over and not sitting.is_persons_turn:
            self.move(sitting, sitting.agents_move())
        if not sitting.board.over:
            self.sittings[sitting.number] = sitting
        if len(self.sittings) > MAX_SITTINGS:
            self.sittings.pop(next(iter(self.sittings))).leave()

    def replay(self, game: Game, partner: int, seat: int, name: str) -> Frame:
        agents = [None if other == seat else 0 for other in range(self.env.num_agents)]
        return replays(self.env, [self.roster.policies[partner]], [self.names[partner]], {name: (agents, game)}, 1)[0]

    def shown(self, saved: Saved, partner: int, name: str) -> Frame:
        if saved.finished:
            return self.replay(saved.game(self.env), partner, saved.seat, name)
        seats = ["you" if seat == saved.seat else "your partner" for seat in range(self.env.num_agents)]
        frames = frames_of(self.env, saved.game(self.env), saved.seat, is_live=True)
        return dict(id=name, seats=seats, agents=[None] * len(seats), frames=frames)
