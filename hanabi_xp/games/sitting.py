"""One game in which a person sits with agents."""

from collections.abc import Sequence

import numpy as np

from hanabi_xp.evaluation.play import Players, Rules, advance, deal, require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board, Card
from hanabi_xp.games.record import Game, Odds, decks_of, top_three
from hanabi_xp.training.greedy import choose


def deck_of(env: HanabiEnv, seed: int, number: int) -> list[Card]:
    table, _ = deal(env, np.uint32(seed), np.array([number]), np.ones(1, bool), True)
    return [divmod(card, env.num_ranks) for card in decks_of(env, table)[0].tolist()]


class Sitting:
    """The policy in the `person`'s seat is not asked."""

    def __init__(self, env: HanabiEnv, seats: Sequence[LoadedPolicy], person: int, rules: Rules, number: int) -> None:
        games = np.array([number])
        self.env = env
        self.person = person
        self.rules = rules
        self.number = number
        self.players = Players(seats, games, rules.seed)
        self.players.absent[:, person] = True
        self.table, luck = deal(env, np.uint32(rules.seed), games, np.ones(1, bool), True)
        self.luck = np.asarray(luck)
        self.board = Board(env, deck_of(env, rules.seed, number))
        self.actions: list[int] = []
        self.likeliest: list[Odds] = []
        self.logits = self.players.see(0, self.table)

    @property
    def game(self) -> Game:
        return Game(self.number, self.board.score, list(self.board.deck), list(self.actions), list(self.likeliest))

    @property
    def is_persons_turn(self) -> bool:
        return self.board.seat == self.person

    def agents_move(self) -> int:
        table = self.table
        luck = self.luck[self.board.turn]
        choice, has_nan = choose(self.logits, table.legal[0], table.alive, luck, self.rules.sample)
        require_numbers(has_nan, self.players.seats[self.board.seat], self.board.turn)
        return int(choice[0])

    def move(self, action: int) -> None:
        odds = [] if self.is_persons_turn else top_three(np.array(self.logits)[0], np.array(self.table.legal[0])[0])
        self.actions.append(action)
        self.likeliest.append(odds)
        self.board.step(action)
        self.table = advance(self.env, self.table, np.array([action], np.int32))
        if self.board.over:
            self.leave()
        else:
            self.logits = self.players.see(self.board.turn, self.table)

    def leave(self) -> None:
        self.players.finish(self.table)
