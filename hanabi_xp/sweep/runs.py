"""A sweep's runs: each one's command and folder."""

import contextlib
import json
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import TypedDict, Unpack

import filelock

from hanabi_xp.checkpoint import locked, write_json
from hanabi_xp.errors import UserError, flag, require, users_code
from hanabi_xp.evaluation.source import SCRIPTS, run_trainer
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.training import Flags, parse_flags
from hanabi_xp.training.folder import OtherCode, standing
from hanabi_xp.training.origin import locate_run


class Facts(TypedDict, total=False):
    job: str  # Slurm's
    code: int  # that the trainer exited with


class Note(Facts, total=False):
    """A run's sweep.json."""

    command: list[str]
    total: int
    cost: float  # of a step, to scale the speed that other runs have shown


def load_trainer(script: Path) -> ModuleType:
    with users_code(f"{script} is not a working copy of a trainer"):
        trainer = run_trainer(script).module
        is_recent = issubclass(trainer.Args, Flags)
    require(is_recent, f"the Args of {script} is no subclass of Flags: move its edits to a copy of today's trainer")
    return trainer


@dataclass
class PlannedRun:
    """A trainer's command. Its flags are read, and its folder named, as that trainer would."""

    script: Path
    flags: list[str]
    root: Path
    cost: float = 1

    def __post_init__(self) -> None:
        trainer = load_trainer(self.script)
        with users_code(f"{self.script} is not a working copy of a trainer"):
            self.args = parse_flags(trainer.Args, self.flags)
            self.folder, self.identity = locate_run(self.args, self.root)
        self.log = self.folder / "train.log"
        self.command = [sys.executable, str(self.script), *self.flags, "--run-dir", str(self.folder)]

    def finished(self) -> bool:
        try:
            return standing(self.folder, self.args, self.identity).finished
        except OtherCode:  # That is so for all of its seeds, and is the user's to decide before any run starts.
            raise
        except UserError:  # The run will be started, be refused, and be reported.
            return False

    def note(self, **facts: Unpack[Facts]) -> None:
        """Tell `status`, and other sweeps, that the run is planned, and its Slurm `job` or its exit `code`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        record: dict[str, object] = dict(command=self.command, total=self.args.num_updates * self.args.batch_size)
        record["cost"] = self.cost
        with locked(self.folder / ".sweep.lock", timeout=60):
            write_json(self.folder / "sweep.json", record | facts)


def find_script(name: Path) -> Path:
    """A file, or else the name of a built-in trainer."""
    for path in (name, SCRIPTS / name, SCRIPTS / f"{name}.py"):
        if path.is_file():
            return path.resolve()
    raise UserError(f"{name} is no file: give a trainer, such as ippo_lstm.py, or your copy of one")


def noted(folder: Path) -> Note:
    """Empty if the file is missing or damaged. It holds nothing that the next sweep will not write again."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        match json.loads((folder / "sweep.json").read_bytes()):
            case {"command": [_, _, *_], "total": int()} as record:
                return record
    return {}


def is_live(folder: Path) -> bool:
    """Whether a trainer holds the folder."""
    if not any(folder.glob(".lock*")):
        return False
    try:
        with locked(folder / ".lock"):
            return False
    except filelock.Timeout:
        return True


def single_words(script: Path) -> set[str]:
    """The trainer's flags that take one word, which may have spaces in it."""
    types = {field.name: str(field.type) for field in fields(load_trainer(script).Args)}
    return {name for name, kind in types.items() if not re.search("(?i)tuple|list|sequence", kind)}


def as_flags(values: dict[str, object], unsplit: Collection[str] = ()) -> list[str]:
    flags = []
    for name, value in values.items():
        if value in ("True", "False"):
            flags.append(f"{flag(name)}={value}")
        elif name in unsplit:
            flags += [flag(name), str(value)]
        else:
            flags += [flag(name), *str(value).split()]
    return flags


def plan(
    settings: Sequence[Setting], extra: list[str], root: Path
) -> tuple[list[PlannedRun], dict[Path, Sequence[float]]]:
    """-> (the runs, the paper's scores for the folders of those whose settings are the paper's)"""
    given = {re.sub(r"^--(no[-_])?|=.*", "", word).replace("-", "_") for word in extra if word.startswith("--")}
    swept = {name for setting in settings for name in setting.flags}
    reserved = (given | swept) & {"seed", "run_dir"}
    if clashing := reserved | (given & swept):
        name = min(clashing)
        instead = {"seed": "give --seeds", "run_dir": "use --runs"}.get(name, "drop it, or use grid")
        raise UserError(f"this sweep sets {flag(name)} itself: {instead}")
    runs: dict[Path, PlannedRun] = {}
    published: dict[Path, Sequence[float]] = {}
    for setting in settings:
        script = find_script(Path(setting.script))
        own = as_flags(setting.flags, single_words(script))
        for seed in setting.seeds:
            run = PlannedRun(script, [*own, *extra, "--seed", str(seed)], root, setting.cost)
            if runs.setdefault(run.folder, run).script != script:
                raise UserError(f"{script} and {runs[run.folder].script} would share run folders: rename one")
            if setting.published and run.identity.settings == PlannedRun(script, own, root).identity.settings:
                published[run.folder] = setting.published
    if not runs:
        raise UserError("there is nothing to train: --seeds and --ent-coefs need at least one value")
    return list(runs.values()), published
