"""What a run folder holds, and where the run goes on from."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hanabi_xp.checkpoint import Damaged, Meta, group_name, read_meta, write_safely
from hanabi_xp.errors import UserError, require
from hanabi_xp.training.code import Code
from hanabi_xp.training.flags import ADDITIONS, Flags
from hanabi_xp.training.identity import Identity, Progress, changes, group_prefix, read_save
from hanabi_xp.training.lineage import lineage_of
from hanabi_xp.training.origin import default_folders
from hanabi_xp.training.signals import say

ELSEWHERE = "choose another --run-dir"
HISTORY = "init_from", "raised_at", "earlier_code"  # the settings that tell what has happened to a run


class OtherCode(UserError):
    """The folder's run was trained by other code than would go on with it."""


class Standing(NamedTuple):
    finished: bool
    last_save: Meta | None  # to go on from; None if the run has not begun


def require_same_run(folder: Path, saved: Meta, run: Identity) -> None:
    require(saved["script"] == run.script, f"{folder} holds a run of {saved['script']}.py: {ELSEWHERE}")
    fixed = {"seed", *ADDITIONS, *saved["settings"], *run.settings}
    if saved["args"]["total_timesteps"] < run.args["total_timesteps"]:
        fixed.remove("total_timesteps")  # A run may be made longer.
    differ = changes(saved["args"], run.args, [name for name in run.args if name in fixed])
    require(not differ, f"{folder} holds a run with {differ}: use those flags, or {ELSEWHERE}")


def edits(saved: Meta, run: Identity) -> list[str]:
    """The files that have changed since the save. Releases of one lineage are the same code."""
    return [] if lineage_of(Code.stored(saved)) == lineage_of(run.code) else run.code.edits_since(saved)


def standing(folder: Path, args: Flags, run: Identity) -> Standing:
    """Changes nothing, and refuses a folder that is not this run's."""
    resume = policy = None
    if (folder / "resume.safetensors").exists():
        resume = read_save(folder / "resume.safetensors", type(args), ELSEWHERE)
        require_same_run(folder, resume, run)
    if (folder / "policy.safetensors").exists():
        try:
            policy = read_save(folder / "policy.safetensors", type(args), ELSEWHERE)
            require_same_run(folder, policy, run)
        except Damaged:
            if not resume:  # Otherwise the policy will be written again from the resume file.
                raise

    latest = resume or policy
    if latest and not args.resume_anyway and (edited := edits(latest, run)):
        way_out = f"pass --resume-anyway to go on, or {ELSEWHERE} or --exp-name"
        raise OtherCode(f"{' and '.join(edited)} was edited since {folder} was saved: {way_out}")
    if policy and policy["finished"] and policy["step"] == args.num_updates * args.batch_size:
        return Standing(finished=True, last_save=policy)

    if not resume and policy:
        way_out = f"start from its weights with --init-from {folder}, and {ELSEWHERE}"
        raise UserError(f"{folder} holds a run but no resume.safetensors, so it cannot train on: {way_out}")
    if not resume and (folder / "metrics.jsonl").exists():
        # A run saves after its first line, so one that died before saving left that line at most.
        log = (folder / "metrics.jsonl").read_bytes()
        is_ours = log.count(b"\n") <= 1 and b'{"global_step"'.startswith(log[:14])
        require(is_ours, f"{folder} holds a metrics.jsonl but no resume.safetensors: {ELSEWHERE}")
    return Standing(finished=False, last_save=resume)


def mention_shorter_runs(folder: Path, args: Flags, run: Identity) -> None:
    """A higher --total-timesteps is another setting, with another default folder. The user may not expect that."""
    for other in default_folders(args):
        with contextlib.suppress(UserError):
            if other != folder and standing(other, args, run).last_save:
                say(f"Starting afresh. To train on from a shorter run, give --run-dir {other}", 2)


def is_whole(path: Path, step: int) -> bool:
    """Whether the file holds a policy of that step."""
    try:
        return read_meta(path)["step"] == step
    except UserError:
        return False


def keep_policy(folder: Path, step: int) -> None:
    """As a snapshot. If the policy's file is damaged or behind, Run.restore makes that from the resume file."""
    snapshot = folder / f"snapshots/{step}.safetensors"
    if is_whole(folder / "policy.safetensors", step) and not is_whole(snapshot, step):
        write_safely(snapshot, (folder / "policy.safetensors").read_bytes())


def take_up(folder: Path, args: Flags, run: Identity, saved: Meta | None) -> tuple[Identity, Progress]:
    """Where the run stands after the resume file `saved`. The caller holds the folder's lock."""
    if not saved:
        if not args.run_dir:
            mention_shorter_runs(folder, args, run)
        return run, Progress()

    progress = Progress.of(saved)
    progress.finished = progress.step == args.num_updates * args.batch_size
    settings = run.settings | {name: x for name, x in saved["settings"].items() if name in HISTORY}
    if edits(saved, run):  # Two codes train it, so it is a seed of neither.
        earlier = f"{lineage_of(Code.stored(saved)).name[:6]}@{progress.step}"
        settings["earlier_code"] = [*settings.get("earlier_code", []), earlier]
    if saved["args"]["total_timesteps"] < args.total_timesteps and not progress.finished:
        keep_policy(folder, progress.step)
        if args.anneal_lr or "final_ent_coef" in settings:  # Its schedule jumps, so it is no seed of one long run.
            settings["raised_at"] = [*settings.get("raised_at", []), progress.step]
    group = group_name(group_prefix(args), run.script, settings)
    identity = replace(Identity.of(saved), args=run.args, settings=settings, group=group)
    return replace(identity, source=run.source, helpers=run.helpers), progress
