"""One seat's player, for a game that another engine runs (docs/engines.md)."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from hanabi_xp.errors import UserError, because, require, users_code
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.play import require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.evaluation.source import seeded
from hanabi_xp.game import HanabiEnv, Observation, copies_left, make_env, read_obs, size_of
from hanabi_xp.training.greedy import choose


def from_hle(env: HanabiEnv, obs: np.ndarray) -> np.ndarray:
    """HLE marks each card that the hints allow. JaxMARL weighs those by the copies not yet played or discarded."""
    converted = obs.copy()
    seen = read_obs(env, converted)
    weights = seen.belief * copies_left(env, seen)
    seen.belief[:] = weights / np.maximum(weights.sum((2, 3), keepdims=True), 1)
    return converted


def require_engine(seen: Observation, engine: str) -> None:
    bits = np.concatenate([field.ravel() for name, field in seen._asdict().items() if name != "belief"])
    totals = seen.belief.sum((2, 3)).round(3)
    fits = dict(hle=np.isin(seen.belief, (0, 1)).all(), jaxmarl=np.isin(totals, (0, 1)).all())
    is_possible = np.isin(bits, (0, 1)).all() and (seen.belief >= 0).all() and any(fits.values())
    require(is_possible, "neither engine gives such an observation: all but its beliefs must be 0 or 1")
    totals[:, -1] += seen.short_handed
    require(totals.all(), "a card in this observation has no belief: was it cast to integers? Give it as floats")
    way_out = f"load the agent with observations={max(fits, key=fits.__getitem__)!r}"
    require(fits[engine], f"this cannot be an observation of {engine!r}: {way_out}")


def require_hidden_hand(seen: Observation) -> None:
    """No card is known but by a hint. A view that shows a seat its own cards has them all as told."""
    told = np.concatenate([seen.told_color, seen.told_rank], -1)  # [seats, slots, hints]
    if seen.fireworks.any() or seen.discards.any():
        has_drawn = seen.actor * (1 - seen.short_handed) * seen.slot.sum()
        is_fair = not has_drawn @ told[:, -1].sum(-1)
    else:  # Only hints were given so far.
        is_fair = told.any(1).sum() <= (1 - seen.hint_tokens).sum()
    require(is_fair, "this observation tells more than hints have, as a seer's does: give the seat's ordinary view")


def require_own_view(env: HanabiEnv, seen: Observation, moves: Sequence[int]) -> None:
    """`moves` are legal for the seat, and have no pass."""
    is_my_turn = seen.actor[-1] or not seen.actor.any()
    colors = seen.hands.any((1, 3)).ravel()
    ranks = seen.hands.any((1, 2)).ravel()
    possible = np.concatenate([np.ones(2 * env.hand_size), colors, ranks])
    cause = "these legal moves do not fit this observation, which must be another seat's"
    require(not moves or (is_my_turn and possible[moves].all()), f"{cause}: give each agent its own seat's")


def follows(before: Observation, now: Observation) -> bool:
    """Whether exactly one move lies between the two."""
    if before.actor.any() and not np.array_equal(np.roll(before.actor, 1), now.actor):
        return False
    gone = [seen.discards.sum() + (seen.fireworks @ np.arange(1, len(seen.rank) + 1)).sum() for seen in (before, now)]
    tokens = now.hint_tokens.sum() - before.hint_tokens.sum()
    return (gone[1] == gone[0] and tokens == -1) if now.target.any() else (gone[1] == gone[0] + 1 and tokens >= 0)


class Agent:
    """Call `reset` before each game, and `act` on every turn of it, the other seats' turns too."""

    def __init__(self, loader: Loader, policy: LoadedPolicy, observations: str, seed: int = 0) -> None:
        self.env = loader.env
        self.scripts = loader.scripts
        self.policy = policy
        self.entry = replace(policy.entry, path=policy.entry.path.absolute())
        self.params = policy.params
        self.observations = observations
        self.rng = np.random.default_rng(seed)  # for ties
        self.turn = 0
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the weights and the game so far. Code is loaded again, as it was allowed to run here."""
        state = vars(self) | dict(env=size_of(self.env), policy=None)
        return state | dict(turn=0, carry=None) if self.policy.told else state  # Such a bot's memory cannot travel.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, env=make_env(state["env"]))
        loader = Loader(self.env, self.scripts, trust_source=True)
        self.policy = loader.build(self.entry, loader.program_for(self.entry), self.params)
        if not self.turn:
            self.reset()

    def reset(self) -> None:
        if self.turn and self.policy.told:  # It has asked to hear that its game is over.
            self.think(self.last_obs, [], alive=False)
        self.carry = self.policy.initial_carry(1)
        self.turn = 0

    def act(self, observation: ArrayLike, legal_moves: Sequence[int] | np.ndarray) -> int | None:
        """The number of the likeliest legal move, or None if there is none because this seat waits."""
        obs = self.as_vector(observation)
        moves = self.as_moves(legal_moves)
        seen = read_obs(self.env, obs)
        require_engine(seen, self.observations)
        require_hidden_hand(seen)
        require_own_view(self.env, seen, [move for move in moves if move < self.env.num_moves - 1])
        if not seen.actor.any():  # A game begins.
            self.reset()
        elif self.policy.told or jax.tree.leaves(self.carry):
            way_out = "call act once on every turn from the first, with no legal moves while it waits"
            in_order = self.turn and follows(read_obs(self.env, self.last_obs), seen)
            require(in_order, f"this agent has a memory, and has missed a turn or seen one twice: {way_out}")

        self.last_obs: np.ndarray = from_hle(self.env, obs) if self.observations == "hle" else obs
        logits = self.think(self.last_obs, moves)
        self.turn += 1
        if not moves:
            return None
        legal = np.isin(np.arange(self.env.num_moves), moves)[None]
        luck = self.rng.random(1, np.float32)
        action, _ = choose(logits[None], legal, np.ones(1, bool), luck, False)
        require_numbers(np.isnan(logits[moves]).any(), self.policy, self.turn - 1)
        return action.item()

    def belief(self) -> np.ndarray | None:
        """Its chances for its own cards after the last `act`, [slots, colours, ranks]. None if it keeps no belief."""
        require(self.turn, "an agent has a belief only once `act` has shown it a game")
        if not self.policy.belief:
            return None
        return np.reshape(
            self.policy.belief(self.carry, self.last_obs[None]), (-1, self.env.num_colors, self.env.num_ranks)
        )

    def think(self, obs: np.ndarray, moves: list[int], alive: bool = True) -> np.ndarray:
        legal = np.zeros((1, self.env.num_moves), bool)
        legal[0, moves or -1] = True  # To a policy, a seat that waits can only pass.
        news = self.policy.news(self.turn, np.array([alive]))
        luck = nullcontext() if self.policy.content else seeded(int(self.rng.integers(2**32)))  # It may run Python.
        with users_code(f"{self.entry.path} failed on turn {self.turn}"), luck:
            self.carry, logits = self.policy.apply(self.params, self.carry, obs[None], legal, **news)
            return np.asarray(logits)[0]

    def as_vector(self, observation: ArrayLike) -> np.ndarray:
        wanted = f"a flat sequence of {self.env.obs_size} numbers, as this {self.env.num_agents}-player policy expects"
        try:
            obs = np.asarray(observation).astype(np.float32)
        except (TypeError, ValueError) as error:
            raise because(f"the observation is not {wanted}", error) from None
        require(obs.shape == (self.env.obs_size,), f"the observation has shape {obs.shape}: give {wanted}")
        return obs

    def as_moves(self, legal_moves: Sequence[int] | np.ndarray) -> list[int]:
        count = self.env.num_moves - 1 if self.observations == "hle" else self.env.num_moves  # Only JaxMARL passes.
        moves = np.asarray(legal_moves).tolist()
        are_numbers = isinstance(moves, list) and all(isinstance(move, Integral) for move in moves)
        if not are_numbers or len(set(moves)) < len(moves) or not all(0 <= move < count for move in moves):
            way_out = "For a mask, give numpy.flatnonzero(mask)"
            raise UserError(f"legal_moves must list move numbers from 0 to {count - 1}, each once. {way_out}")
        return sorted(moves)
