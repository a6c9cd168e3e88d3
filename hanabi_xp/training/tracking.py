"""Log in to wandb, and keep its failures from ending a run."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from hanabi_xp.checkpoint import Meta, read_meta
from hanabi_xp.errors import because
from hanabi_xp.training import tensors
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.identity import Identity, Progress, new_wandb_id
from hanabi_xp.training.signals import say

InitWandb = Callable[[Any, Path, str, str], Any]  # (args, folder, group, run_id) -> wandb's run


def require_login() -> None:
    import wandb

    try:
        wandb.login(verify=False)
    except wandb.Error as error:
        raise because("--track needs `wandb login`, WANDB_API_KEY or WANDB_MODE=offline", error) from None


def saved_rows(folder: Path, progress: Progress) -> list[dict[str, Any]]:
    """The lines of metrics.jsonl up to the last save."""
    log = (folder / "metrics.jsonl").read_bytes()
    return [json.loads(line) for line in (log if progress.finished else log[: progress.log_bytes]).splitlines()]


def start(init_wandb: InitWandb, args: Flags, folder: Path, identity: Identity, progress: Progress) -> Any:
    """wandb's run, or None if it will not start. It is sent the saved updates that it has not had."""
    folder = folder.resolve()  # wandb's process may have begun in another working folder.
    for run_id in (progress.wandb_id, new_wandb_id()):  # The id of a run that was deleted on the site is refused.
        try:
            run = init_wandb(args, folder, identity.group_of_code, run_id)
            run.config.update(dict(source_hash=identity.code.hash), allow_val_change=True)
            code = Path(run.dir, "code")
            identity.code.write(code / f"{identity.script}.py")
            run.log_code(str(code), exclude_fn=lambda *_: False)
            sent = progress.wandb_step if run.id == progress.wandb_id else 0
            if sent < progress.step:
                for row in saved_rows(folder, progress):
                    if row["global_step"] > sent:
                        run.log(row)
            progress.wandb_id = run.id
            progress.wandb_step = progress.step
            return run
        except Exception as error:
            say(f"warning: wandb did not start ({error}). metrics.jsonl has every metric.", 2)
    return None


def catch_up(init_wandb: InitWandb, args: Flags, folder: Path, saved: Meta) -> None:
    """For a finished run. wandb gets what it has missed, and a wandb sweep's cell gets the stored scores."""
    progress = Progress.of(saved)
    is_in_sweep = "WANDB_SWEEP_ID" in os.environ
    if progress.wandb_step >= progress.step and not is_in_sweep:
        return
    run = start(init_wandb, args, folder, Identity.of(saved), progress)
    Tracker(run).finish(0)
    if run and not is_in_sweep:  # Note that it was sent, so that the next command does not send it again.
        for path in (folder / "resume.safetensors", folder / "policy.safetensors"):
            if path.exists():
                sent = Meta(wandb_id=progress.wandb_id, wandb_step=progress.wandb_step)
                tensors.save(path, safetensors.numpy.load_file(path), read_meta(path) | sent)


class Tracker:
    """Stands for wandb's run. It does nothing if there is none, or once that has failed."""

    def __init__(self, run: Any = None) -> None:
        self.run = run
        self.failed = False

    @property
    def is_working(self) -> bool:
        return bool(self.run) and not self.failed

    def log(self, row: Mapping[str, Any]) -> None:
        if not self.is_working:
            return
        try:
            self.run.log(row)
        except Exception as error:  # A signal to the whole job also ends wandb's own process.
            self.failed = True
            say(f"warning: wandb has stopped ({error}). metrics.jsonl has every metric.", 2)

    def finish(self, exit_code: int) -> None:
        if not self.run:
            return
        with contextlib.suppress(Exception):  # wandb may be gone.
            if exit_code > 128:
                self.run.mark_preempting()  # A wandb sweep then takes the run up again.
            self.run.finish(exit_code)
