"""One game in which a person sits with agents."""

from collections.abc import Sequence

import numpy as np

from hanabi_xp.evaluation.play import Players, Rules, advance, choose, deal, require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import Board
from hanabi_xp.games.record import Game, Recorder


class Sitting:
    """The policy in the `person`'s seat only follows the game."""

    def __init__(self, env: HanabiEnv, seats: Sequence[LoadedPolicy], person: int, rules: Rules, number: int) -> None:
        games = np.array([number])
        self.env = env
        self.person = person
        self.rules = rules
        self.players = Players(seats, games, rules.seed)
        self.recorder = Recorder(env, games)
        self.table, luck = deal(env, np.uint32(rules.seed), games, np.ones(1, bool), self.players.watching)
        self.luck = np.asarray(luck)
        self.board = Board(env, self.recorder.read_decks(self.table)[0])
        self.logits = self.players.see(0, self.table)

    @property
    def game(self) -> Game:
        return self.recorder.games[0]._replace(score=self.board.score, deck=list(self.board.deck))

    @property
    def is_persons_turn(self) -> bool:
        return self.board.seat == self.person

    def agents_move(self) -> int:
        table = self.table
        choice, has_nan = choose(
            self.logits, table.legal[0], table.alive, self.luck[self.board.turn], self.rules.sample
        )
        require_numbers(has_nan, self.players.seats[self.board.seat], self.board.turn)
        return int(choice[0])

    def move(self, action: int) -> None:
        moves = np.array([action], np.int32)
        self.recorder.note(self.board.turn, self.table, None if self.is_persons_turn else self.logits, moves)
        self.board.step(action)
        self.table = advance(self.env, self.table, moves)
        if self.board.over:
            self.players.finish(self.table)
        else:
            self.logits = self.players.see(self.board.turn, self.table)
