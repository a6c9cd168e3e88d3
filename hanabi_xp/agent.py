"""One seat's player, for a game that another engine runs (docs/engines.md)."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from hanabi_xp.errors import Refusal, as_library, require
from hanabi_xp.evaluation.play import require_numbers
from hanabi_xp.evaluation.policy import Policy

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

ENGINES = "hle", "jaxmarl"


def beliefs(env: HanabiEnv, obs: np.ndarray) -> np.ndarray:
    """The block in which the two engines differ, as a view into `obs`: [slots of all seats, cards]."""
    slots = obs[-env.v0_belief_n_feats :].reshape(env.num_agents * env.hand_size, -1)
    return slots[:, : env.num_colors * env.num_ranks]


def from_hle(env: HanabiEnv, obs: np.ndarray) -> np.ndarray:
    """HLE marks each card that the hints allow. JaxMARL weighs those by the copies not yet played or discarded."""
    copies = np.tile(env.num_cards_of_rank, env.num_colors)
    board = obs[env.hands_n_feats + env.deck_size - env.num_agents * env.hand_size :]
    tops = board[: len(copies)].reshape(env.num_colors, env.num_ranks)
    played = tops[:, ::-1].cumsum(1)[:, ::-1].ravel()
    discards = obs[env.hands_n_feats + env.board_n_feats :][: env.deck_size]
    left = copies - played - np.add.reduceat(discards, copies.cumsum() - copies)

    converted = obs.copy()
    weights = beliefs(env, obs) * left
    beliefs(env, converted)[:] = weights / np.maximum(weights.sum(1, keepdims=True), 1)
    return converted


def engines_that_fit(env: HanabiEnv, obs: np.ndarray) -> list[str]:
    rest = obs.copy()
    beliefs(env, rest)[:] = 0
    belief = beliefs(env, obs)
    if not np.isin(rest, (0, 1)).all() or not (belief >= 0).all():
        return []
    engines = []
    if np.isin(belief, (0, 1)).all():
        engines.append("hle")
    if np.isin(belief.sum(1).round(3), (0, 1)).all():
        engines.append("jaxmarl")
    return engines


class Agent:
    """Call `reset` before each game, and `act` on every turn of it, the other seats' turns too."""

    def __init__(self, env: HanabiEnv, policy: Policy, observations: str, seed: int = 0) -> None:
        self.env = env
        self.policy = policy
        self.params = policy.params
        self.observations = observations
        self.rng = np.random.default_rng(seed)  # for ties
        self.turn = 0
        self.reset()

    def reset(self) -> None:
        if self.turn and self.policy.told:  # It has asked to hear that its game is over.
            self.think(self.last_obs, [], alive=False)
        self.carry = self.policy.initial_carry(1)
        self.turn = 0
        self.last_actor: int | None = None

    @as_library()
    def act(self, observation: ArrayLike, legal_moves: Sequence[int] | np.ndarray) -> int | None:
        """The number of the likeliest legal move, or None if there is none because this seat waits."""
        obs = self.checked_observation(observation)
        moves = self.checked_moves(legal_moves)
        self.follow_turns(obs)
        self.last_obs = from_hle(self.env, obs) if self.observations == "hle" else obs
        logits = self.think(self.last_obs, moves)
        self.turn += 1
        if not moves:
            return None
        require_numbers(np.isnan(logits[moves]).any(), self.policy, self.turn - 1)
        best = [move for move in moves if logits[move] == logits[moves].max()]
        return best[0] if len(best) == 1 else int(self.rng.choice(best))

    def think(self, obs: np.ndarray, moves: list[int], alive: bool = True) -> np.ndarray:
        legal = np.zeros((1, self.env.num_moves), bool)
        legal[0, moves or -1] = True  # To a policy, a seat that waits can only pass.
        news = self.policy.news(self.turn, np.array([alive]))
        self.carry, logits = self.policy.apply(self.params, self.carry, obs[None], legal, **news)
        return np.asarray(logits)[0]

    def checked_observation(self, observation: ArrayLike) -> np.ndarray:
        wanted = f"a flat sequence of {self.env.obs_size} numbers, as this {self.env.num_agents}-player policy expects"
        try:
            obs = np.asarray(observation).astype(np.float32)
        except (TypeError, ValueError) as error:
            raise Refusal.of(f"the observation is not {wanted}", error) from None
        require(obs.shape == (self.env.obs_size,), f"the observation has shape {obs.shape}: give {wanted}")
        fitting = engines_that_fit(self.env, obs)
        require(fitting, "neither engine gives such an observation: all but its beliefs must be 0 or 1")
        way_out = f"load the agent with observations={fitting[0]!r}"
        require(self.observations in fitting, f"this cannot be an observation of {self.observations!r}: {way_out}")
        return obs

    def checked_moves(self, legal_moves: Sequence[int] | np.ndarray) -> list[int]:
        count = self.env.num_moves - 1 if self.observations == "hle" else self.env.num_moves  # Only JaxMARL passes.
        moves = np.asarray(legal_moves).tolist()
        are_numbers = isinstance(moves, list) and all(isinstance(move, Integral) for move in moves)
        if not are_numbers or len(set(moves)) < len(moves) or not all(0 <= move < count for move in moves):
            way_out = "For a mask, give numpy.flatnonzero(mask)"
            raise Refusal(f"legal_moves must list move numbers from 0 to {count - 1}, each once. {way_out}")
        return sorted(moves)

    def follow_turns(self, obs: np.ndarray) -> None:
        """An observation says who moved last, so a turn that a memory would miss can be noticed."""
        env = self.env
        actors = obs[env.hands_n_feats + env.board_n_feats + env.discards_n_feats :][: env.num_agents]
        if not actors.any():  # A game begins.
            self.reset()
            return
        actor = int(actors.argmax())
        in_order = self.turn > 0 and self.last_actor in (None, (actor - 1) % env.num_agents)
        if not in_order and (self.policy.told or jax.tree.leaves(self.carry)):
            way_out = "call act once on every turn from the first, with no legal moves while it waits"
            raise Refusal(f"this agent has a memory, and has missed a turn or seen one twice: {way_out}")
        self.last_actor = actor
