"""Record games as they are played, and show recorded games to policies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from hanabi_xp.evaluation.play import Players, Position, Rules, advance, greedy, open_table, play_batch
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, Card

Odds = list[tuple[int, float]]  # a mover's likeliest actions, with their probabilities


class Game(NamedTuple):
    number: int  # of the deal
    score: int
    deck: list[Card]  # top card first
    actions: list[int]
    likeliest: Sequence[Odds] = ()  # on each turn
    twins: Sequence[int] = ()  # on each turn of a pair's game, the move that the other policy would have made
    people: Sequence[int] = ()  # the seats that people held, if agents held the others


def decks_of(env: HanabiEnv, table: Position) -> np.ndarray:
    """[games, cards], on the first turn. The first hands are the top of the deck."""
    shape = len(table.alive), -1, env.num_colors * env.num_ranks
    hands = np.array(table.state.player_hands).reshape(shape)
    deck = np.array(table.state.deck).reshape(shape)
    return np.hstack([hands, deck[:, hands.shape[1] :]]).argmax(-1)


class Recorder:
    """A spy for `play_batch`."""

    def __init__(self, env: HanabiEnv, numbers: np.ndarray) -> None:
        self.env = env
        self.numbers = numbers
        self.turns: list[tuple[np.ndarray, ...]] = []

    def note(self, turn: int, table: Position, logits: Array, action: Array) -> None:
        if turn == 0:
            self.decks = decks_of(self.env, table)
        self.turns.append(tuple(map(np.array, (table.alive, action, logits, table.legal[0]))))

    def game(self, row: int, score: int, with_odds: bool = True) -> Game:
        turns = [(action[row], logits[row], legal[row]) for alive, action, logits, legal in self.turns if alive[row]]
        deck = [divmod(card, self.env.num_ranks) for card in self.decks[row].tolist()]
        likeliest = [top_three(logits, legal) for _, logits, legal in turns if with_odds]
        return Game(int(self.numbers[row]), int(score), deck, [int(action) for action, _, _ in turns], likeliest)


def top_three(logits: np.ndarray, legal: np.ndarray) -> Odds:
    moves = np.flatnonzero(legal)
    probs = softmax(np.nan_to_num(logits[moves]).astype(float))
    return [(int(moves[index]), float(probs[index])) for index in (-probs).argsort(kind="stable")[:3]]


@jax.jit
def best_move(logits: Array, legal: Array, made: Array) -> Array:
    """Of tied moves, the one that was made."""
    return (greedy(logits, legal) * (1 + jax.nn.one_hot(made, legal.shape[-1]))).argmax(-1)


def record(
    env: HanabiEnv, seats: Sequence[LoadedPolicy], rules: Rules, numbers: np.ndarray, worst: int | None = None
) -> list[Game]:
    """A batch's games in order, or only so many of the `worst`."""
    recorder = Recorder(env, numbers)
    scores = np.array(play_batch(env, seats, rules, numbers, recorder.note).score)[numbers < rules.num_games]
    rows = scores.argsort(kind="stable")[:worst].tolist() if worst else range(len(scores))
    return [recorder.game(row, scores[row]) for row in rows]


def follow(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], games: Sequence[Game], size: int, absent: np.ndarray | None = None
) -> Iterator[tuple[int, Position, np.ndarray, list[Players], list[Array]]]:
    """Each policy watches the games in a batch of `size`, from every seat but `absent` [policies, games, seats].

    For each turn -> (the turn, the position, the moves that were made, each policy's seats, its logits as the mover).
    """
    games = [*games, *[games[0]._replace(actions=[])] * (size - len(games))]
    lengths = np.array([len(game.actions) for game in games])
    cards = np.eye(env.num_colors * env.num_ranks, dtype=np.float32).reshape(-1, env.num_colors, env.num_ranks)
    decks = cards[np.array([game.deck for game in games]) @ (env.num_ranks, 1)]
    teams = [Players([policy] * env.num_agents, np.array([game.number for game in games])) for policy in policies]
    for team, where in zip(teams, [] if absent is None else absent, strict=False):
        team.absent[: len(where)] = where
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
