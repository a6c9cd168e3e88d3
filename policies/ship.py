"""Copy trained policies into a folder, with weights rounded to bfloat16, which takes half the space.

python policies/ship.py runs/GROUP --out policies/NAME
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import tyro

from hanabi_xp.errors import as_script, require
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import LoadedPolicy, common_game, find_entries, read_checkpoint
from hanabi_xp.game import make_env
from hanabi_xp.training.tensors import probe, save


def save_rounded(policy: LoadedPolicy, path: Path) -> None:
    _, tensors = read_checkpoint(policy.entry.path)
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), tensors["params"])
    params = jax.tree.map(lambda x: x.astype(jnp.float32), rounded)
    obs = tensors["probe"]["obs"]
    answers = probe(policy.apply, params, policy.initial_carry(obs.shape[1]), obs, tensors["probe"]["legal"])
    save(path, {"params": rounded, "probe": answers}, dict(policy.entry.meta, rounded_to="bfloat16"))


def main(runs: tyro.conf.Positional[list[Path]], out: Path) -> None:
    entries = find_entries(runs)
    for entry in entries:
        require(bool(entry.meta.get("finished")), f"{entry.path} is not a finished run")
    paths = [out / f"seed{entry.meta['args']['seed']}.safetensors" for entry in entries]
    for path in paths:
        require(paths.count(path) == 1, f"two runs would be {path}: give the seeds of one setting")
        require(not path.exists(), f"{path} would be lost: move it, or choose another --out")

    loader = Loader(make_env(common_game(entries, None)))
    for entry, path in zip(entries, paths, strict=True):
        save_rounded(loader.load(entry), path)
        print(path)


if __name__ == "__main__":
    with as_script():
        tyro.cli(main, description=__doc__)
