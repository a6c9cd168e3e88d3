"""Open a run: find its folder, check it, lock it, and close it again."""

import contextlib
import re
import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import filelock
import jax

from hanabi_xp.checkpoint import Meta, locked
from hanabi_xp.errors import UserError, as_script, ending_plainly, files_run
from hanabi_xp.training import machine, tensors, tracking
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.folder import ELSEWHERE, standing, take_up
from hanabi_xp.training.identity import Identity, Progress
from hanabi_xp.training.origin import locate_run, parent_has_changed
from hanabi_xp.training.run import Run, WasFinished
from hanabi_xp.training.signals import own_handlers, say


def say_finished(folder: Path, args: Flags, saved: Meta, init_wandb: tracking.InitWandb) -> None:
    if (folder / "resume.safetensors").exists():
        advice = "give it as --run-dir and raise --total-timesteps"
    else:
        advice = "give it as --init-from, since it has no resume.safetensors"
    print(f"{folder} is finished: nothing to do. To train on, {advice}.")
    if args.track:
        tracking.catch_up(init_wandb, args, folder, saved)


def require_ready(args: Flags, is_new: bool) -> None:
    """Refuse what would fail later, while nothing has been written."""
    if jax.default_backend() == "cpu" and (warning := machine.warning_of_days([args])):
        say(warning, 2)
    warmup = getattr(args, "bomb_warmup", 0)
    if warmup > args.total_timesteps:
        when = "begins" if warmup >= 2 * args.total_timesteps else "is whole"
        say(f"note: this run ends before the penalty for losing the last life {when}: lower --bomb-warmup.", 2)
    if args.init_from and is_new:
        trainer = args.script.module
        env = trainer.make_env(args)
        tensors.inherited(args, jax.eval_shape(lambda: trainer.init_state(env, args)).params)


@contextlib.contextmanager
def explained(folder: Path, args: Flags) -> Iterator[None]:
    """Turn the failures that a user can mend into a line of advice."""
    try:
        yield
    except filelock.Timeout as error:
        stale = f". If that process is gone, delete {error.lock_file}" if error.lock_file.endswith(".soft") else ""
        raise UserError(f"another process is training in {folder}: wait for it, or {ELSEWHERE}{stale}") from None
    except jax.errors.JaxRuntimeError as error:
        if re.search("(?i)resource.exhausted|out of memory", str(error)):
            raise UserError(f"out of memory: {machine.how_to_shrink(args)}") from None
        raise
    except OSError as error:
        files = files_run(error)
        own = args.script.module.__file__, next(filter(None, files), None)  # the trainer's, and that of the block
        if any(file in own for file in takewhile(bool, reversed(files))):  # It did not fail inside a call of ours.
            raise
        way_out = "Any earlier save is intact: mend that and run again"
        raise UserError(f"cannot use --run-dir {folder} ({error}). {way_out}") from None


@contextlib.contextmanager
def open_run(args: Flags, init_wandb: tracking.InitWandb) -> Iterator[Run]:
    """Check the run's folder, lock it, and with --track start wandb. A stop or a failure ends the process.

    Of the file that defines `args`, it calls make_env, init_state, legal_moves and make_policy.
    """
    machine.allow_the_whole_gpu()
    machine.keep_compiled_programs()
    with as_script():
        folder, identity = locate_run(args)
        if parent_has_changed(args, identity):
            way_out = "To begin from what it holds now, give another --exp-name or --run-dir"
            say(f"note: {args.init_from} has changed since {folder} began from it. {way_out}.", 2)
        if args.track:
            tracking.require_login()
    with own_handlers(), ending_plainly(), explained(folder, args), contextlib.ExitStack() as stack:
        finished, saved = standing(folder, args, identity)
        if not finished:
            require_ready(args, is_new=not saved)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder / ".lock"))
            finished, saved = standing(folder, args, identity)  # Another process may have trained meanwhile.
        if finished and saved:
            say_finished(folder, args, saved, init_wandb)
            with contextlib.suppress(WasFinished):
                yield Run(args, folder, Identity.of(saved), Progress.of(saved), tracking.Tracker(), was_finished=True)
            return
        identity, progress = take_up(folder, args, identity, saved)
        resuming = f" Resuming from step {progress.step:,}." if progress.step else ""
        say(f"Training in {folder} on {jax.devices()[0].device_kind}.{resuming}")
        wandb = tracking.Tracker(tracking.start(init_wandb, args, folder, identity, progress) if args.track else None)
        exit_code = 1
        try:
            run = Run(args, folder, identity, progress, wandb)
            yield run
            exit_code = run.report()
        finally:
            wandb.finish(exit_code)
    if exit_code or run.stop.signal:  # Even one that came in the last update: a loop over seeds must not go on.
        sys.exit(128 + run.stop.signal)
