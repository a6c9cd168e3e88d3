"""Record games, and write them for hanab.live's viewer or as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array
from scipy.special import softmax

from hanabi_xp.analysis.board import COLORS as COLORS
from hanabi_xp.analysis.board import Board, Card, decode
from hanabi_xp.analysis.game_files import files_of
from hanabi_xp.analysis.hanab_live import KINDS, present_form
from hanabi_xp.checkpoint import write_json, write_safely
from hanabi_xp.evaluation.play import Rules, Table, play_batch
from hanabi_xp.evaluation.policy import Policy

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

LEGEND = """Each turn: fireworks, tokens and discards; each hand; the move, and the mover's likeliest moves.
Slot 1 is the newest card, as on hanab.live. In brackets: the colours and ranks that hints leave open; ? is any."""


class Game(NamedTuple):
    number: int  # of the deal
    score: int
    deck: list[Card]  # top card first
    actions: list[int]
    boards: list[list[int]]  # before each action: the hints, the lives, and the height of each firework
    likeliest: Sequence[list[tuple[int, float]]] = ()  # on each turn, the mover's (action, probability)


class Recorder:
    """A spy for `play_batch`."""

    def __init__(self, env: HanabiEnv, numbers: np.ndarray) -> None:
        self.env = env
        self.likeliest = [list[list[tuple[int, float]]]() for _ in numbers]
        self.games = [Game(int(n), 0, [], [], [], some) for n, some in zip(numbers, self.likeliest, strict=True)]

    def read_decks(self, table: Table) -> list[list[Card]]:
        """On the first turn. The first hands are the top of the deck."""
        shape = len(self.games), -1, self.env.num_colors * self.env.num_ranks
        hands = np.array(table.state.player_hands).reshape(shape)
        deck = np.array(table.state.deck).reshape(shape)
        decks = np.hstack([hands, deck[:, hands.shape[1] :]]).argmax(-1).tolist()
        return [[divmod(card, self.env.num_ranks) for card in cards] for cards in decks]

    def note(self, turn: int, table: Table, logits: Array | None, action: Array | np.ndarray) -> None:
        state = table.state
        actions = np.array(action).tolist()
        legal = np.array(table.legal[0])
        if turn == 0:
            for game, deck in zip(self.games, self.read_decks(table), strict=True):
                game.deck.extend(deck)
        tokens = [np.array(x).sum(-1) for x in (state.info_tokens, state.life_tokens, state.fireworks)]
        boards = np.column_stack(tokens).astype(int).tolist()
        for index in np.flatnonzero(np.array(table.alive)):
            self.games[index].actions.append(actions[index])
            self.games[index].boards.append(boards[index])
            self.likeliest[index].append([] if logits is None else top_three(np.asarray(logits)[index], legal[index]))


def top_three(logits: np.ndarray, legal: np.ndarray) -> list[tuple[int, float]]:
    moves = np.flatnonzero(legal)
    probs = softmax(np.nan_to_num(logits[moves]).astype(float))
    return [(int(moves[index]), float(probs[index])) for index in (-probs).argsort(kind="stable")[:3]]


def record(env: HanabiEnv, seats: Sequence[Policy], rules: Rules, numbers: np.ndarray) -> list[Game]:
    recorder = Recorder(env, numbers)
    scores = play_batch(env, seats, rules, numbers, recorder.note).score.tolist()
    return [game._replace(score=score) for game, score in zip(recorder.games, scores, strict=True)]


def moves(env: HanabiEnv, game: Game) -> Iterator[tuple[list[list[int]], str, int, int]]:
    """For each turn: (the hands as places in the deck, oldest first; kind; value; the seat whose hand it concerns)."""
    board = Board(env, game.deck)
    for action in game.actions:
        kind, value, _ = decode(env, action)
        seat, _ = board.target(action)
        yield board.hands, kind, value, seat
        board.step(action)


def final_board(env: HanabiEnv, game: Game) -> Board:
    board = Board(env, game.deck)
    for action in game.actions:
        board.step(action)
    return board


def hanab_live(env: HanabiEnv, game: Game, names: Sequence[str]) -> dict[str, object]:
    """Its JSON format 3.0.0, for standard Hanabi."""
    actions = []
    board = final_board(env, game)
    for hands, kind, value, seat in moves(env, game):
        if kind in ("play", "discard"):
            actions.append({"type": KINDS.index(kind), "target": hands[seat][value]})
        else:
            actions.append({"type": KINDS.index(kind), "target": seat, "value": value + 1 if kind == "rank" else value})
    if not board.over:
        actions.append({"type": 4, "target": board.seat, "value": 4})  # A player ended the game.
    deck = [{"suitIndex": color, "rank": rank + 1} for color, rank in game.deck]
    return {"players": list(names), "deck": deck, "actions": actions, "options": {"variant": "No Variant"}}


def transcript(env: HanabiEnv, game: Game, names: Sequence[str]) -> str:
    board = Board(env, game.deck)
    lines = [*names, "", LEGEND, ""]
    for action, likeliest in zip_longest(game.actions, game.likeliest):
        odds = ", ".join(f"{board.move_name(move)} {chance:.0%}" for move, chance in likeliest or ())
        move = f"  {board.narrate(action)}"
        if odds:
            move += f"   [{odds}]"
        lines += [board.show(), move, ""]
        board.step(action)
    return "\n".join([*lines, f"Score: {game.score}", ""])


def write(env: HanabiEnv, game: Game, names: Sequence[str], stem: Path, text_only: bool) -> Path:
    """The transcript, and both of hanab.live's forms -> the file in format 3, or with `text_only` the transcript."""
    text_file, old_file, present_file = files_of(stem)
    write_safely(text_file, transcript(env, game, names).encode())
    if text_only:
        return text_file
    write_json(old_file, hanab_live(env, game, names))
    write_json(present_file, present_form(env, game))
    return old_file
