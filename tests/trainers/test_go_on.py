"""Starting from a saved policy, and training a finished run on."""

import shutil

import numpy as np
import pytest

import ippo_ff
import ippo_lstm
import mappo_pp_lstm
from hanabi_xp.training import parse_flags
from hanabi_xp.training.identity import describe
from hanabi_xp.training.tensors import save
from tests.helpers import BATCH, ROOT, TINY, assert_refusal, contents, metrics, read, rewrite


def weights(path):
    return {name: x for name, x in read(path)[0].items() if name.startswith("params/")}


def test_a_run_starts_from_its_parents_weights_and_resumes_from_its_own(run, trained, tmp_path):
    flags = [*TINY, "--init-from", trained("ff"), "--learning-rate", 0, "--run-dir", tmp_path, "--total-timesteps"]
    assert run(ippo_ff, *flags, BATCH) == 0
    np.testing.assert_equal(weights(tmp_path / "policy.safetensors"), weights(trained("ff") / "policy.safetensors"))
    tensors, meta = read(tmp_path / "resume.safetensors")
    save(tmp_path / "resume.safetensors", tensors | {"params/critic/bias": np.float32([7])}, meta)
    assert run(ippo_ff, *flags, 2 * BATCH) == 0 and weights(tmp_path / "policy.safetensors")["params/critic/bias"] == 7


def test_seeds_that_start_from_their_own_earlier_seeds_are_one_group():
    def group(seed, parent):
        flags = "--preset", "laptop", "--seed", str(seed), "--init-from", f"{ROOT}/policies/laptop/{parent}.safetensors"
        return describe(parse_flags(ippo_ff.Args, list(flags))).group

    own = {group(seed, "ent0.25_seed{seed}") for seed in (5, 6, 7, 8)} | {group(1, "ent0.25_seed5")}
    fresh = describe(parse_flags(ippo_ff.Args, ["--preset", "laptop", "--bomb-warmup", "0"])).group
    assert len(own) == 1 and len(own | {group(5, "ent0.035_seed5"), fresh}) == 3


def test_the_warm_up_starts_again_only_when_asked_for():
    def warm_up(*flags):
        return parse_flags(ippo_ff.Args, ["--preset", "laptop", *flags]).bomb_warmup

    assert (warm_up(), warm_up("--init-from", "x"), warm_up("--init_from=x", "--bomb-warmup", "9")) == (2.4e6, 0, 9)
    assert ippo_lstm.Args("laptop", init_from="x").bomb_warmup == 0 < warm_up("--init_from=None")


@pytest.mark.parametrize(
    ("script", "flags", "file", "words"),
    [
        (ippo_ff, "--hidden-size 16 --card-features", "", ["--hidden-size 12 (now 16)", "--card-features False"]),
        (ippo_ff, "--max-life-tokens 4", "", ["--max-life-tokens 5 (now 4)"]),
        (mappo_pp_lstm, "", "", ["does not fit mappo_pp_lstm.py", "--init-from"]),
        (ippo_ff, "", "resume.safetensors", ["resume.safetensors", "needs a policy"]),
        (ippo_ff, "", "metrics.jsonl", ["metrics.jsonl", "--init-from"]),
        (ippo_ff, "", "nowhere", ["nowhere is missing", "--init-from"]),
    ],
)
def test_a_parent_that_does_not_fit_is_refused_by_name(run, trained, tmp_path, script, flags, file, words):
    outcome = run(script, *TINY, *flags.split(), "--init-from", trained("ff") / file, "--run-dir", tmp_path / "run")
    assert_refusal(outcome, *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_parent_of_another_shape_is_refused_by_the_trainers_own_flag(run, trained, tmp_path):
    outcome = run(mappo_pp_lstm, *TINY, "--init-from", trained("local"), "--run-dir", tmp_path / "run")
    assert_refusal(outcome, "--critic local (now central)")


def test_with_a_constant_learning_rate_a_raised_run_is_one_long_run(run, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    flags = *TINY, "--no-anneal-lr", "--total-timesteps"
    assert run(ippo_ff, *flags, 4 * BATCH) == 0
    (short,) = tmp_path.glob("runs/*/seed1")
    before = weights(short / "policy.safetensors")
    assert run(ippo_ff, *flags, 9 * BATCH) == 0 and f"--run-dir {short.relative_to(tmp_path)}" in capfd.readouterr().err
    (long,) = set(tmp_path.glob("runs/*/seed1")) - {short}
    assert run(ippo_ff, *flags, 9 * BATCH, "--run-dir", short) == 0 and len(metrics(short)) == 9
    (ours, meta), (theirs, expected) = (read(folder / "resume.safetensors") for folder in (short, long))
    np.testing.assert_equal(ours, theirs)
    assert meta["settings"] == expected["settings"] and read(short / "policy.safetensors")[1]["finished"]
    np.testing.assert_equal(weights(short / f"snapshots/{4 * BATCH}.safetensors"), before)
    before = contents(short)
    assert_refusal(run(ippo_ff, *flags, 4 * BATCH, "--run-dir", short), "--total-timesteps")
    assert run(ippo_ff, *flags, 9 * BATCH + 1, "--run-dir", short) == 0 and contents(short) == before


def test_a_raised_run_joins_the_longer_schedule_and_is_a_group_of_its_own(run, trained, tmp_path):
    shutil.copytree(trained("ff"), tmp_path, dirs_exist_ok=True)
    assert run(ippo_ff, *TINY, "--total-timesteps", 202 * BATCH, "--run-dir", tmp_path) == 0
    assert [row["charts/learning_rate"] for row in metrics(tmp_path)[200:]] == pytest.approx([6e-3 / 202, 3e-3 / 202])
    assert read(tmp_path / "policy.safetensors")[1]["settings"]["raised_at"] == [200 * BATCH]


def test_explained_variance_rises_as_the_critic_learns(trained):
    explained = [row["losses/explained_variance"] for row in metrics(trained("ff"))]
    assert np.mean(explained[:5]) < np.mean(explained[-50:]) and max(explained) <= 1


def test_runs_that_differ_in_an_ignored_setting_are_one_group(evaluate, tmp_path, capfd):
    for seed in (1, 2):
        path = (
            shutil.copytree(ROOT / "policies" / "ff_ent0.1" / f"seed{seed}", tmp_path / f"runs/{seed}")
            / "policy.safetensors"
        )
        rewrite(path, settings=read(path)[1]["settings"] | {"pool_seed": seed}, parent_seed=5)
    assert [group["xp"] for group in evaluate(tmp_path / "runs")["groups"]] == [None, None]
    results = evaluate(tmp_path / "runs", "--ignore-setting", "pool-seed")
    assert [group["xp"]["n"] for group in results["groups"]] == [
        2
    ] and "began from one policy" in capfd.readouterr().err
    assert results["policies"][1]["name"] == "ippo_ff pool_seed=2 seed=2"
    assert_refusal(evaluate(tmp_path / "runs", "--ignore-setting", "poolseed"), "poolseed", "did you mean pool_seed")
