"""Where two policies part: what each kind of hint meant to its giver, and what the partner did with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypedDict

from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, decode, hint_name
from hanabi_xp.games.record import Game

RARE = 0.05  # A misreading that happens less often than this in a game is left out of the text.
MOST = 3  # misreadings in the text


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
    clash: list[str] | None  # the same, over all misreadings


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
            heard[seat] = seats[board.seat], hint_name(kind, value, env.num_colors), places
            if seats[seat] == seats[board.seat]:
                del heard[seat]
        board.step(action)


def commonest(moves: Sequence[list[str]]) -> Commonest:
    counts = Counter(name for names in moves for name in names)
    move = max(counts, key=lambda name: (counts[name], "touched" in name))
    return Commonest(move=move, share=counts[move] / len(moves))


def commonest_clash(some: Sequence[Reply]) -> list[str] | None:
    pairs = Counter((meant, done) for reply in some for meant in reply.meant for done in reply.done)
    return list(pairs.most_common(1)[0][0]) if pairs else None


def tally(found: Iterable[tuple[int, str, Reply]], games: int) -> list[Hint]:
    """The costliest first."""
    kinds = defaultdict(list)
    hints = []
    for giver, hint, reply in found:
        kinds[giver, hint].append(reply)
    for (giver, hint), some in kinds.items():
        fatal = [reply for reply in some if reply.differs and reply.misplay]
        hints.append(
            Hint(
                giver=giver,
                hint=hint,
                given=len(some) / games,
                meant=commonest([reply.meant for reply in some]),
                done=commonest([reply.done for reply in some]),
                misread=sum(reply.differs for reply in some) / len(some),
                lives_lost=len(fatal) / games,
                fatal=commonest_clash(fatal),
                clash=commonest_clash([reply for reply in some if reply.differs]),
            )
        )
    return sorted(hints, key=lambda hint: (-hint["lives_lost"], -hint["given"]))


def either(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"


def in_words(hints: Sequence[Hint], letters: dict[int, str]) -> Iterator[str]:
    """The costliest misreadings. Hints of one giver that are misread in the same way are told together."""
    alike: dict[tuple[int, str, str], list[Hint]] = defaultdict(list)
    for hint in hints:
        if clash := hint.get("clash") or hint["fatal"]:
            meant, done = clash
            alike[hint["giver"], meant, done].append(hint)

    def cost(key: tuple) -> tuple[float, float]:
        """(lives lost, misreadings) in a game"""
        return sum(x["lives_lost"] for x in alike[key]), sum(x["given"] * x["misread"] for x in alike[key])

    told = sorted((key for key in alike if cost(key)[1] >= RARE), key=cost, reverse=True)
    if not told:
        yield "Neither often misreads the other's hints."
    for key in told[:MOST]:
        index, meant, done = key
        giver = letters[index]
        (partner,) = set(letters.values()) - {giver}
        lives, misreadings = cost(key)
        given = sum(hint["given"] for hint in alike[key])
        names = either(sorted(hint["hint"] for hint in alike[key]))
        share = misreadings / given
        yield f"{giver} hints {names}, {given:.2f} times a game, and {partner} misreads {share:.0%} of them."
        yield f"    In the commonest misreading, {giver} means '{meant}' and {partner} answers '{done}'."
        yield f"    Misreading these hints costs {lives:.2f} lives a game."
    if len(told) > MOST:
        yield f"compare.json has {len(told) - MOST} more, which cost less."
