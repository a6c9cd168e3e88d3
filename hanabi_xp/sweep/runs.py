"""A sweep's runs: each one's command and folder, and how far it has come."""

import contextlib
import json
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType
from typing import TypedDict, Unpack

import filelock
from tqdm import tqdm

from hanabi_xp.checkpoint import read_meta, write_json
from hanabi_xp.errors import Refusal
from hanabi_xp.source import SCRIPTS, run_source
from hanabi_xp.sweep.slurm import STOPPED, queue
from hanabi_xp.training import Flags, parse_flags
from hanabi_xp.training.folder import status as folder_status
from hanabi_xp.training.origin import locate_run

HERE = SCRIPTS


class Facts(TypedDict, total=False):
    job: str  # Slurm's
    code: int  # that the trainer exited with


class Record(Facts, total=False):
    """A run's sweep.json."""

    command: list[str]
    total: int


def load_trainer(script: Path) -> ModuleType:
    try:
        trainer = run_source(script.read_text(encoding="utf-8-sig"), script)
        fields(trainer.Args)
    except Exception as error:  # whatever the user's code raises
        raise Refusal.of(f"{script} is not a working copy of a trainer", error) from None
    return trainer


@dataclass
class Run:
    """A trainer's command. Its flags are read, and its folder named, as that trainer would."""

    script: Path
    flags: list[str]
    root: Path

    def __post_init__(self) -> None:
        self.trainer = load_trainer(self.script)
        try:
            if issubclass(self.trainer.Args, Flags):
                self.args = parse_flags(self.trainer.Args, self.flags)
                self.folder, self.meta = locate_run(self.args, self.root)
            else:  # a copy of a release whose trainers did this themselves
                self.args = self.trainer.parse_args(self.flags)
                self.meta = self.trainer.describe(self.args)
                self.folder = self.root / self.meta["group"] / f"seed{self.args.seed}"
        except Exception as error:  # whatever the user's code raises
            raise Refusal.of(f"{self.script} is not a working copy of a trainer", error) from None
        self.log = self.folder / "train.log"
        self.command = [sys.executable, str(self.script), *self.flags, "--run-dir", str(self.folder)]

    def finished(self) -> bool:
        try:
            return folder_status(self.folder, self.args, self.meta).finished
        except Refusal:  # The run will be started, be refused, and be reported.
            return False

    def note(self, **facts: Unpack[Facts]) -> None:
        """Tell `status`, and other sweeps, that the run is planned, and its Slurm `job` or its exit `code`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        record = dict(command=self.command, total=self.args.num_updates * self.args.batch_size)
        with filelock.FileLock(self.folder / ".sweep.lock"):
            write_json(self.folder / "sweep.json", record | facts)


def find_script(name: Path) -> Path:
    """A file, or else the name of a built-in trainer."""
    for path in (name, HERE / f"{name}", HERE / f"{name}.py"):
        if path.is_file():
            return path.resolve()
    raise Refusal(f"{name} is no file: give a trainer, such as ippo_lstm.py, or your copy of one")


def noted(folder: Path) -> Record:
    """Empty if the file is missing or damaged. It holds nothing that the next sweep will not write again."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        match json.loads((folder / "sweep.json").read_bytes()):
            case {"command": [_, _, *_], "total": int()} as record:
                return record
    return {}


def is_live(folder: Path) -> bool:
    """Whether a trainer holds the folder."""
    if not (folder / ".lock").exists():
        return False
    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            return False
    except filelock.Timeout:
        return True


def last_lines(path: Path, count: int) -> list[str]:
    if not path.exists():
        return []
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - 2000 * count))
        return file.read().decode(errors="replace").splitlines()[-count:]


def progress(folder: Path) -> tuple[int, float | None]:
    """-> (step, recent steps a second)"""
    rows = []
    for line in last_lines(folder / "metrics.jsonl", 20):
        with contextlib.suppress(ValueError):  # half written
            rows.append(json.loads(line))
    if not rows:
        return 0, None
    return rows[-1]["global_step"], statistics.median(row["charts/SPS"] for row in rows)


def state_of(folder: Path, jobs: dict[str, str] | None) -> str:
    """`jobs` is Slurm's queue, or None if it did not answer."""
    record = noted(folder)
    if jobs and record.get("job") in jobs:
        return "running" if jobs[record["job"]] == "RUNNING" else "queued"
    if is_live(folder):
        return "running"
    if record.get("code", 0) not in (0, *STOPPED):
        return "failed"
    with contextlib.suppress(Refusal):
        if read_meta(folder / "policy.safetensors").get("finished"):
            return "done"
    if "job" in record:
        return "unknown" if jobs is None else "failed"
    return "stopped" if progress(folder)[0] else "waiting"


def status(folders: Sequence[Path]) -> tuple[list[str], str]:
    """-> (a line for each run, one for all). A run that has not begun gets the speed of the most alike."""
    jobs = queue() if any("job" in noted(folder) for folder in folders) else {}
    states = [state_of(folder, jobs) for folder in folders]
    seen = [progress(folder) for folder in folders]
    known = [(folder, speed) for folder, (_, speed) in zip(folders, seen, strict=True) if speed]
    scripts = {folder: noted(folder).get("command", ["", ""])[1] for folder in folders}
    speeds = {key: speed for folder, speed in known for key in (folder.parent, scripts[folder], None)}
    lines = []
    work = [0.0]
    for folder, state, (step, speed) in zip(folders, states, seen, strict=True):
        total = noted(folder).get("total")
        remark = ""
        speed = speed or speeds.get(folder.parent) or speeds.get(scripts[folder]) or speeds.get(None)
        if state == "failed":
            remark = f"see {folder / 'train.log'}"
        elif not total:
            remark = "its sweep.json is damaged: run the sweep again"
        elif state != "done" and speed:
            work.append((total - step) / speed)
            remark = f"{tqdm.format_interval(work[-1])} left"
        share = f"{step / total:.0%}" if total else "?"
        lines.append(f"{state:8}{share:>5}  {folder}  {remark}".rstrip())
    summary = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    if "running" in states and any(work):
        seconds = max(*work, sum(work) / states.count("running"))
        summary += f"; about {tqdm.format_interval(seconds)} left"
    return lines, summary
