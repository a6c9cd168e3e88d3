"""A person plays with agents in the terminal."""

import os
import re
import sys
from collections.abc import Callable, Sequence

from hanabi_xp.evaluation.play import Rules
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, color_letters, color_names, encode
from hanabi_xp.games.record import Game
from hanabi_xp.games.sitting import Sitting

INKS = dict(R=31, Y=33, G=32, B=34, P=35, T=36)  # the terminal's codes for the colours


def how_to(env: HanabiEnv) -> str:
    to = " to SEAT" if env.num_agents > 2 else ""
    moves = f"play SLOT, discard SLOT, hint COLOUR{to}, hint RANK{to}"
    return f"Type {moves}, help or quit. First letters will do: p1, d2, hr, h5."


def explanation(env: HanabiEnv) -> str:
    lines = [
        f"Together, build a pile from 1 to {env.num_ranks} in each colour. You see every hand but your own.",
        "A card that does not fit its pile costs a life, and losing the last life scores 0.",
        "A hint costs a token, and shows a player all their cards of one colour or rank. A discard returns one.",
        "Slot 1 is the newest card. Under each card are the colours and ranks that hints leave open for it.",
        how_to(env),
    ]
    return "\n".join(lines)


def inked(text: str) -> str:
    """In a terminal, each card and each colour's letter has its colour."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    letters = r"(?<![a-z])[RYGBPT]\d*(?![a-z])"
    return re.sub(letters, lambda found: f"\x1b[1;{INKS[found[0][0]]}m{found[0]}\x1b[0m", text)


def position(board: Board, person: int, reveal: bool = False) -> str:
    """A column for each slot, in which every colour and rank keeps its own place."""
    env = board.env
    width = max(env.num_colors, env.num_ranks, 2) + 3

    def row(title: str, cells: Sequence[object]) -> str:
        return (f"{title:<14}" + "".join(f"{cell:<{width}}" for cell in cells)).rstrip()

    def dotted(symbols: Sequence[str], possible: set[int]) -> str:
        return "".join(symbol if index in possible else "." for index, symbol in enumerate(symbols))

    deck = len(board.deck) - board.drawn
    lines = [f"Turn {board.turn + 1}: {board.hints} hint tokens, {board.lives} lives, {deck} cards in the deck"]
    lines += [board.notice()] if board.notice() else []
    lines.append(row("Piles", [board.named((color, height - 1) for color, height in enumerate(board.heights))]))
    lines.append(row("Discarded", [board.named(sorted(board.discards)) or "none"]))
    lines += ["", row("Slot", range(1, env.hand_size + 1))]
    digits = [str(rank + 1) for rank in range(env.num_ranks)]
    for offset in range(1, env.num_agents + 1):  # The person's hand comes last, just above the prompt.
        seat = (person + offset) % env.num_agents
        hand = board.hands[seat][::-1]
        cards = ["??" if seat == person and not reveal else board.named([board.deck[place]]) for place in hand]
        lines.append(row(f"Seat {seat} (you)" if seat == person else f"Seat {seat}", cards))
        lines.append(row("  may be", [dotted(color_letters(env.num_colors), board.possible[x].colors) for x in hand]))
        lines.append(row("", [dotted(digits, board.possible[place].ranks) for place in hand]))
    return inked("\n".join(lines))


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
    colors = color_names(env.num_colors)
    hints |= {word: ("color", color) for color, name in enumerate(colors) for word in (name, name[0])}
    if found[1] not in hints:
        raise ValueError(f"hint one of {', '.join(colors)}, or a rank from 1 to {env.num_ranks}")
    others = [str(seat) for seat in range(env.num_agents) if seat != board.seat]
    seat = found[2] or (others[0] if len(others) == 1 else "")
    if seat not in others:
        raise ValueError(f"give the hint to seat {' or '.join(others)}, as in: hint {found[1]} to {others[0]}")
    return encode(env, *hints[found[1]], (int(seat) - board.seat) % env.num_agents)


def ask(board: Board) -> int | None:
    """None if the person leaves."""
    print(f"\n{position(board, board.seat)}")
    while True:
        try:
            text = input("Your move: ").strip().lower()
            if text in ("q", "quit", "exit"):
                return None
            if text in ("help", "h", "?"):
                print(explanation(board.env))
                continue
            action = parse(board, text)
            if objection := board.objection(action):
                raise ValueError(objection)
            return action
        except EOFError:
            return None
        except ValueError as error:
            print(f"Again: {error}")


def play(
    env: HanabiEnv,
    seats: Sequence[LoadedPolicy],
    person: int,
    rules: Rules,
    number: int,
    keep: Callable[[Game], object],
) -> bool:
    """Play deal `number`, and `keep` the game after every move -> whether it was played to its end."""
    sitting = Sitting(env, seats, person, rules, number)
    board = sitting.board
    print(f"You are seat {person}. Slot 1 is the newest card.\n{how_to(env)}")
    while not board.over:
        action = ask(board) if sitting.is_persons_turn else sitting.agents_move()
        if action is None:
            sitting.leave()
            break
        print(inked(board.narrate(action, person)))
        sitting.move(action)
        keep(sitting.game)
    remark = "" if board.over else ", unfinished"
    print(f"\n{position(board, person, reveal=True)}\nScore: {board.score}{remark}")
    return board.over
