"""What programs call and what users stored with each release, commits 585ea19 and 765735f, still works."""

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import xp_eval
import xp_sweep
from hanabi_xp.sweep import local
from tests import interface
from tests.helpers import BATCH, DATA, TINY, TRAINERS, assert_refusal, contents, edited, imported, metrics, read

FIRST = DATA / "format1"
SECOND = DATA / "765735f"
RELEASED = [
    pytest.param(name, offered, id=f"{release.name}-{name}")
    for release in (FIRST, SECOND)
    for name, offered in json.loads((release / "interface.json").read_text()).items()
]
COMMAND = [*TINY, "--total-timesteps", 10 * BATCH]  # of the stored runs; the half-finished ones stopped at update 5
LAPTOP = ["--preset", "laptop", *COMMAND, "--bomb-warmup", 8 * BATCH, "--muon", 3, "--final-ent-coef", 0.1]
CHILD = [*LAPTOP, "--init-from", "parent.safetensors", "--exp-name", "child"]


@pytest.mark.parametrize(("name", "offered"), RELEASED)
def test_every_name_argument_and_flag_is_still_there(name, offered):
    module = importlib.import_module(name)
    for member, then in offered["names"].items():
        now = interface.parameters(interface.lookup(module, member))
        if then is not None:
            positional = then[: then.index("*")] if "*" in then else then
            assert now[: len(positional)] == positional and set(then) - {"*"} <= set(now), member
            assert all("=" in added or added == "*" for added in set(now) - set(then)), member
    for command, flags in offered["flags"].items():
        assert set(flags) <= set(interface.flags(module, command)), command


def test_a_released_name_is_the_module_itself_and_still_raises_refusal():
    import xp_errors
    import xp_policy

    assert xp_policy is importlib.import_module("hanabi_xp.evaluation.policy")
    with pytest.raises(xp_errors.Refusal) as refusal:
        xp_policy.find_entries([Path("nowhere")])
    assert_refusal(refusal.value.code, "nowhere")


def test_the_names_of_the_hand_written_gradients_give_autodiffs():
    trainer = importlib.import_module("ippo_lstm")
    rng = np.random.default_rng(0)
    x, kernel, grad = (np.float32(rng.normal(size=shape)) for shape in [(3, 2), (2, 8), (3, 8)])
    for ours, expected in zip(trainer.product_backward((x, kernel), grad), (grad @ kernel.T, x.T @ grad), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    inputs = kernel, np.zeros((1, 3), bool), (x[:, None], x[:, None]), grad[None, :, None]
    outputs, saved = trainer.layer_forward(*inputs)
    np.testing.assert_allclose(outputs[1], trainer.fast_lstm_layer(*inputs)[1], atol=1e-6)
    kernel_grad, nothing, _, gates_grad = trainer.layer_backward(saved, outputs)
    np.testing.assert_allclose(kernel_grad, x.T @ np.reshape(gates_grad, (3, 8)), atol=1e-5)
    assert nothing is None
    _, read = trainer.lstm_layer(*inputs)
    np.testing.assert_array_equal(read[0], x[:, None])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Goes into one of the stored folders -> the folder that holds them all."""

    def enter(name, release=FIRST):
        root = tmp_path / release.name
        if not root.exists():
            with tarfile.open(release / "runs.tar.xz") as archive:
                archive.extractall(root, filter="data")
        monkeypatch.chdir(root / name)
        return root

    return enter


def released_copy(folder, path):
    """The trainer whose source a stored run holds."""
    path.write_text(read(folder / "policy.safetensors")[1]["source"], encoding="utf-8")
    return path


def assert_same_weights(folder, other):
    """Up to another processor's rounding. The ten updates move the weights a thousand times as far."""
    ours, theirs = (read(one / "policy.safetensors")[0] for one in (folder, other))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("release", "script", "name", "flags"),
    [
        *((FIRST, script, script, COMMAND) for script in TRAINERS),
        (SECOND, "ippo_ff", "ippo_ff", LAPTOP),
        (SECOND, "ippo_ff", "child", CHILD),
        *(pytest.param(SECOND, script, script, LAPTOP, marks=pytest.mark.slow) for script in TRAINERS[1:]),
    ],
)
def test_stored_runs_are_finished_or_resume_and_a_fresh_run_has_their_weights(
    run, stored, capfd, release, script, name, flags
):
    trainer = importlib.import_module(script)
    root = stored("finished", release)
    (folder,) = Path("runs").glob(f"{name}_*/seed1")
    before = contents(root / "finished")
    assert run(trainer, *flags) == 0 and f"{folder} is finished" in capfd.readouterr().out
    assert contents(root / "finished") == before
    stored("half", release)
    assert run(trainer, *flags) == 0 and f"Resuming from step {5 * BATCH}." in capfd.readouterr().out
    assert run(trainer, *flags, "--run-dir", "fresh") == 0
    for ours in (folder, Path("fresh")):
        assert_same_weights(ours, root / "finished" / folder)
        assert len(metrics(ours)) == 10
        assert metrics(ours)[-1].keys() >= metrics(root / "finished" / folder)[-1].keys()


@pytest.mark.parametrize(
    ("release", "script", "flags"),
    [(FIRST, "ippo_ff", TINY), *((SECOND, script, [*map(str, LAPTOP), "--dtype=bfloat16"]) for script in TRAINERS)],
)
def test_the_same_flags_compile_to_the_released_program(stored, release, script, flags):
    """But for the metrics, so the weights are the same, bit for bit."""
    root = stored("finished", release)
    (folder,) = Path("runs").glob(f"{script}_*/seed1")
    today = importlib.import_module(script)
    env = today.make_env(today.parse_args(flags))

    def programs(trainer):
        args = trainer.parse_args(flags)
        if "--bomb-warmup" in flags:
            args = trainer.at_update(args, 6)
        state = jax.eval_shape(partial(trainer.init_state, env, args))
        learn = jax.jit(lambda args, state: trainer.update(env, args, state)[0])
        return learn.lower(args, state).as_text().splitlines()

    assert programs(imported(released_copy(folder, root / "released.py"))) == programs(today)


def test_a_users_copy_with_a_flag_of_its_own_keeps_its_folder(run, stored, evaluate, capfd):
    root = stored("half", SECOND)
    (folder,) = Path("runs").glob("mine_*/seed1")
    script = released_copy(folder, root / "mine.py")
    (planned,), _ = xp_sweep.plan([xp_sweep.Setting(str(script), {}, (1,))], list(map(str, LAPTOP)), Path("runs"))
    assert planned.folder == folder and not planned.finished()
    assert run(imported(script), *LAPTOP) == 0 and f"Resuming from step {5 * BATCH}." in capfd.readouterr().out
    assert planned.finished() and evaluate(folder, "--script", script)["policies"][0]["step"] == 10 * BATCH


def test_a_program_with_a_loop_of_its_own_trains_as_the_trainer_does(stored, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    root = stored("half")
    (folder,) = Path("runs").glob("ippo_ff_*/seed1")
    trainer = importlib.import_module("ippo_ff")
    args = trainer.parse_args(list(map(str, COMMAND)))
    assert trainer.last_save(folder, args, trainer.describe(args))["step"] == 5 * BATCH
    env = trainer.make_env(args)
    state = trainer.restore(folder / "resume.safetensors", trainer.init_state(env, args))
    logbook = trainer.Logbook(env, args, folder, trainer.take_up(folder, args, trainer.describe(args)), None)
    answers = []
    for number in range(6, 11):
        state, stats = trainer.update(env, trainer.at_update(args, number), state)
        logbook.log(number, stats)
        answers.append(logbook.save_if_due(number, state))
    assert answers == ["go on"] * 4 + ["stop"] and logbook.close(state) == 0
    assert_same_weights(folder, root / "finished" / folder)

    (fresh := Path("fresh")).mkdir()
    assert trainer.train(args, fresh, trainer.take_up(fresh, args, trainer.describe(args)), None) == 0
    assert_same_weights(fresh, root / "finished" / folder)
    with pytest.raises(SystemExit, match="^0$"):
        trainer.last_save(fresh, args, trainer.describe(args))


@pytest.mark.parametrize("name", ["ippo_ff.train", "ippo_ff.Logbook.log"])
def test_replacing_a_name_that_has_moved_is_refused_and_not_ignored(run, tmp_path, monkeypatch, name):
    trainer = importlib.import_module("ippo_ff")
    monkeypatch.setattr(name, lambda *_: 0)
    assert_refusal(run(trainer, *COMMAND, "--run-dir", tmp_path / "run"), f"{name} was replaced")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["half", "finished"])
def test_a_users_edit_is_still_noticed(run, stored, name):
    path = edited("ippo_ff", stored(name) / "ippo_ff.py", ("eps=1e-5", "eps=1e-8"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ippo_ff", None)  # to be put back
        assert_refusal(run(imported(path), *COMMAND), "was edited", "--resume-anyway")


def test_a_stored_sweep_goes_on_and_its_seeds_form_one_group(run, stored, monkeypatch, capfd):
    def train_here(runs, *_):
        for one in runs:
            assert run(importlib.import_module("ippo_ff"), *one.command[2:]) == 0

    stored("sweep")
    monkeypatch.setattr(xp_sweep.jax.config, "update", lambda *_: None)
    monkeypatch.setattr(local, "train", train_here)
    monkeypatch.setattr(local, "call", lambda command: run(xp_eval, *command[2:]))
    assert run(xp_sweep, "status") == 0 and "1 done, 1 stopped, 1 waiting" in capfd.readouterr().out
    assert run(xp_sweep, "grid", "ippo_ff.py", *COMMAND, "--seeds", 1, 2, 3, "--num-games", 50) == 0
    out = capfd.readouterr().out
    assert "2 are still to train" in out and out.count("Resuming from step") == 1 and "mixed" not in out
    (group,) = json.loads(Path("results/grid/results.json").read_text())["groups"]
    assert (group["xp"]["n"], len(group["sources"])) == (6, 1)


def test_a_copy_of_a_released_trainer_can_still_be_swept(stored, evaluate):
    root = stored("finished")
    (folder,) = Path("runs").glob("ippo_ff_*/seed1")
    released_copy(folder, root / "ippo_ff.py")
    setting = xp_sweep.Setting(str(root / "ippo_ff.py"), {}, (1, 2))
    runs, _ = xp_sweep.plan([setting], list(map(str, COMMAND)), Path("runs"))
    assert runs[0].folder == folder and [one.finished() for one in runs] == [True, False]
    assert evaluate(folder, "--script", root / "ippo_ff.py")["seatings"] == evaluate(folder, out="stock")["seatings"]


def test_an_older_resume_file_goes_on_from_its_own_weights(run, tmp_path, monkeypatch):
    trainer = importlib.import_module("ippo_lstm")
    tensors, meta = read(shutil.copy(DATA / "format1" / "resume.safetensors", tmp_path))
    monkeypatch.setattr(trainer, "at_update", lambda args, _: trainer.replace(args, learning_rate=0.0))
    assert run(trainer, *TINY, "--resume-anyway", "--run-dir", tmp_path) == 0
    after = read(tmp_path / "resume.safetensors")[0]
    np.testing.assert_equal(*({k: x for k, x in one.items() if k.startswith("params/")} for one in (after, tensors)))
    assert (
        after["adam/count"] - tensors["adam/count"] == 4 * len(metrics(tmp_path)) == 4 * (200 - meta["step"] // BATCH)
    )


def test_a_queued_slurm_job_still_runs(tmp_path):
    """In a process that sees only what was installed, as on a node."""
    code = (
        f"import pickle; job = pickle.load(open({str(DATA / 'format1' / 'slurm_job.pkl')!r}, 'rb')); exit(job.result())"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    assert (tmp_path / "train.log").read_text() == "trained\n"
