import importlib.util
import json
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.common import LEARNERS as LEARNERS
from benchmarks.common import load as load

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
# Players, colours, ranks, games, steps and width all differ, so no two can be confused unnoticed.
TINY = "--num-players 3 --num-colors 2 --cards-per-rank 3 2 2 1 --hand-size 2 --max-info-tokens 3".split()
TINY += "--max-life-tokens 5 --hidden-size 12 --num-envs 8 --num-steps 7 --update-epochs 2 --num-minibatches 2".split()
TINY += "--games-per-pass 2 --learning-rate 3e-3 --total-timesteps 11200 --eval-every 50".split()
CARDS_TINY = " ".join(TINY).replace("--games-per-pass 2", "--token-size 6").split()
BATCH = 56
UPDATES = 200
TRAINERS = ["ippo_ff", "ippo_lstm", "mappo_pp_lstm"]
EVERY_TRAINER = [*TRAINERS, "ppo_cards"]
BOT = ROOT / "examples" / "rule_bot.py"


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def step_without_dealing(trainer, env, games, action):
    """A trainer's turn, which leaves a finished game as it ended."""
    with mock.patch.object(trainer, "redeal", lambda env, key, state: state):
        return trainer.step_games(env, games, action, None)


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def edited(script, path, *changes):
    """A user's copy of a trainer, with each (old, new) replaced."""
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    for old, new in changes:
        assert source.count(old) == 1
        source = source.replace(old, new)
    path.write_text(source, encoding="utf-8")
    return path


def patched(script, example, folder):
    """A trainer with one of the example patches, which must fit it exactly."""
    path = folder / f"{script}_{example}.py"
    command = ["patch", "--fuzz=0", "-o", path, f"{script}.py", f"examples/{example}.patch"]
    subprocess.run(command, cwd=ROOT, check=True)
    return imported(path)


def brake(seconds):
    """An edit that slows each update while a file named `slow` exists."""
    line = "        log(args, run, number, metrics)\n"
    return line, f"{line}        __import__('time').sleep({seconds} * Path('slow').exists())\n"


def read(path):
    """-> (tensors, metadata)"""
    with safetensors.safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, json.loads(file.metadata()["hanabi_xp"])


def rewrite(path, **changes):
    tensors, meta = read(path)
    safetensors.numpy.save_file(tensors, path, {"hanabi_xp": json.dumps(meta | changes)})


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, process):
    deadline = time.monotonic() + 400
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def assert_same_run(folder, other):
    for name in ("policy.safetensors", "resume.safetensors"):
        np.testing.assert_equal(read(folder / name)[0], read(other / name)[0])
    ours, theirs = ([row | {"charts/SPS": 0} for row in metrics(one)] for one in (folder, other))
    assert ours == theirs


def assert_refusal(outcome, *words):
    """Python prints a string that is exited with to standard error, and exits with 1."""
    assert isinstance(outcome, str) and outcome.startswith("error: ") and outcome.count("\n") < 2, outcome
    assert all(str(word) in outcome for word in words), outcome


def wandb_records(folder):
    """What the real client wrote offline, a list of records for each start."""
    from wandb.proto.wandb_internal_pb2 import Record

    starts = []
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        # LevelDB's log format after a 7-byte file header: 32 KiB blocks of (checksum, length, kind, data).
        raw = path.read_bytes()
        at = 7
        pending = b""
        records = []
        while at + 7 <= len(raw):
            if -at % 32768 in range(1, 7):
                at += -at % 32768
                continue
            length = int.from_bytes(raw[at + 4 : at + 6], "little")
            kind = raw[at + 6]
            pending = pending + raw[at + 7 : at + 7 + length]
            at = at + 7 + length
            if kind in (1, 4):  # whole, or the last piece
                records.append(Record.FromString(pending))
                pending = b""
        starts.append(records)
    return starts


def wandb_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_history(records):
    return [wandb_items(record.history.item) for record in records if record.HasField("history")]
