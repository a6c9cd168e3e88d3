"""What `import hanabi_xp` offers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.agent import Agent
from hanabi_xp.errors import UserError, require, require_writable, users_files
from hanabi_xp.evaluation import schema
from hanabi_xp.evaluation.flags import PlayFlags, check, require_count
from hanabi_xp.evaluation.lineup import Lineup
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import Entry, Tree, common_game, find_entries
from hanabi_xp.game import ENGINES, HanabiEnv, make_env
from hanabi_xp.report import output
from hanabi_xp.report.arrange import arranged, check_baseline
from hanabi_xp.report.figures import FIGURES, Look, draw, draw_against
from hanabi_xp.training.code import Code
from hanabi_xp.training.tracking import require_login

PathLike = str | os.PathLike[str]


@dataclass(repr=False)
class Results:
    """An evaluation. `data` is results.json, whole."""

    data: schema.Evaluation

    @property
    def policies(self) -> list[schema.Described]:
        return self.data["policies"]

    @property
    def seatings(self) -> list[schema.SeatingScore]:
        return self.data["seatings"]

    @property
    def groups(self) -> list[schema.Group]:
        return self.data["groups"]

    @property
    def against(self) -> list[schema.Against]:
        """Empty unless it was played with `against`."""
        return self.data.get("against", [])

    @property
    def differences(self) -> list[schema.Differences]:
        """Empty unless there is a `baseline`."""
        return self.data.get("differences", [])

    @property
    def matrix(self) -> np.ndarray:
        """Mean scores, [first seat, second seat], in the order of `policies`. NaN where a pair did not meet."""
        if (players := self.data["game"]["num_players"]) != 2:
            raise UserError(f"a matrix needs two players, and this game has {players}: use .seatings")
        matrix = np.full((len(self.policies),) * 2, np.nan)
        for seating in self.seatings:
            matrix[tuple(seating["seats"])] = seating["mean"]
        return matrix

    @users_files()
    def arrange(
        self,
        order: Iterable[str | int] = (),
        rename: Mapping[str, str] | None = None,
        *,
        math: bool = False,
        baseline: str | int | None = None,
    ) -> Results:
        """A copy with its groups as xp_plot's --order, --rename, --math and --baseline would have them."""
        if not isinstance(rename, Mapping | None):
            raise UserError(f"rename must be a dict from old names to new ones, not {rename!r}")
        names = [(str(old), str(new)) for old, new in (rename or {}).items()]
        first = [str(group) for group in _listed(order)]
        (data,) = arranged([self.data], first, names, math, None if baseline is None else str(baseline))
        return Results(data)

    @users_files()
    def save(self, out: PathLike) -> None:
        """Write what xp_eval does: results.json, the tables and the figures."""
        output.save(self.data, _path(out))

    def __repr__(self) -> str:
        return output.as_report(self.data)


class Policy(NamedTuple):
    """One seat's policy, by the contract in docs/hack.md."""

    env: HanabiEnv
    params: Tree
    initial_carry: Callable[[int], Tree]
    apply: Callable[[Tree, Tree, Array, Array], tuple[Tree, Array]]  # (params, carry, obs, legal) -> (carry, logits)
    args: dict[str, object]


def _path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"{path!r} is no path: give a str or a Path")
    return Path(os.path.expanduser(path))


def _listed(values: object) -> list[Any]:
    """None is no value, and one value needs no list around it."""
    if values is None:
        return []
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    return list(values)


def _paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [_path(path) for path in _listed(paths)]


def _color_range(value: object) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        low, high = map(float, _listed(value))
    except (TypeError, ValueError):
        raise UserError(f"color_range must be two scores, a low and a high, not {value!r}") from None
    return low, high


@users_files()
def cross_play(
    paths: PathLike | Iterable[PathLike],
    *,
    num_games: int = 5000,
    seed: int = 0,
    out: PathLike | None = None,
    num_players: int | None = None,
    sample: bool = False,
    script: PathLike | Iterable[PathLike] = (),
    trust_source: bool = False,
    batch_size: int | None = None,
    snapshots: bool = False,
    within_groups: bool = False,
    mixed: bool = False,
    max_mixed: int = 1000,
    track: bool = False,
    wandb_project_name: str = "hanabi-xp",
    wandb_entity: str | None = None,
    max_seatings: int | None = None,
    ignore_setting: str | Iterable[str] = (),
    against: PathLike | Iterable[PathLike] = (),
    baseline: str | int | None = None,
) -> Results:
    """Play checkpoints, folders of runs and partner files together. The keywords are xp_eval's flags.

    With `out`, it keeps its cache and writes its results there, as xp_eval does.
    """
    folder = None if out is None else _path(out)
    args = PlayFlags(
        paths=tuple(_paths(paths)),
        num_games=num_games,
        seed=seed,
        num_players=num_players,
        sample=sample,
        script=_paths(script),
        trust_source=trust_source,
        batch_size=batch_size,
    )
    check(args)
    if folder:
        require_writable("--out", folder)
        output.require_room(folder)
    if track:
        require(folder, "track=True needs `out`, a folder for the figures that it sends")
        require_login()

    lineup = Lineup.find(args, snapshots, max_seatings, map(str, _listed(ignore_setting)), _paths(against))
    if baseline is not None:
        check_baseline(lineup.groups, lineup.described, str(baseline))
    seatings = lineup.seat(within_groups, mixed, max_mixed)
    played = lineup.play(seatings, folder)
    results = lineup.summarise(played)
    if baseline is not None:
        (results,) = arranged([results], baseline=str(baseline))
    if folder:
        output.save(results, folder)
        if track:
            output.send_to_wandb(results, folder, wandb_project_name, wandb_entity)
    return Results(results)


def _find(
    path: PathLike, num_players: int | None, script: PathLike | Iterable[PathLike], trust_source: bool
) -> tuple[Loader, Entry]:
    args = PlayFlags((_path(path),), script=_paths(script))
    check(args)
    entries = find_entries(args.paths)
    require(len(entries) == 1, f"{path} holds {len(entries)} policies: give one, such as {entries[0].path}")
    scripts = [script.resolve() for script in args.script]
    return Loader(make_env(common_game(entries, num_players)), scripts, trust_source), entries[0]


@users_files()
def load_policy(
    path: PathLike,
    *,
    num_players: int | None = None,
    script: PathLike | Iterable[PathLike] = (),
    trust_source: bool = False,
) -> Policy:
    """From a checkpoint, a run folder or a partner file."""
    loader, entry = _find(path, num_players, script, trust_source)
    policy = loader.load(entry)
    return Policy(loader.env, policy.params, policy.initial_carry, policy.apply, entry.meta.get("args", {}))


@users_files()
def load_agent(
    path: PathLike,
    observations: str | None = None,
    *,
    num_players: int | None = None,
    script: PathLike | Iterable[PathLike] = (),
    trust_source: bool = False,
    seed: int = 0,
) -> Agent:
    """One seat's player for another engine. `observations` is "hle" or "jaxmarl", and `seed` breaks ties."""
    if not isinstance(observations, str) or observations not in ENGINES:
        hle = 'observations="hle" for the Hanabi Learning Environment, OpenSpiel and PettingZoo'
        raise UserError(f'say whose observations the agent gets: {hle}, or observations="jaxmarl"')
    require_count("seed", seed, 0)
    loader, entry = _find(path, num_players, script, trust_source)
    return Agent(loader, loader.load(entry), observations, seed)


@users_files()
def save_source(path: PathLike, out: PathLike) -> None:
    """Write the trainer that a checkpoint stores to a new file, with its helper files beside it. None of it is run."""
    entry, *_ = find_entries([_path(path)])
    require(entry.meta, f"{path} is no checkpoint")
    Code.stored(entry.meta).write(_path(out))


@users_files()
def load_results(path: PathLike) -> Results:
    """From a results.json, or its folder."""
    with schema.reading(_path(path)) as data:
        output.as_report(data)  # reads the groups, so a file that is not whole is refused here
        return Results(data | {"policies": list(data["policies"]), "seatings": list(data["seatings"])})


@users_files()
def plot(
    results: Results,
    name: str = "matrix",
    *,
    title: str | None = None,
    color_range: tuple[float, float] | None = None,
    x: str | None = None,
    math: bool = False,
    style: Any = None,
) -> Figure:
    """One of xp_eval's figures: matrix, blocks, entropy, steps or against. With `x`, SP and XP against a setting."""
    if not isinstance(results, Results):
        raise UserError(f"plot needs what cross_play or load_results returns, not a {type(results).__name__}")
    if not isinstance(name, str) or name not in FIGURES:
        raise UserError(f"there is no figure {name!r}: choose from {', '.join(FIGURES)}")
    look = Look(None if title is None else str(title), _color_range(color_range), math, _listed(style))
    if x is not None:
        return draw_against(results.data, str(x), look)
    return draw(results.data, [name], look)[name]
