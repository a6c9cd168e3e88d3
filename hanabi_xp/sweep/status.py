"""How far a sweep's runs have come."""

import contextlib
import json
import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from tqdm import tqdm

from hanabi_xp.checkpoint import read_meta
from hanabi_xp.errors import UserError
from hanabi_xp.sweep.runs import is_live, noted
from hanabi_xp.sweep.slurm import STOPPED, queue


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
    with contextlib.suppress(UserError):
        if read_meta(folder / "policy.safetensors").get("finished"):
            return "done"
    if "job" in record:
        return "unknown" if jobs is None else "failed"
    return "stopped" if progress(folder)[0] else "waiting"


def status(folders: Sequence[Path]) -> tuple[list[str], str]:
    """-> (a line for each run, one for all). A run that has not begun gets the speed of the most alike, by cost."""
    jobs = queue() if any("job" in noted(folder) for folder in folders) else {}
    states = [state_of(folder, jobs) for folder in folders]
    seen = [progress(folder) for folder in folders]
    known = [(folder, speed) for folder, (_, speed) in zip(folders, seen, strict=True) if speed]
    scripts = {folder: noted(folder).get("command", ["", ""])[1] for folder in folders}
    costs = {folder: noted(folder).get("cost", 1) for folder in folders}
    rates = {key: speed * costs[folder] for folder, speed in known for key in (folder.parent, scripts[folder], None)}
    lines = []
    work = [0.0]
    for folder, state, (step, speed) in zip(folders, states, seen, strict=True):
        total = noted(folder).get("total")
        remark = ""
        speed = speed or (rates.get(folder.parent) or rates.get(scripts[folder]) or rates.get(None, 0)) / costs[folder]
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
        end = datetime.now() + timedelta(seconds=min(seconds, 1e11))
        summary += f"; about {tqdm.format_interval(seconds)} left, until {end:%a %d %b %H:%M}"
    return lines, summary
