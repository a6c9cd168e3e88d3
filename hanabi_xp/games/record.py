"""Record games as they are played, and show recorded games to policies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from hanabi_xp.evaluation.play import Players, Position, Rules, advance, open_table, play_batch
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, Card


class Game(NamedTuple):
    number: int  # of the deal
    score: int
    deck: list[Card]  # top card first
    actions: list[int]
    likeliest: Sequence[list[tuple[int, float]]] = ()  # on each turn, the mover's (action, probability)


class Recorder:
    """A spy for `play_batch`."""

    def __init__(self, env: HanabiEnv, numbers: np.ndarray) -> None:
        self.env = env
        self.likeliest = [list[list[tuple[int, float]]]() for _ in numbers]
        self.games = [Game(int(n), 0, [], [], some) for n, some in zip(numbers, self.likeliest, strict=True)]

    def read_decks(self, table: Position) -> list[list[Card]]:
        """On the first turn. The first hands are the top of the deck."""
        shape = len(self.games), -1, self.env.num_colors * self.env.num_ranks
        hands = np.array(table.state.player_hands).reshape(shape)
        deck = np.array(table.state.deck).reshape(shape)
        decks = np.hstack([hands, deck[:, hands.shape[1] :]]).argmax(-1).tolist()
        return [[divmod(card, self.env.num_ranks) for card in cards] for cards in decks]

    def note(self, turn: int, table: Position, logits: Array | None, action: Array | np.ndarray) -> None:
        actions = np.array(action).tolist()
        legal = np.array(table.legal[0])
        if turn == 0:
            for game, deck in zip(self.games, self.read_decks(table), strict=True):
                game.deck.extend(deck)
        for index in np.flatnonzero(np.array(table.alive)):
            self.games[index].actions.append(actions[index])
            self.likeliest[index].append([] if logits is None else top_three(np.asarray(logits)[index], legal[index]))


def top_three(logits: np.ndarray, legal: np.ndarray) -> list[tuple[int, float]]:
    moves = np.flatnonzero(legal)
    probs = softmax(np.nan_to_num(logits[moves]).astype(float))
    return [(int(moves[index]), float(probs[index])) for index in (-probs).argsort(kind="stable")[:3]]


def record(env: HanabiEnv, seats: Sequence[LoadedPolicy], rules: Rules, numbers: np.ndarray) -> list[Game]:
    recorder = Recorder(env, numbers)
    scores = play_batch(env, seats, rules, numbers, recorder.note).score.tolist()
    return [game._replace(score=score) for game, score in zip(recorder.games, scores, strict=True)]


def follow(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[Game], size: int
) -> Iterator[tuple[int, Position, np.ndarray, list[Players], list[Array]]]:
    """Each policy watches the games from every seat, in a batch of `size`.

    For each turn -> (the turn, the position, the moves that were made, each policy's seats, its logits as the mover).
    """
    games = [*games, *[games[0]._replace(actions=[])] * (size - len(games))]
    lengths = np.array([len(game.actions) for game in games])
    cards = np.eye(env.num_colors * env.num_ranks, dtype=np.float32).reshape(-1, env.num_colors, env.num_ranks)
    decks = cards[np.array([game.deck for game in games]) @ (env.num_ranks, 1)]
    teams = [Players([policy] * env.num_agents, np.array([game.number for game in games])) for policy in policies]
    table = open_table(env, decks, lengths > 0, any(team.watching for team in teams))
    for turn in range(lengths.max()):
        action = np.array([game.actions[turn] if turn < len(game.actions) else 0 for game in games], np.int32)
        table = table._replace(alive=jnp.asarray(turn < lengths))
        yield turn, table, action, teams, [team.see(turn, table) for team in teams]
        table = advance(env, table, action)
    for team in teams:
        team.finish(table)


def final_board(env: HanabiEnv, game: Game) -> Board:
    board = Board(env, game.deck)
    for action in game.actions:
        board.step(action)
    return board
