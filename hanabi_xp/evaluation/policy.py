"""Find checkpoints and partner files, and load them through the policy contract (docs/hack.md)."""

from __future__ import annotations

import hashlib
import inspect
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from hanabi_xp.checkpoint import FORMAT as FORMAT
from hanabi_xp.checkpoint import META_KEYS, GameSize, Meta, differences, digest, locate, read_meta
from hanabi_xp.errors import Refusal
from hanabi_xp.evaluation.folders import in_order, policies_below
from hanabi_xp.source import SCRIPTS, run_afresh, run_source
from hanabi_xp.training.game import build_env

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

Tree = Any  # weights or memory: a pytree whose shape is the policy's own
PROBE_TOLERANCE = 1e-4  # on log-probabilities, absolute plus relative


@dataclass
class Entry:
    """A checkpoint or a partner file, before any code of it is run."""

    path: Path
    meta: Meta = field(default_factory=Meta)  # empty for a partner file
    weights: str = ""  # their hash
    curve_only: bool = False  # a snapshot that meets only its own group
    copy: Path | None = None  # of a run that is still training, and so may save over `path`
    ignored: dict[str, object] = field(default_factory=dict)  # what --ignore-setting took out of its settings


@dataclass
class Policy:
    entry: Entry
    initial_carry: Callable[[int], Tree]
    apply: Callable[..., tuple[Tree, jax.Array]]  # jitted, and shared by all policies of one architecture
    content: str | None  # a hash of all that decides its moves; None if that cannot be known
    told: bool = False  # whether `apply` takes `first` and `done`

    @property
    def params(self) -> Tree:
        return load_params(self.entry.copy or self.entry.path, self.entry.weights) if self.entry.meta else {}

    def news(self, turn: int | jax.Array, alive: np.ndarray | jax.Array) -> dict[str, Tree]:
        """The keywords for `apply`."""
        return dict(first=alive & (turn == 0), done=~alive) if self.told else {}


def read_checkpoint(path: Path, shown_as: Path | None = None) -> tuple[Entry, dict[str, Tree]]:
    """-> (entry, {"params": ..., "probe": ...})"""
    meta = read_meta(path)
    tensors = safetensors.numpy.load_file(path)
    if not META_KEYS <= meta.keys() or not {"probe/obs", "probe/legal", "probe/log_probs"} <= tensors.keys():
        raise Refusal(f"{shown_as or path} is not a policy: give the run's policy.safetensors")
    weights = {k: hashlib.sha256(x.tobytes()).hexdigest() for k, x in tensors.items() if k.startswith("params/")}
    return Entry(path, meta, digest(weights)), unflatten_dict(tensors, sep="/")


@lru_cache(maxsize=5)  # one seating's worth, so memory does not grow with the number of policies
def load_params(path: Path, weights: str) -> Tree:
    entry, tensors = read_checkpoint(path)
    if entry.weights != weights:
        raise Refusal(f"{path} changed during the evaluation: run the same command again")
    return jax.device_put(tensors["params"])


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def checkpoint_entry(path: Path) -> Entry:
    if read_meta(path).get("finished") is not False or path.name != "policy.safetensors":
        return read_checkpoint(path)[0]
    copy = Path(shutil.copy(path, tempfile.mkdtemp(dir=scratch().name)))
    return replace(read_checkpoint(copy, path)[0], path=path, copy=copy)


def find_entries(paths: Sequence[Path], snapshots: bool = False) -> list[Entry]:
    entries = []
    for path in map(locate, paths):
        if path.is_dir():
            entries += [checkpoint_entry(file) for file in policies_below(path)]
        elif path.is_file():
            entries.append(Entry(path) if path.suffix == ".py" else checkpoint_entry(path))
        else:
            raise Refusal(f"{path} does not exist: give a checkpoint, a folder of runs or a partner .py file")
    if snapshots:
        folders = {entry.path.parent.resolve(): entry.path.parent for entry in entries if entry.meta}.values()
        files = [file for folder in folders for file in in_order(folder.glob("snapshots/*.safetensors"))]
        if not files:
            raise Refusal("--snapshots found none: train with --num-snapshots")
        entries += [replace(checkpoint_entry(file), curve_only=True) for file in files]
    return entries


def common_game(entries: Sequence[Entry], num_players: int | None) -> GameSize:
    """The checkpoints' game, or standard Hanabi for partner files alone."""
    checkpoints = [entry for entry in entries if entry.meta]
    if not checkpoints:
        players = 2 if num_players is None else num_players
        if players not in range(2, 6):
            raise Refusal(f"--num-players must be from 2 to 5, not {players}")
        return GameSize(
            num_players=int(players),
            num_colors=5,
            cards_per_rank=[3, 2, 2, 2, 1],
            hand_size=5 if players < 4 else 4,
            max_info_tokens=8,
            max_life_tokens=3,
        )
    first = checkpoints[0].path
    game = checkpoints[0].meta["game"]
    for entry in checkpoints:
        if differ := differences(game, entry.meta["game"]):
            raise Refusal(f"{first} and {entry.path} play different games ({differ}): evaluate them apart")
    if num_players not in (None, game["num_players"]):
        raise Refusal(f"--num-players is {num_players}, but {first} plays with {game['num_players']}: drop the flag")
    return game


def make_env(game: GameSize) -> HanabiEnv:
    """One for each game, since compiled programs are tied to it."""
    return env_of(json.dumps(game, sort_keys=True))


@cache
def env_of(game: str) -> HanabiEnv:
    return build_env(json.loads(game))


def signature(tree: Tree) -> object:
    return jax.tree.structure(tree), [(np.shape(x), np.result_type(x)) for x in jax.tree.leaves(tree)]


class Loader:
    """Turns entries into policies of one game."""

    def __init__(self, env: HanabiEnv, scripts: Sequence[Path] = (), trust_source: bool = False) -> None:
        self.env = env
        self.scripts = scripts
        self.trust_source = trust_source
        self.architectures: dict[str, jax.stages.Wrapped] = {}

    def files_for(self, entry: Entry) -> list[Path]:
        """The files that may define this checkpoint's network, best first."""
        name = Path(entry.meta["script"]).name + ".py"
        files = []
        if self.trust_source:
            files.append(Path(scratch().name, digest(entry.meta["source"]), name))
            files[0].parent.mkdir(exist_ok=True)
            files[0].write_text(entry.meta["source"], encoding="utf-8")
        beside = SCRIPTS / name
        known = [beside] if beside.is_file() and b"def make_policy(" in beside.read_bytes() else []
        namesakes = [script for script in self.scripts if script.name == name]
        return files + (namesakes or [*known, *self.scripts])

    def build(self, entry: Entry, file: Path, params: Tree) -> Policy:
        source = file.read_text(encoding="utf-8-sig")
        run = run_source if entry.meta else run_afresh  # A partner file may load weights of its own.
        module = run(source, file.resolve())
        if not hasattr(module, "make_policy"):
            raise ValueError("it defines no make_policy(env, args)")
        initial_carry, apply = module.make_policy(self.env, dict(entry.meta.get("args", {})))
        keywords = [x.name for x in inspect.signature(apply).parameters.values() if x.kind == x.KEYWORD_ONLY]
        told = {"first", "done"} <= set(keywords)

        def checked(params: Tree, carry: Tree, obs: jax.Array, legal: jax.Array, **news: Tree) -> tuple[Tree, Tree]:
            new_carry, logits = apply(params, carry, obs, legal, **news)
            if np.shape(logits) != legal.shape:
                raise ValueError(f"its logits have shape {np.shape(logits)}, not [batch, actions] = {legal.shape}")
            if signature(new_carry) != signature(carry):
                raise ValueError(f"its carry changes from {signature(carry)} to {signature(new_carry)}")
            return new_carry, jax.numpy.asarray(logits, np.float32)

        jitted = jax.jit(checked)
        rows = 3
        inputs = np.zeros((rows, self.env.obs_size), np.float32), np.ones((rows, self.env.num_moves), bool)
        news = dict.fromkeys(["first", "done"], np.zeros(rows, bool)) if told else {}
        program = jitted.lower(params, jax.device_put(initial_carry(rows)), *inputs, **news).as_text()
        if told or not entry.meta:
            return Policy(entry, initial_carry, jitted, None, told)
        # Policies that lower to the same program share one function, and so its compilations.
        shared = self.architectures.setdefault(digest([source, program, str(signature(params))]), jitted)
        return Policy(entry, initial_carry, shared, digest([source, entry.meta["settings"], entry.weights]))

    def load(self, entry: Entry) -> Policy:
        if not entry.meta:
            try:
                return self.build(entry, entry.path, {})
            except Exception as error:  # whatever the user's code raises
                raise Refusal.of(f"{entry.path} breaks the policy contract", error) from None
        _, tensors = read_checkpoint(entry.copy or entry.path)
        problem = f"{entry.meta['script']}.py was not found"
        for file in self.files_for(entry):
            try:
                policy = self.build(entry, file, tensors["params"])
                if reproduces(policy, tensors["params"], tensors["probe"]):
                    return policy
                problem = f"{file} does not give the stored probe's answers, so it was edited since training"
            except Exception as error:
                problem = Refusal.of(f"{file} cannot run it, so it may have been edited since training", error).cause
        way_out = "Name the file that trained it with --script, or run its stored source with --trust-source"
        raise Refusal(f"{entry.path}: {problem}.\n{way_out}")


def reproduces(policy: Policy, params: Tree, probe: dict[str, np.ndarray]) -> bool:
    carry = policy.initial_carry(probe["obs"].shape[1])
    for turn, (obs, legal, stored) in enumerate(zip(probe["obs"], probe["legal"], probe["log_probs"], strict=True)):
        with jax.default_matmul_precision("highest"):
            carry, logits = policy.apply(params, carry, obs, legal, **policy.news(turn, np.ones(len(obs), bool)))
        masked = np.where(legal, logits, -np.inf)
        log_probs = masked - np.logaddexp.reduce(masked, -1, keepdims=True)
        if not np.allclose(log_probs[legal], stored[legal], rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
            return False
    return True
