"""Where two policies part: what each kind of hint meant to its giver, and what the partner did with it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from hanabi_xp.analysis.board import Board, decode, hint_name
from hanabi_xp.analysis.replay import Game

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

RARE = 0.02  # Hints given less often than this in a game, and which cost no life, are left out of the text.


class Reply(NamedTuple):
    """The first move of a seat after a hint to it. A move has every description that fits it."""

    meant: list[str]  # what the giver's twin would do in that seat
    done: list[str]
    differs: bool  # in which card is played, if any
    misplay: bool


class Commonest(TypedDict):
    move: str
    share: float


class Hint(TypedDict):
    """Counts are for each game."""

    giver: int
    hint: str
    given: float
    meant: Commonest
    done: Commonest
    misread: float  # the share of these hints after which the two would play differently
    lives_lost: float  # to those misreadings
    fatal: list[str] | None  # what was meant and what was done, most often, when a life was lost


def descriptions(board: Board, action: int, touched: Sequence[int]) -> list[str]:
    """The more telling first, since that one wins a tie."""
    kind, _, _ = decode(board.env, action)
    if kind != "play":
        return ["discard" if kind == "discard" else "give a hint"]
    seat, (place,) = board.target(action)
    names = []
    if place == touched[-1]:
        names.append("play the newest card touched")
    if place == touched[0]:
        names.append("play the oldest card touched")
    return [*names, f"play slot {board.slot(seat, place)}"]


def replies(env: HanabiEnv, game: Game, twins: Sequence[int], seats: Sequence[int]) -> Iterator[tuple[int, str, Reply]]:
    """-> (giver, hint, reply). `twins` are the moves that the other policy would have made on each turn."""
    board = Board(env, game.deck)
    heard = dict[int, tuple[int, str, list[int]]]()
    for action, twin in zip(game.actions, twins, strict=False):
        kind, value, offset = decode(env, action)
        seat, places = board.target(action)
        if board.seat in heard:
            giver, hint, touched = heard.pop(board.seat)
            twins_kind, _, _ = decode(env, twin)
            reply = Reply(
                meant=descriptions(board, twin, touched),
                done=descriptions(board, action, touched),
                differs=twin != action and "play" in (kind, twins_kind),
                misplay=kind == "play" and not board.fits(board.deck[places[0]]),
            )
            yield giver, hint, reply
        if offset:
            heard[seat] = seats[board.seat], hint_name(kind, value), places
            if seats[seat] == seats[board.seat]:
                del heard[seat]
        board.step(action)


def commonest(moves: Sequence[list[str]]) -> Commonest:
    counts = Counter(name for names in moves for name in names)
    move = max(counts, key=lambda name: (counts[name], "touched" in name))
    return Commonest(move=move, share=counts[move] / len(moves))


def tally(found: Iterable[tuple[int, str, Reply]], games: int) -> list[Hint]:
    """The costliest first."""
    kinds = defaultdict(list)
    hints = []
    for giver, hint, reply in found:
        kinds[giver, hint].append(reply)
    for (giver, hint), some in kinds.items():
        fatal = [reply for reply in some if reply.differs and reply.misplay]
        pairs = Counter((meant, done) for reply in fatal for meant in reply.meant for done in reply.done)
        hints.append(
            Hint(
                giver=giver,
                hint=hint,
                given=len(some) / games,
                meant=commonest([reply.meant for reply in some]),
                done=commonest([reply.done for reply in some]),
                misread=sum(reply.differs for reply in some) / len(some),
                lives_lost=len(fatal) / games,
                fatal=list(pairs.most_common(1)[0][0]) if fatal else None,
            )
        )
    return sorted(hints, key=lambda hint: (-hint["lives_lost"], -hint["given"]))


def in_words(hints: Sequence[Hint], letters: dict[int, str]) -> Iterator[str]:
    for hint in hints:
        if hint["given"] < RARE and not hint["fatal"]:
            continue
        giver = letters[hint["giver"]]
        (partner,) = set(letters.values()) - {letters[hint["giver"]]}
        meant, done = ("'{move}' ({share:.0%})".format_map(move) for move in (hint["meant"], hint["done"]))
        hinted = f"{giver} hints {hint['hint']}, {hint['given']:.2f} times a game"
        yield f"{hinted}, and means {meant}. {partner} answers {done}."
        if hint["misread"] >= 0.005 or hint["fatal"]:
            cost = "no life"
            if fatal := hint["fatal"]:
                cost = f"{hint['lives_lost']:.2f} lives a game, most often by '{fatal[1]}' in place of '{fatal[0]}'"
            yield f"    They would play differently after {hint['misread']:.0%} of these hints, which costs {cost}."
