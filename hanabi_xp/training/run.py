"""A run in its folder: what the training loop asks of it, and opening and closing it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import jax
import numpy as np

from hanabi_xp.checkpoint import read_meta
from hanabi_xp.errors import Refusal
from hanabi_xp.training import machine, tensors, tracking
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.folder import ELSEWHERE, is_whole, status, take_up
from hanabi_xp.training.origin import locate_run, parent_now
from hanabi_xp.training.signals import StopRequest, say

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

State = Any  # a trainer's TrainState: a NamedTuple with `params` and `games`


class Run:
    """Call `restore` once. Then, for each of `updates()`, call `write` and `save_if_due`."""

    def __init__(self, args: Flags, folder: Path, meta: dict[str, Any], wandb: tracking.Tracker) -> None:
        self.args = args
        self.folder = folder
        self.meta = meta
        self.wandb = wandb
        self.latest: dict[str, float] = {}  # the last value that was written of each metric
        self.stop = StopRequest()
        self.first_step = self.saved_step = meta["step"]
        self.began_at = self.saved_at = self.printed_at = -math.inf

    @property
    def step(self) -> int:
        """The steps so far, with those of the update in progress."""
        return self.meta["step"]

    @property
    def speed(self) -> float:
        """Steps a second, since this process began to train."""
        return (self.step - self.first_step) / (time.monotonic() - self.began_at)

    def restore(self, env: HanabiEnv, state: State) -> State:
        """The state to go on from: the last save's, or else `state`, with the weights of any --init-from."""
        self.prepare_probe(env)
        if self.step:
            state = tensors.load(self.folder / "resume.safetensors", state, self.args.script.name, ELSEWHERE)
            self.keep_if_raised(state)
        elif self.args.init_from:
            state = state._replace(params=tensors.inherited(self.args, state.params))
        if self.meta["finished"]:  # No update is left, so it was the policy's file that was lost.
            self.save_policy("policy", state)
        return state

    def updates(self) -> Iterator[int]:
        """The numbers of the updates that are left, counted from 1. They end early when a signal has been obeyed."""
        self.begin()
        for number in range(self.step // self.args.batch_size + 1, self.args.num_updates + 1):
            self.reach(number)
            yield number
            if self.stop.signal and self.saved_step == self.step:
                break

    def write(self, row: dict[str, Any]) -> None:
        """Add this update's line to metrics.jsonl. A number that is not finite ends the run."""
        if broken := [name for name, x in row.items() if not math.isfinite(x)]:
            kept = "; the last good save is kept" if self.saved_step else ""
            raise Refusal(f"{', '.join(broken)} not finite at step {self.step:,}{kept}")
        with open(self.folder / "metrics.jsonl", "a") as log:
            log.write(json.dumps(row) + "\n")
        self.latest |= row

    def progress_is_due(self) -> bool:
        """True every ten seconds, and on the last update."""
        due = time.monotonic() - self.printed_at > 10 or self.meta["finished"]
        if due:
            self.printed_at = time.monotonic()
        return due

    def save_if_due(self, state: State) -> None:
        args = self.args
        number = self.step // args.batch_size
        if number * args.num_snapshots % args.num_updates < args.num_snapshots:
            self.save_policy(f"snapshots/{self.step}", state)
        if self.stop.signal or self.meta["finished"] or time.monotonic() - self.saved_at >= 60 * args.save_minutes:
            if self.wandb.is_working:
                self.meta["wandb_step"] = self.step
            with open(self.folder / "metrics.jsonl", "ab") as log:
                os.fsync(log.fileno())
                log_bytes = log.tell()
            tensors.save(self.folder / "resume.safetensors", state, self.meta | {"log_bytes": log_bytes})
            self.save_policy("policy", state)  # This marks a run as finished, so it comes last.
            self.saved_at = time.monotonic()
            self.saved_step = self.step

    # A trainer calls none of the rest.

    def prepare_probe(self, env: HanabiEnv) -> None:
        trainer = self.args.script.module
        self.initial_carry, self.apply = trainer.make_policy(env, asdict(self.args))

        @jax.jit
        def sample(games: Any) -> tuple[jax.Array, jax.Array]:
            of_each_seat = games.obs.reshape(len(games.obs), -1, env.obs_size)
            return of_each_seat[:, 0], trainer.legal_moves(env, games.state)

        self.sample = sample

    def begin(self) -> None:
        with open(self.folder / "metrics.jsonl", "ab") as log:
            log.truncate(min(self.meta["log_bytes"], log.tell()))  # The updates since the last save are done again.
        self.stop.listen()
        self.began_at = time.monotonic()

    def reach(self, number: int) -> None:
        self.meta["step"] = number * self.args.batch_size
        self.meta["finished"] = number == self.args.num_updates

    def keep_if_raised(self, state: State) -> None:
        """The policy that a run had reached when its steps were raised is kept, even if its own file was damaged."""
        saved: Any = read_meta(self.folder / "resume.safetensors")
        is_raised = saved["args"]["total_timesteps"] < self.args.total_timesteps and not self.meta["finished"]
        if is_raised and not is_whole(self.folder / f"snapshots/{self.step}.safetensors", self.step):
            self.save_policy(f"snapshots/{self.step}", state, saved)

    def save_policy(self, name: str, state: State, meta: dict[str, Any] | None = None) -> None:
        obs, legal = (np.resize(x, (4, 4, x.shape[-1])) for x in self.sample(state.games))  # [steps, games, ...]
        answers = tensors.probe(self.apply, state.params, self.initial_carry(4), obs, legal)
        tensors.save(self.folder / f"{name}.safetensors", {"params": state.params, "probe": answers}, meta or self.meta)

    def report(self) -> int:
        """Say how the run ended, and give the exit code."""
        if self.meta["finished"]:
            say(f"Finished: {self.folder / 'policy.safetensors'}")
            return 0
        say(f"Stopped and saved at step {self.saved_step:,}. The same command resumes.", 2)
        return 128 + self.stop.signal


def resume_point(folder: Path, args: Flags, meta: dict[str, Any], init_wandb: tracking.InitWandb) -> Any:
    """The metadata of the save to resume from, or None. If the run is finished, say so and exit."""
    finished, saved = status(folder, args, meta)
    if not finished:
        return saved
    if (folder / "resume.safetensors").exists():
        advice = "give it as --run-dir and raise --total-timesteps"
    else:
        advice = "give it as --init-from, since it has no resume.safetensors"
    print(f"{folder} is finished: nothing to do. To train on, {advice}.")
    if saved and args.track:
        tracking.catch_up(init_wandb, args, folder, saved)
    sys.exit(0)


def require_ready(args: Flags, is_new: bool) -> None:
    """Refuse what would fail later, while nothing has been written."""
    trainer = args.script.module
    for name, value in args.script.moved.items():
        if attrgetter(name)(trainer) is not value:
            way_out = "copy the trainer and edit it, as docs/hack.md shows"
            raise Refusal(f"{args.script.name}.{name} was replaced, but the trainer no longer uses it: {way_out}")
    if jax.default_backend() == "cpu":
        machine.require_memory(args)
        if machine.takes_days_on_a_cpu([args]):
            say("This will take days or more on a CPU. Use a GPU, or try --preset laptop.", 2)
    warmup = getattr(args, "bomb_warmup", 0)
    if warmup > args.total_timesteps:
        when = "begins" if warmup >= 2 * args.total_timesteps else "is whole"
        say(f"note: this run ends before the penalty for losing the last life {when}: lower --bomb-warmup.", 2)
    if args.init_from and is_new:
        env = trainer.make_env(args)
        tensors.inherited(args, jax.eval_shape(lambda: trainer.init_state(env, args)).params)


@contextlib.contextmanager
def explained(folder: Path, args: Flags) -> Iterator[None]:
    """Turn the failures that a user can mend into a line of advice."""
    try:
        yield
    except filelock.Timeout:
        raise Refusal(f"another process is training in {folder}: wait for it, or {ELSEWHERE}") from None
    except jax.errors.JaxRuntimeError as error:
        if re.search("(?i)resource.exhausted|out of memory", str(error)):
            raise Refusal(f"out of memory: {machine.how_to_shrink(args)}") from None
        raise
    except OSError as error:
        way_out = "Any earlier save is intact: mend that and run again"
        raise Refusal(f"cannot use --run-dir {folder} ({error}). {way_out}") from None


@contextlib.contextmanager
def open_run(args: Flags, init_wandb: tracking.InitWandb) -> Iterator[Run]:
    """Check the run's folder, lock it, and with --track start wandb. The process exits at the end of the block.

    Of the file that defines `args`, it calls make_env, init_state, legal_moves and make_policy.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until the first update there is nothing to save.
    folder, meta = locate_run(args)
    if args.init_from and parent_now(args) not in (None, meta["settings"]["init_from"]):
        way_out = "To begin from what it holds now, give another --exp-name or --run-dir"
        say(f"note: {args.init_from} has changed since {folder} began from it. {way_out}.", 2)
    if args.track:
        tracking.require_login()
    machine.keep_compiled_programs()
    with explained(folder, args):
        saved = resume_point(folder, args, meta, init_wandb)
        require_ready(args, is_new=not saved)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock", timeout=0):
            saved = resume_point(folder, args, meta, init_wandb)  # Another process may have trained meanwhile.
            meta = take_up(folder, args, meta, saved)
            resuming = f" Resuming from step {meta['step']:,}." if meta["step"] else ""
            say(f"Training in {folder} on {jax.devices()[0].device_kind}.{resuming}")
            wandb = tracking.Tracker(tracking.start(init_wandb, args, folder, meta) if args.track else None)
            exit_code = 1
            try:
                run = Run(args, folder, meta, wandb)
                yield run
                exit_code = run.report()
            finally:
                wandb.finish(exit_code)
    sys.exit(exit_code)
