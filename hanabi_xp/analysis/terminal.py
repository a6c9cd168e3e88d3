"""A person plays with agents in the terminal."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hanabi_xp.analysis.board import COLORS, Board, encode
from hanabi_xp.analysis.replay import Game, Recorder
from hanabi_xp.evaluation.play import Players, Rules, advance, choose, deal, require_numbers
from hanabi_xp.evaluation.policy import Policy

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv


def how_to(env: HanabiEnv) -> str:
    to = " to SEAT" if env.num_agents > 2 else ""
    return f"Type: play SLOT, discard SLOT, hint COLOUR{to}, hint RANK{to}, or quit. First letters will do: p1, d2, hr."


def parse(board: Board, text: str) -> int:
    """ValueError says what is wrong."""
    env = board.env
    hand = board.hands[board.seat]
    text = text.strip().lower()
    if found := re.fullmatch(r"(p|play|d|discard)\s*(?:slot\s*)?([0-9]{1,9})", text):
        if int(found[2]) not in range(1, len(hand) + 1):
            raise ValueError(f"your slots are 1 to {len(hand)}")
        return encode(env, "play" if text[0] == "p" else "discard", len(hand) - int(found[2]))
    found = re.fullmatch(r"(?:hint|clue|h)\s*([a-z]+|[0-9]+)(?:\s+(?:to\s*)?(?:seat\s*)?([0-9]))?", text)
    if not found:
        raise ValueError(f"that is no move. {how_to(env)}")
    hints = {str(rank + 1): ("rank", rank) for rank in range(env.num_ranks)}
    hints |= {word: ("color", c) for c in range(env.num_colors) for word in (COLORS[c], COLORS[c][0])}
    if found[1] not in hints:
        raise ValueError(f"hint one of {', '.join(COLORS[: env.num_colors])}, or a rank from 1 to {env.num_ranks}")
    others = [str(seat) for seat in range(env.num_agents) if seat != board.seat]
    seat = found[2] or (others[0] if len(others) == 1 else "")
    if seat not in others:
        raise ValueError(f"give the hint to seat {' or '.join(others)}, as in: hint {found[1]} to {others[0]}")
    return encode(env, *hints[found[1]], (int(seat) - board.seat) % env.num_agents)


def ask(board: Board) -> int | None:
    """None if the person leaves."""
    print(f"\n{board.show(hidden=[board.seat])}")
    while True:
        try:
            text = input(f"Your move, seat {board.seat}: ")
            if text.strip().lower() in ("q", "quit", "exit"):
                return None
            action = parse(board, text)
            if objection := board.objection(action):
                raise ValueError(objection)
            return action
        except EOFError:
            return None
        except ValueError as error:
            print(f"Again: {error}")


def play(
    env: HanabiEnv, seats: Sequence[Policy], person: int, rules: Rules, number: int, keep: Callable[[Game], object]
) -> bool:
    """Play deal `number`, and `keep` the game after every move -> whether it was played to its end."""
    games = np.array([number])
    alive = np.ones(1, bool)
    players = Players(seats, games)
    recorder = Recorder(env, games)
    table, luck = deal(env, np.uint32(rules.seed), games, alive, players.watching)
    board = Board(env, recorder.read_decks(table)[0])
    print(
        f"You are seat {person}. Slot 1 is the newest card. In brackets is what hints say a card may be; ? is anything."
    )
    print(how_to(env))
    while not board.over:
        logits = players.see(board.turn, table)
        mine = board.seat == person
        choice, has_nan = choose(logits, table.legal[0], table.alive, luck[board.turn], rules.sample)
        require_numbers(has_nan and not mine, seats[board.seat], board.turn)
        action = ask(board) if mine else int(choice[0])
        if action is None:
            break
        print(board.narrate(action))
        move = np.array([action], np.int32)
        recorder.note(board.turn, table, None if mine else logits, move)
        board.step(action)
        keep(recorder.games[0]._replace(score=board.score))
        table = advance(env, table, move)
    players.finish(table)
    remark = "" if board.over else ", unfinished"
    print(f"\n{board.show()}\nScore: {board.score}{remark}")
    return board.over
