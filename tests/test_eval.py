"""xp_eval from its command line: who sits where, what is loaded, what is refused and what is cached."""

import json
import os
import shutil
from itertools import permutations

import jax
import numpy as np
import pytest
import safetensors.numpy

import ippo_ff
import xp_eval
import xp_play
import xp_policy
from benchmarks.common import LEARNERS
from tests import punctual
from tests.helpers import DATA, ROOT, assert_refusal, metrics, read, rewrite, wandb_history, wandb_records
from xp_groups import make_groups, make_seatings, mixed_tables

SCRIPT = ["--script", punctual.__file__]


@pytest.fixture
def evaluate(run, tmp_path):
    """-> results.json, or the refusal."""

    def call(*flags, out="out"):
        outcome = run(xp_eval, "--num-games", 50, "--batch-size", 50, "--out", tmp_path / out, *flags)
        return outcome or json.loads((tmp_path / out / "results.json").read_text())

    return call


def means(results):
    return {tuple(seating["seats"]): seating["mean"] for seating in results["seatings"]}


def write_punctual(folder, seed, turn, logit=1.0):
    initial_carry, apply = punctual.make_policy(None, {})
    params, obs = {"turn": np.int32(turn), "logit": np.float32(logit)}, np.zeros((4, 2, 69), np.float32)
    probe = ippo_ff.probe(apply, params, initial_carry(2), obs, np.ones((4, 2, 11), bool))
    meta = dict(format=1, script="punctual", args={"seed": seed}, settings={}, game=punctual.GAME, step=1)
    ippo_ff.save(
        folder / "policy.safetensors",
        dict(params=params, probe=probe),
        meta | dict(finished=True, source="", source_hash=""),
    )
    return folder


def test_the_120_seatings_of_five_players_score_as_known_beforehand(evaluate, tmp_path):
    turns = [1, 2, 3, 4, 0]
    runs = [write_punctual(tmp_path / f"run{9 - seed}", seed, turn) for seed, turn in enumerate(turns)]
    results = evaluate(*runs, *SCRIPT)
    expected = {
        seats: any(turns[policy] == seat for seat, policy in enumerate(seats)) for seats in permutations(range(5))
    }
    assert means(results) == expected | {(policy,) * 5: 1 for policy in range(5)}
    (group,) = results["groups"]
    assert (group["sp"]["mean"], group["sp"]["n"], group["xp"]["n"], group["xp"]["ci95"]) == (1, 5, 120, None)
    share = 1 - 44 / 120  # There are 44 derangements.
    np.testing.assert_allclose(
        [group["xp"][k] for k in ("mean", "perfect", "std")], [share, share, (share * (1 - share)) ** 0.5]
    )


@pytest.mark.parametrize(
    ("logit", "flags", "chance"), [(0, [], 1 / 9), (0.01, [], 1), (np.log(8), ["--sample"], 1 / 2)]
)
def test_ties_are_uniform_and_sampling_follows_the_policy(evaluate, tmp_path, logit, flags, chance):
    """The first player has nine legal moves."""
    (seating,) = evaluate(write_punctual(tmp_path / "run", 0, 0, logit), *SCRIPT, "--num-games", 3000, *flags)[
        "seatings"
    ]
    sem = (chance * (1 - chance) / 3000) ** 0.5
    assert abs(seating["mean"] - chance) <= 3.5 * sem and seating["sem"] == pytest.approx(sem, rel=0.1)


def test_a_score_depends_on_neither_the_batch_size_nor_the_company(evaluate, trained):
    alone = evaluate(trained("ff"), "--num-games", 99, out="alone")
    together = evaluate(trained("lstm"), trained("ff"), "--num-games", 99, "--batch-size", 33)
    assert together["seatings"][1] == alone["seatings"][0] | {"seats": [1, 1, 1]}
    assert means(evaluate(trained("ff"), "--num-games", 99, "--seed", 1)) != means(alone)


def test_four_architectures_and_a_partner_share_tables(evaluate, trained):
    results = evaluate(*map(trained, LEARNERS), ROOT / "examples" / "rule_bot.py", "--mixed")
    assert set(means(results)) == set(permutations(range(5), 3)) | {(index,) * 3 for index in range(5)}
    assert [group["xp"] for group in results["groups"]] == [None] * 5
    assert [policy["args"].get("critic") for policy in results["policies"]] == [None, None, "local", "central", None]
    assert results["policies"][3]["name"] == "mappo_pp_lstm ent_coef=0.05 critic=central seed=1"


def test_the_trainers_greedy_score_is_the_evaluators_on_the_same_deals(trained, learner_of):
    it = learner_of("lstm")
    policy = xp_policy.Loader(it.env).load(*xp_policy.find_entries([trained("lstm")]))
    table, _ = xp_play.deal(it.env, np.uint32(0), np.arange(50), np.ones(50, bool), True)
    games = it.trainer.Games(table.state, np.stack(table.obs, 1))
    expected = xp_play.play(it.env, [policy] * 3, xp_play.Rules(50))["mean"]
    assert it.trainer.greedy_return(it.env, it.args, policy.params, games) == pytest.approx(expected) and expected > 0
    assert metrics(trained("lstm"))[-1]["charts/greedy_return"] > 0


def test_format_1_policies_load_and_play(evaluate):
    results = evaluate(DATA / "format1")
    assert len(results["groups"]) == 4 and all(mean > 0 for mean in means(results).values())


def test_more_seeds_and_coefficients_compile_nothing_new(evaluate, trained, caplog):
    def compilations(*runs):
        caplog.clear()
        with jax.log_compiles():
            evaluate(*runs, "--mixed", out=str(len(runs)))
        return sum("Finished XLA compilation" in message for message in caplog.messages)

    runs = [trained("ff"), trained("ff", "--seed", "2", "--num-snapshots", "4"), trained("ff", "--ent-coef", "0.2")]
    evaluate(runs[0])
    assert 0 < compilations(*runs) == compilations(runs[0])


def test_only_missing_seatings_are_played(evaluate, tmp_path, monkeypatch):
    calls, real = [], xp_play.play

    def play(*inputs):
        calls.append(inputs)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*inputs)

    monkeypatch.setattr(xp_play, "play", play)
    runs = [write_punctual(tmp_path / str(seed), seed, seed) for seed in range(4)]
    assert evaluate(*runs[:3], *SCRIPT) == 130
    with open(tmp_path / "out" / "cache.jsonl", "a") as cache:
        cache.write('\n{"cut sho')
    (partner := tmp_path / "partner.py").write_text(PARTNER.format("carry, legal * 1.0"))
    for flags, new in [
        (runs[:3], 1),
        (runs[::-1], 1),
        ([*runs, partner], 1),
        ([*runs, partner], 1),
        ([runs[0], "--sample"], 1),
    ]:
        before = len(calls)
        evaluate(*flags, *SCRIPT)
        assert len(calls) - before == new


def test_repeated_weights_count_once_and_unfinished_runs_are_marked(evaluate, trained, tmp_path, capsys):
    other = shutil.copytree(trained("ff", "--seed", "2", "--num-snapshots", "4"), tmp_path / "other")
    rewrite(other / "policy.safetensors", finished=False)
    results = evaluate(
        trained("ff"), shutil.copytree(trained("ff"), tmp_path / "copy"), other, "--snapshots", "--track"
    )
    assert [group["policies"] for group in results["groups"]] == [[0, 1], [2], [3], [4], [5]]
    assert [policy["step"] for policy in results["policies"]] == [11200, 11200, 2800, 5600, 8400, 11200]
    printed = capsys.readouterr()
    assert "(unfinished)" in printed.out and "counts once" in printed.err
    (row,) = wandb_history(*wandb_records(tmp_path / "out"))
    assert (row["table1._type"], row["steps._type"]) == ("table-file", "image-file")


def test_a_run_may_save_again_while_it_is_evaluated(trained, learner_of, tmp_path):
    rewrite(path := shutil.copy(trained("ff") / "policy.safetensors", tmp_path), finished=False)
    (entry,), weights = xp_policy.find_entries([tmp_path]), read(path)[0]["params/actor/kernel"]
    shutil.copy(trained("ff", "--ent-coef", "0.2") / "policy.safetensors", path)
    policy = xp_policy.Loader(learner_of("ff").env).load(entry)
    np.testing.assert_array_equal(policy.params["actor"]["kernel"], weights)


def test_a_hacked_copy_needs_its_script_and_an_edited_one_is_refused(evaluate, trained, tmp_path):
    source, path = (ROOT / "ippo_ff.py").read_text(), shutil.copy(trained("ff") / "policy.safetensors", tmp_path)
    tripwire = f"\nPath({str(tmp_path / 'ran')!r}).touch()\n"
    rewrite(path, script="mine", source=source + tripwire)
    assert_refusal(evaluate(path), "mine.py was not found", "--script", "--trust-source")
    for old, new in [("nn.relu", "nn.tanh"), ('"dense1"', '"dense1", "dense2"')]:
        (tmp_path / "mine.py").write_text(source.replace(old, new))
        assert_refusal(evaluate(path, "--script", tmp_path / "mine.py"), "mine.py", "edited since training")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()

    expected = means(evaluate(trained("ff"), out="stock"))
    assert means(evaluate(path, "--trust-source")) == expected and (tmp_path / "ran").exists()
    (tmp_path / "mine.py").write_text(source + "# only a comment\n")
    assert means(evaluate(path, "--script", tmp_path / "mine.py")) == expected


@pytest.mark.parametrize(("error", "loads"), [(1e-5, True), (3e-3, False)])
def test_the_probe_allows_for_rounding_and_no_more(trained, learner_of, error, loads):
    (entry,) = xp_policy.find_entries([trained("lstm")])
    policy, probe = (
        xp_policy.Loader(learner_of("lstm").env).load(entry),
        xp_policy.read_checkpoint(entry.path)[1]["probe"],
    )
    assert xp_policy.reproduces(policy, policy.params, probe | {"log_probs": probe["log_probs"] + error}) == loads


PARTNER = "def make_policy(env, args):\n    return lambda size: (), lambda params, carry, obs, legal: ({})\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (PARTNER.format("carry, obs"), "shape"),
        (PARTNER.format("carry, obs[:, :1] * legal * float('nan')"), "NaN"),
        (PARTNER.format("obs, legal"), "carry changes"),
        ("x = 1", "no make_policy"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_faulty_partner_is_named(evaluate, trained, tmp_path, source, words):
    (tmp_path / "faulty.py").write_text(source)
    assert_refusal(evaluate(trained("ff"), tmp_path / "faulty.py"), "faulty.py", words)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 9), "cut short"),
        (lambda path: path.write_text("hello"), "no safetensors file"),
        (lambda path: safetensors.numpy.save_file({"x": np.zeros(1)}, path), "not from one of the trainers"),
        (lambda path: rewrite(path, format=2), "newer"),
        (lambda path: shutil.copy(path.with_name("resume.safetensors"), path), "not a policy"),
        (lambda path: path.unlink(), "holds no runs"),
        (lambda path: shutil.rmtree(path.parent), "does not exist"),
        (lambda path: rewrite(path, game=read(path)[1]["game"] | {"hand_size": 3}), "hand_size 2 and 3"),
    ],
)
def test_a_bad_file_is_refused_before_the_game_is_built(evaluate, trained, tmp_path, monkeypatch, damage, words):
    monkeypatch.delattr(xp_eval, "make_env")
    damage(shutil.copytree(trained("lstm"), tmp_path / "bad") / "policy.safetensors")
    assert_refusal(evaluate(trained("ff"), tmp_path / "bad"), tmp_path / "bad", words)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", ["--num-games 0", "--seed -1", "--num-players 4", "--script none.py", "--snapshots"])
def test_a_bad_flag_is_named(evaluate, trained, flags):
    assert_refusal(evaluate(trained("ff"), *flags.split()), flags.split()[0])


@pytest.mark.parametrize(("players", "seeds", "count"), [(2, 4, 12), (3, 4, 24), (4, 4, 24), (5, 5, 120)])
def test_the_seatings_are_the_papers(tmp_path, players, seeds, count):
    metas = [dict(script="a", settings={"ent_coef": x}, args={"seed": seed}) for x in (1, 2) for seed in range(seeds)]
    groups = make_groups([xp_policy.Entry(tmp_path, meta) for meta in metas])
    assert [group["name"] for group in groups] == ["a ent_coef=1", "a ent_coef=2"]
    assert len(make_seatings(groups, players, 0)) == 2 * (seeds + count) + (2 * seeds**2 if players == 2 else 0)


@pytest.mark.parametrize(("pool", "limit", "count"), [(40, 100, 100), (6, 500, 500), (5, 999, 119), (2, 99, 32)])
def test_mixed_tables_are_sampled_past_the_limit(pool, limit, count):
    tables = mixed_tables(range(pool), 5, {(0, 1, 2, 3, 4)}, limit)
    assert len(set(tables)) == len(tables) == count and (0, 1, 2, 3, 4) not in tables


def test_the_rule_bot_averages_15(evaluate):
    results = evaluate(ROOT / "examples" / "rule_bot.py", "--num-games", 1000, "--batch-size", 250)
    assert results["game"]["num_players"] == 2 and results["groups"][0]["sp"]["mean"] >= 15
