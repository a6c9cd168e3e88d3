"""Record games, and write them for hanab.live's viewer or as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array

from hanabi_xp.evaluation.play import Rules, Table, play_batch
from hanabi_xp.evaluation.policy import Policy

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

COLORS = ["red", "yellow", "green", "blue", "purple", "teal"]  # hanab.live's names for the suits, in order


class Game(NamedTuple):
    number: int  # of the deal
    score: int
    deck: list[tuple[int, int]]  # (colour, rank) from 0, top card first
    actions: list[int]
    boards: list[list[int]]  # before each action: the hints, the lives, and the height of each firework


def decode(env: HanabiEnv, action: int) -> tuple[str, int, int]:
    """-> (discard, play, color or rank; the slot, colour or rank, from 0; how many seats on a hint goes)"""
    if action < 2 * env.hand_size:
        return ("discard", "play")[action // env.hand_size], action % env.hand_size, 0
    hint, color_hints = action - 2 * env.hand_size, (env.num_agents - 1) * env.num_colors
    if hint < color_hints:
        return "color", hint % env.num_colors, 1 + hint // env.num_colors
    return "rank", (hint - color_hints) % env.num_ranks, 1 + (hint - color_hints) // env.num_ranks


def record(env: HanabiEnv, seats: Sequence[Policy], rules: Rules, numbers: np.ndarray) -> list[Game]:
    games = [Game(int(number), 0, [], [], []) for number in numbers]

    def note(turn: int, table: Table, logits: Array, action: Array) -> None:
        state, actions = table.state, np.array(action)
        if not turn:  # The first hands are the top of the deck.
            shape = len(games), -1, env.num_colors * env.num_ranks
            hands, deck = np.array(state.player_hands).reshape(shape), np.array(state.deck).reshape(shape)
            for game, cards in zip(games, np.hstack([hands, deck[:, hands.shape[1] :]]).argmax(-1), strict=True):
                game.deck.extend(divmod(int(card), env.num_ranks) for card in cards)
        boards = np.column_stack([np.array(x).sum(-1) for x in (state.info_tokens, state.life_tokens, state.fireworks)])
        for index in np.flatnonzero(table.alive):
            games[index].actions.append(int(actions[index]))
            games[index].boards.append(boards[index].astype(int).tolist())

    scores = play_batch(env, seats, rules, numbers, note).score.tolist()
    return [game._replace(score=score) for game, score in zip(games, scores, strict=True)]


def moves(env: HanabiEnv, game: Game) -> Iterator[tuple[list[list[int]], str, int, int]]:
    """For each turn: (the hands as places in the deck, oldest first; kind; value; the seat whose hand it concerns)."""
    places = iter(range(len(game.deck)))
    hands = [[next(places) for _ in range(env.hand_size)] for _ in env.agents]
    for turn, action in enumerate(game.actions):
        kind, value, offset = decode(env, action)
        seat = (turn + offset) % env.num_agents
        yield hands, kind, value, seat
        if not offset:
            del hands[seat][value]
            hands[seat] += [] if (place := next(places, None)) is None else [place]


def hanab_live(env: HanabiEnv, game: Game, names: Sequence[str]) -> dict[str, object]:
    """Its JSON format 3.0.0, for standard Hanabi."""
    actions = []
    for hands, kind, value, seat in moves(env, game):
        action = {"type": ["play", "discard", "color", "rank"].index(kind)}
        if kind in ("play", "discard"):
            actions.append(action | {"target": hands[seat][value]})
        else:
            actions.append(action | {"target": seat, "value": value + (kind == "rank")})
    deck = [{"suitIndex": color, "rank": rank + 1} for color, rank in game.deck]
    return {"players": list(names), "deck": deck, "actions": actions, "options": {"variant": "No Variant"}}


def transcript(env: HanabiEnv, game: Game, names: Sequence[str]) -> str:
    def cards(pairs: Iterable[tuple[int, int]]) -> str:
        return " ".join(f"{COLORS[color][0].upper()}{rank + 1}" for color, rank in pairs)

    lines, width = [*names, "", "Before each move: fireworks, hints, lives, and each hand, oldest card first.", ""], 0
    for turn, ((hands, kind, value, seat), board) in enumerate(zip(moves(env, game), game.boards, strict=True)):
        held, (hints, lives, *heights) = [game.deck[place] for place in hands[seat]], board
        if kind in ("play", "discard"):
            missed = kind == "play" and held[value][1] != heights[held[value][0]]
            move = f"{'misplays' if missed else kind + 's'} {cards([held[value]])} from slot {value + 1}"
        else:
            slots = " ".join(str(slot + 1) for slot, card in enumerate(held) if card[kind == "rank"] == value)
            move = f"hints {COLORS[value] if kind == 'color' else value + 1} to seat {seat}: slot {slots}"
        shown = [cards(game.deck[place] for place in hand) for hand in hands]
        width = width or len(shown[0])
        state = [cards((color, height - 1) for color, height in enumerate(heights)), f"{hints} hints, {lives} lives"]
        parts = [f"{turn + 1:3}", *state, *(hand.ljust(width) for hand in shown)]
        lines.append(" | ".join([*parts, f"seat {turn % env.num_agents} {move}"]))
    return "\n".join([*lines, "", f"Score: {game.score}", ""])
