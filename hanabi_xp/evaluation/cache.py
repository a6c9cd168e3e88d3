"""Seatings' results by content, a line each, so that an evaluation goes on where it stopped."""

import inspect
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jax

from hanabi_xp.checkpoint import GameSize, digest
from hanabi_xp.errors import require
from hanabi_xp.evaluation import play
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.evaluation.schema import Played
from hanabi_xp.game import HanabiEnv


class Cache:
    def __init__(self, path: Path, game: GameSize, rules: play.Rules) -> None:
        code = [inspect.getsource(play), inspect.getsource(play.choose)]
        self.path = path
        self.results = dict[str, Played]()
        arithmetic = [jax.default_backend(), jax.config.values["jax_enable_x64"]]
        libraries = [version("jax"), version("jaxmarl")]
        self.context = digest([game, rules, code, arithmetic, libraries])
        lines = path.read_bytes().splitlines() if path.exists() else []
        is_ours = not lines or lines[0] == b""  # Each result begins with a new line.
        require(is_ours, f"{path} was not written by this command: move it, or choose another --out")
        for line in lines:
            try:
                self.results.update(json.loads(line))
            except (ValueError, TypeError):  # cut short by a crash
                continue

    def play(self, env: HanabiEnv, seats: Sequence[LoadedPolicy], rules: play.Rules, batch_size: int | None) -> Played:
        contents = [policy.content for policy in seats]
        if None in contents:
            return play.play(env, seats, rules, batch_size)
        key = digest([self.context, contents])
        if key not in self.results:
            self.results[key] = play.play(env, seats, rules, batch_size)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "a") as file:
                file.write("\n" + json.dumps({key: self.results[key]}))
        return self.results[key]
