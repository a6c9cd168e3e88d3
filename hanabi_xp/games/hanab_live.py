"""hanab.live's JSON: format 3.0.0, and the form that the site has used since November 2026."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, decode
from hanabi_xp.games.record import Game

KINDS = ["play", "discard", "color", "rank"]  # the types of action in format 3, in order
PRESENT_FOLDER = "for_hanab_live"  # beside our files in format 3, it has the same games in the present form
SUITS = {"No Variant": 5, "6 Suits": 6, "4 Suits": 4, "3 Suits": 3}
VARIANT_IDS = {0: "No Variant", 1: "6 Suits", 15: "4 Suits", 18: "3 Suits"}
VARIANT_KEYS = ["variant", "variantName", "variantId", "variantID"]
OTHER_RULES = ["oneExtraCard", "oneLessCard", "allOrNothing", "cardCycle", "detrimentalCharacters"]
# deckPlays and emptyClues allow more moves, so they matter only in a game that has such a move.
SAME_RULES = [*VARIANT_KEYS, "startingPlayer", "deckPlays", "emptyClues", "speedrun", "numPlayers", "maxPlayers"]
SAME_RULES += ["tableName", "timed", "timeControl", "timeBase", "timePerTurn", "timeBaseSeconds", "timePerTurnSeconds"]


class Move(NamedTuple):
    kind: str
    target: int  # a card's place in the deck, or the seat that gets a hint
    value: int  # a hint's colour or rank, from 0


def whole(number: object) -> int:
    """Some programs write 3 as 3.0. ValueError for 3.5."""
    return int(str(number).removesuffix(".0"))


def read_clue(clue: dict[str, Any], receiver: object) -> Move:
    match clue:
        case {"type": "color", "color": color} | {"type": "color" | 2, "value": color}:
            return Move("color", whole(receiver), whole(color))
        case {"type": "rank", "rank": rank} | {"type": "rank" | 3, "value": rank}:
            return Move("rank", whole(receiver), whole(rank) - 1)
    raise ValueError(f"{clue} names no colour or rank")


def read_move(action: dict[str, Any]) -> Move | None:
    """None ends the game. ValueError for what is no move."""
    match action:
        case {"type": 4 | 5 | "gameOver"}:
            return None
        case {"type": 0 | "play", "order": place} | {"type": 0 | "play", "target": place}:
            return Move("play", whole(place), 0)
        case {"type": 1 | "discard", "order": place} | {"type": 1 | "discard", "target": place}:
            return Move("discard", whole(place), 0)
        case {"type": "clue", "clue": clue, "receiverIndex": seat} | {"type": "clue", "clue": clue, "target": seat}:
            return read_clue(clue, seat)
        case {"type": 2 | 3 | "color" | "rank", "target": seat}:
            return read_clue(action, seat)
    raise ValueError(f"we do not know the action {action}")


def options_of(data: dict[str, Any]) -> list[tuple[str, Any]]:
    """Some programs write an option at the top of the game, and not among its `options`."""
    at_the_top = [(name, value) for name, value in data.items() if name in SAME_RULES + OTHER_RULES]
    return [*at_the_top, *(data.get("options") or {}).items()]


def variant_of(data: dict[str, Any]) -> str:
    """By every key that names one. With none, it is No Variant."""
    names = set()
    for key, value in options_of(data):
        if key.lower() == "variantid":
            names.add(VARIANT_IDS.get(whole(value), f"number {whole(value)}"))
        elif key in VARIANT_KEYS:
            names.add(value)
    return " and ".join(sorted(names)) or "No Variant"


def obstacle(data: dict[str, Any], players: int) -> str:
    """What the game has that JaxMARL's Hanabi cannot play, or that we do not understand. Empty if there is nothing."""
    if variant_of(data) not in SUITS:
        return f"the variant {variant_of(data)!r}"
    if players not in range(2, 6):
        return f"{players} players"
    for name, value in options_of(data):
        if value and name not in SAME_RULES:
            return name if name in OTHER_RULES else f"the unknown option {name}"
    if data.get("characters"):
        return "characters"
    if data.get("seed") and not data.get("deck"):
        return "a seed in place of its deck"
    return ""


def deck_of(game: Game) -> list[dict[str, int]]:
    return [{"suitIndex": color, "rank": rank + 1} for color, rank in game.deck]


def format_3(env: HanabiEnv, game: Game, names: Sequence[str]) -> dict[str, object]:
    """For standard Hanabi."""
    board = Board(env, game.deck)
    actions = []
    for action in game.actions:
        kind, value, _ = decode(env, action)
        seat, places = board.target(action)
        if kind in ("play", "discard"):
            actions.append({"type": KINDS.index(kind), "target": places[0]})
        else:
            actions.append({"type": KINDS.index(kind), "target": seat, "value": value + 1 if kind == "rank" else value})
        board.step(action)
    if not board.over:
        actions.append({"type": 4, "target": board.seat, "value": 4})  # A player ended the game.
    return {"players": list(names), "deck": deck_of(game), "actions": actions, "options": {"variant": "No Variant"}}


def can_score_more(board: Board) -> bool:
    discarded = Counter(board.discards)
    next_cards = [(color, rank) for color, rank in enumerate(board.heights) if rank < board.env.num_ranks]
    return any(discarded[color, rank] < board.env.num_cards_of_rank[rank] for color, rank in next_cards)


def present_form(env: HanabiEnv, game: Game) -> dict[str, object]:
    """For standard Hanabi. The site ends a game as soon as no more points are possible, so later moves are left out."""
    board = Board(env, game.deck)
    actions: list[dict[str, object]] = []
    for action in game.actions:
        if not can_score_more(board):
            break
        kind, value, _ = decode(env, action)
        seat, places = board.target(action)
        if kind in ("play", "discard"):
            actions.append({"type": kind, "order": places[0]})
        else:
            clue = {"type": kind, kind: value + 1 if kind == "rank" else value}
            actions.append({"type": "clue", "receiverIndex": seat, "clue": clue})
        board.step(action)
    if not board.over and can_score_more(board):
        actions.append({"type": "gameOver", "endCondition": "terminatedByPlayer", "playerIndex": board.seat})
    names = [f"seat{seat}" for seat in range(env.num_agents)]  # The site takes at most 15 bytes, with no : or =.
    return {"playerNames": names, "deck": deck_of(game), "actions": actions}
