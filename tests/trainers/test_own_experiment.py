"""A researcher's copy of a trainer: its helper files count as its code, and what it does is what is scored."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hanabi_xp
import ippo_ff
from hanabi_xp.sweep.experiments import Setting
from hanabi_xp.sweep.runs import plan
from hanabi_xp.training import open_run, parse_flags
from hanabi_xp.training.code import Code, bare
from tests.helpers import BATCH, ROOT, TINY, assert_refusal, contents, edited, imported, metrics, read, wandb_records

SHORT = [*TINY, "--total-timesteps", str(4 * BATCH)]
SAVE = "        run.save_if_due(state)\n"
PLAY = "        return output.carry, output.logits\n"
# Once the deck is empty it plays its oldest card, if the helper says so. No position of a probe shows that.
TWEAKED = """        from tweaks.rules import RECKLESS

        is_over = read_obs(env, obs).deck[:, :1] == 0
        return output.carry, output.logits + RECKLESS * is_over * (jnp.arange(env.num_moves) == env.hand_size)
"""


@pytest.fixture
def train(run, tmp_path, monkeypatch):
    """Runs mine.py, with its helpers as they are now."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "tweaks").mkdir()
    Path("tweaks/rules.py").write_text("from .amounts import RECKLESS\n")
    Path("tweaks/amounts.py").write_text("RECKLESS = 0\n")
    edited("ippo_ff", tmp_path / "mine.py", (PLAY, TWEAKED))

    def forget():
        for name in ("tweaks", "tweaks.rules", "tweaks.amounts"):
            sys.modules.pop(name, None)

    def call(*flags):
        forget()
        return run(imported(tmp_path / "mine.py"), *SHORT, *flags)

    yield call
    forget()


def logits_on_an_empty_deck(path, **how):
    policy = hanabi_xp.load_policy(path, **how)
    inputs = np.zeros((1, policy.env.obs_size), np.float32), np.ones((1, policy.env.num_moves), bool)
    return policy.apply(policy.params, policy.initial_carry(1), *inputs)[1]


def test_a_helper_is_stored_and_counts_for_playing_resuming_and_groups(train, evaluate, tmp_path):
    assert train("--run-dir", "first", "--track") == 0
    before = logits_on_an_empty_deck("first", script="mine.py")
    for name in ("mine.py", "tweaks/amounts.py"):
        Path(name).write_text(f"# a thought\n\n{Path(name).read_text().rstrip()}  # and another\n\n")
    assert train("--run-dir", "first") == 0
    np.testing.assert_array_equal(logits_on_an_empty_deck("first", script="mine.py"), before)

    Path("tweaks/amounts.py").write_text("RECKLESS = 99\n")
    assert_refusal(evaluate("first", "--script", "mine.py"), "tweaks/amounts.py was edited", "--trust-source")
    assert_refusal(train("--run-dir", "first"), "tweaks/amounts.py was edited", "--resume-anyway")
    assert train("--run-dir", "second", "--seed", 2, "--track") == 0
    assert logits_on_an_empty_deck("second", script="mine.py").max() > 90
    np.testing.assert_array_equal(logits_on_an_empty_deck("first", script="mine.py", trust_source=True), before)
    assert len(evaluate("first", "second", "--trust-source")["groups"]) == 2

    starts = [wandb_records(tmp_path / name)[0] for name in ("first", "second")]
    assert len({record.run.run_group for start in starts for record in start if record.HasField("run")}) == 2
    assert read("second/policy.safetensors")[1]["source_hash"] in str(starts[1])
    hanabi_xp.save_source("first", "old/mine.py")
    assert Path("old/tweaks/amounts.py").read_text() == "RECKLESS = 0\n"


def test_a_run_that_two_codes_trained_is_a_group_of_its_own(train, run, evaluate):
    flags = "--exp-name", "ippo_ff", "--no-anneal-lr"
    os.rename("mine.py", "ippo_ff.py")
    hacked = imported(Path("ippo_ff.py").resolve())
    sys.modules["ippo_ff"] = ippo_ff
    assert run(hacked, *SHORT, *flags, "--total-timesteps", 2 * BATCH, "--run-dir", "mixed") == 0
    assert run(ippo_ff, *SHORT, *flags, "--run-dir", "mixed", "--resume-anyway") == 0
    assert run(ippo_ff, *SHORT, *flags, "--run-dir", "stock", "--seed", 2) == 0
    assert [group["policies"] for group in evaluate("mixed", "stock")["groups"]] == [[0], [1]]


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ('# top\n\nx = """a\n\n# b"""  # c\nif x:\n\n    # d\n    y = (1,  # e\n\n      2)', True),
        ('x = """a\n# b"""\nif x:\n    y = (1,\n      2)\n', False),
        ('x = """a\n\n"""\nif x:\n    y = (1,\n      2)\n', False),
    ],
)
def test_only_comments_and_blank_lines_outside_strings_are_no_part_of_code(other, is_same):
    assert (bare(other) == 'x = """a\n\n# b"""\nif x:\n    y = (1,\n      2)\n') == is_same


@pytest.mark.parametrize("name", ["../out.py", "/tmp/out.py", "a/.bashrc"])
def test_a_stored_helper_is_never_written_outside_its_folder(tmp_path, name):
    with pytest.raises(hanabi_xp.UserError, match="no name for a helper"):
        Code("", {name: ""}).write(tmp_path / "in" / "mine.py")


def test_other_weights_are_saved_as_the_policy_even_if_its_file_is_lost(run, tmp_path):
    line = '        metrics["charts/ent_coef"] = jnp.array(7.0)\n        log(args, run, number, metrics)\n'
    halved = SAVE.replace("state)", "state, policy=jax.tree.map(lambda x: x / 2, state.params))")
    mine = imported(edited("ippo_ff", tmp_path / "mine.py", (SAVE, halved), (line.partition("\n")[2], line)))
    folder = tmp_path / "run"
    for _ in range(2):
        assert run(mine, *SHORT, "--run-dir", folder, "--num-snapshots", 1) == 0
        trained = read(folder / "resume.safetensors")[0]["params/actor/kernel"]
        for path in (folder, folder / "snapshots" / f"{4 * BATCH}.safetensors"):
            policy = hanabi_xp.load_policy(path, script=tmp_path / "mine.py")
            np.testing.assert_array_equal(policy.params["actor"]["kernel"], trained / 2)
        (folder / "policy.safetensors").unlink()
    assert {row["charts/ent_coef"] for row in metrics(folder)} == {7}


def test_a_users_own_error_keeps_its_traceback(run, evaluate, tmp_path, capsys):
    mine = edited("ippo_ff", tmp_path / "mine.py", (SAVE, '        jnp.load("prior.npy")\n'))
    with pytest.raises(FileNotFoundError, match="prior.npy"):
        run(imported(mine), *SHORT, "--run-dir", tmp_path / "run")
    (tmp_path / "bot.py").write_text(
        "def prior():\n    open('prior.npy')\n\ndef make_policy(env, args):\n    prior()\n"
    )
    assert_refusal(evaluate(tmp_path / "bot.py"), "bot.py", "prior.npy")
    assert 'bot.py", line 2, in prior' in capsys.readouterr().err


def test_a_loop_over_seeds_trains_them_all_and_only_a_stop_ends_it(tmp_path, monkeypatch, at_update):
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)

    def train(*seeds):
        for seed in seeds:
            args = replace(parse_flags(ippo_ff.Args, SHORT), seed=seed)
            with open_run(args, ippo_ff.init_wandb) as run:
                ippo_ff.training_loop(args, run)
        return sorted(path.parent.name for path in Path().rglob("policy.safetensors"))

    assert train(2) == ["seed2"] and signal.getsignal(signal.SIGTERM) == handler
    before = contents(tmp_path)
    assert train(2, 3) == ["seed2", "seed3"] and contents(tmp_path).items() > before.items()
    at_update(4, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        train(4, 5)
    assert train() == ["seed2", "seed3", "seed4"]


def test_a_name_is_not_taken_for_one_that_it_begins_with(tmp_path):
    changes = [
        ('"mini": MINI}', '"mini": MINI, "laptop-long": LAPTOP | dict(total_timesteps=7e7)}'),
        ('"laptop", "mini"]', '"laptop", "mini", "laptop-long"]'),
        ("    seed: int = 1\n", "    noise: float = 0\n    seed: int = 1\n"),
    ]
    mine = edited("ippo_ff", tmp_path / "mine.py", *changes)
    for words in (["--preset", "laptop-long"], ["--preset=laptop-long", "--exp-name", "a --preset mini"]):
        assert parse_flags(imported(mine).Args, words).total_timesteps == 7e7
    with pytest.raises(hanabi_xp.UserError, match="sets --noise itself"):
        plan([Setting(str(mine), dict(noise=0))], ["--noise", "2"], tmp_path)


def test_git_leaves_line_ends_alone_even_with_autocrlf():
    names = ["ippo_lstm.py", "examples/own_hand.patch"]
    for name in names if (ROOT / ".git").exists() else pytest.skip("no checkout"):
        command = ["git", "-c", "core.autocrlf=true", "cat-file", "--filters", f"HEAD:{name}"]
        assert b"\r" not in subprocess.check_output(command, cwd=ROOT)
