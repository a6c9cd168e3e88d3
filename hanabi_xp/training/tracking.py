"""Log in to wandb, and keep its failures from ending a run."""

import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hanabi_xp.errors import Refusal
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.folder import new_wandb_id
from hanabi_xp.training.signals import say

InitWandb = Callable[[Any, Path, str, str], Any]  # (args, folder, group, run_id) -> wandb's run


def require_login() -> None:
    import wandb

    try:
        wandb.login(verify=False)
    except wandb.Error as error:
        raise Refusal.of("--track needs `wandb login`, WANDB_API_KEY or WANDB_MODE=offline", error) from None


def start(init_wandb: InitWandb, args: Flags, folder: Path, meta: dict[str, Any]) -> Any:
    """wandb's run, or None if it will not start. If it is not the run of the last save, it gets the log so far."""
    folder = folder.resolve()  # wandb's process may have begun in another working folder.
    for run_id in (meta["wandb_id"], new_wandb_id()):  # The id of a run that was deleted on the site is refused.
        try:
            run = init_wandb(args, folder, meta["group"], run_id)
            code = Path(run.dir, "code")
            code.mkdir(exist_ok=True)
            (code / f"{meta['script']}.py").write_text(meta["source"], encoding="utf-8")
            run.log_code(str(code), exclude_fn=lambda *_: False)
            if run.id != meta["wandb_id"] and meta["step"]:
                lines = (folder / "metrics.jsonl").read_text().splitlines()
                for line in lines[: meta["step"] // args.batch_size]:
                    run.log(json.loads(line))
            meta["wandb_id"] = run.id
            return run
        except Exception as error:
            say(f"warning: wandb did not start ({error}). metrics.jsonl has every metric.", 2)
    return None


class Tracker:
    """Stands for wandb's run. It does nothing if there is none, or once that has failed."""

    def __init__(self, run: Any = None) -> None:
        self.run = run
        self.failed = False

    def log(self, row: Mapping[str, Any]) -> None:
        if not self.run or self.failed:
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
