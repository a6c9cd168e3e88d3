"""Carry a card policy that trained with spare lives over to a game with fewer, as a start for --init-from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hanabi_xp.checkpoint import Meta
from hanabi_xp.errors import require
from hanabi_xp.evaluation.loader import Loader, reproduces
from hanabi_xp.evaluation.policy import Tree, read_checkpoint
from hanabi_xp.game import make_env
from hanabi_xp.training import read_obs
from hanabi_xp.training.tensors import probe, save


def without_inputs(params: Tree, first: int, count: int) -> Tree:
    """For features of the board that are always 1: their weights go into the bias."""
    rows = params["place"].size + first + np.arange(count)  # The hands come before the board.
    kernel, bias = params["embed"]["kernel"], params["embed"]["bias"]
    return params | {"embed": {"kernel": np.delete(kernel, rows, 0), "bias": bias + kernel[rows].sum(0)}}


def save_with_fewer_lives(source: Path, lives: int, path: Path) -> None:
    """The new policy plays as the old one does when it has lost as many lives."""
    entry, tensors = read_checkpoint(source)
    old = entry.meta
    spare = old["game"]["max_life_tokens"] - lives
    require(spare > 0, f"{source} has no more than {lives} lives")
    other_network = f"{source} does not read its lives as ppo_cards.py does, so they cannot be taken away"
    require("place" in tensors["params"], other_network)

    env = make_env(old["game"])
    policy = Loader(env).load(entry)
    obs, legal = tensors["probe"]["obs"].copy(), tensors["probe"]["legal"]
    columns = read_obs(env, np.arange(env.obs_size)).lives[:spare]
    obs[..., columns] = 1
    answers = probe(policy.apply, tensors["params"], policy.initial_carry(obs.shape[1]), obs, legal)
    answers["obs"] = np.delete(obs, columns, -1)

    fewer = {"max_life_tokens": lives}
    meta = old | Meta(game=old["game"].copy(), args=old["args"] | fewer, group=f"{old['group']}_{lives}lives")
    meta["game"]["max_life_tokens"] = lives
    meta["settings"] = old["settings"] | fewer | {"spare_lives": spare}
    params = without_inputs(tensors["params"], env.max_info_tokens, spare)
    loader = Loader(make_env(meta["game"]))
    new = loader.build(replace(entry, meta=meta), loader.program_for(entry), params)
    require(reproduces(new, params, answers), other_network)
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, {"params": params, "probe": answers}, meta)
