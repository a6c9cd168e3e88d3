"""Every command line trains, or is refused clearly before anything is written."""

import json
import math
from dataclasses import fields, replace
from functools import partial

import jax
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ippo_ff as trainer
import ippo_lstm
from hanabi_xp.errors import UserError, flag
from hanabi_xp.training import parse_flags
from hanabi_xp.training.flags import COEFS, NOT_SETTINGS
from hanabi_xp.training.identity import describe
from tests.helpers import ROOT, TINY, assert_refusal, metrics

IMPOSSIBLE = """--num-players 1, --num-players 6, --num-colors 7, --hand-size 25, --hand-size 0, --cards-per-rank 1,
--cards-per-rank 3 0 3, --cards-per-rank, --num-minibatches 3, --num-minibatches 0, --total-timesteps 131071,
--total-timesteps inf, --ent-coef nan, --ent-coef -0.1, --gamma 1.1, --gae-lambda -1, --learning-rate inf,
--clip-coef 0, --max-grad-norm 0, --seed -1, --max-life-tokens 0, --max-info-tokens 0, --save-minutes nan,
--num-snapshots 99999, --eval-every 0, --games-per-pass 0, --exp-name a/b, --num-envs 99999999999999999999999,
--hidden-size 1000000, --num-envs 4000000, --cards-per-rank 3 999999999,
--bomb-warmup -1, --bomb-weight nan, --final-ent-coef -1, --muon nan, --no-hint-features"""


@pytest.mark.parametrize("flags", [flags.strip() for flags in IMPOSSIBLE.split(",")])
def test_an_impossible_flag_is_named_and_nothing_is_written(run, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_refusal(run(trainer, *flags.split()), flags.split()[0])
    assert not list(tmp_path.iterdir())


def test_a_preset_sets_defaults_and_a_given_flag_wins():
    args = parse_flags(trainer.Args, "--hidden-size 512 --preset mini --total-timesteps 1e10".split())
    assert (args.hidden_size, args.num_envs, args.cards_per_rank, args.num_updates) == (512, 256, (3, 2, 1), 1220703)


@pytest.mark.parametrize("preset", ["paper", "laptop", "mini"])
def test_a_preset_means_the_same_from_python(preset):
    typed = parse_flags(trainer.Args, ["--preset", preset, "--num-envs", "1024", "--no-card-features"])
    assert replace(trainer.Args(preset=preset, num_envs=1024, card_features=False), hand_size=typed.hand_size) == typed
    assert trainer.Args(preset, 7).hidden_size == {"paper": 512, "laptop": 128, "mini": 64}[preset]


def test_the_default_folder_differs_with_every_setting_and_with_nothing_else():
    def group(*flags):
        return describe(parse_flags(trainer.Args, list(flags))).group

    changes = dict(anneal_lr=["--no-anneal-lr"], dtype=["--dtype=bfloat16"], total_timesteps=["--total-timesteps=1e9"])
    changes |= dict(card_features=["--card-features"], mover_only=["--mover-only"])
    changes |= dict(hint_features=["--card-features", "--no-hint-features"])
    changes |= dict(init_from=["--preset=mini", f"--init-from={ROOT}/policies/ff_ent0.1/seed1"])
    for name in {field.name for field in fields(trainer.Args)} - set(NOT_SETTINGS) - set(changes):
        value = 0.1234567 if name in COEFS else {"num_players": 3, "cards_per_rank": 9}.get(name, 2)
        changes[name] = [flag(name), str(8 if name == "num_envs" else value)]
    assert len({group(), *(group(*flags) for flags in changes.values())}) == len(changes) + 1 > 20
    assert group(*"--seed 2 --track --eval-every 3 --save-minutes 1 --num-snapshots 2 --hand-size 5".split()) == group()


def test_the_sweep_files_command_line_parses():
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((ROOT / "examples" / "wandb_sweep.yaml").read_text())
    values = {name: {"value": x.get("value") or x["values"][-1]} for name, x in sweep["parameters"].items()}
    assert sweep["program"] == "ippo_lstm.py" and sweep["command"][-1] == "${args}"
    args = parse_flags(
        ippo_lstm.Args, create_sweep_command_args({"args": values | {"anneal_lr": {"value": False}}})["args"]
    )
    assert (args.track, args.anneal_lr, args.ent_coef, args.seed, args.hidden_size) == (True, False, 0.1, 4, 64)


@pytest.mark.parametrize("preset", ["paper", "laptop", "mini"])
def test_every_flag_parses_as_a_wandb_sweep_writes_it(preset):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    args = parse_flags(trainer.Args, ["--preset", preset, "--exp-name", "rank=[1]"])
    values = {name: {"value": x} for name, x in describe(args).args.items()}
    words = create_sweep_command_args({"args": values})["args"]
    assert f"--cards_per_rank={list(args.cards_per_rank)}" in words and parse_flags(trainer.Args, words) == args


SIZES = ["num_players", "num_colors", "hand_size", "max_info_tokens", "max_life_tokens", "num_envs", "num_steps"]
SIZES += ["update_epochs", "num_minibatches", "hidden_size", "games_per_pass"]
numbers = st.sampled_from([0, 1, 1e-9, 0.5, 3, 1e9, -1, 1e30, math.nan, math.inf])
coefficients = st.dictionaries(st.sampled_from(COEFS), numbers, max_size=2)
sizes = st.dictionaries(st.sampled_from(SIZES), st.integers(0, 7), min_size=1, max_size=4)
ranks = st.lists(st.integers(1, 4), min_size=1, max_size=6)


def command(changes, cards=(3, 2, 2, 1)):
    flags = [f"{flag(name)}={value}" for name, value in changes.items()]
    return [*TINY, "--total-timesteps", "112", *flags, "--cards-per-rank", *map(str, cards)]


def is_possible(changes, cards):
    """By the manual, and without asking the trainer."""
    sizes = dict(num_players=3, num_colors=2, hand_size=2, num_envs=8, num_steps=7, num_minibatches=2) | changes
    low = dict.fromkeys(SIZES, 1) | dict(num_players=2, clip_coef=1e-9, max_grad_norm=1e-9)
    high = dict(num_players=5, num_colors=6, gamma=1, gae_lambda=1)
    return (
        all(low.get(name, 0) <= x <= high.get(name, 1e9) for name, x in changes.items())
        and sizes["num_colors"] * sum(cards) > sizes["num_players"] * sizes["hand_size"]
        and sizes["num_envs"] % sizes["num_minibatches"] == 0
    )


def assert_trains_or_is_refused(run, folder, changes, cards=(3, 2, 2, 1)):
    outcome = run(trainer, *command(changes, cards), "--run-dir", folder / "run")
    if not is_possible(changes, cards):
        assert_refusal(outcome, "--")
        assert not (folder / "run").exists()
    elif outcome and max(changes.values(), default=0) == 1e9:
        assert_refusal(outcome, "not finite")
    else:
        assert outcome == 0 and (folder / "run/policy.safetensors").exists()
        assert metrics(folder / "run") and json.dumps(metrics(folder / "run"), allow_nan=False)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(changes=coefficients)
@example(changes=dict(ent_coef=0, gamma=1))
@pytest.mark.slow
def test_any_coefficients_train_or_are_refused(run, tmp_path_factory, changes):
    assert_trains_or_is_refused(run, tmp_path_factory.mktemp("flags"), changes)


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(changes=sizes, cards=ranks)
@example(changes=dict.fromkeys(SIZES, 1) | {"num_players": 2}, cards=[3])
def test_any_sizes_give_an_update_or_are_refused(changes, cards):
    try:
        args = parse_flags(trainer.Args, command(changes, cards))
    except UserError as refusal:
        assert not is_possible(changes, cards) and "--" in str(refusal)
        return
    assert is_possible(changes, cards)
    env = trainer.make_env(args)
    state = jax.eval_shape(partial(trainer.init_state, env, args))
    after, _ = trainer.update.eval_shape(env, args, state)
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(after)] == [(x.shape, x.dtype) for x in jax.tree.leaves(state)]


@pytest.mark.slow
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(changes=sizes, cards=ranks)
@example(changes=dict.fromkeys(SIZES, 1) | {"num_players": 2}, cards=[3])
def test_any_sizes_train_or_are_refused(run, tmp_path_factory, changes, cards):
    assert_trains_or_is_refused(run, tmp_path_factory.mktemp("flags"), changes, cards)


def test_the_lstms_laptop_preset_is_the_setting_whose_score_the_manual_gives():
    args = parse_flags(ippo_lstm.Args, ["--preset", "laptop"])
    scored, _ = json.loads((ROOT / "docs" / "results" / "laptop.json").read_text())["groups"]
    assert describe(args).settings == scored["settings"] and scored["sp"]["mean"] > 21.5
