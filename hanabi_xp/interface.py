"""What `import hanabi_xp` offers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.errors import Refusal, UserError, as_library, require_writable
from hanabi_xp.evaluation import schema
from hanabi_xp.evaluation.lineup import Lineup, progress
from hanabi_xp.evaluation.options import Games, check
from hanabi_xp.evaluation.policy import Loader, Tree, common_game, find_entries, make_env
from hanabi_xp.report import output
from hanabi_xp.report.arrange import arranged
from hanabi_xp.report.plot import FIGURES, Look, draw

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

PathLike = str | os.PathLike[str]


@dataclass(repr=False)
class Results:
    """An evaluation. `data` is results.json, whole."""

    data: schema.Results

    @property
    def policies(self) -> list[schema.Described]:
        return self.data["policies"]

    @property
    def seatings(self) -> list[schema.Seating]:
        return self.data["seatings"]

    @property
    def groups(self) -> list[schema.Group]:
        return self.data["groups"]

    @property
    def matrix(self) -> np.ndarray:
        """Mean scores, [first seat, second seat], in the order of `policies`. NaN where a pair did not meet."""
        if (players := self.data["game"]["num_players"]) != 2:
            raise UserError(f"a matrix needs two players, and this game has {players}: use .seatings")
        matrix = np.full((len(self.policies),) * 2, np.nan)
        for seating in self.seatings:
            matrix[tuple(seating["seats"])] = seating["mean"]
        return matrix

    @as_library()
    def arrange(self, order: Iterable[str | int] = (), rename: Mapping[str, str] | None = None) -> Results:
        """A copy with its groups reordered and renamed, as by xp_plot's --order and --rename."""
        names = [(str(old), new) for old, new in (rename or {}).items()]
        first = [order] if isinstance(order, str) else [str(group) for group in order]
        (data,) = arranged([self.data], first, names)
        return Results(data)

    @as_library()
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
        raise Refusal(f"{path!r} is no path: give a str or a Path")
    return Path(path).expanduser()


def _paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        return [_path(paths)]
    return [_path(path) for path in paths]


@as_library()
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
) -> Results:
    """Play checkpoints, folders of runs and partner files together. The keywords are xp_eval's flags.

    With `out`, it keeps its cache and writes its results there, as xp_eval does.
    """
    folder = None if out is None else _path(out)
    args = Games(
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
        require_writable("out", folder)
    if track:
        if not folder:
            raise Refusal("track=True needs `out`, a folder for the figures that it sends")
        output.require_login()
    ignore = [ignore_setting] if isinstance(ignore_setting, str) else ignore_setting
    lineup = Lineup.find(args, snapshots, max_seatings, ignore)
    seatings = lineup.seat(within_groups, mixed, max_mixed)
    results = lineup.summarise(lineup.play(make_env(lineup.game), progress(seatings), folder))
    if folder:
        figures = output.save(results, folder)
        if track:
            output.send_to_wandb(results, figures, folder, wandb_project_name, wandb_entity)
    return Results(results)


@as_library()
def load_policy(
    path: PathLike,
    *,
    num_players: int | None = None,
    script: PathLike | Iterable[PathLike] = (),
    trust_source: bool = False,
) -> Policy:
    """From a checkpoint, a run folder or a partner file."""
    args = Games((_path(path),), script=_paths(script))
    check(args)
    entries = find_entries(args.paths)
    if len(entries) > 1:
        raise Refusal(f"{path} holds {len(entries)} policies: give one, such as {entries[0].path}")
    env = make_env(common_game(entries, num_players))
    policy = Loader(env, args.script, trust_source).load(entries[0])
    return Policy(env, policy.params, policy.initial_carry, policy.apply, entries[0].meta.get("args", {}))


@as_library()
def load_results(path: PathLike) -> Results:
    """From a results.json, or its folder."""
    with schema.reading(_path(path)) as data:
        output.as_report(data)  # reads the groups, so a file that is not whole is refused here
        return Results(data | {"policies": list(data["policies"]), "seatings": list(data["seatings"])})


@as_library()
def plot(
    results: Results, name: str = "matrix", *, title: str | None = None, color_range: tuple[float, float] | None = None
) -> Figure:
    """One of xp_eval's figures: matrix, blocks, entropy or steps."""
    if not isinstance(results, Results):
        raise Refusal(f"plot needs what cross_play or load_results returns, not a {type(results).__name__}")
    if name not in FIGURES:
        raise Refusal(f"there is no figure {name!r}: choose from {', '.join(FIGURES)}")
    return draw(results.data, [name], Look(title, color_range))[name]
