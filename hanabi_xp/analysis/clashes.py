"""Where two policies part: what each kind of hint meant to its giver, and what the partner did with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from hanabi_xp.games.hints import Reply

RARE = 0.02  # A misreading that happens less often than this in a game is left out.


class Commonest(TypedDict):
    move: str
    share: float


class Example(TypedDict):
    seats: list[int]  # the first two seats' policies, which then alternate
    deal: int
    turn: int  # of the hint, from 1


class Misreading(TypedDict):
    """One giver's hints that meant one move, and got one other. Counts are for each game."""

    giver: int
    hints: list[str]
    meant: str
    done: str
    times: float
    lives_lost: float
    example: Example  # one that cost a life, if any did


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


def commonest(moves: Sequence[list[str]]) -> Commonest:
    counts = Counter(name for names in moves for name in names)
    move = max(counts, key=lambda name: (counts[name], "touched" in name))
    return Commonest(move=move, share=counts[move] / len(moves))


def commonest_clash(some: Sequence[Reply]) -> list[str] | None:
    pairs = Counter(reply.clash for reply in some)
    return list(pairs.most_common(1)[0][0]) if pairs else None


def tally(replies: Iterable[Reply], games: int) -> list[Hint]:
    """The costliest first."""
    kinds = defaultdict(list)
    hints = []
    for reply in replies:
        kinds[reply.giver, reply.hint].append(reply)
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


def misreadings(found: Iterable[tuple[Reply, Example]], games: int) -> list[Misreading]:
    """The costliest first."""
    alike = defaultdict(list)
    for reply, example in found:
        if reply.differs:
            alike[reply.giver, *reply.clash].append((reply, example))
    every = [
        Misreading(
            giver=giver,
            hints=sorted({reply.hint for reply, _ in cases}),
            meant=meant,
            done=done,
            times=len(cases) / games,
            lives_lost=sum(reply.misplay for reply, _ in cases) / games,
            example=max(cases, key=lambda case: case[0].misplay)[1],
        )
        for (giver, meant, done), cases in alike.items()
        if len(cases) / games >= RARE
    ]
    return sorted(every, key=lambda one: (-one["lives_lost"], -one["times"]))


def in_lines(misreading: Misreading, names: Mapping[int, str]) -> list[str]:
    """What it is, what it costs, and where to see it. `names` has the pair's two."""
    giver = names[misreading["giver"]]
    (partner,) = (name for index, name in names.items() if index != misreading["giver"])
    meant, done, example = misreading["meant"], misreading["done"], misreading["example"]
    return [
        f"{giver} hints {either(misreading['hints'])}, and means '{meant}'. {partner} answers '{done}'.",
        f"That happens {misreading['times']:.2f} times a game, and costs {misreading['lives_lost']:.2f} lives a game.",
        f"An example is game {game_name(example)}, turn {example['turn']}.",
    ]
