"""A rule-based partner for 2 to 5 players, and the model for wrapping an agent of your own.

    python xp_eval.py examples/rule_bot.py --num-players 3

It has no conventions: a hint means only what it says. Each rule gives some moves a score, and the evaluator takes the
best legal one.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from hanabi_xp.training import read_obs

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

RISK = 0.601  # the least chance at which to play a card; at exactly 3 in 5, rounding would decide


def make_policy(env: "HanabiEnv", args: dict[str, object]) -> tuple[Callable, Callable]:
    players = env.num_agents
    hand = env.hand_size
    colors = env.num_colors
    ranks = env.num_ranks

    def move_scores(obs: Array) -> Array:
        seen = read_obs(env, obs)
        others = seen.hands
        height = seen.fireworks @ jnp.arange(1, ranks + 1)
        playable = jnp.arange(ranks) == height[:, None]
        dead = jnp.arange(ranks) < height[:, None]

        # What everyone knows of each card, own hand first: a probability for each identity, and the hints it has had.
        belief = seen.belief
        hinted = seen.told_color[0].sum(-1) + seen.told_rank[0].sum(-1)

        def chance(belief: Array, which: Array) -> Array:
            return (belief * which).sum((-2, -1)) / jnp.maximum(belief.sum((-2, -1)), 1e-9)

        mine = belief[0] * jnp.where(others.sum((0, 1)) < env.num_cards_of_rank, 1, 0)
        success = chance(mine, playable)
        spare_life = seen.lives.sum() > 1
        play = jnp.where(success > jnp.where(spare_life, RISK, 0.99), 10 + success, success - 10)
        discard = 1 + chance(mine, dead) - 0.2 * hinted - 0.01 * jnp.arange(hand)  # dead, else unhinted, else oldest

        def hint(kind: Array) -> Array:
            """kind [values, colors, ranks] says which cards each hint touches -> [others, values]."""
            touched = jnp.einsum("phcr,vcr->pvh", others, kind)[..., None, None]
            before = chance(belief[1:], playable)[:, None]
            still_possible = kind[:, None] == touched
            after = belief[1:, None] * still_possible
            good = (others * playable).sum((-2, -1))[:, None]
            after = chance(after, playable)
            gain = (good * (before < 0.99) * (after - before + (after > 0.99))).sum(-1)
            gain -= 2 * ((1 - good) * (after > RISK) * (before <= RISK)).sum(-1)  # It would tempt them to misplay.
            return jnp.where(gain > 0.051, 3, 0) + gain - 0.01 * jnp.arange(players - 1)[:, None]

        color_hints = hint(jnp.eye(colors)[:, :, None] * jnp.ones(ranks))
        rank_hints = hint(jnp.eye(ranks)[:, None, :] * jnp.ones((colors, 1)))
        return jnp.concatenate([discard, play, color_hints.ravel(), rank_hints.ravel(), jnp.zeros(1)])

    def initial_carry(batch_size: int) -> tuple[()]:
        return ()  # no memory

    def apply(params: object, carry: tuple[()], obs: Array, legal: Array) -> tuple[tuple[()], Array]:
        return carry, jax.vmap(move_scores)(obs)

    return initial_carry, apply
