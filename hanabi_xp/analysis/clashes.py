"""Where two policies part: what each kind of hint meant to its giver, and what the partner did with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

from hanabi_xp.games.hints import Reply

RARE = 0.05  # A misreading that happens less often than this in a game is left out of the text.


class Commonest(TypedDict):
    move: str
    share: float


class Example(TypedDict):
    seats: list[int]  # the first two seats' policies, which then alternate
    deal: int
    turn: int  # of the hint, from 1


class Misreading(NamedTuple):
    lines: list[str]
    example: Example


def game_name(example: Example) -> str:
    return "-".join(map(str, [*example["seats"], example["deal"]]))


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
    example: Example | None  # of `clash`; one that cost a life, if any did


def commonest(moves: Sequence[list[str]]) -> Commonest:
    counts = Counter(name for names in moves for name in names)
    move = max(counts, key=lambda name: (counts[name], "touched" in name))
    return Commonest(move=move, share=counts[move] / len(moves))


def commonest_clash(some: Sequence[Reply]) -> list[str] | None:
    pairs = Counter((meant, done) for reply in some for meant in reply.meant for done in reply.done)
    return list(pairs.most_common(1)[0][0]) if pairs else None


def tally(found: Iterable[tuple[Reply, Example]], games: int) -> list[Hint]:
    """The costliest first."""
    kinds = defaultdict(list)
    hints = []
    for reply, example in found:
        kinds[reply.giver, reply.hint].append((reply, example))
    for (giver, hint), cases in kinds.items():
        some = [reply for reply, _ in cases]
        fatal = [reply for reply in some if reply.differs and reply.misplay]
        clash = commonest_clash([reply for reply in some if reply.differs])
        fitting = [case for case in cases if clash and clash[0] in case[0].meant and clash[1] in case[0].done]
        fitting.sort(key=lambda case: (not case[0].differs, not case[0].misplay))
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
                clash=clash,
                example=fitting[0][1] if fitting else None,
            )
        )
    return sorted(hints, key=lambda hint: (-hint["lives_lost"], -hint["given"]))


def either(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"


def misreadings(hints: Sequence[Hint], letters: dict[int, str]) -> list[Misreading]:
    """The costliest first. Hints of one giver that are misread in the same way are told together."""
    alike: dict[tuple[int, str, str], list[Hint]] = defaultdict(list)
    for hint in hints:
        if clash := hint["clash"]:
            meant, done = clash
            alike[hint["giver"], meant, done].append(hint)

    def cost(key: tuple) -> tuple[float, float]:
        """(lives lost, misreadings) in a game"""
        return sum(x["lives_lost"] for x in alike[key]), sum(x["given"] * x["misread"] for x in alike[key])

    found = []
    for key in sorted((key for key in alike if cost(key)[1] >= RARE), key=cost, reverse=True):
        index, meant, done = key
        giver = letters[index]
        (partner,) = set(letters.values()) - {giver}
        lives, count = cost(key)
        given = sum(hint["given"] for hint in alike[key])
        names = either(sorted(hint["hint"] for hint in alike[key]))
        example = next(hint["example"] for hint in alike[key] if hint["example"])
        lines = [
            f"{giver} hints {names}, {given:.2f} times a game, and {partner} misreads {count / given:.0%} of them.",
            f"In the commonest misreading, {giver} means '{meant}' and {partner} answers '{done}'.",
            f"Misreading these hints costs {lives:.2f} lives a game.",
            f"An example is game {game_name(example)}, turn {example['turn']}.",
        ]
        found.append(Misreading(lines, example))
    return found
