"""Many runs, here or on Slurm, and then their tables and figures. Flags that are not listed go to the trainers."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro
from tyro.conf import OmitArgPrefixes, Positional, UseAppendAction, arg, subcommand

from hanabi_xp.errors import Refusal
from hanabi_xp.sweep import experiments, slurm
from hanabi_xp.sweep.experiments import Setting


@dataclass(kw_only=True)
class Sweep:
    runs: Path = Path("runs")
    """the folder of runs; sweeps that share it train a common run once"""
    out: Path | None = None
    """for the results; by default results/<command>"""
    num_games: int = 5000
    """games for each seating"""
    jobs: int | None = None
    """runs at once; by default one to each GPU, or else to each core"""
    dry_run: bool = False
    """only print the unfinished runs' commands, which get every flag that is not listed here"""
    max_seatings: int | None = None
    """in a group with more cross-play seatings than this, play a balanced sample of them"""
    cluster: OmitArgPrefixes[slurm.Cluster] = field(default_factory=slurm.Cluster)


@dataclass(kw_only=True)
class Laptop(Sweep):
    """Low and high entropy on standard Hanabi with ippo_ff.py, in minutes: 8 runs."""

    num_games: int = 1000
    """games for each seating"""
    seeds: tuple[int, ...] = experiments.FRESH
    """for each coefficient"""


@dataclass(kw_only=True)
class Cards(Laptop):
    """Low and high entropy on standard Hanabi with ppo_cards.py, in minutes: 8 runs."""

    num_games: int = 500
    """games for each seating"""


@dataclass(kw_only=True)
class Grid(Sweep):
    """Any trainers over any flags."""

    scripts: Annotated[Positional[tuple[str, ...]], arg(metavar="SCRIPT ...")]
    """trainers, or your copies of them; they come before any flag"""
    over: Annotated[UseAppendAction[list[list[str]]], arg(metavar="FLAG=A,B ...")] = field(default_factory=list)
    """flags with their values, as in ent-coef=0.01,0.05 gae-lambda=0.5,0.9"""
    seeds: tuple[int, ...] = (1, 2, 3, 4)
    """for each setting; 4 often miss a rare convention, so run 12 to publish"""
    within_groups: bool = False
    """play only among the seeds of each setting, which is all that SP and XP need"""


@dataclass(kw_only=True)
class FindAlpha(Sweep):
    """The paper's recipe: the lowest entropy coefficient at which XP meets SP."""

    script: str = experiments.LSTM
    """a trainer, or your copy of one"""
    ent_coefs: tuple[float, ...] = (0.01, 0.03, 0.05, 0.1, 0.2)
    """the coefficients to try"""
    seeds: tuple[int, ...] = (1, 2, 3, 4)
    """for each coefficient; 4 often miss a rare convention, so run 12 to publish"""
    tolerance: float = 0.25
    """the most points by which XP may fall short of SP"""
    min_sp: float = 0.8
    """the share of the best SP below which a coefficient counts as having stopped learning"""


@dataclass
class Status:
    """What is done, running and failed, with the time left."""

    runs: Path = Path("runs")
    """the folder of runs"""


Command: Any = (
    Cards
    | Laptop
    | Annotated[Sweep, subcommand("demo", description="Low and high entropy on the mini game, in minutes: 8 runs.")]
    | Annotated[Sweep, subcommand("table1", description="The paper's Table 1: 33 runs.")]
    | Annotated[Sweep, subcommand("table2", description="The paper's Table 2: 72 runs.")]
    | Annotated[Sweep, subcommand("figure4", description="The paper's Figure 4: 120 runs.")]
    | Grid
    | FindAlpha
    | Status
)


def parse(argv: list[str]) -> tuple[Sweep | Status, list[str]]:
    """-> (the sweep's own flags, the trainers')"""
    wants_help = "-h" in argv or "--help" in argv
    names_a_script = len(argv) > 1 and argv[1] and not argv[1].startswith("-")
    if argv[:1] == ["grid"] and not names_a_script and not wants_help:
        raise Refusal("grid needs a trainer before any flag, as in: grid ippo_ff.py --over ent-coef=0.01,0.05")
    return tyro.cli(Command, args=argv, description=__doc__, return_unknown_args=True)


def settings_of(name: str, options: Sweep) -> list[Setting]:
    if isinstance(options, Grid):
        return experiments.grid(options.scripts, sum(options.over, []), options.seeds)
    if isinstance(options, FindAlpha):
        if not (0 <= options.tolerance < math.inf and 0 <= options.min_sp <= 1):
            raise Refusal("--tolerance must be 0 or more, and --min-sp from 0 to 1")
        return [Setting(options.script, dict(ent_coef=alpha), options.seeds) for alpha in options.ent_coefs]
    if isinstance(options, Laptop):
        settings = experiments.CARDS if isinstance(options, Cards) else experiments.LAPTOP
        return [setting._replace(seeds=options.seeds) for setting in settings]
    return getattr(experiments, name.upper())
