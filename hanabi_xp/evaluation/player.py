"""Seat a partner file's `class Player`, an agent written without JAX (docs/benchmark.md)."""

import contextlib
import operator
import traceback
from typing import Any

import numpy as np

from hanabi_xp.game import ENGINES, HanabiEnv, Observation, read_obs


class PlayerFailed(Exception):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row  # of the batch


class Knowledge:
    """The colours and ranks that hints leave open, in a batch of games. The Hanabi Learning Environment shows these.

    JaxMARL's observation hides a card once its copies are all gone, so the hints are followed from the first turn.
    """

    def __init__(self, env: HanabiEnv, count: int) -> None:
        slots = count, env.num_agents, env.hand_size
        self.colors = np.ones((*slots, env.num_colors), bool)
        self.ranks = np.ones((*slots, env.num_ranks), bool)

    def follow(self, seen: Observation) -> np.ndarray:
        """Take in the last move -> the cards that each slot may be, [games, seats, slots, colours, ranks]."""
        is_hinted = seen.target[:, :, None, None] > 0
        is_touched = seen.touched[:, None, :, None] > 0
        moves_down = (seen.actor[:, :, None] * seen.slot.cumsum(-1)[:, None])[..., None] > 0
        for open_ones, hint in [(self.colors, seen.color), (self.ranks, seen.rank)]:
            named = hint[:, None, None] > 0
            open_ones &= ~(is_hinted & named.any(-1, keepdims=True) & (named != is_touched))
            newer = np.concatenate([open_ones[:, :, 1:], np.ones_like(open_ones[:, :, :1])], 2)
            open_ones[:] = np.where(moves_down, newer, open_ones)
        cards = self.colors[..., None] & self.ranks[..., None, :]
        cards[:, :, -1] &= seen.short_handed[..., None, None] == 0
        return cards


class Seat:
    """One seat of a batch of games, with a Player for each. To the evaluator it is that seat's carry."""

    def __init__(self, env: HanabiEnv, player_class: Any, count: int) -> None:
        if getattr(player_class, "observations", None) not in ENGINES:
            raise ValueError('its Player must say observations = "hle" or "jaxmarl"')
        self.env = env
        self.player_class = player_class
        self.players: dict[int, Any] = {}
        self.knowledge = Knowledge(env, count)

    def act(self, row: int, observation: np.ndarray, moves: list[int]) -> int | None:
        try:
            if row not in self.players:
                self.players[row] = self.player_class()
            move = self.players[row].act(observation, list(moves))
        except (Exception, SystemExit) as error:
            _, *frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == frames[0].filename]
            line = f"line {own[-1].lineno}: " if own else ""
            raise PlayerFailed(row, f"{line}{type(error).__name__}: {error}") from error
        if not moves:
            return None
        with contextlib.suppress(TypeError):
            if (number := operator.index(move)) in moves:  # as from an array or a tensor of one whole number
                return number
        line = f"line {self.player_class.act.__code__.co_firstlineno}: "
        raise PlayerFailed(row, f"{line}act returned {move!r}, and must return one of the legal moves {moves}")


def apply(params: Any, seat: Seat, obs: Any, legal: Any, *, first: Any, done: Any) -> tuple[Seat, np.ndarray]:
    """The policy contract. The move that a Player makes has all of the chance."""
    obs = np.array(obs, np.float32)
    legal = np.asarray(legal)[:, :-1]
    if seat.player_class.observations == "hle":
        seen = read_obs(seat.env, obs)
        seen.belief[:] = seat.knowledge.follow(seen)
    logits = np.zeros((len(obs), seat.env.num_moves), np.float32)
    is_acting = legal.any(-1).tolist()
    for row in np.flatnonzero(~np.asarray(done)).tolist():
        move = seat.act(row, obs[row], legal[row].nonzero()[0].tolist() if is_acting[row] else [])
        if move is not None:
            logits[row] = -np.inf
            logits[row, move] = 0
    return seat, logits
