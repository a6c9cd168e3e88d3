"""A game as the page draws it: a frame for each turn, and one for the end. Slots are listed from the newest card."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, decode
from hanabi_xp.games.hints import Reply, replies
from hanabi_xp.games.record import Game, best_move, follow

Frame = dict[str, Any]
Agents = Sequence[int | None]  # each seat's policy, or None for a person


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
    offered = [] if board.over or viewer not in (None, board.seat) else range(board.env.num_moves - 1)
    moves = [move_of(board, action) for action in offered if not board.objection(action)]
    barred = [
        action for action in offered if viewer is not None and board.objection(action) and board.target(action)[1]
    ]
    frame = dict(hands=hands, heights=list(board.heights), discards=sorted(board.discards), score=board.score)
    frame |= dict(hints=board.hints, lives=board.lives, deck=len(board.deck) - board.drawn, notice=board.notice())
    frame["barred"] = [move_of(board, action) | dict(objection=board.objection(action)) for action in barred]
    return frame | dict(seat=board.seat, over=board.over, moves=moves, marks=[], stories=[])


def frames_of(env: HanabiEnv, game: Game, person: int | None = None, is_live: bool = False) -> list[Frame]:
    """While a game is live, they have only what the `person` may know."""
    board = Board(env, game.deck)
    viewer = person if is_live else None
    frames = []
    for action in game.actions:
        told = dict(text=board.narrate(action, person), unseen=board.narrate(action, person, shows_card=False))
        frames.append(frame_of(board, viewer) | dict(made=move_of(board, action) | told, marks=marks_of(board, action)))
        board.step(action)
    return [*frames, frame_of(board, viewer)]


def thoughts_of(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[tuple[Agents, Game]], size: int
) -> list[Any]:
    """[turn][policy][game]. The games are played in a batch of `size`, for which the policies are already compiled.

    A Player may answer otherwise if it is asked again, so a move that it has made is taken from the record.
    """
    absent = np.zeros((len(policies), len(games), env.num_agents), bool)
    for index, policy in enumerate(policies):
        if policy.is_player:
            absent[index] = [[agent == index or bool(game.twins) for agent in agents] for agents, game in games]
    turns: list[list[list[Thought]]] = []
    for turn, table, action, teams, answers in follow(env, policies, [game for _, game in games], size, absent):
        legal = np.array(table.legal[0])
        seat = turn % env.num_agents
        turns.append([])
        for index, (policy, team) in enumerate(zip(policies, teams, strict=True)):
            logits = np.array(answers[index])
            for row, (agents, game) in enumerate(games):
                if absent[index, row, seat] and turn < len(game.actions):
                    made = game.actions[turn] if agents[seat] == index else game.twins[turn]
                    logits[row] = np.where(np.arange(env.num_moves) == made, 0, -np.inf)
            chances = softmax(np.where(legal, np.nan_to_num(logits).astype(float), -1e300), -1)
            best = best_move(logits, legal, action).tolist()
            beliefs = np.array(policy.belief(team.carries[seat], table.obs[0])) if policy.belief else [None] * size
            turns[-1].append([Thought(chances[row], best[row], beliefs[row]) for row in range(len(games))])
    return turns


def believed(belief: np.ndarray, heights: Sequence[int]) -> Frame:
    """Of one slot: its three likeliest cards, and the chance that it is playable, in percent."""
    cards = belief.reshape(len(heights), -1)
    playable = cards[np.arange(cards.shape[1]) == np.array(heights)[:, None]].sum()
    likeliest = [
        [*divmod(int(card), cards.shape[1]), round(100 * float(belief[card]))] for card in (-belief).argsort()[:3]
    ]
    return dict(cards=[card for card in likeliest if card[-1]], playable=round(100 * float(playable)))


def story_of(reply: Reply, giver: str, receiver: str | None) -> str:
    meant, done = reply.clash
    answer = f"{receiver} answers" if receiver else "you answer"
    story = f"On turn {reply.hint_turn + 1}, {giver} hints {reply.hint}, and means '{meant}'."
    return f"{story} On turn {reply.turn + 1}, {answer} '{done}'{', which costs a life' if reply.misplay else ''}."


def annotated(
    env: HanabiEnv, game: Game, agents: Agents, names: Sequence[str], thoughts: Sequence[Sequence[Thought]]
) -> list[Frame]:
    """The whole game, with `thoughts` [turn][policy]."""
    frames = frames_of(env, game, agents.index(None) if None in agents else None)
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
            receiver = agents[frames[reply.turn]["seat"]]
            story = story_of(reply, names[reply.giver], None if receiver is None else names[receiver])
            frames[reply.turn]["marks"].append("misread")
            frames[reply.turn]["stories"].append(story)
            frames[reply.hint_turn]["stories"].append(story)
    return frames
