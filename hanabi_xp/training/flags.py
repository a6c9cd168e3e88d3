"""The base of a trainer's `Args`: it applies presets, passes through `jax.jit`, and knows its trainer's file."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import jax

from hanabi_xp import upgrade
from hanabi_xp.training.code import Code

# Under jit these are None, so that a run in another folder does not trace its update again.
STORAGE = "exp_name run_dir save_minutes num_snapshots resume_anyway wandb_project_name wandb_entity".split()
# Every other flag is a setting: runs are seeds of one experiment if their settings are equal.
NOT_SETTINGS = [*STORAGE, "preset", "seed", "eval_every", "games_per_pass", "track"]
# Additions to the paper. While one is off it is no setting, so adding a flag here moves no run's folder.
ADDITIONS = dict(card_features=False, hint_features=True, mover_only=False, muon=0, init_from=None)
ADDITIONS |= dict(final_ent_coef=None, ent_steps=0, bomb_weight=None, bomb_warmup=0)
# Under jit these are traced, so one compiled program serves all their values. The other flags are constants.
COEFS = ["learning_rate", "gamma", "gae_lambda", "clip_coef", "ent_coef", "vf_coef", "max_grad_norm", "bomb_weight"]


@dataclass
class Script:
    """A trainer's file, as it was when it was imported."""

    name: str
    code: Code
    module: ModuleType


class WithPresets(type):
    """`Args(preset="mini")` takes its defaults from that preset. A flag that is given wins."""

    def __call__(cls: Any, *values: object, **flags: Any) -> Any:
        flags |= zip((field.name for field in fields(cls)), values, strict=False)
        defaults = cls.preset_defaults(flags.get("preset", cls.preset), flags.get("num_players", cls.num_players))
        if flags.get("init_from") and hasattr(cls, "bomb_warmup"):
            defaults["bomb_warmup"] = 0  # A trained policy has had its warm-up.
        return type.__call__(cls, **(defaults | flags))


class Flags(metaclass=WithPresets):
    """Subclass it with a frozen dataclass. It takes four class keywords:

    - `presets` has the defaults that each --preset replaces. Under a number, it has those for that many players.
    - `scheduled` names more numbers to trace under jit, so that they can change from one update to the next.
    - `not_settings` names more flags that change only logging or saving.
    - `limits` has the lowest and the highest value of flags of its own.
    """

    __dataclass_fields__: ClassVar[dict[str, Field]]
    script: ClassVar[Script]
    traced: ClassVar[list[str]] = COEFS
    not_settings: ClassVar[list[str]] = NOT_SETTINGS
    presets: ClassVar[Mapping[str, Mapping[Any, Any]]] = upgrade.PRESETS
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {}

    # The flags that this package reads, which a trainer must keep.
    preset: str
    seed: int
    total_timesteps: float
    anneal_lr: bool
    num_envs: int
    num_steps: int
    num_minibatches: int
    gae_lambda: float
    ent_coef: float
    hidden_size: int
    num_players: int
    num_colors: int
    cards_per_rank: tuple[int, ...]
    hand_size: int | None
    max_info_tokens: int
    max_life_tokens: int
    exp_name: str
    run_dir: str | None
    save_minutes: float
    num_snapshots: int
    resume_anyway: bool
    track: bool
    init_from: str | None

    def __init_subclass__(
        cls,
        scheduled: Sequence[str] = (),
        not_settings: Sequence[str] = (),
        presets: Mapping[str, Mapping[Any, Any]] | None = None,
        limits: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if Flags in cls.__bases__:
            module = sys.modules[cls.__module__]
            path = Path(str(module.__file__))
            cls.script = Script(path.stem, Code.read(path), module)
        cls.traced = [*cls.traced, *scheduled]
        cls.not_settings = [*cls.not_settings, *not_settings]
        cls.presets = presets or cls.presets
        cls.limits = limits or cls.limits
        jax.tree_util.register_pytree_node_class(cls)

    @classmethod
    def preset_defaults(cls, preset: str, players: int) -> dict[str, Any]:
        defaults = {**cls.presets[preset], **cls.presets[preset].get(players, {})}
        return {name: value for name, value in defaults.items() if name in cls.__dataclass_fields__}

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        flags = vars(self) | dict.fromkeys(STORAGE)
        names = tuple(name for name in self.traced if name in flags)
        constants = tuple((name, flags[name]) for name in sorted(flags) if name not in names)
        return [flags[name] for name in names], (names, constants)

    @classmethod
    def tree_unflatten(cls, structure: tuple[Any, ...], values: Sequence[Any]) -> Flags:
        names, constants = structure
        args = object.__new__(cls)
        vars(args).update(constants)
        vars(args).update(zip(names, values, strict=True))
        return args

    @property
    def batch_size(self) -> int:
        """The steps in one update."""
        return self.num_envs * self.num_steps

    @property
    def num_updates(self) -> int:
        return int(self.total_timesteps) // self.batch_size
