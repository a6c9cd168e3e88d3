"""Many runs, here or on Slurm, and then their tables and figures. Flags that are not listed go to the trainers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

import tyro
from tyro.conf import OmitArgPrefixes, Positional, UseAppendAction, arg

from hanabi_xp.checkpoint import write_json
from hanabi_xp.errors import UserError, note, require
from hanabi_xp.evaluation.schema import Evaluation
from hanabi_xp.game import perfect_score
from hanabi_xp.report import files
from hanabi_xp.report.figures import all_pairs_met, panels
from hanabi_xp.report.formats import Row, as_text
from hanabi_xp.report.tables import PUBLISHED_FIELDS, alpha_table, final_groups, plan_table
from hanabi_xp.sweep import experiments, local, slurm
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.runs import PlannedRun


@dataclass(kw_only=True)
class Sweep:
    """The flags of every sweep. Each command overrides what is its own."""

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
    trust_source: bool = False
    """evaluate runs of an earlier version of your script by the source that they store"""
    baseline: str | None = None
    """a group, by words such as ippo_lstm or ent-coef=0.05: also give how each other group differs from it"""
    cluster: OmitArgPrefixes[slurm.Cluster] = field(default_factory=slurm.Cluster)

    experiment: ClassVar[list[Setting]]

    def settings(self) -> list[Setting]:
        return self.experiment

    def default_flags(self) -> list[str]:
        """For the trainers. The user's come after them, and win."""
        return []

    def check(self, runs: Sequence[PlannedRun], out: Path) -> None:
        """Refuse what could not give this command's answer."""

    def groups_meet(self) -> bool:
        """Whether different settings play together, which only the heatmaps need."""
        return True

    def panel(self, run: PlannedRun) -> str:
        """Runs of one game are evaluated together, unless their panels differ."""
        return ""

    def conclude(self, evaluations: Sequence[Evaluation], out: Path) -> None:
        if (out / "matrix.png").exists():
            print(f"The heatmap is {out / 'matrix.png'}.")


@dataclass(kw_only=True)
class Demo(Sweep):
    """Low and high entropy on the mini game with ippo_ff.py, in minutes: 8 runs."""

    experiment = experiments.DEMO


@dataclass(kw_only=True)
class Cards(Sweep):
    """Low and high entropy on standard Hanabi with ppo_cards.py, in minutes: 8 runs."""

    num_games: int = 500
    """games for each seating"""
    seeds: tuple[int, ...] = experiments.FRESH
    """for each coefficient"""

    experiment = experiments.CARDS

    def settings(self) -> list[Setting]:
        return [setting._replace(seeds=self.seeds) for setting in self.experiment]


@dataclass(kw_only=True)
class Laptop(Cards):
    """Low and high entropy on standard Hanabi with ippo_ff.py, in minutes: 8 runs."""

    num_games: int = 1000
    """games for each seating"""

    experiment = experiments.LAPTOP

    def default_flags(self) -> list[str]:
        is_faster = not self.cluster.slurm and local.cpu_has_bfloat16() and not local.visible_gpus()
        return ["--dtype", "bfloat16"] if is_faster else []


@dataclass(kw_only=True)
class Paper(Sweep):
    rows: tuple[int, ...] = ()
    """by their numbers, which --dry-run lists; by default all"""
    seeds: tuple[int, ...] = ()
    """by default 5 to 8 in Table 1, with 9 for five players, and otherwise 1 to 4"""

    def settings(self) -> list[Setting]:
        """It also says which rows those are."""
        every = dict(enumerate(self.experiment, 1))
        require(set(self.rows) <= every.keys(), f"--rows must be from 1 to {len(every)}: --dry-run lists them")
        chosen = {
            row: x._replace(seeds=self.seeds or x.seeds) for row, x in every.items() if row in (self.rows or every)
        }
        rows: list[Row] = []
        for number, setting in chosen.items():
            name = " ".join([setting.script, *(f"{flag}={value}" for flag, value in setting.flags.items())])
            cost = len(set(setting.seeds)) * setting.cost
            rows.append(dict(row=number, name=name, seeds=" ".join(map(str, setting.seeds)), cost=cost))
            rows[-1] |= zip(PUBLISHED_FIELDS, setting.published or (), strict=False)
        note(as_text(plan_table(rows)), "")
        return list(chosen.values())


@dataclass(kw_only=True)
class Table1(Paper):
    """The paper's Table 1: 33 runs."""

    experiment = experiments.TABLE1

    def groups_meet(self) -> bool:
        return False


@dataclass(kw_only=True)
class Table2(Table1):
    """The paper's Table 2: 72 runs."""

    experiment = experiments.TABLE2


@dataclass(kw_only=True)
class Figure4(Paper):
    """The paper's Figure 4: 120 runs."""

    experiment = experiments.FIGURE4

    def panel(self, run: PlannedRun) -> str:
        return run.identity.script

    def conclude(self, evaluations: Sequence[Evaluation], out: Path) -> None:
        if all(map(all_pairs_met, evaluations)):
            files.write(out, {"figure4.png": panels(evaluations)})
            print(f"The figure is {out / 'figure4.png'}.")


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

    def settings(self) -> list[Setting]:
        return experiments.grid(self.scripts, sum(self.over, []), self.seeds)

    def groups_meet(self) -> bool:
        return not self.within_groups


@dataclass(kw_only=True)
class FindAlpha(Sweep):
    """The paper's recipe: the lowest entropy coefficient at which XP meets SP."""

    script: str = experiments.LSTM
    """a trainer, or your copy of one"""
    ent_coefs: tuple[float, ...] = (0.01, 0.03, 0.05, 0.1, 0.2)
    """the coefficients to try"""
    seeds: tuple[int, ...] = (1, 2, 3, 4)
    """for each coefficient; 4 often miss a rare convention, so run 12 to publish"""
    tolerance: float | None = None
    """the most points by which XP may fall short of SP; by default 1% of a perfect score, or 0.25 in standard Hanabi"""
    min_sp: float = 0.8
    """the share of the best SP below which a coefficient counts as having stopped learning"""

    def settings(self) -> list[Setting]:
        return [Setting(self.script, dict(ent_coef=alpha), self.seeds) for alpha in self.ent_coefs]

    def check(self, runs: Sequence[PlannedRun], out: Path) -> None:
        require(0 <= (self.tolerance or 0) < math.inf, "--tolerance must be 0 or more")
        require(0 <= self.min_sp <= 1, "--min-sp must be from 0 to 1")
        players = runs[0].args.num_players
        require(len(set(self.seeds)) >= players, f"cross-play needs as many --seeds as players ({players})")
        files.require_own_json(out / "alpha.json", "tolerance", "min_sp", "rows")

    def groups_meet(self) -> bool:
        return False

    def conclude(self, evaluations: Sequence[Evaluation], out: Path) -> None:
        tolerance = perfect_score(evaluations[0]["game"]) / 100 if self.tolerance is None else self.tolerance
        found = experiments.choose_alpha(final_groups(evaluations[0]), tolerance, self.min_sp)
        write_json(out / "alpha.json", found)
        print(f"\n{as_text(alpha_table(found['rows']))}")
        goal = f"XP within {tolerance:g} of SP, and SP at least {self.min_sp:.0%} of the best"
        if found["ent_coef"] is None:
            print(f"No coefficient will do: none has {goal}. Try others, or train for longer.")
        else:
            print(f"--ent-coef {found['ent_coef']:g} is the lowest with {goal}.")
        print(*found["doubts"], sep="\n")


@dataclass
class Status:
    """What is done, running and failed, with the time left."""

    runs: Path = Path("runs")
    """the folder of runs"""


def parse(argv: list[str]) -> tuple[Sweep | Status, list[str]]:
    """-> (the sweep's own flags, the trainers')"""
    wants_help = "-h" in argv or "--help" in argv
    names_a_script = len(argv) > 1 and argv[1] and not argv[1].startswith("-")
    if argv[:1] == ["grid"] and not names_a_script and not wants_help:
        raise UserError("grid needs a trainer before any flag, as in: grid ippo_ff.py --over ent-coef=0.01,0.05")
    commands: Any = Cards | Laptop | Demo | Table1 | Table2 | Figure4 | Grid | FindAlpha | Status
    return tyro.cli(commands, args=argv, description=__doc__, return_unknown_args=True)
