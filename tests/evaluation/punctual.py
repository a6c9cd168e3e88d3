"""A stand-in trainer whose scores are known beforehand.

Its game has one kind of card, so the score is 1 if anyone plays and 0 if not. A policy counts the turns in its memory.
On turn params["turn"] playing has the logit params["logit"] and other moves 0; on other turns it never plays.
"""

import jax.numpy as jnp

GAME = dict(num_players=5, num_colors=1, cards_per_rank=[8], hand_size=1, max_info_tokens=2, max_life_tokens=1)


def make_policy(env, args):
    def apply(params, turn, obs, legal):
        play = jnp.where(turn == params["turn"], params["logit"], -1e9)
        return turn + 1, jnp.zeros(legal.shape).at[:, 1].set(play)

    return lambda batch_size: jnp.zeros(batch_size, int), apply
