"""What a hint meant to its giver, and what its receiver did with it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, decode, hint_name
from hanabi_xp.games.record import Game


class Reply(NamedTuple):
    """The first move of a seat after a stranger's hint to it. A move has every description that fits it."""

    giver: int  # as in `seats`
    hint: str
    hint_turn: int  # from 0, as is the next
    turn: int
    meant: list[str]  # what the giver's twin would do in that seat
    done: list[str]
    differs: bool  # in which card is played, if any
    misplay: bool

    @property
    def clash(self) -> tuple[str, str]:
        """What was meant and what was done, each in the one way that every text and page tells it."""
        meant, done = ("play the one card touched" if len(some) == 3 else some[0] for some in (self.meant, self.done))
        return meant, done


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


def replies(
    env: HanabiEnv, game: Game, seats: Sequence[int | None], twin: Callable[[int, int], int]
) -> Iterator[Reply]:
    """`seats` has each seat's policy, or None for a person. `twin(policy, turn)` is the move that it would make."""
    board = Board(env, game.deck)
    heard = dict[int, tuple[int, str, int, list[int]]]()
    for turn, action in enumerate(game.actions):
        kind, value, offset = decode(env, action)
        seat, places = board.target(action)
        if board.seat in heard:
            giver, hint, hint_turn, touched = heard.pop(board.seat)
            meant = twin(giver, turn)
            yield Reply(
                giver=giver,
                hint=hint,
                hint_turn=hint_turn,
                turn=turn,
                meant=descriptions(board, meant, touched),
                done=descriptions(board, action, touched),
                differs=meant != action and "play" in (kind, decode(env, meant)[0]),
                misplay=kind == "play" and not board.fits(board.deck[places[0]]),
            )
        if offset:
            heard.pop(seat, None)
            if (policy := seats[board.seat]) is not None and policy != seats[seat]:
                heard[seat] = policy, hint_name(kind, value, env.num_colors), turn, places
        board.step(action)
