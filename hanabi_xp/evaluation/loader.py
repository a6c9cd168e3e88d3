"""Choose the code that plays a checkpoint, and load it through the policy contract (docs/hack.md)."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import lru_cache, partial
from pathlib import Path

import jax
import numpy as np

from hanabi_xp.checkpoint import digest
from hanabi_xp.errors import UserError, note, require, users_code
from hanabi_xp.evaluation import player
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy, Tree, read_checkpoint, scratch
from hanabi_xp.evaluation.source import SCRIPTS, Program, run_trainer, seeded
from hanabi_xp.game import HanabiEnv
from hanabi_xp.training.code import Code, bare, text_of
from hanabi_xp.training.flags import COEFS, NOT_SETTINGS
from hanabi_xp.training.lineage import lineage_of
from hanabi_xp.training.tensors import UNOPTIMISED

PROBE_TOLERANCE = 1e-4  # on log-probabilities, absolute plus relative


def stored_file(entry: Entry) -> Path:
    """The checkpoint's code, in a folder of its own."""
    code = Code.stored(entry.meta)
    path = Path(scratch().name, code.hash, f"{Path(entry.meta['script']).name}.py")
    if not path.exists():  # A seal vouches for no comment.
        (Code(bare(code.source), {}) if entry.lineage.trainer else code).write(path)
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

    def program_for(self, entry: Entry) -> Program:
        """The code that trained it, or a release that is tested to play it alike."""
        if not entry.meta:
            return Program(entry.path.resolve())  # Afresh, since it may load weights of its own.
        built_in = SCRIPTS / f"{entry.lineage.trainer or Path(entry.meta['script']).name}.py"
        if entry.lineage.trainer:
            # The built-in file may have begun another lineage, or the user may have edited it in place.
            is_alike = built_in.is_file() and lineage_of(Code(text_of(built_in), {})) == entry.lineage
            return run_trainer(built_in) if is_alike else run_trainer(stored_file(entry), is_stored=True)
        edited = [str(script) for script in self.scripts if script.name == built_in.name]
        for script in [*self.scripts, built_in]:
            if script.is_file() and bare(text_of(script)) == bare(entry.meta["source"]):
                program = run_trainer(script.resolve())
                if not (edited := program.code.edits_since(entry.meta)):
                    return program
        if self.trust_source:
            folders = () if "helpers" in entry.meta else tuple(script.resolve().parent for script in self.scripts)
            return run_trainer(stored_file(entry), is_stored=True, more_folders=folders)
        if edited:
            way_out = "Give --trust-source (trust_source=True) to play the code that it stores"
            raise UserError(f"{' and '.join(edited)} was edited since training {entry.path}.\n{way_out}")
        way_out = "Name the file that trained it with --script, or run its stored source with --trust-source"
        way_out += " (from Python, script= and trust_source=)"
        raise UserError(f"{entry.path} was trained by a {built_in.name} that is no release of ours.\n{way_out}")

    def build(self, entry: Entry, program: Program, params: Tree) -> LoadedPolicy:
        module = program.module
        inside = program.inside()  # a decorator
        code = program.code.hash
        if hasattr(module, "Player") and not hasattr(module, "make_policy"):
            new_seat = partial(player.Seat, self.env, module.Player)
            new_seat(1)  # refuses a class that does not say what it observes
            return LoadedPolicy(entry, new_seat, inside(player.apply), None, told=True, is_player=True, code=code)
        if not hasattr(module, "make_policy"):
            raise ValueError("it defines no make_policy(env, args) and no class Player")
        flags = dict(entry.meta.get("args", {}))
        release = None
        if entry.lineage.trainer:
            # A later release may have dropped a flag that play never read.
            flags = {field.name: flags[field.name] for field in fields(module.Args) if field.name in flags}
            unread = [*NOT_SETTINGS, *COEFS, "total_timesteps", "final_ent_coef", "init_from"]
            release = digest([code, {name: x for name, x in flags.items() if name not in unread}])
        if release in self.releases:
            return replace(self.releases[release], entry=entry, content=digest([release, entry.weights]))
        with seeded(0):
            initial_carry, apply = inside(module.make_policy)(self.env, flags)
        initial_carry = inside(initial_carry)
        keywords = [x.name for x in inspect.signature(apply).parameters.values() if x.kind == x.KEYWORD_ONLY]
        told = {"first", "done"} <= set(keywords)

        def checked(params: Tree, carry: Tree, obs: jax.Array, legal: jax.Array, **news: Tree) -> tuple[Tree, Tree]:
            with jax.default_matmul_precision("highest"):  # A GPU would round to TF32, which changes some moves.
                new_carry, logits = apply(params, carry, obs, legal, **news)
            if np.shape(logits) != legal.shape:
                raise ValueError(f"its logits have shape {np.shape(logits)}, not [batch, actions] = {legal.shape}")
            if signature(new_carry) != signature(carry):
                raise ValueError(f"its carry changes from {signature(carry)} to {signature(new_carry)}")
            return new_carry, jax.numpy.asarray(logits, np.float32)

        jitted = jax.jit(inside(checked))
        rows = 3
        inputs = np.zeros((rows, self.env.obs_size), np.float32), np.ones((rows, self.env.num_moves), bool)
        news = dict.fromkeys(["first", "done"], np.zeros(rows, bool)) if told else {}
        carry = jax.device_put(initial_carry(rows))
        with seeded(0):
            lowered = jitted.lower(params, carry, *inputs, **news).as_text()
        if told or not entry.meta:
            to_the_end = inside(lambda *args, **news: jax.block_until_ready(jitted(*args, **news)))  # of its callbacks
            return LoadedPolicy(entry, initial_carry, to_the_end, None, told, code=code)
        # Policies that lower to the same program share one function, and so its compilations.
        architecture = digest([code, lowered, str(signature(params))])
        content = digest([release or [architecture, entry.meta["settings"]], entry.weights])
        shared = self.architectures.setdefault(architecture, jitted)
        belief = None
        if hasattr(module, "belief"):
            belief = jax.jit(jax.default_matmul_precision("highest")(jax.vmap(partial(module.belief, self.env))))
        policy = LoadedPolicy(entry, initial_carry, shared, content, belief=belief)
        if release:
            self.releases[release] = policy
        return policy

    def load(self, entry: Entry) -> LoadedPolicy:
        if not entry.meta:
            with users_code(f"{entry.path} breaks the policy contract"):
                return self.build(entry, self.program_for(entry), {})
        _, tensors = read_checkpoint(entry.copy or entry.path)
        with users_code(f"{entry.path}: {Path(entry.meta['script']).name}.py cannot run it"):
            program = self.program_for(entry)
            policy = self.build(entry, program, tensors["params"])
            is_faithful = reproduces(policy, tensors["params"], tensors["probe"])
        if program.code.helpers and "helpers" not in entry.meta:
            note(f"{entry.path} stores no helper files, so it is played with today's {', '.join(program.code.helpers)}")
        cause = "a library or a file that it reads has changed since training, or its weights were edited"
        require(is_faithful, f"{entry.path} does not give its stored probe's answers: {cause}")
        return policy


@lru_cache(maxsize=8)
def unoptimised(apply: Callable) -> Callable:
    return jax.jit(apply, compiler_options=UNOPTIMISED)


def reproduces(policy: LoadedPolicy, params: Tree, probe: dict[str, np.ndarray]) -> bool:
    carry = policy.initial_carry(probe["obs"].shape[1])
    for turn, (obs, legal, stored) in enumerate(zip(probe["obs"], probe["legal"], probe["log_probs"], strict=True)):
        news = policy.news(turn, np.ones(len(obs), bool))
        carry, logits = unoptimised(policy.apply)(params, carry, obs, legal, **news)
        masked = np.where(legal, logits, -np.inf)
        log_probs = masked - np.logaddexp.reduce(masked, -1, keepdims=True)
        if not np.allclose(log_probs[legal], stored[legal], rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
            return False
    return True
