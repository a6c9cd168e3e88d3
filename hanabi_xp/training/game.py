"""Build JaxMARL's Hanabi."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np

from hanabi_xp.training.flags import Flags

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

GAME = ["num_players", "num_colors", "cards_per_rank", "hand_size", "max_info_tokens", "max_life_tokens"]


def build_env(game: Mapping[str, Any]) -> HanabiEnv:
    # The import is slow and takes the GPU, so it waits until here. It also prints, and resets both streams.
    with mock.patch.multiple(sys, stdout=None, __stdout__=None, stderr=sys.stderr):
        from jaxmarl.environments.hanabi.hanabi import HanabiEnv
    return HanabiEnv(
        num_agents=game["num_players"],
        num_colors=game["num_colors"],
        num_ranks=len(game["cards_per_rank"]),
        num_cards_of_rank=np.array(game["cards_per_rank"]),
        hand_size=game["hand_size"],
        max_info_tokens=game["max_info_tokens"],
        max_life_tokens=game["max_life_tokens"],
    )


def make_env(args: Flags) -> HanabiEnv:
    """The game that the flags describe."""
    return build_env({name: getattr(args, name) for name in GAME})
