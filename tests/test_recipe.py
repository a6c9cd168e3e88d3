"""The stages that train the shipped agents."""

import json
import shlex
from itertools import pairwise

import jax
import pytest

import ppo_cards
from hanabi_xp.checkpoint import read_meta
from hanabi_xp.training import parse_flags
from policies import train
from tests.helpers import assert_refusal, contents

SMALL = "--preset mini --hidden-size 8 --token-size 4 --num-envs 8 --num-steps 4 --num-games 4 --scale 1e-5".split()


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)


def policies_of(folder, stage):
    return json.loads((folder / f"results/agents/{stage}/results.json").read_text())["policies"]


def test_a_dry_run_lists_the_first_stage_with_the_users_flags(run, capsys, tmp_path):
    assert run(train, "--num-players", 3, "--scale", 2, "--seeds", 1, 2, "--hidden-size", 64, "--dry-run") == 0
    commands = [shlex.split(line) for line in capsys.readouterr().out.splitlines()]
    runs = [parse_flags(ppo_cards.Args, command[command.index("--total-timesteps") :]) for command in commands]
    assert [(x.seed, x.num_players, x.total_timesteps, x.hidden_size) for x in runs] == [
        (1, 3, 1e7, 64),
        (2, 3, 1e7, 64),
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("flags", "lives"), [("", 8), ("--max-life-tokens 1", 6)])
def test_five_players_begin_with_spare_lives(run, capsys, flags, lives):
    assert run(train, "--num-players", 5, "--seeds", 1, *flags.split(), "--dry-run") == 0
    command = shlex.split(capsys.readouterr().out)
    args = parse_flags(ppo_cards.Args, command[2:])
    assert (args.max_life_tokens, args.final_ent_coef, args.total_timesteps) == (lives, 0.05, 7e6)


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--scale 0", "above 0"), ("--total_timesteps=1e6", "give --scale"), ("--over muon=0,1", "--over does not fit")],
)
def test_a_flag_that_fits_only_one_stage_is_refused(run, flags, words):
    assert_refusal(run(train, *flags.split(), "--dry-run"), words)


@pytest.mark.slow
def test_each_seed_goes_on_from_its_own_last_stage_and_nothing_is_trained_twice(run, tmp_path):
    assert run(train, *SMALL, "--seeds", 1, 2) == 0
    stages = [policies_of(tmp_path, name) for name in ("2p-first", "2p-second", "2p")]
    for lineage in zip(*stages, strict=True):
        assert [(x["step"], x["args"]["ent_coef"]) for x in lineage] == [(32, 0.18), (192, 0.04), (192, 0.05)]
        for parent, child in pairwise(lineage):
            meta = read_meta(tmp_path / child["path"])
            assert meta["args"]["init_from"].format(seed=meta["parent_seed"]) + "/policy.safetensors" == parent["path"]
    before = contents(tmp_path / "runs")
    assert run(train, *SMALL, "--seeds", 1, 2) == 0
    assert contents(tmp_path / "runs") == before


@pytest.mark.slow
def test_four_players_end_with_a_fourth_stage_at_high_entropy(run, tmp_path):
    assert run(train, *SMALL, "--num-players", 4, "--hand-size", 2, "--seeds", 1) == 0
    stages = [policies_of(tmp_path, name)[0] for name in ("4p-first", "4p-second", "4p-third", "4p")]
    assert [x["args"]["ent_coef"] for x in stages] == [0.18, 0.04, 0.05, 0.18]
    assert stages[3]["args"]["init_from"].format(seed=1) + "/policy.safetensors" == stages[2]["path"]


@pytest.mark.slow
def test_five_players_end_with_the_games_own_lives(run, tmp_path):
    flags = [*SMALL, "--num-players", 5, "--hand-size", 2, "--seeds", 1]
    assert run(train, *flags) == 0
    (child,) = policies_of(tmp_path, "5p-second")
    start = read_meta(tmp_path / child["args"]["init_from"].format(seed=1))
    assert (child["args"]["max_life_tokens"], start["settings"]["spare_lives"]) == (2, 5)
    before = contents(tmp_path / "runs")
    assert run(train, *flags) == 0
    assert contents(tmp_path / "runs") == before
