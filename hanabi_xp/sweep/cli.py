"""A sweep's steps: plan, train, evaluate, report."""

import contextlib
import json
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path

import jax

from hanabi_xp.checkpoint import write_json
from hanabi_xp.errors import Refusal, as_script, flag, note, require_writable
from hanabi_xp.evaluation.options import require_count
from hanabi_xp.evaluation.schema import Results, reading
from hanabi_xp.report.output import require_own_results
from hanabi_xp.report.plot import against, write_panels
from hanabi_xp.report.style import save, styled
from hanabi_xp.report.tables import alpha_table, as_text, sweep_table, write_table
from hanabi_xp.sweep import experiments, local, slurm
from hanabi_xp.sweep.curve import Curve, Evaluation, publish
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.flags import Command as Command
from hanabi_xp.sweep.flags import FindAlpha, Grid, Status, Sweep, parse, settings_of
from hanabi_xp.sweep.runs import HERE, Run, find_script, last_lines, load_trainer, noted, status
from hanabi_xp.training.machine import takes_days_on_a_cpu

DEMOS = "cards", "laptop", "demo"  # They end with the heatmap of every pair.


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


def plan(settings: Sequence[Setting], extra: list[str], root: Path) -> tuple[list[Run], dict[Path, Sequence[float]]]:
    """-> (the runs, the paper's scores for the folders of those whose settings are the paper's)"""
    given = {re.sub(r"^--(no.)?|=.*", "", word).replace("-", "_") for word in extra if word.startswith("--")}
    swept = {name for setting in settings for name in setting.flags}
    reserved = (given | swept) & {"seed", "run_dir"}
    if clashing := reserved | (given & swept):
        name = min(clashing)
        instead = {"seed": "grid takes --seeds", "run_dir": "use --runs"}.get(name, "drop it, or use grid")
        raise Refusal(f"this sweep sets {flag(name)} itself: {instead}")
    runs: dict[Path, Run] = {}
    published: dict[Path, Sequence[float]] = {}
    for setting in settings:
        script = find_script(Path(setting.script))
        own = as_flags(setting.flags, single_words(script))
        for seed in setting.seeds:
            run = Run(script, [*own, *extra, "--seed", str(seed)], root)
            if runs.setdefault(run.folder, run).script != script:
                raise Refusal(f"{script} and {runs[run.folder].script} would share run folders: rename one")
            if setting.published and run.meta["settings"] == Run(script, own, root).meta["settings"]:
                published[run.folder] = setting.published
    if not runs:
        raise Refusal("there is nothing to train: --seeds and --ent-coefs need at least one value")
    return list(runs.values()), published


def reporter(runs: Sequence[Run], curves: Sequence[Curve] = ()) -> Callable[[], None]:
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


def train_on_slurm(runs: Sequence[Run], options: Sweep, curves: Sequence[Curve] = ()) -> None:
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


def eval_command(runs: Sequence[Run], paths: Sequence[Path], out: Path, options: Sweep) -> list[str]:
    command = [sys.executable, str(HERE / "xp_eval.py"), *map(str, paths), "--out", str(out)]
    command += ["--num-games", str(options.num_games), *(f"--script={x}" for x in sorted({r.script for r in runs}))]
    if options.max_seatings:
        command.append(f"--max-seatings={options.max_seatings}")
    return command


def train(missing: Sequence[Run], parts: dict[Path, list[Run]], options: Sweep) -> None:
    """Beside the runs, their snapshots are evaluated as they appear."""

    def start(runs: Sequence[Run], snapshots: list[Path], out: Path) -> Evaluation:
        command = [*eval_command(runs, snapshots, out, options), "--within-groups"]
        if options.cluster.slurm:
            return slurm.Submitted(options.cluster, options.runs, command, out / "eval.log")
        with open(out / "eval.log", "ab") as log:  # On a GPU it has the quarter of the memory that a trainer leaves.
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


def evaluate(runs: Sequence[Run], out: Path, within_groups: bool, options: Sweep) -> Results:
    """In a process of its own, so that this one never takes a GPU."""
    command = eval_command(runs, [run.folder for run in runs], out, options)
    if within_groups:
        command.append("--within-groups")
    wanted = [run for run in runs if run.args.num_snapshots]
    if lacking := [run for run in wanted if not any(run.folder.glob("snapshots/*.safetensors"))]:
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
            raise Refusal(f"the evaluation failed: see {out / 'eval.log'}. The runs are kept")
    elif code := local.call(command):
        sys.exit(code)
    with reading(out) as results:
        publish(results, runs, out)
        return results


def split(name: str, runs: Sequence[Run], out: Path) -> dict[Path, list[Run]]:
    """The runs of each evaluation, by its folder: one for each game, and in Figure 4 for each panel."""
    parts: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        panel = run.meta["script"] if name == "figure4" else ""
        parts.setdefault((json.dumps(run.meta["game"]), panel), []).append(run)
    if len(parts) == 1:
        return {out: list(runs)}
    labels = [panel or f"{part[0].args.num_players}p" for (_, panel), part in parts.items()]
    if len(set(labels)) < len(labels):
        labels = [f"game{index + 1}" for index in range(len(labels))]
    return {out / label: part for label, part in zip(labels, parts.values(), strict=True)}


def draw_varied(results: Results, out: Path) -> list[Path]:
    """A figure for each setting that the groups differ in. xp_eval has drawn the entropy coefficient's."""
    paths = []
    with styled():
        for setting in sorted({name for group in results["groups"] for name in group["labels"]} - {"ent_coef"}):
            if figure := against(results, setting):
                paths.append(save(figure, out / f"by_{setting}.png"))
    return paths


def report(name: str, runs: Sequence[Run], published: dict[Path, Sequence[float]], out: Path, options: Sweep) -> None:
    """The evaluations, and then a table of them all."""
    within = options.within_groups if isinstance(options, Grid) else name not in (*DEMOS, "figure4")
    evaluations = []
    for folder, part in split(name, runs, out).items():
        evaluations.append(evaluate(part, folder, within, options))
        for figure in draw_varied(evaluations[-1], folder):
            print(f"SP and XP against a flag that was varied: {figure}")
    table = sweep_table(evaluations, {str(folder / "policy.safetensors"): x for folder, x in published.items()})
    write_table(table, out / "summary")
    if len(evaluations) > 1 or published or options.cluster.slurm:
        print(f"\n{as_text(table)}This table is {out / 'summary.md'}.")
    if name == "figure4" and (path := write_panels(evaluations, out / "figure4.png")):
        print(f"The figure is {path}.")
    if name in DEMOS and (out / "matrix.png").exists():
        print(f"The heatmap is {out / 'matrix.png'}.")
    if isinstance(options, FindAlpha):
        groups = [group for group in evaluations[0]["groups"] if not group["snapshot"]]
        found = experiments.choose_alpha(groups, options.tolerance, options.min_sp)
        write_json(out / "alpha.json", found)
        print(f"\n{as_text(alpha_table(found['rows']))}")
        goal = f"XP within {options.tolerance:g} of SP, and SP at least {options.min_sp:.0%} of the best"
        if found["ent_coef"] is None:
            print(f"No coefficient will do: none has {goal}. Try others, or train for longer.")
        else:
            print(f"--ent-coef {found['ent_coef']:g} is the lowest with {goal}.")


def sweep(name: str, options: Sweep, extra: list[str]) -> None:
    options.cluster.check()
    for count in ("jobs", "num_games", "max_seatings"):
        if getattr(options, count) is not None:
            require_count(count, getattr(options, count))
    if options.cluster.slurm:
        slurm.require_plain(options.runs)
    elif name == "laptop" and local.cpu_has_bfloat16() and not local.visible_gpus():
        extra = ["--dtype", "bfloat16", *extra]  # A --dtype of the user's comes later, and wins.
    runs, published = plan(settings_of(name, options), extra, options.runs)
    if isinstance(options, FindAlpha) and len(set(options.seeds)) < runs[0].args.num_players:
        raise Refusal(f"cross-play needs as many --seeds as players ({runs[0].args.num_players})")
    missing = [run for run in runs if not run.finished()]
    out = options.out or Path("results", name)
    if options.dry_run:
        sys.stdout.writelines(shlex.join(run.command) + "\n" for run in missing)
        return
    require_writable("--runs", options.runs)
    require_writable("--out", out)
    for folder in split(name, runs, out):
        require_own_results(folder)
    print(f"{len(runs)} runs in {options.runs}, of which {len(missing)} are still to train.", flush=True)
    for run in runs:
        record = noted(run.folder)  # It may have failed once and been finished by hand, or its note be damaged.
        is_damaged = not record and (run.folder / "sweep.json").exists()
        if run not in missing and (record.get("code") or is_damaged):
            run.note()
    on_this_cpu = not options.cluster.slurm and not local.visible_gpus()
    if on_this_cpu and takes_days_on_a_cpu(run.args for run in missing):
        note("This will take days or more on a CPU. Use GPUs, or try --preset laptop.", "")
    if missing:
        train(missing, split(name, runs, out), options)

    failed = [run for run in missing if not run.finished()]
    try:
        if done := [run for run in runs if run not in failed]:
            report(name, done, published, out, options)
    finally:
        for run in failed:
            print(f"\nFailed: {run.log} ends", *last_lines(run.log, 5) or ["(empty)"], sep="\n  ", file=sys.stderr)
    if failed:
        raise Refusal(f"{len(failed)} of {len(runs)} runs failed, and are in no table. The same command tries again")


def main() -> None:
    options, extra = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with as_script("The same command goes on from here."):
        if isinstance(options, Status):
            folders = sorted(path.parent for path in options.runs.rglob("sweep.json"))
            if extra or not folders:
                raise Refusal(f"status takes only --runs, a folder in which a sweep has run; {options.runs} is none")
            lines, summary = status(folders)
            print(*lines, summary, sep="\n")
        else:
            jax.config.update("jax_platforms", "cpu")  # for this process alone, should a trainer's import start JAX
            sweep(sys.argv[1], options, extra)
