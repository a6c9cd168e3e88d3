"""A pool of frozen partners that move inside a jitted rollout. Stored sources import this module by its name."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hanabi_xp.errors import UserError, as_path, require
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import LoadedPolicy, Tree, find_entries
from hanabi_xp.game import HanabiEnv, State, differences, make_env, only_pass, size_of
from hanabi_xp.training.greedy import choose

LEARNER = -1


class Seating(NamedTuple):
    who: Array  # [games, seats]: an index into the pool, or LEARNER
    memories: list[Tree]  # of each partner, [games x seats, ...]


class Pool:
    def __init__(self, env: HanabiEnv, partners: Sequence[LoadedPolicy]) -> None:
        self.env = env
        self.partners = partners
        self.params = [partner.params for partner in partners]

    def empty(self, games: int) -> Seating:
        memories = [partner.initial_carry(games * self.env.num_agents) for partner in self.partners]
        memories = jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), memories)
        return Seating(jnp.zeros((games, self.env.num_agents), int), memories)

    def move(
        self, key: Array, seating: Seating, state: State, obs: Array, legal: Array, alive: Array | bool = True
    ) -> tuple[Seating, Array, Array]:
        """-> (seating, whether it is the learner's turn, the partner's greedy move if not).

        A new game draws the learner's seat, and a partner for each other seat. Every partner is run on every game.
        """
        games, seats = seating.who.shape
        seat_key, pool_key, tie_key = jax.random.split(key, 3)
        new = state.step == 0
        drawn = jax.random.randint(pool_key, (games, seats), 0, len(self.partners))
        learners_seat = jax.random.randint(seat_key, (games, 1), 0, seats)
        drawn = jnp.where(learners_seat == jnp.arange(seats), LEARNER, drawn)
        who = jnp.where(new[:, None], drawn, seating.who)

        mover = jnp.arange(games), state.step % seats  # an index into [games, seats]
        acts = state.step[:, None] % seats == jnp.arange(seats)
        every_obs = obs.reshape(games * seats, -1)
        every_legal = jnp.where(acts[..., None], legal[:, None], only_pass(1, self.env.num_moves))
        every_legal = every_legal.reshape(games * seats, -1)

        memories = []
        logits = jnp.zeros(legal.shape)
        blanks = self.empty(games).memories
        for index, (partner, params) in enumerate(zip(self.partners, self.params, strict=True)):
            memory = jax.tree.map(
                lambda *x: jax.vmap(jnp.where)(new.repeat(seats), *x), blanks[index], seating.memories[index]
            )
            if partner.told or jax.tree.leaves(memory):  # It watches from every seat. Where it does not sit is `done`.
                news = partner.news(state.step.repeat(seats), ((who == index).T & alive).T.ravel())
                memory, answer = partner.apply(params, memory, every_obs, every_legal, **news)
                answer = answer.reshape(games, seats, -1)[mover]
            else:
                _, answer = partner.apply(params, memory, obs[mover], legal)
            memories.append(memory)
            logits = jnp.where(who[mover][:, None] == index, answer, logits)
        action, _ = choose(logits, legal, new, jax.random.uniform(tie_key, (games,)), False)
        return Seating(who, memories), who[mover] == LEARNER, action


def load(env: HanabiEnv, paths: Sequence[str], script: Sequence[str] = (), trust_source: bool = False) -> Pool:
    """The first call reads the files, so it must come outside jit. The keywords are as xp_eval's flags."""
    return load_once(make_env(size_of(env)), tuple(paths), tuple(script), trust_source)


@cache
def load_once(env: HanabiEnv, paths: tuple[str, ...], scripts: tuple[str, ...], trust_source: bool) -> Pool:
    if not (entries := find_entries(list(map(as_path, paths)))):
        raise UserError("give --partners: checkpoints, folders of runs or partner .py files")
    for entry in entries:
        if entry.meta and (differ := differences(entry.meta["game"], size_of(env))):
            raise UserError(f"the partner {entry.path} and this run play different games ({differ})")
    loader = Loader(env, [Path(script) for script in scripts], trust_source)
    policies = [loader.load(entry) for entry in entries]
    for policy in policies:
        require(not policy.is_player, f"{policy.entry.path} has a Player, which cannot run inside training")
    return Pool(env, policies)
