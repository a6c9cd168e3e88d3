"""A run in its folder: what the training loop asks of it."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hanabi_xp.checkpoint import read_meta
from hanabi_xp.errors import UserError
from hanabi_xp.game import HanabiEnv
from hanabi_xp.training import greedy, tensors, tracking
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.folder import ELSEWHERE, is_whole
from hanabi_xp.training.identity import Identity, Progress, as_meta, library_versions
from hanabi_xp.training.signals import StopRequest, say

State = Any  # a trainer's TrainState: a NamedTuple with `params` and `games`


class WasFinished(BaseException):
    """Leaves the block of `open_run`, before it compiles an update that no one needs."""


@dataclass(eq=False)
class Run:
    """Call `restore` once. Then, for each of `updates()`, call `write` and `save_if_due`."""

    args: Flags
    folder: Path
    identity: Identity
    progress: Progress
    wandb: tracking.Tracker
    was_finished: bool = False

    def __post_init__(self) -> None:
        self.latest: dict[str, float] = {}  # the last value that was written of each metric
        self.stop = StopRequest()
        self.first_step = self.saved_step = self.progress.step
        self.began_at = self.saved_at = self.printed_at = -math.inf

    @property
    def step(self) -> int:
        """The steps so far, with those of the update in progress."""
        return self.progress.step

    @property
    def speed(self) -> float:
        """Steps a second, since this process began to train."""
        return (self.step - self.first_step) / (time.monotonic() - self.began_at)

    def restore(self, env: HanabiEnv, state: State) -> State:
        """The state to go on from: the last save's, or else `state`, with the weights of any --init-from."""
        if self.was_finished:
            raise WasFinished
        self.prepare_probe(env)
        if self.step:
            resume = self.folder / "resume.safetensors"
            state = tensors.load(resume, state, self.args.script.name, self.way_back())
            played = state._replace(params=tensors.played_weights(resume, state.params))
            self.keep_if_raised(played)
            if self.progress.finished:  # No update is left, so it was the policy's file that was lost.
                self.save_policy("policy", played)
        elif self.args.init_from:
            state = state._replace(params=tensors.inherited(self.args, state.params))
        return state

    def updates(self) -> Iterator[int]:
        """The numbers of the updates that are left, counted from 1. They end early when a signal has been obeyed."""
        with open(self.folder / "metrics.jsonl", "ab") as log:
            log.truncate(min(self.progress.log_bytes, log.tell()))  # The updates since the last save are done again.
        self.stop.listen()
        self.began_at = time.monotonic()
        for number in range(self.step // self.args.batch_size + 1, self.args.num_updates + 1):
            self.progress.step = number * self.args.batch_size
            self.progress.finished = number == self.args.num_updates
            yield number
            if self.stop.signal and self.saved_step == self.step:
                break

    def write(self, row: dict[str, Any]) -> None:
        """Add this update's line to metrics.jsonl. A number that is not finite ends the run."""
        if broken := [name for name, x in row.items() if not math.isfinite(x)]:
            kept = "; the last good save is kept" if self.saved_step else ""
            raise UserError(f"{', '.join(broken)} not finite at step {self.step:,}{kept}")
        with open(self.folder / "metrics.jsonl", "a") as log:
            log.write(json.dumps(row) + "\n")
        self.latest |= row

    def greedy_return(self, params: Any, pool: Any = None) -> jax.Array:
        """The mean score of the trainer's `make_policy` on --num-envs fixed deals: in self-play, or with a pool."""
        decks = greedy.fixed_decks(self.env, self.args.num_envs)
        return greedy.greedy_return(self.env, (self.initial_carry, self.apply), params, decks, pool)

    def progress_is_due(self) -> bool:
        """True every ten seconds, and on the last update."""
        due = time.monotonic() - self.printed_at > 10 or self.progress.finished
        if due:
            self.printed_at = time.monotonic()
        return due

    def save_if_due(self, state: State, policy: Any = None) -> None:
        """`policy` is the weights to play with, such as an average. By default they are `state.params`."""
        args = self.args
        played = state if policy is None else state._replace(params=policy)
        number = self.step // args.batch_size
        if number * args.num_snapshots % args.num_updates < args.num_snapshots:
            self.save_policy(f"snapshots/{self.step}", played)
        if self.stop.signal or self.progress.finished or time.monotonic() - self.saved_at >= 60 * args.save_minutes:
            if self.wandb.is_working:
                self.progress.wandb_step = self.step
            with open(self.folder / "metrics.jsonl", "ab") as log:
                os.fsync(log.fileno())
                self.progress.log_bytes = log.tell()
            everything = tensors.flatten(state) | tensors.flatten({tensors.PLAYED: policy})
            tensors.save(self.folder / "resume.safetensors", everything, as_meta(self.identity, self.progress))
            self.save_policy("policy", played)  # This marks a run as finished, so it comes last.
            self.saved_at = time.monotonic()
            self.saved_step = self.step

    # A trainer calls none of the rest.

    def prepare_probe(self, env: HanabiEnv) -> None:
        trainer = self.args.script.module
        self.env = env
        self.initial_carry, self.apply = trainer.make_policy(env, asdict(self.args))

        @jax.jit
        def sample(games: Any) -> tuple[jax.Array, jax.Array]:
            of_each_seat = games.obs.reshape(len(games.obs), -1, env.obs_size)
            return of_each_seat[:, 0], trainer.legal_moves(env, games.state)

        self.sample = sample

    def way_back(self) -> str:
        """If the resume file does not fit. It holds the libraries' own state, whose fields can change."""
        then = read_meta(self.folder / "resume.safetensors")["versions"]
        if pins := [f"{name}=={then[name]}" for name, now in library_versions().items() if then[name] != now]:
            return f"other versions of the libraries wrote it. To go on, pip install {' '.join(pins)}"
        return ELSEWHERE

    def keep_if_raised(self, state: State) -> None:
        """The policy that a run had reached when its steps were raised is kept, even if its own file was damaged."""
        saved = read_meta(self.folder / "resume.safetensors")
        is_raised = saved["args"]["total_timesteps"] < self.args.total_timesteps and not self.progress.finished
        if is_raised and not is_whole(self.folder / f"snapshots/{self.step}.safetensors", self.step):
            self.save_policy(f"snapshots/{self.step}", state, saved)

    def save_policy(self, name: str, state: State, meta: Mapping[str, Any] | None = None) -> None:
        obs, legal = (np.resize(x, (4, 4, x.shape[-1])) for x in self.sample(state.games))  # [steps, games, ...]
        answers = tensors.probe(self.apply, state.params, self.initial_carry(4), obs, legal)
        meta = meta or as_meta(self.identity, self.progress)
        tensors.save(self.folder / f"{name}.safetensors", {"params": state.params, "probe": answers}, meta)

    def report(self) -> int:
        """Say how the run ended, and give the exit code."""
        if self.progress.finished:
            say(f"Finished: {self.folder / 'policy.safetensors'}")
            return 0
        say(f"Stopped and saved at step {self.saved_step:,}. The same command resumes.", 2)
        return 128 + self.stop.signal
