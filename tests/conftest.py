import gc
import json
import os
import signal
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

import ippo_ff
import xp_eval
import xp_inspect
from hanabi_xp.report import output
from hanabi_xp.sweep.slurm import SIGNALS
from tests.helpers import LEARNERS, TINY, load

# Nothing leaves this machine, even where a test turns the offline mode off.
os.environ |= dict(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")


def pytest_configure(config):
    """The quick tests' programs are tiny, so compiling is most of their time. The slow ones compile as users do."""
    if config.option.markexpr == "not slow":
        flags = ["--xla_backend_optimization_level=0"]
        if jax.__version_info__ < (0, 11):
            flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))
        jax.config.update("jax_traceback_in_locations_limit", 0)
        gc.set_threshold(100_000)  # Tracing makes many objects, and few of them are garbage.


def pytest_sessionfinish():
    gc.freeze()  # Or pytest's last collections take so long that xdist interrupts its workers.


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_reaches_children():
    """`nohup make test &` starts with signals ignored, and the processes that we interrupt would inherit that."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def children_start_their_own_wandb():
    """Once a test has used wandb in this process, child processes would share its service."""
    os.environ.pop("WANDB_SERVICE", None)


@pytest.fixture(autouse=True)
def unload_programs():
    """Together they would pass Linux's limit of 65,530 memory maps a process, and XLA then aborts."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """One compilation cache for all the tests' processes."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared / "jax"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield


@pytest.fixture(scope="session")
def run():
    """Calls a script's `main` in this process, which saves starting JAX. Returns what it exits with."""

    def call(module, *flags):
        handlers = {number: signal.getsignal(number) for number in SIGNALS}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [module.__name__, *map(str, flags)])
            try:
                return module.main() or 0
            except SystemExit as exit:
                return exit.code
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)

    return call


@pytest.fixture(scope="session")
def trained(run, tmp_path_factory):
    """The folder of a finished tiny run. Tests that change it work on a copy."""

    @cache
    def train(learner, *flags):
        folder = tmp_path_factory.mktemp(learner)
        assert run(load(learner)[0], *LEARNERS[learner][1], *TINY, *flags, "--run-dir", folder) == 0
        return folder

    return train


@pytest.fixture(scope="session")
def learner_of():
    @cache
    def make(learner):
        trainer, args = load(learner, TINY)
        env = trainer.make_env(args)
        return SimpleNamespace(name=learner, trainer=trainer, args=args, env=env, network=trainer.Network(env, args))

    return make


@pytest.fixture
def at_update(monkeypatch):
    """Runs an action as ippo_ff.py comes to log the given update. The test fails if it never does."""
    actions = {}
    log = ippo_ff.log

    def act_and_log(args, run, number, metrics):
        actions.pop(number, lambda: None)()
        log(args, run, number, metrics)

    monkeypatch.setattr(ippo_ff, "log", act_and_log)
    yield actions.__setitem__
    assert not actions


@pytest.fixture
def evaluate(run, tmp_path):
    """-> results.json, or the refusal. Figures are slow, and are drawn only for a test that asks for them."""

    def call(*flags, out="out", figures=False):
        with pytest.MonkeyPatch.context() as patch:
            if not figures:
                patch.setattr(output, "draw", lambda _: {})
            outcome = run(xp_eval, "--num-games", 50, "--batch-size", 50, "--out", tmp_path / out, *flags)
        return outcome or json.loads((tmp_path / out / "results.json").read_text())

    return call


@pytest.fixture
def inspect(run, tmp_path):
    """-> the command's JSON, or the refusal."""

    def call(command, *flags):
        outcome = run(xp_inspect, command, "--num-games", 50, "--out", tmp_path / "out", *flags)
        name = "games" if command == "export" else command
        return outcome or json.loads((tmp_path / "out" / f"{name}.json").read_text())

    return call
