"""Read recorded games: hanab.live's JSON, and the AH2AC2 challenge's safetensors."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import safetensors.numpy

from hanabi_xp.analysis.board import Board, Card, encode
from hanabi_xp.analysis.replay import KINDS, Game
from hanabi_xp.checkpoint import GameSize, differences
from hanabi_xp.errors import Refusal
from hanabi_xp.evaluation.folders import in_order
from hanabi_xp.evaluation.policy import common_game

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

SUITS = {"No Variant": 5, "6 Suits": 6, "4 Suits": 4, "3 Suits": 3}
OTHER_RULES = ["oneExtraCard", "oneLessCard", "allOrNothing", "cardCycle", "detrimentalCharacters"]


class Move(NamedTuple):
    """As hanab.live has it."""

    kind: str
    target: int  # a card's place in the deck, or the seat that gets a hint
    value: int  # a hint's colour or rank, from 0


class Record(NamedTuple):
    where: str
    game: GameSize
    deck: list[Card]
    moves: Sequence[Move | int]  # An int is JaxMARL's action.
    score: int | None = None


@contextlib.contextmanager
def blaming(where: object, what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise Refusal.of(f"{where} is not {what}", error) from None


def whole(number: object) -> int:
    """Some programs write 3 as 3.0. ValueError for 3.5."""
    return int(str(number).removesuffix(".0"))


def read_move(action: dict[str, Any]) -> Move | None:
    """None ends the game. Format 3 numbers the types, and format 4 names them."""
    if action["type"] in (4, 5, "gameOver"):
        return None
    clue = action.get("clue", action)
    kind = clue["type"] if clue["type"] in KINDS else dict(enumerate(KINDS))[clue["type"]]
    target = action["order"] if "order" in action else action["target"]
    value = whole(clue.get("value") or 0)
    return Move(kind, whole(target), value - 1 if kind == "rank" else value)


def from_hanab_live(where: str, data: dict[str, Any]) -> Record:
    options = data.get("options") or {}
    players = len(data.get("playerNames") or data["players"])
    variant = options.get("variantName", options.get("variant", "No Variant"))
    unplayable = [name for name in OTHER_RULES if options.get(name)]
    if data.get("characters"):
        unplayable.append("characters")
    if players not in range(2, 6):
        unplayable.insert(0, f"{players} players")
    if variant not in SUITS:
        unplayable.insert(0, f"the variant {variant!r}")
    if unplayable:
        raise Refusal(f"{where} has {unplayable[0]}, which we cannot play from its turn 1: leave it out")
    game = common_game([], players)
    moves = []
    game["num_colors"] = SUITS[variant]
    deck = [(whole(card["suitIndex"]), whole(card["rank"]) - 1) for card in data["deck"]]
    # In old games any player could begin. Number the seats from that one, whose hand then tops the deck.
    first = whole(options.get("startingPlayer") or 0)
    dealt = players * game["hand_size"]
    places = [(place + first * game["hand_size"]) % dealt if place < dealt else place for place in range(len(deck))]
    seats = [(seat + first) % players for seat in range(players)]
    for turn, action in enumerate(data["actions"], 1):
        with blaming(f"{where}, turn {turn},", "a move of hanab.live"):
            if not (move := read_move(action)):
                break
            targets = places if move.kind in ("play", "discard") else seats
            moves.append(move._replace(target=targets.index(move.target)))
    return Record(where, game, [deck[place] for place in places], moves)


def from_ah2ac2(path: Path) -> Iterator[Record]:
    data = safetensors.numpy.load_file(path)
    columns = (data[name].tolist() for name in ("actions", "decks", "scores", "num_actions"))
    for number, (actions, deck, score, length) in enumerate(zip(*columns, strict=True), 1):
        players = len(actions[0])
        moves = [whole(actions[turn][turn % players]) for turn in range(whole(length))]
        cards = [(whole(color), whole(rank)) for color, rank in deck]
        yield Record(f"{path}, game {number}", common_game([], players), cards, moves, score)


def read(paths: Sequence[Path]) -> list[Record]:
    """A folder gives its files. The games.json that lists an export is passed over."""
    records: list[Record] = []
    for path in paths:
        files = in_order([*path.glob("*.json"), *path.glob("*.safetensors")]) if path.is_dir() else [path]
        for file in files:
            if file.suffix == ".safetensors":
                with blaming(file, "a whole file of AH2AC2 games"):
                    records += from_ah2ac2(file)
                continue
            with blaming(file, "a whole game of hanab.live"):
                data = json.loads(file.read_bytes())
                if isinstance(data, list):
                    records += [from_hanab_live(f"{file}, game {n}", game) for n, game in enumerate(data, 1)]
                elif not {"format", "games"} <= data.keys():
                    records.append(from_hanab_live(str(file), data))
    if not any(record.moves for record in records):
        raise Refusal("--games holds no moves: give hanab.live's .json files, or AH2AC2's .safetensors")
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


def checked(env: HanabiEnv, game: GameSize, record: Record) -> Game:
    """Replay it by the rules. Turns count from 1."""
    if differ := differences(record.game, game):
        raise Refusal(f"{record.where} and the policies play different games ({differ}): leave it out")
    cards = {(c, r): count for c in range(game["num_colors"]) for r, count in enumerate(game["cards_per_rank"])}
    if Counter(record.deck) != cards:
        raise Refusal(f"{record.where} has no whole deck of this game's {env.deck_size} cards: export it again")
    board = Board(env, record.deck)
    actions = []
    for move in record.moves:
        try:
            actions.append(as_action(board, move) if isinstance(move, Move) else move)
            if objection := board.objection(actions[-1]):
                raise ValueError(objection)
        except ValueError as error:
            raise Refusal(f"{record.where}, turn {board.turn + 1}, has an illegal move: {error}") from None
        board.step(actions[-1])
    if record.score not in (None, board.score, sum(board.heights)):
        raise Refusal(f"{record.where} is listed with {record.score} points, but its moves score {board.score}")
    return Game(0, board.score, record.deck, actions, [])
