"""Off-belief learning (Hu et al. 2021) as a partner, through JaxMARL's port of its network.

    OBL_WEIGHTS=obl4.safetensors python xp_eval.py policies/2p examples/obl.py

JaxMARL's Hanabi page says where to get the weights. To seat several OBL agents, copy this file and set WEIGHTS in each.
"""

import os
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
from jax import Array
from jaxmarl.environments.hanabi.hanabi import HanabiEnv
from jaxmarl.environments.hanabi.pretrained import OBLAgentR2D2
from jaxmarl.wrappers.baselines import load_params

WEIGHTS = ""  # a .safetensors file; by default $OBL_WEIGHTS
Carry = tuple[Array, ...]  # (c, h), each [batch, layers, width]


def make_policy(env: HanabiEnv, args: dict[str, object]) -> tuple[Callable[[int], Carry], Callable]:
    if (env.num_agents, env.obs_size, env.num_moves) != (2, 658, 21):
        raise ValueError("OBL plays only standard Hanabi for two")
    path = Path(os.path.expanduser(WEIGHTS or os.environ.get("OBL_WEIGHTS", "")))
    if not path.is_file():
        raise ValueError(f"set OBL_WEIGHTS to a .safetensors file of OBL's weights; {str(path)!r} is no file")
    weights = load_params(path)
    network = OBLAgentR2D2()
    private = env.hand_size * env.num_colors * env.num_ranks

    def initial_carry(batch_size: int) -> Carry:
        return (jnp.zeros((batch_size, network.num_lstm_layer, network.hid_dim)),) * 2

    def apply(params: object, carry: Carry, obs: Array, legal: Array) -> tuple[Carry, Array]:
        """The logits are its advantages, so it is meant to be played greedily. The network has the layers first."""
        carry, advantages = network.apply(weights, tuple(x.swapaxes(0, 1) for x in carry), (obs, obs[:, private:]))
        return tuple(x.swapaxes(0, 1) for x in carry), jnp.asarray(advantages)

    return initial_carry, apply
