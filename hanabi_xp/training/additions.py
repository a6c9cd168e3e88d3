"""Two things that the paper does not have: --card-features and --muon.

Stored policies were trained with these exact outputs, which tests pin. To try a change, copy one into your trainer.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hanabi_xp.game import HanabiEnv, copies_left, read_obs


def card_features(env: HanabiEnv, obs: Array, with_hints: bool = True) -> Array:
    """What a seat can work out about the cards from its observation, [..., obs_size] -> [..., features]."""
    hand = env.hand_size
    slots = env.num_agents * hand
    cards = env.num_colors * env.num_ranks
    color, rank = np.divmod(np.arange(cards), env.num_ranks)  # [cards]

    seen = read_obs(env, obs.reshape(-1, env.obs_size))
    rows = len(seen.hands)
    held = seen.hands.reshape(rows, -1, cards)  # the partners' slots
    belief = seen.belief.reshape(rows, slots, cards)  # every slot's, own first
    height = seen.fireworks @ np.arange(1, env.num_ranks + 1)
    away = (np.arange(env.num_ranks) - height[..., None]).reshape(rows, cards)  # from being playable
    left = copies_left(env, seen).reshape(rows, cards)

    # A view is a distribution over cards: my slots as I believe them, then the partners' as they do, and as they are.
    own = (belief[:, :hand] > 0) * (left - held.sum(1))[:, None]
    views = jnp.concatenate([own / jnp.maximum(own.sum(-1, keepdims=True), 1), belief[:, hand:], held], 1)
    kinds = jnp.stack([away == 0, away < 0, (away >= 0) & (left == 1), away == 1], 1)  # playable, played, last, next
    chances = jnp.einsum("nkc,nvc->nkv", kinds.astype(float), views, precision="highest")
    certain = chances[:, :2, :slots] > 0.9999
    parts = [chances, certain]

    if with_hints:
        hints_of_card = np.hstack([np.eye(env.num_colors)[color], np.eye(env.num_ranks)[rank]])
        touched = (held @ hints_of_card).reshape(rows, -1, hand, hints_of_card.shape[1])  # [rows, partner, slot, hint]
        playable = touched * chances[:, 0, slots:].reshape(rows, -1, hand, 1)
        newness = np.arange(1, hand + 1)[:, None]
        newest_is_playable = (playable * newness).max(2) > ((touched - playable) * newness).max(2)
        parts += [newest_is_playable, playable.sum(2)]
    return 2 * jnp.concatenate([part.reshape(*obs.shape[:-1], -1) for part in parts], -1)


def muon(scale: float, path: jax.tree_util.KeyPath, adam: Array, momentum: Array, grad: Array) -> Array:
    """The step of one weight. A hidden layer's is Nesterov's momentum, with its singular values brought near 1.

    Biases, and the layers named "actor" and "critic", keep Adam's step.
    """
    if adam.ndim < 2 or path[0].key in ("actor", "critic"):
        return adam
    x = (0.9 * momentum + 0.1 * grad).T
    x /= jnp.linalg.norm(x) + 1e-9
    for _ in range(5):  # Newton-Schulz
        square = x @ x.T
        x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
    return scale * x.T
