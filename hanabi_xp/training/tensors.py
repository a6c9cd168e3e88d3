"""Save a pytree of arrays, and load it again."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict
from jax import Array

from hanabi_xp.checkpoint import read_meta, write_safely
from hanabi_xp.errors import UserError
from hanabi_xp.training.flags import ADDITIONS, Flags
from hanabi_xp.training.identity import as_stored, changes, parent_file

PLAYED = "as_played"  # in a resume file: the policy's weights, if they are not those that train
UNOPTIMISED = {"xla_backend_optimization_level": 0}  # A probe is so small that only its compiling takes time.


def flatten(tree: object) -> dict[str, Array]:
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in jax.tree.leaves_with_path(tree)}


def save(path: Path, tree: object, meta: Mapping[str, Any]) -> None:
    # safetensors silently writes wrong data for an array that is not C-ordered.
    tensors = {name: np.asarray(x, order="C") for name, x in flatten(tree).items()}
    write_safely(path, safetensors.numpy.save(tensors, {"hanabi_xp": json.dumps(meta)}))


def read(path: Path) -> dict[str, np.ndarray]:
    """Shipped weights are stored as bfloat16, and play and train on as float32."""
    stored = safetensors.numpy.load_file(path)
    if read_meta(path).get("rounded_to"):
        return {name: x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for name, x in stored.items()}
    return stored


def load(path: Path, like: Any, script: str, way_out: str) -> Any:
    """A pytree with the structure and the shapes of `like`."""
    saved = {name: x for name, x in read(path).items() if not name.startswith(("probe/", f"{PLAYED}/"))}
    wanted = flatten(like)
    differ = {(name, x.shape) for name, x in saved.items()} ^ {(name, x.shape) for name, x in wanted.items()}
    if differ:
        raise UserError(f"{path} does not fit {script}.py, at {min(differ)}: {way_out}")
    return jax.tree.unflatten(jax.tree.structure(like), [jnp.array(saved[name]) for name in wanted])


def played_weights(resume: Path, like: Any) -> Any:
    """Those of the policy that was saved with a resume file, in which `like` is the weights that train."""
    stored = {name: x for name, x in safetensors.numpy.load_file(resume).items() if name.startswith(f"{PLAYED}/")}
    return unflatten_dict(stored, sep="/").get(PLAYED, like)


def inherited(args: Flags, like: Any) -> Any:
    """The weights of --init-from."""
    way_out = "--init-from needs a policy of the same network"
    theirs = read_meta(parent_file(args))["args"]
    ours = as_stored(args)
    known = {*Flags.__annotations__, *ADDITIONS, *args.traced, *args.not_settings}
    if differ := changes(theirs, ours, [name for name in ours if name in theirs and name not in known]):
        way_out += f", and that one has {differ}"
    return load(parent_file(args), {"params": like}, args.script.name, way_out)["params"]


@partial(jax.jit, static_argnames="apply", compiler_options=UNOPTIMISED)
def probe(apply: Callable, params: Any, carry: Any, obs: Array, legal: Array) -> dict[str, Array]:
    """A few short sequences with the policy's answers, so that a loader can tell that it runs the same network."""
    with jax.default_matmul_precision("highest"):
        _, logits = jax.lax.scan(lambda carry, turn: apply(params, carry, *turn), carry, (obs, legal))
    return {"obs": obs, "legal": legal, "log_probs": jax.nn.log_softmax(jnp.where(legal, logits, -1e9))}
