"""Cross-play while a sweep trains: evaluate each snapshot once all of a setting's seeds have it."""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from hanabi_xp.checkpoint import digest, write_json
from hanabi_xp.errors import note
from hanabi_xp.evaluation.folders import SNAPSHOTS, in_order
from hanabi_xp.evaluation.schema import Evaluation, Group, reading
from hanabi_xp.report.output import means
from hanabi_xp.report.tables import snapshot_step
from hanabi_xp.sweep.runs import PlannedRun


class Process(Protocol):
    def poll(self) -> int | None:
        """Its exit code, or None while it runs."""


def complete_snapshots(runs: Sequence[PlannedRun]) -> list[Path]:
    seeds = defaultdict(list)
    for run in runs:
        seeds[run.folder.parent].append(run.folder)
    files: list[Path] = []
    for folders in seeds.values():
        names = set.intersection(*({Path(path.name) for path in folder.glob(SNAPSHOTS)} for folder in folders))
        files += [folder / "snapshots" / name for name in in_order(names) for folder in folders]
    return files


class Curve:
    """Of runs that are evaluated together, into `out`. `start(snapshots, folder)` begins an evaluation."""

    def __init__(self, runs: Sequence[PlannedRun], out: Path, start: Callable[[list[Path], Path], Process]) -> None:
        self.runs = runs
        self.out = out
        self.start = start
        self.folder = out / "curve"
        self.running: Process | None = None
        self.seen = list[Path]()
        self.printed = set[str]()

    def busy(self) -> bool:
        """If an evaluation has ended, report it. A failure stops no run, and the last evaluation makes it good."""
        if self.running and (code := self.running.poll()) is not None:
            self.running = None
            if code:
                note(f"evaluating the snapshots failed: see {self.folder / 'eval.log'}. Training goes on")
            else:
                with reading(self.folder) as results:
                    self.show(results)
                    publish(results, self.runs, self.out)
        return self.running is not None

    def tick(self) -> None:
        if self.busy():
            return
        files = complete_snapshots(self.runs)
        if files and files != self.seen:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not (cache := self.folder / "cache.jsonl").is_symlink():  # The last evaluation plays none of this again.
                cache.unlink(missing_ok=True)
                cache.symlink_to("../cache.jsonl")
            self.seen = files
            self.running = self.start(files, self.folder)

    def show(self, results: Evaluation) -> None:
        for group in results["groups"]:
            key = digest([group["settings"], group["script"], snapshot_step(results, group)])
            if key not in self.printed:
                self.printed.add(key)
                scores = ", ".join(f"{kind} {x:.2f}" for kind, x in means(group).items())
                note(f"{group['name'].partition(' step=')[0]} at step {snapshot_step(results, group):,}: {scores}", "")


def publish(results: Evaluation, runs: Sequence[PlannedRun], out: Path) -> None:
    """With --track, a wandb run for each setting, in its seeds' group, gets the steps that it has not had yet."""
    args = runs[0].args
    if not args.track:
        return
    import wandb

    out = out.resolve()  # wandb's process may have begun in another working folder.
    points = defaultdict[tuple[Path, ...], dict[int, Group]](dict)
    path = out / "curve" / "wandb.json"
    for group in results["groups"]:
        if step := snapshot_step(results, group):
            folders = tuple(Path(results["policies"][index]["path"]).parents[1] for index in group["policies"])
            points[folders][step] = group
    sent = json.loads(path.read_bytes()) if path.exists() else {}
    for folders, groups in points.items():
        seeds = [run for run in runs if run.folder in folders]
        name = seeds[0].identity.group
        config = seeds[0].identity.settings | {"seeds": [run.args.seed for run in seeds]}
        key = digest([name, config, results["num_games"], args.wandb_entity, args.wandb_project_name])
        record = sent.setdefault(key, dict(id=uuid.uuid4().hex[:12], steps=[]))
        if not (fresh := sorted(groups.keys() - set(record["steps"]))):
            continue
        names = dict(id=record["id"], name=f"{name}_xp", group=name, job_type="xp_curve", config=config)
        try:
            with wandb.init(args.wandb_entity, args.wandb_project_name, out, resume="allow", **names) as tracked:
                tracked.define_metric("*", step_metric="global_step")
                for step in fresh:
                    tracked.log({"global_step": step} | {f"eval/{kind}": x for kind, x in means(groups[step]).items()})
            record["steps"] += fresh
        except Exception as error:  # Training matters more.
            note(f"wandb did not take the curve of {name} ({error}). It is tried again, in a new run")
            del sent[key]
        write_json(path, sent)
