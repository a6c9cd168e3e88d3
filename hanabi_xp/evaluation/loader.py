"""Choose the code that plays a checkpoint, and load it through the policy contract (docs/hack.md)."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import lru_cache, partial
from pathlib import Path

import jax
import numpy as np

from hanabi_xp.checkpoint import digest
from hanabi_xp.errors import UserError, users_code
from hanabi_xp.evaluation import player
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy, Tree, read_checkpoint, scratch
from hanabi_xp.evaluation.source import SCRIPTS, run_afresh, run_source
from hanabi_xp.game import HanabiEnv
from hanabi_xp.training.flags import COEFS, NOT_SETTINGS
from hanabi_xp.training.lineage import hash_of, lineage_of
from hanabi_xp.training.tensors import UNOPTIMISED

PROBE_TOLERANCE = 1e-4  # on log-probabilities, absolute plus relative


def text_of(script: Path) -> str:
    """As a trainer reads its own file when it stores it."""
    return script.read_text(encoding="utf-8", errors="replace")


def stored_file(entry: Entry) -> Path:
    """The checkpoint's source, in a file of its own."""
    path = Path(scratch().name, hash_of(entry.meta["source"]), f"{Path(entry.meta['script']).name}.py")
    path.parent.mkdir(exist_ok=True)
    path.write_text(entry.meta["source"], encoding="utf-8")
    return path


def signature(tree: Tree) -> object:
    return jax.tree.structure(tree), [(np.shape(x), jax.numpy.result_type(x)) for x in jax.tree.leaves(tree)]


class Loader:
    """Turns entries into policies of one game."""

    def __init__(self, env: HanabiEnv, scripts: Sequence[Path] = (), trust_source: bool = False) -> None:
        self.env = env
        self.scripts = scripts
        self.trust_source = trust_source
        self.releases: dict[str | None, LoadedPolicy] = {}  # Their other seeds need not be traced again.
        self.architectures: dict[str, jax.stages.Wrapped] = {}

    def file_for(self, entry: Entry) -> Path:
        """The code that trained it, or a release that is tested to play it alike."""
        source = entry.meta["source"]
        lineage = lineage_of(source)
        built_in = SCRIPTS / f"{lineage.trainer or Path(entry.meta['script']).name}.py"
        if lineage.trainer:
            # The built-in file may have begun another lineage, or the user may have edited it in place.
            return built_in if built_in.is_file() and lineage_of(text_of(built_in)) == lineage else stored_file(entry)
        for script in [*self.scripts, built_in]:
            if script.is_file() and text_of(script) == source and "make_policy" in source:
                return script
        if self.trust_source:
            sys.path += {str(script.resolve().parent) for script in self.scripts} - set(sys.path)  # for its helpers
            return stored_file(entry)
        problem = f"{entry.path} was trained by a {built_in.name} that is no release of ours"
        if namesakes := [script for script in self.scripts if script.name == built_in.name]:
            problem += f", and {namesakes[0]} is another file or was edited since training"
        way_out = "Name the file that trained it with --script, or run its stored source with --trust-source"
        way_out += " (from Python, script= and trust_source=)"
        raise UserError(f"{problem}.\n{way_out}")

    def build(self, entry: Entry, file: Path, params: Tree) -> LoadedPolicy:
        source = file.read_text(encoding="utf-8-sig")
        run = run_source if entry.meta else run_afresh  # A partner file may load weights of its own.
        module = run(source, file.resolve())
        if hasattr(module, "Player") and not hasattr(module, "make_policy"):
            new_seat = partial(player.Seat, self.env, module.Player)
            new_seat(1)  # refuses a class that does not say what it observes
            return LoadedPolicy(entry, new_seat, player.apply, None, told=True)
        if not hasattr(module, "make_policy"):
            raise ValueError("it defines no make_policy(env, args) and no class Player")
        flags = dict(entry.meta.get("args", {}))
        release = None
        if entry.meta and lineage_of(source).trainer:
            # A later release may have dropped a flag that play never read.
            flags = {field.name: flags[field.name] for field in fields(module.Args) if field.name in flags}
            unread = [*NOT_SETTINGS, *COEFS, "total_timesteps", "final_ent_coef", "init_from"]
            release = digest([source, {name: x for name, x in flags.items() if name not in unread}])
        if release in self.releases:
            return replace(self.releases[release], entry=entry, content=digest([release, entry.weights]))
        initial_carry, apply = module.make_policy(self.env, flags)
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
        carry = jax.device_put(initial_carry(rows))
        program = jitted.lower(params, carry, *inputs, **news).as_text()
        if told or not entry.meta:
            return LoadedPolicy(entry, initial_carry, jitted, None, told)
        # Policies that lower to the same program share one function, and so its compilations.
        architecture = digest([source, program, str(signature(params))])
        content = digest([release or [architecture, entry.meta["settings"]], entry.weights])
        shared = self.architectures.setdefault(architecture, jitted)
        belief = jax.jit(jax.vmap(partial(module.belief, self.env))) if hasattr(module, "belief") else None
        policy = LoadedPolicy(entry, initial_carry, shared, content, belief=belief)
        if release:
            self.releases[release] = policy
        return policy

    def load(self, entry: Entry) -> LoadedPolicy:
        if not entry.meta:
            with users_code(f"{entry.path} breaks the policy contract"):
                return self.build(entry, entry.path, {})
        file = self.file_for(entry)
        _, tensors = read_checkpoint(entry.copy or entry.path)
        with users_code(f"{entry.path}: {file.name} cannot run it"):
            policy = self.build(entry, file, tensors["params"])
            is_faithful = reproduces(policy, tensors["params"], tensors["probe"])
        if not is_faithful:
            cause = "a helper file or a library has changed since training, or its weights were edited"
            raise UserError(f"{entry.path} does not give its stored probe's answers: {cause}")
        return policy


@lru_cache(maxsize=8)
def unoptimised(apply: Callable) -> Callable:
    return jax.jit(apply, compiler_options=UNOPTIMISED)


def reproduces(policy: LoadedPolicy, params: Tree, probe: dict[str, np.ndarray]) -> bool:
    carry = policy.initial_carry(probe["obs"].shape[1])
    for turn, (obs, legal, stored) in enumerate(zip(probe["obs"], probe["legal"], probe["log_probs"], strict=True)):
        with jax.default_matmul_precision("highest"):
            news = policy.news(turn, np.ones(len(obs), bool))
            carry, logits = unoptimised(policy.apply)(params, carry, obs, legal, **news)
        masked = np.where(legal, logits, -np.inf)
        log_probs = masked - np.logaddexp.reduce(masked, -1, keepdims=True)
        if not np.allclose(log_probs[legal], stored[legal], rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
            return False
    return True
