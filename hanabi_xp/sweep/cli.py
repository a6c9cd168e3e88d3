"""A sweep's steps: plan, train, evaluate, report."""

import contextlib
import shlex
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import jax

from hanabi_xp.checkpoint import Meta
from hanabi_xp.errors import UserError, as_script, note, require, require_count, require_writable
from hanabi_xp.evaluation.folders import SNAPSHOTS
from hanabi_xp.evaluation.groups import describe_policies, make_groups
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.schema import Evaluation, reading
from hanabi_xp.evaluation.source import SCRIPTS
from hanabi_xp.game import GAME
from hanabi_xp.report import files, output
from hanabi_xp.report.arrange import check_baseline
from hanabi_xp.report.figures import against
from hanabi_xp.report.formats import FORMATS, as_files, as_text
from hanabi_xp.report.style import styled
from hanabi_xp.report.tables import differences_table, sweep_table
from hanabi_xp.sweep import local, slurm
from hanabi_xp.sweep.commands import Status, Sweep, parse
from hanabi_xp.sweep.curve import Curve, Process, publish
from hanabi_xp.sweep.runs import PlannedRun, noted, plan
from hanabi_xp.sweep.status import last_lines, status
from hanabi_xp.training.identity import Progress, as_meta
from hanabi_xp.training.machine import warning_of_days


def reporter(runs: Sequence[PlannedRun], curves: Sequence[Curve] = ()) -> Callable[[], None]:
    """Keeps the curves going, and prints a line of status, ever less often."""
    began = last = time.monotonic()

    def tick() -> None:
        nonlocal last
        for curve in curves:
            if not any([other.busy() for other in curves]):  # one evaluation at a time
                curve.tick()
        if (now := time.monotonic()) - last > min(15 + (now - began) / 20, 1800):
            last = now
            with contextlib.suppress(OSError):  # The runs go on, even if nobody is reading.
                print(status([run.folder for run in runs])[1], flush=True)

    return tick


def train_on_slurm(runs: Sequence[PlannedRun], options: Sweep, curves: Sequence[Curve] = ()) -> None:
    queued = slurm.require_queue().keys() & {noted(run.folder).get("job", "") for run in runs}
    fresh = [run for run in runs if noted(run.folder).get("job") not in queued]
    for run in fresh:
        run.folder.mkdir(parents=True, exist_ok=True)
    work = [(run.command, run.log) for run in fresh]
    jobs = slurm.submit(options.cluster, options.runs, work, options.jobs) if fresh else []
    for run, job in zip(fresh, jobs, strict=True):
        run.note(job=job.job_id)
    print(f"Submitted {len(fresh)} jobs; {len(queued)} were in the queue already.", flush=True)
    if options.cluster.detach:
        sys.exit(0)
    try:
        slurm.wait([job.job_id for job in jobs], queued, reporter(runs, curves))
    except KeyboardInterrupt:
        for run in fresh:
            run.note()  # Cancelled, which is not failed.
        raise


def eval_command(runs: Sequence[PlannedRun], paths: Sequence[Path], out: Path, options: Sweep) -> list[str]:
    command = [sys.executable, str(SCRIPTS / "xp_eval.py"), *map(str, paths), "--out", str(out)]
    command += ["--num-games", str(options.num_games), *(f"--script={x}" for x in sorted({r.script for r in runs}))]
    if options.max_seatings:
        command.append(f"--max-seatings={options.max_seatings}")
    if options.trust_source:
        command.append("--trust-source")
    return command


def train(missing: Sequence[PlannedRun], parts: dict[Path, list[PlannedRun]], options: Sweep) -> None:
    """Beside the runs, their snapshots are evaluated as they appear."""

    def start(runs: Sequence[PlannedRun], snapshots: list[Path], out: Path) -> Process:
        command = [*eval_command(runs, snapshots, out, options), "--within-groups"]
        if options.cluster.slurm:
            return slurm.Submitted(options.cluster, options.runs, command, out / "eval.log")
        with open(out / "eval.log", "ab") as log:  # On a GPU it has the memory that a trainer leaves.
            processes.append(local.start(command, local.Slot({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, []), log))
        return processes[-1]

    curves = [Curve(runs, out, partial(start, runs)) for out, runs in parts.items() if runs[0].args.num_snapshots]
    with local.children() as processes:
        try:
            if options.cluster.slurm:
                train_on_slurm(missing, options, curves)
            else:
                local.train(missing, options.jobs, reporter(missing, curves))
            while any([curve.busy() for curve in curves]):
                time.sleep(0.5)
        except KeyboardInterrupt:
            for curve in curves:
                if isinstance(curve.running, slurm.Submitted):
                    curve.running.cancel()
            raise


def why_no_baseline(runs: Sequence[PlannedRun], baseline: str) -> str:
    """Empty if an evaluation of these runs will have that group, and another. They need not be trained."""
    entries = [Entry(run.folder, cast(Meta, as_meta(run.identity, Progress()))) for run in runs]
    groups = make_groups(entries)
    try:
        check_baseline(groups, describe_policies(entries, groups), baseline)
    except UserError as error:
        return str(error)
    return ""


def evaluate(runs: Sequence[PlannedRun], out: Path, options: Sweep) -> Evaluation:
    """In a process of its own, so that this one never takes a GPU."""
    command = eval_command(runs, [run.folder for run in runs], out, options)
    if not options.groups_meet():
        command.append("--within-groups")
    if options.baseline is not None:
        if problem := why_no_baseline(runs, options.baseline):
            note(f"{out} gets no differences: {problem}")
        else:
            command.append(f"--baseline={options.baseline}")
    wanted = [run for run in runs if run.args.num_snapshots]
    if lacking := [run for run in wanted if not any(run.folder.glob(SNAPSHOTS))]:
        note(f"{len(lacking)} runs finished with no snapshots. For their curves, train them again with another --runs")
    if len(lacking) < len(wanted):
        command.append("--snapshots")
    args = runs[0].args
    if args.track:
        command += ["--track", f"--wandb-project-name={args.wandb_project_name}"]
        if args.wandb_entity:
            command.append(f"--wandb-entity={args.wandb_entity}")
    print(f"Evaluating {len(runs)} runs into {out}.", flush=True)
    if options.cluster.slurm:
        out.mkdir(parents=True, exist_ok=True)
        (job,) = slurm.submit(options.cluster, options.runs, [(command, out / "eval.log")], None)
        slurm.wait([job.job_id])
        if slurm.exit_code(job):
            raise UserError(f"the evaluation failed: see {out / 'eval.log'}. The runs are kept")
    elif code := local.call(command):
        sys.exit(code)
    with reading(out) as results:
        publish(results, runs, out)
        return results


def split(runs: Sequence[PlannedRun], out: Path, options: Sweep) -> dict[Path, list[PlannedRun]]:
    """The runs of each evaluation, by its folder: one for each game and panel."""
    parts = defaultdict(list)
    for run in runs:
        parts[str([run.identity.args[name] for name in GAME]), options.panel(run)].append(run)
    if len(parts) == 1:
        return {out: list(runs)}
    labels = [panel or f"{part[0].args.num_players}p" for (_, panel), part in parts.items()]
    if len(set(labels)) < len(labels):
        labels = [f"game{index + 1}" for index in range(len(labels))]
    return {out / label: part for label, part in zip(labels, parts.values(), strict=True)}


def draw_varied(results: Evaluation, out: Path) -> None:
    """A figure for each setting that the groups differ in. xp_eval has drawn the entropy coefficient's."""
    for setting in sorted({name for group in results["groups"] for name in group["labels"]} - {"ent_coef"}):
        if figure := against(results, setting):
            files.write(out, {f"by_{setting}.png": figure})
            print(f"SP and XP against a flag that was varied: {out / f'by_{setting}.png'}")


@styled()
def report(runs: Sequence[PlannedRun], published: dict[Path, Sequence[float]], out: Path, options: Sweep) -> None:
    """The evaluations, and then a table of them all."""
    evaluations = []
    for folder, part in split(runs, out, options).items():
        evaluations.append(evaluate(part, folder, options))
        draw_varied(evaluations[-1], folder)
    table = sweep_table(evaluations, {str(folder / "policy.safetensors"): x for folder, x in published.items()})
    files.write(out, as_files({"summary": table}))
    if len(evaluations) > 1 or published or options.cluster.slurm:
        print(f"\n{as_text(table)}This table is {out / 'summary.md'}.")
        for results in evaluations:
            if differences := differences_table(results):
                print(f"\n{as_text(differences)}", end="")
    options.conclude(evaluations, out)


def sweep(options: Sweep, extra: list[str], out: Path) -> None:
    options.cluster.check()
    for count in ("jobs", "num_games", "max_seatings"):
        if getattr(options, count) is not None:
            require_count(count, getattr(options, count))
    if options.cluster.slurm:
        slurm.require_plain(options.runs)
    runs, published = plan(options.settings(), [*options.default_flags(), *extra], options.runs)
    options.check(runs, out)
    if options.baseline is not None:
        problems = [why_no_baseline(part, options.baseline) for part in split(runs, out, options).values()]
        require(not all(problems), problems[0])
    missing = [run for run in runs if not run.finished()]
    if options.dry_run:
        sys.stdout.writelines(shlex.join(run.command) + "\n" for run in missing)
        return
    require_writable("--runs", options.runs)
    require_writable("--out", out)
    files.require_room(out, [f"summary.{ending}" for ending in FORMATS])
    for folder in split(runs, out, options):
        output.require_room(folder)
    print(f"{len(runs)} runs in {options.runs}, of which {len(missing)} are still to train.", flush=True)
    for run in runs:
        record = noted(run.folder)  # It may have failed once and been finished by hand, or its note be damaged.
        is_damaged = not record and (run.folder / "sweep.json").exists()
        if run not in missing and (record.get("code") or is_damaged):
            run.note()
    on_this_cpu = not options.cluster.slurm and not local.visible_gpus()
    if on_this_cpu and (warning := warning_of_days(run.args for run in missing)):
        note(warning, "")
    if missing:
        train(missing, split(runs, out, options), options)

    failed = [run for run in missing if not run.finished()]
    if failed and any([*out.glob("results.json"), *out.glob("summary.md")]):
        out /= "partial"  # Tables that lack some runs must not replace earlier ones, which may have them.
    try:
        if done := [run for run in runs if run not in failed]:
            report(done, published, out, options)
    finally:
        for run in failed:
            print(f"\nFailed: {run.log} ends", *last_lines(run.log, 5) or ["(empty)"], sep="\n  ", file=sys.stderr)
    if failed:
        raise UserError(f"{len(failed)} of {len(runs)} runs failed, and are in no table. The same command tries again")


@as_script("The same command goes on from here.")
def main() -> None:
    options, extra = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(options, Status):
        folders = sorted(path.parent for path in options.runs.rglob("sweep.json"))
        if extra or not folders:
            raise UserError(f"status takes only --runs, a folder in which a sweep has run; {options.runs} is none")
        lines, summary = status(folders)
        print(*lines, summary, sep="\n")
    else:
        jax.config.update("jax_platforms", "cpu")  # for this process alone, should a trainer's import start JAX
        sweep(options, extra, options.out or Path("results", sys.argv[1]))
