"""A sweep's runs: each one's command and folder, and how far it has come."""

import contextlib
import json
import signal
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import safetensors
from tqdm import tqdm

from xp_errors import Refusal
from xp_policy import run_source
from xp_slurm import STOPPED, queue

HERE = Path(__file__).resolve().parent


@dataclass
class Run:
    """A trainer's command. The trainer's own code reads the flags, names the folder and says whether it is finished."""

    script: Path
    flags: list[str]
    root: Path

    def __post_init__(self) -> None:
        try:
            self.trainer = run_source(self.script.read_text(encoding="utf-8-sig"), self.script)
            self.args = self.trainer.parse_args(self.flags)
            self.meta = self.trainer.describe(self.args)
        except Exception as error:  # whatever the user's code raises
            raise Refusal.of(f"{self.script} is not a working copy of a trainer", error) from None
        self.folder = self.root / self.meta["group"] / f"seed{self.args.seed}"
        self.log = self.folder / "train.log"
        self.command = [sys.executable, str(self.script), *self.flags, "--run-dir", str(self.folder)]

    def finished(self) -> bool:
        try:
            with contextlib.redirect_stdout(None):
                self.trainer.last_save(self.folder, self.args, self.meta)
        except SystemExit as end:  # If this is a refusal, the run will be started, fail, and be reported.
            return not end.code
        return False

    def note(self, **facts: Any) -> None:
        """Tell `status`, and other sweeps, that the run is planned, and its Slurm `job` or its exit `code`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        record = dict(command=self.command, total=self.args.num_updates * self.args.batch_size)
        with filelock.FileLock(self.folder / ".sweep.lock"):
            (self.folder / "sweep.tmp").write_text(json.dumps(record | facts))
            (self.folder / "sweep.tmp").replace(self.folder / "sweep.json")


def find_script(name: Path) -> Path:
    """A file, or else the name of a built-in trainer."""
    for path in (name, HERE / f"{name}", HERE / f"{name}.py"):
        if path.is_file():
            return path.resolve()
    raise Refusal(f"{name} is no file: give a trainer, such as ippo_lstm.py, or your copy of one")


def noted(folder: Path) -> dict[str, Any]:
    path = folder / "sweep.json"
    return json.loads(path.read_text()) if path.exists() else {}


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
    return (rows[-1]["global_step"], statistics.median(row["charts/SPS"] for row in rows)) if rows else (0, None)


def state_of(folder: Path, jobs: dict[str, str]) -> str:
    record = noted(folder)
    if record.get("job") in jobs:
        return "running" if jobs[record["job"]] == "RUNNING" else "queued"
    if is_live(folder):
        return "running"
    if record.get("code", 0) not in (0, *STOPPED, -signal.SIGHUP):
        return "failed"
    with contextlib.suppress(safetensors.SafetensorError, OSError):
        with safetensors.safe_open(folder / "policy.safetensors", "numpy") as file:
            if json.loads(file.metadata()["hanabi_xp"])["finished"]:
                return "done"
    return "failed" if "job" in record else "stopped" if progress(folder)[0] else "waiting"


def status(folders: Sequence[Path]) -> tuple[list[str], str]:
    """-> (a line for each run, one for all). A run that has not begun gets the speed of the most alike."""
    jobs = queue() if any("job" in noted(folder) for folder in folders) else {}
    states, seen = [state_of(folder, jobs or {}) for folder in folders], [progress(folder) for folder in folders]
    known = [(folder, speed) for folder, (_, speed) in zip(folders, seen, strict=True) if speed]
    speeds = {key: speed for folder, speed in known for key in (folder.parent, noted(folder)["command"][1], None)}
    lines, work = [], [0.0]
    for folder, state, (step, speed) in zip(folders, states, seen, strict=True):
        record, remark = noted(folder), ""
        speed = speed or speeds.get(folder.parent) or speeds.get(record["command"][1]) or speeds.get(None)
        if state == "failed":
            remark = f"see {folder / 'train.log'}"
        elif state != "done" and speed:
            work.append((record["total"] - step) / speed)
            remark = f"{tqdm.format_interval(work[-1])} left"
        lines.append(f"{state:8}{step / record['total']:5.0%}  {folder}  {remark}".rstrip())
    summary = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    if "running" in states and any(work):
        summary += f"; about {tqdm.format_interval(max(*work, sum(work) / states.count('running')))} left"
    return lines, summary
