"""A game as the page draws it: a frame for each turn, and one for the end. Slots are listed from the newest card."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from hanabi_xp.evaluation.play import greedy
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, decode
from hanabi_xp.games.hints import replies
from hanabi_xp.games.record import Game, follow

Frame = dict[str, Any]


class Thought(NamedTuple):
    """Of one policy, in the mover's seat."""

    chances: np.ndarray  # [num_actions]
    best: int  # of tied moves, the one that was made
    belief: np.ndarray | None  # [slots, cards]


def move_of(board: Board, action: int) -> Frame:
    kind, value, offset = decode(board.env, action)
    seat, places = board.target(action)
    slots = [board.slot(seat, place) for place in places[::-1]]
    move = dict(action=action, kind=kind, seat=seat, value=value if offset else None, cards=places, slots=slots)
    return move | dict(text=board.move_name(action) if offset else f"{kind} slot {slots[0]}")


def marks_of(board: Board, action: int) -> list[str]:
    kind, _, offset = decode(board.env, action)
    color, rank = card = board.deck[board.target(action)[1][0]]
    if offset or (kind == "play" and board.fits(card)):
        return []
    marks = ["life"] if kind == "play" else []
    is_last = [
        board.discards.count((color, x)) + (x == rank) == board.env.num_cards_of_rank[x] for x in range(rank + 1)
    ]
    if rank >= board.heights[color] and is_last[rank] and not any(is_last[board.heights[color] : rank]):
        marks.append("copy")
    return marks


def frame_of(board: Board, viewer: int | None) -> Frame:
    """With a `viewer`, it has nothing that this seat may not know."""
    hands = []
    for seat, hand in enumerate(board.hands):
        cards = []
        for place in hand[::-1]:
            color, rank = (None, None) if seat == viewer else board.deck[place]
            colors, ranks = map(sorted, board.possible[place])
            cards.append(dict(id=place, color=color, rank=rank, colors=colors, ranks=ranks))
        hands.append(cards)
    legal = [action for action in range(board.env.num_moves - 1) if not board.objection(action)]
    moves = [move_of(board, action) for action in legal if viewer in (None, board.seat)]
    frame = dict(hands=hands, heights=list(board.heights), discards=sorted(board.discards), score=board.score)
    frame |= dict(hints=board.hints, lives=board.lives, deck=len(board.deck) - board.drawn)
    return frame | dict(seat=board.seat, over=board.over, moves=moves, marks=[])


def frames_of(env: HanabiEnv, game: Game, viewer: int | None = None) -> list[Frame]:
    board = Board(env, game.deck)
    frames = []
    for action in game.actions:
        made = dict(cards=board.target(action)[1], text=board.narrate(action))
        frames.append(frame_of(board, viewer) | dict(made=made, marks=marks_of(board, action)))
        board.step(action)
    return [*frames, frame_of(board, viewer)]


def thoughts_of(env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[Game], size: int) -> list[Any]:
    """[turn][policy][game]. The games are played in a batch of `size`, for which the policies are already compiled."""
    turns: list[list[list[Thought]]] = []
    for turn, table, action, teams, answers in follow(env, policies, games, size):
        legal = np.array(table.legal[0])
        turns.append([])
        for policy, team, logits in zip(policies, teams, answers, strict=True):
            chances = softmax(np.where(legal, np.nan_to_num(np.array(logits)).astype(float), -1e300), -1)
            best = (np.array(greedy(logits, table.legal[0])) * (1 + np.eye(legal.shape[1])[action])).argmax(-1).tolist()
            carry = team.carries[turn % env.num_agents]
            beliefs = np.array(policy.belief(carry, table.obs[0])) if policy.belief else [None] * size
            turns[-1].append([Thought(chances[index], best[index], beliefs[index]) for index in range(len(games))])
    return turns


def believed(belief: np.ndarray, heights: Sequence[int]) -> Frame:
    """Of one slot: its three likeliest cards, and the chance that it is playable, in percent."""
    cards = belief.reshape(len(heights), -1)
    playable = cards[np.arange(cards.shape[1]) == np.array(heights)[:, None]].sum()
    likeliest = [
        [*divmod(int(card), cards.shape[1]), round(100 * float(belief[card]))] for card in (-belief).argsort()[:3]
    ]
    return dict(cards=[card for card in likeliest if card[-1]], playable=round(100 * float(playable)))


def annotated(
    env: HanabiEnv, game: Game, agents: Sequence[int | None], thoughts: Sequence[Sequence[Thought]]
) -> list[Frame]:
    """The whole game, with `thoughts` [turn][policy]. `agents` has each seat's policy, or None for a person."""
    frames = frames_of(env, game)
    for frame, some in zip(frames[:-1], thoughts, strict=False):
        frame["best"] = [thought.best for thought in some]
        for move in frame["moves"]:
            move["chances"] = [round(100 * float(thought.chances[move["action"]])) for thought in some]
        frame["moves"] = [move for move in frame["moves"] if any(move["chances"]) or move["action"] in frame["best"]]
        mover = agents[frame["seat"]]
        if mover is not None and (belief := some[mover].belief) is not None:
            frame["belief"] = [believed(slot, frame["heights"]) for slot in belief[::-1]]
    for reply in replies(env, game, agents, lambda policy, turn: thoughts[turn][policy].best):
        if reply.differs:
            giver, receiver = (frames[turn]["seat"] for turn in (reply.hint_turn, reply.turn))
            story = f"On turn {reply.hint_turn + 1}, seat {giver} hints {reply.hint}, and means '{reply.meant[0]}'."
            story += f" On turn {reply.turn + 1}, seat {receiver} answers '{reply.done[0]}'"
            story += ", which costs a life." if reply.misplay else "."
            frames[reply.turn]["marks"].append("misread")
            frames[reply.turn]["story"] = frames[reply.hint_turn]["story"] = story
    return frames
