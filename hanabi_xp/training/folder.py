"""What a run folder holds, and where the run goes on from."""

import contextlib
import glob
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from hanabi_xp.checkpoint import Damaged, read_meta, write_safely
from hanabi_xp.errors import Refusal, require
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.identity import ADDED_LATER, changes, group_name, group_prefix, read_save
from hanabi_xp.training.lineage import lineage_of
from hanabi_xp.training.signals import say

ELSEWHERE = "choose another --run-dir"


class Status(NamedTuple):
    finished: bool
    last_save: dict[str, Any] | None  # the metadata to go on from; None if the run has not begun


def new_wandb_id() -> str:
    return uuid.uuid4().hex[:12]


def require_same_run(folder: Path, saved: dict[str, Any], meta: dict[str, Any]) -> None:
    require(saved["script"] == meta["script"], f"{folder} holds a run of {saved['script']}.py: {ELSEWHERE}")
    fixed = {"seed", *ADDED_LATER, *saved["settings"], *meta["settings"]}
    if saved["args"]["total_timesteps"] < meta["args"]["total_timesteps"]:
        fixed.remove("total_timesteps")  # A run may be made longer.
    differ = changes(saved["args"], meta["args"], [name for name in meta["args"] if name in fixed])
    require(not differ, f"{folder} holds a run with {differ}: use those flags, or {ELSEWHERE}")


def status(folder: Path, args: Flags, meta: dict[str, Any]) -> Status:
    """Changes nothing, and refuses a folder that is not this run's. It takes the `args` of any release's trainer."""
    resume = policy = None
    if (folder / "resume.safetensors").exists():
        resume = read_save(folder / "resume.safetensors", type(args), ELSEWHERE)
        require_same_run(folder, resume, meta)
    if (folder / "policy.safetensors").exists():
        try:
            policy = read_save(folder / "policy.safetensors", type(args), ELSEWHERE)
            require_same_run(folder, policy, meta)
        except Damaged:
            if not resume:  # Otherwise the policy will be written again from the resume file.
                raise

    latest = resume or policy
    if latest and not args.resume_anyway:
        then, now = (lineage_of(one["source"]) for one in (latest, meta))
        way_out = f"pass --resume-anyway to go on, or {ELSEWHERE}"
        require(then == now, f"{meta['script']}.py was edited since {folder} was saved: {way_out}")
    if policy and policy["finished"] and policy["step"] == args.num_updates * args.batch_size:
        return Status(finished=True, last_save=policy)

    if not resume and policy:
        way_out = f"start from its weights with --init-from {folder}, and {ELSEWHERE}"
        raise Refusal(f"{folder} holds a run but no resume.safetensors, so it cannot train on: {way_out}")
    if not resume and (folder / "metrics.jsonl").exists():
        # A run saves after its first line, so one that died before saving left that line at most.
        log = (folder / "metrics.jsonl").read_bytes()
        is_ours = log.count(b"\n") <= 1 and b'{"global_step"'.startswith(log[:14])
        require(is_ours, f"{folder} holds a metrics.jsonl but no resume.safetensors: {ELSEWHERE}")
    return Status(finished=False, last_save=resume)


def mention_shorter_runs(folder: Path, args: Flags, meta: dict[str, Any]) -> None:
    """A higher --total-timesteps is another setting, with another default folder. The user may not expect that."""
    for other in Path("runs").glob(f"{glob.escape(group_prefix(args))}*/seed{args.seed}"):
        with contextlib.suppress(Refusal):
            if other != folder and status(other, args, meta).last_save:
                say(f"Starting afresh. To train on from a shorter run, give --run-dir {other}", 2)


def is_whole(path: Path, step: int) -> bool:
    """Whether the file holds a policy of that step."""
    try:
        return read_meta(path)["step"] == step
    except Refusal:
        return False


def keep_policy(folder: Path, step: int) -> None:
    """As a snapshot. If the policy's file is damaged or behind, Run.restore makes that from the resume file."""
    snapshot = folder / f"snapshots/{step}.safetensors"
    if is_whole(folder / "policy.safetensors", step) and not is_whole(snapshot, step):
        write_safely(snapshot, (folder / "policy.safetensors").read_bytes())


def take_up(folder: Path, args: Flags, meta: dict[str, Any], saved: dict[str, Any] | None) -> dict[str, Any]:
    """`meta`, with where the run stands after the resume file `saved`. The caller holds the folder's lock."""
    if not saved:
        if not args.run_dir:
            mention_shorter_runs(folder, args, meta)
        return meta | dict(step=0, finished=False, log_bytes=0, wandb_id=new_wandb_id(), wandb_step=0)

    step = saved["step"]
    finished = step == args.num_updates * args.batch_size
    history = {name: x for name, x in saved["settings"].items() if name in ("init_from", "raised_at")}
    settings = meta["settings"] | history
    if saved["args"]["total_timesteps"] < args.total_timesteps and not finished:
        keep_policy(folder, step)
        if args.anneal_lr or "final_ent_coef" in settings:  # Its schedule jumps, so it is no seed of one long run.
            settings["raised_at"] = [*settings.get("raised_at", []), step]
    progress = dict(step=step, finished=finished, log_bytes=saved["log_bytes"], wandb_id=saved["wandb_id"])
    progress["wandb_step"] = saved.get("wandb_step", step)
    ancestry = {name: saved[name] for name in ("parent_seed", "root_seed") if name in saved}
    group = group_name(group_prefix(args), meta["script"], settings)
    return meta | progress | ancestry | dict(settings=settings, group=group)
