"""Read recorded games: hanab.live's JSON, and the AH2AC2 challenge's safetensors."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

from hanabi_xp.checkpoint import GameSize
from hanabi_xp.errors import UserError, because
from hanabi_xp.evaluation.folders import files_below
from hanabi_xp.game import HanabiEnv, differences, standard_game
from hanabi_xp.games.board import Board, Card, encode
from hanabi_xp.games.hanab_live import PRESENT_FOLDER, SUITS, Move, obstacle, options_of, read_move, variant_of, whole
from hanabi_xp.games.record import Game
from hanabi_xp.upgrade import people_of

ENDINGS = ".json", ".safetensors"


class Record(NamedTuple):
    where: str
    game: GameSize
    deck: list[Card]
    moves: Sequence[Move | int]  # An int is JaxMARL's action.
    score: int | None = None
    people: Sequence[int] = ()  # the seats that people held, if agents held the others


class Unplayable(UserError):
    """One game cannot be used. Games that fail in the same way have the same `reason`."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(f"{cause}. Leave it out, or give --skip-unplayable")
        self.reason = reason


@contextlib.contextmanager
def skipping(skipped: Counter[str] | None) -> Iterator[None]:
    """Count an unplayable game by its reason. With no counter, it is refused."""
    try:
        yield
    except Unplayable as problem:
        if skipped is None:
            raise
        skipped[problem.reason] += 1


@contextlib.contextmanager
def blaming(where: object, what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise Unplayable(str(because(f"{where} is not {what}", error)), f"something that is not {what}") from None


def from_hanab_live(where: str, data: dict[str, Any], people: Sequence[int] = ()) -> Record:
    players = len(data.get("playerNames") or data["players"])
    if what := obstacle(data, players):
        raise Unplayable(f"{where} has {what}, which we cannot play from its turn 1", what)
    game = standard_game(players)
    game["num_colors"] = SUITS[variant_of(data)]
    deck = [(whole(card["suitIndex"]), whole(card["rank"]) - 1) for card in data["deck"]]
    # In old games any player could begin. Number the seats from that one, whose hand then tops the deck.
    first = whole(dict(options_of(data)).get("startingPlayer") or 0)
    dealt = players * game["hand_size"]
    places = [(place + first * game["hand_size"]) % dealt if place < dealt else place for place in range(len(deck))]
    seats = [(seat + first) % players for seat in range(players)]
    moves = []
    # The present form leaves out a list that is empty.
    actions = data.get("actions", []) if "playerNames" in data else data["actions"]
    for turn, action in enumerate(actions, 1):
        with blaming(f"{where}, turn {turn},", "a move of hanab.live"):
            move = read_move(action)
            if not move:
                break
            targets = places if move.kind in ("play", "discard") else seats
            moves.append(move._replace(target=targets.index(move.target)))
    return Record(where, game, [deck[place] for place in places], moves, people=people)


def from_ah2ac2(path: Path) -> Iterator[Record]:
    data = safetensors.numpy.load_file(path)
    columns = (data[name].tolist() for name in ("actions", "decks", "scores", "num_actions"))
    for number, (actions, deck, score, length) in enumerate(zip(*columns, strict=True), 1):
        players = len(actions[0])
        moves = [whole(actions[turn][turn % players]) for turn in range(whole(length))]
        cards = [(whole(color), whole(rank)) for color, rank in deck]
        yield Record(f"{path}, game {number}", standard_game(players), cards, moves, score)


def game_files(paths: Sequence[Path]) -> list[Path]:
    """Each once, however often it is named. Of a game that we wrote in both of hanab.live's forms, the whole one."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [file for file in files_below(path) if file.suffix.lower() in ENDINGS] if path.is_dir() else [path]
        for file in found:
            folder = file.resolve().parent
            if folder.name == PRESENT_FOLDER and folder.with_name(file.name).is_file():
                file = folder.with_name(file.name)
            files.setdefault(file.resolve(), file)
    return list(files.values())


def read_json(file: Path, skipped: Counter[str] | None) -> list[Record]:
    with blaming(file, "a whole game of hanab.live"):
        data = json.loads(file.read_bytes())
    if isinstance(data, dict) and {"format", "game"} <= data.keys():  # a list or a result that this project wrote
        return []
    games = {f"{file}, game {n}": game for n, game in enumerate(data, 1)} if isinstance(data, list) else {file: data}
    records = []
    for where, game in games.items():
        with skipping(skipped), blaming(where, "a whole game of hanab.live"):
            is_ours = any(str(name).startswith("seat 0: ") for name in game.get("players") or [])
            people = (game.get("people") or people_of(file, game)) if is_ours else []
            records.append(from_hanab_live(str(where), game, people))
    return records


def read(paths: Sequence[Path], skipped: Counter[str] | None = None) -> list[Record]:
    """From files, and folders of files. With `skipped`, unplayable games are counted there and left out."""
    records: list[Record] = []
    for file in game_files(paths):
        with skipping(skipped):
            if file.suffix.lower() == ".safetensors":
                with blaming(file, "a whole file of AH2AC2 games"):
                    records += list(from_ah2ac2(file))
            else:
                records += read_json(file, skipped)
    if not skipped and not any(record.moves for record in records):
        raise UserError("--games holds no moves: give hanab.live's .json files, or AH2AC2's .safetensors")
    return records


def as_action(board: Board, move: Move) -> int:
    hand = board.hands[board.seat]
    if move.kind in ("color", "rank"):
        if move.target == board.seat:
            raise ValueError("nobody may give a hint to themselves")
        with contextlib.suppress(ValueError):
            return encode(board.env, move.kind, move.value, (move.target - board.seat) % board.env.num_agents)
        as_written = move.value + 1 if move.kind == "rank" else move.value
        raise ValueError(f"the game has no {move.kind} {as_written}")
    if move.target not in hand:
        raise ValueError(f"card {move.target} of the deck is not in the mover's hand")
    return encode(board.env, move.kind, hand.index(move.target))


def forbidden_here(board: Board, move: Move | int) -> str:
    """A move that a table on hanab.live may allow, and that JaxMARL's Hanabi lacks. Empty for any other."""
    if not isinstance(move, Move) or board.over:
        return ""
    if move.kind == "play" and move.target == board.drawn == len(board.deck) - 1:
        return "a play from the deck"
    if move.kind in ("color", "rank") and board.hints:
        _, touched = board.target(as_action(board, move))
        return "" if touched else "a clue that touches no card"
    return ""


def checked(env: HanabiEnv, game: GameSize, record: Record) -> Game:
    """Replay it by the rules. Turns count from 1."""
    where = record.where
    if differ := differences(record.game, game):
        raise Unplayable(f"{where} and the policies play different games ({differ})", f"another game ({differ})")
    cards = {(c, r): count for c in range(game["num_colors"]) for r, count in enumerate(game["cards_per_rank"])}
    if Counter(record.deck) != cards:
        raise Unplayable(f"{where} has no whole deck of this game's {env.deck_size} cards", "no whole deck")
    board = Board(env, record.deck)
    actions = []
    for move in record.moves:
        turn = f"{where}, turn {board.turn + 1},"
        try:
            if what := forbidden_here(board, move):
                raise Unplayable(f"{turn} has {what}, which hanab.live can allow but our game does not have", what)
            actions.append(as_action(board, move) if isinstance(move, Move) else move)
            if objection := board.objection(actions[-1]):
                raise ValueError(objection)
        except ValueError as error:
            raise Unplayable(f"{turn} has an illegal move: {error}", "an illegal move") from None
        board.step(actions[-1])
    if record.score not in (None, board.score, sum(board.heights)):
        raise Unplayable(
            f"{where} is listed with {record.score} points, but its moves score {board.score}", "a wrong score"
        )
    return Game(0, board.score, record.deck, actions, people=record.people)
