"""Names that the paper's three trainers once defined, and that programs may still import from them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from hanabi_xp import checkpoint, errors
from hanabi_xp.training import command_line, flags, game, identity, tensors, tracking
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.folder import ELSEWHERE, take_up
from hanabi_xp.training.run import Run, State, resume_point

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv


class Logbook:
    """A Run, for a loop that counts its own updates."""

    def __init__(self, env: HanabiEnv, args: Flags, folder: Path, meta: dict[str, Any], run: Any) -> None:
        self.args = args
        self.folder = folder
        self.meta = meta
        self.run = run
        self.current = Run(args, folder, meta, tracking.Tracker(run))
        self.current.prepare_probe(env)
        self.current.begin()

    @property
    def signal(self) -> int:
        return self.current.stop.signal

    def ask_to_stop(self, number: int, _: object) -> None:
        self.current.stop.hear(number, None)

    def log(self, number: int, metrics: dict[str, Array]) -> None:
        self.current.reach(number)
        self.args.script.module.log(self.args, self.current, number, metrics)

    def save_policy(self, name: str, state: State) -> None:
        self.current.save_policy(name, state)

    def save_if_due(self, number: int, state: State) -> Literal["stop", "go on"]:
        self.current.reach(number)
        is_last = self.signal or self.meta["finished"]
        self.current.save_if_due(state)
        return "stop" if is_last else "go on"

    def close(self, state: State) -> int:
        self.save_policy("policy", state)
        return self.current.report()


class Functions:
    """Each method is a function of one trainer, with its released signature."""

    def __init__(self, args_class: type[Flags]) -> None:
        self.args_class = args_class
        self.trainer = args_class.script.module

    def parse_args(self, argv: list[str]) -> Flags:
        return command_line.parse_flags(self.args_class, argv)

    def read_meta(self, path: Path, way_out: str) -> dict[str, Any]:
        return identity.read_save(path, self.args_class, way_out)

    def restore(self, path: Path, like: Any, way_out: str = ELSEWHERE) -> Any:
        return tensors.load(path, like, self.args_class.script.name, way_out)

    def last_save(self, folder: Path, args: Flags, meta: dict[str, Any]) -> dict[str, Any] | None:
        return resume_point(folder, args, meta, self.trainer.init_wandb)

    def take_up(self, folder: Path, args: Flags, meta: dict[str, Any]) -> dict[str, Any]:
        return take_up(folder, args, meta, self.last_save(folder, args, meta))

    def start_wandb(self, args: Flags, folder: Path, meta: dict[str, Any]) -> Any:
        return tracking.start(self.trainer.init_wandb, args, folder, meta)

    def train(self, args: Flags, folder: Path, meta: dict[str, Any], run: Any) -> int:
        current = Run(args, folder, meta, tracking.Tracker(run))
        self.trainer.training_loop(args, current)
        return current.report()

    def product_backward(self, inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
        _, backward = jax.vjp(self.trainer.product, *inputs)
        return backward(grad)

    def fast_lstm_layer(self, *inputs: Any) -> tuple[tuple[Array, ...], Array]:
        return self.trainer.unroll_lstm(*inputs)

    def lstm_layer(self, kernel: Array, first: Array, carry: tuple[Array, ...], gates: Array) -> tuple[Any, Array]:
        """It also gives the h that each step read."""
        last_carry, outputs = self.trainer.unroll_lstm(kernel, first, carry, gates)
        earlier = jnp.concatenate([carry[1][None], outputs[:-1]])
        return (last_carry, outputs), jnp.where(first[..., None, None], 0, earlier)

    def layer_forward(self, kernel: Array, first: Array, carry: tuple[Array, ...], gates: Array) -> Any:
        def layer(kernel: Array, _: None, carry: tuple[Array, ...], gates: Array) -> Any:
            return self.trainer.unroll_lstm(kernel, first, carry, gates)

        return jax.vjp(layer, kernel, None, carry, gates)

    def layer_backward(self, saved: Callable, grad: Any) -> Any:
        return saved(grad)


def add_released_names(args_class: type[Flags]) -> None:
    """Put those names into the module that defines `args_class`, except where it has its own."""
    script = args_class.script
    functions = Functions(args_class)
    presets = {name: args_class.preset_defaults(name) for name in args_class.presets}
    names = {name: getattr(functions, name) for name in vars(Functions) if not name.startswith("_")}
    names |= dict(
        COEFS=args_class.traced,
        FIRST_RELEASE=identity.lineage_of(script.source).name,
        FORMAT=checkpoint.FORMAT,
        GAME=game.GAME,
        LAPTOP=presets.get("laptop"),
        MINI=presets.get("mini"),
        NOT_SETTINGS=args_class.not_settings,
        PRESETS=presets,
        SCRIPT=script.name,
        SEAL=identity.hash_of(script.source)[:16],
        SHAPE=identity.SHAPE,
        SOURCE=script.source,
        Logbook=Logbook,
        WithPresets=flags.WithPresets,
        changes=identity.changes,
        describe=identity.describe,
        flag=errors.flag,
        flatten=tensors.flatten,
        inherited=tensors.inherited,
        parent_file=identity.parent_file,
        probe=tensors.probe,
        require=errors.require,
        save=tensors.save,
    )
    script.moved = {name: value for name, value in names.items() if not hasattr(script.module, name)}
    vars(script.module).update(script.moved)
    if "Logbook" in script.moved:
        script.moved |= {f"Logbook.{name}": value for name, value in vars(Logbook).items() if callable(value)}
    args_class.presets = presets  # A program that edits PRESETS, LAPTOP or MINI edits the ones in use.
