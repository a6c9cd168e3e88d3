"""xp_eval from its command line: who sits where, what is loaded, what is refused and what is cached."""

import json
import os
import shutil
import sys
from collections import Counter
from itertools import permutations
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import hanabi_xp
import xp_eval
from hanabi_xp.evaluation import play as xp_play
from hanabi_xp.evaluation import policy as xp_policy
from hanabi_xp.evaluation import roster
from hanabi_xp.evaluation.groups import make_groups
from hanabi_xp.evaluation.loader import Loader, reproduces
from hanabi_xp.evaluation.sampling import balanced_sample, mixed_tables
from hanabi_xp.game import make_env
from hanabi_xp.training.greedy import fixed_decks, greedy_return
from hanabi_xp.training.tensors import probe, save
from tests.evaluation import punctual
from tests.helpers import (
    DATA,
    LEARNERS,
    ROOT,
    assert_refusal,
    edited,
    imported,
    metrics,
    read,
    rewrite,
    slow,
    wandb_history,
    wandb_items,
    wandb_records,
)

SCRIPT = ["--script", punctual.__file__]


def means(results):
    return {tuple(seating["seats"]): seating["mean"] for seating in results["seatings"]}


def write_punctual(folder, seed, turn, logit=1.0):
    initial_carry, apply = punctual.make_policy(None, {})
    params = {"turn": np.int32(turn), "logit": np.float32(logit)}
    obs = np.zeros((4, 2, 69), np.float32)
    answers = probe(apply, params, initial_carry(2), obs, np.ones((4, 2, 11), bool))
    meta = dict(format=1, script="punctual", args={"seed": seed}, settings={}, game=punctual.GAME, step=1)
    save(
        folder / "policy.safetensors",
        dict(params=params, probe=answers),
        meta | dict(finished=True, source=Path(punctual.__file__).read_text(), source_hash=""),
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


def test_the_score_in_training_and_an_agent_break_ties_as_the_evaluator_does(tmp_path):
    env = make_env(punctual.GAME)
    tied = {"turn": np.int32(0), "logit": np.float32(0)}
    logged = greedy_return(env, punctual.make_policy(env, {}), tied, fixed_decks(env, 900))
    assert logged == pytest.approx(1 / 9, abs=0.035)

    (tmp_path / "tied.py").write_text(PARTNER.format("carry, legal * 1.0"))
    agent = hanabi_xp.load_agent(tmp_path / "tied.py", "jaxmarl")
    obs, _ = agent.env.reset(jax.random.PRNGKey(0))
    moves = Counter(agent.act(obs["agent_0"], [5, 7, 9]) for _ in range(300))
    assert moves.keys() == {5, 7, 9} and min(moves.values()) > 70


@pytest.mark.parametrize(
    ("rule", "tables"),
    [
        (
            "[(a, b, a, b, a) for a, b in permutations(seeds, 2)]",
            [(a, b, a, b, a) for a, b in permutations(range(8), 2)],
        ),
        ("[(0, 0, b, 0, 0) for b in seeds[1:]]", [(0, 0, b, 0, 0) for b in range(1, 8)]),
    ],
    ids=["two seeds alternate", "one seed meets all"],
)
def test_a_copy_with_another_rule_for_seatings_scores_by_that_rule(run, tmp_path, rule, tables):
    turns = [99, 1, 2, 3, 4, 0, 1, 2]
    runs = [write_punctual(tmp_path / str(seed), seed, turn, 1 + seed) for seed, turn in enumerate(turns)]
    copy = edited("xp_eval", tmp_path / "my_eval.py", ("list(permutations(seeds, players))", rule))
    assert run(imported(copy), *runs, *SCRIPT, "--num-games", 50, "--out", tmp_path / "out") == 0
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert set(means(results)) == {*tables, *((seed,) * 5 for seed in range(8))}
    xp = results["groups"][0]["xp"]
    expected = np.mean([any(turns[policy] == seat for seat, policy in enumerate(seats)) for seats in tables])
    assert (xp["mean"], xp["n"]) == (pytest.approx(expected), len(tables)) and "sampled_from" not in xp
    assert xp["ci95"][0] < expected < xp["ci95"][1] if len(tables) > 8 else xp["ci95"] is None


def test_a_score_depends_on_neither_the_batch_size_nor_the_company(evaluate, trained):
    alone = evaluate(trained("ff"), "--num-games", 99, out="alone")
    together = evaluate(trained("lstm"), trained("ff"), "--num-games", 99, "--batch-size", 33)
    assert together["seatings"][1] == alone["seatings"][0] | {"seats": [1, 1, 1]}
    assert means(evaluate(trained("ff"), "--num-games", 99, "--seed", 1)) != means(alone)


@pytest.mark.slow
def test_four_architectures_and_a_partner_share_tables(evaluate, trained):
    results = evaluate(*map(trained, LEARNERS), ROOT / "examples" / "rule_bot.py", "--mixed")
    assert set(means(results)) == set(permutations(range(5), 3)) | {(index,) * 3 for index in range(5)}
    assert [group["xp"] for group in results["groups"]] == [None] * 5
    assert [policy["args"].get("critic") for policy in results["policies"]] == [None, None, "local", "central", None]
    assert results["policies"][3]["name"] == f"{trained('central').name} mappo_pp_lstm seed=1"


def test_the_trainers_greedy_score_is_the_evaluators_on_the_same_deals(trained, learner_of):
    it = learner_of("lstm")
    policy = Loader(it.env).load(*xp_policy.find_entries([trained("lstm")]))
    table, _ = xp_play.deal(it.env, np.uint32(0), np.arange(50), np.ones(50, bool), True)
    decks = np.concatenate([np.reshape(table.state.player_hands, (50, 6, 2, 4)), table.state.deck[:, 6:]], 1)
    expected = xp_play.play(it.env, [policy] * 3, xp_play.Rules(50))["mean"]
    logged = greedy_return(it.env, (policy.initial_carry, policy.apply), policy.params, decks)
    assert logged == pytest.approx(expected) and expected > 0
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
    calls = []
    real = xp_play.play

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


def test_a_policy_plays_at_the_highest_precision_whatever_the_default():
    policy = hanabi_xp.load_policy(ROOT / "policies" / "ff_ent0.1" / "seed1")
    inputs = np.zeros((3, policy.env.obs_size), np.float32), np.ones((3, policy.env.num_moves), bool)
    with jax.default_matmul_precision("tensorfloat32"):
        program = policy.apply.lower(policy.params, policy.initial_carry(3), *inputs).as_text()
    assert program.count("precision = [HIGHEST, HIGHEST]") == program.count("dot_general") > 0


def test_repeated_weights_count_once_and_unfinished_runs_are_marked(evaluate, trained, tmp_path, capsys):
    other = shutil.copytree(trained("ff", "--seed", "2", "--num-snapshots", "4"), tmp_path / "other")
    rewrite(other / "policy.safetensors", finished=False)
    results = evaluate(
        trained("ff"), shutil.copytree(trained("ff"), tmp_path / "copy"), other, "--snapshots", "--track", figures=True
    )
    assert [group["policies"] for group in results["groups"]] == [[0, 1], [2], [3], [4], [5]]
    assert [policy["step"] for policy in results["policies"]] == [11200, 11200, 2800, 5600, 8400, 11200]
    printed = capsys.readouterr()
    assert "(unfinished)" in printed.out and "counts once" in printed.err
    (row,) = wandb_history(*wandb_records(tmp_path / "out"))
    assert (row["table1._type"], row["steps._type"]) == ("table-file", "image-file")
    (records,) = wandb_records(tmp_path / "out")
    (started,) = (record.run for record in records if record.HasField("run"))
    group = results["groups"][0]
    assert (
        group["name"] in started.display_name and wandb_items(started.config.update)["policies"] == results["policies"]
    )
    summary = wandb_items(item for record in records for item in record.summary.update)
    assert summary["sp"] == summary[f"{group['name']}/sp"] == group["sp"]["mean"] and "xp" not in summary


def test_a_run_may_save_again_while_it_is_evaluated(trained, learner_of, tmp_path):
    rewrite(path := shutil.copy(trained("ff") / "policy.safetensors", tmp_path), finished=False)
    (entry,) = xp_policy.find_entries([tmp_path])
    weights = read(path)[0]["params/actor/kernel"]
    shutil.copy(trained("ff", "--ent-coef", "0.2") / "policy.safetensors", path)
    policy = Loader(learner_of("ff").env).load(entry)
    np.testing.assert_array_equal(policy.params["actor"]["kernel"], weights)


@pytest.mark.parametrize(("error", "loads"), [(1e-5, True), (3e-3, False)])
def test_the_probe_allows_for_rounding_and_no_more(trained, learner_of, error, loads):
    (entry,) = xp_policy.find_entries([trained("lstm")])
    policy = Loader(learner_of("lstm").env).load(entry)
    probe = xp_policy.read_checkpoint(entry.path)[1]["probe"]
    assert reproduces(policy, policy.params, probe | {"log_probs": probe["log_probs"] + error}) == loads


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
    monkeypatch.delattr(roster, "make_env")
    damage(shutil.copytree(trained("lstm"), tmp_path / "bad") / "policy.safetensors")
    assert_refusal(evaluate(trained("ff"), tmp_path / "bad"), tmp_path / "bad", words)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--num-games 0",
        "--seed -1",
        "--num-players 4",
        "--script none.py",
        "--snapshots",
        "--max-seatings 0",
        "--max-mixed 0",
    ],
)
def test_a_bad_flag_is_named(evaluate, trained, flags):
    assert_refusal(evaluate(trained("ff"), *flags.split()), flags.split()[0])


@pytest.mark.parametrize(("players", "seeds", "count"), [(2, 4, 12), (3, 4, 24), (4, 4, 24), (5, 5, 120)])
def test_the_seatings_are_the_papers(tmp_path, players, seeds, count):
    metas = [dict(script="a", settings={"ent_coef": x}, args={"seed": seed}) for x in (1, 2) for seed in range(seeds)]
    groups = make_groups([xp_policy.Entry(tmp_path, meta) for meta in metas])
    assert [group["name"] for group in groups] == ["a ent_coef=1", "a ent_coef=2"]
    found = roster.Roster(None, metas, {"num_players": players}, groups, [])
    assert len(xp_eval.make_seatings(xp_eval.Args(()), found)) == 2 * (seeds + count) + (
        2 * seeds**2 if players == 2 else 0
    )


@pytest.mark.parametrize(("pool", "limit", "count"), [(40, 100, 100), (6, 500, 500), (5, 999, 119), (2, 99, 32)])
def test_mixed_tables_are_sampled_past_the_limit(pool, limit, count):
    tables = mixed_tables(range(pool), 5, {(0, 1, 2, 3, 4)}, limit)
    assert len(set(tables)) == len(tables) == count and (0, 1, 2, 3, 4) not in tables


@pytest.mark.slow
def test_the_rule_bot_averages_15(evaluate):
    results = evaluate(ROOT / "examples" / "rule_bot.py", "--num-games", 1000, "--batch-size", 250)
    assert results["game"]["num_players"] == 2 and results["groups"][0]["sp"]["mean"] >= 15


def test_links_to_runs_are_followed_and_what_is_left_out_is_named(evaluate, tmp_path, capsys):
    (root := tmp_path / "runs").mkdir()
    for seed in range(4):
        write_punctual((root if seed < 2 else tmp_path) / f"seed{seed}", seed, seed)
    links = dict(seed2=tmp_path / "seed2", seed3=tmp_path / "seed3", again=root / "seed0", up=tmp_path, gone="nowhere")
    for name, target in links.items():
        (root / name).symlink_to(target)
    write_punctual(tmp_path / "outside", 4, 4)
    write_punctual(root / ".ipynb_checkpoints", 6, 1)
    (root / "._loose.safetensors").write_bytes(b"of a Mac")
    write_punctual(root / "begun", 5, 0).joinpath("policy.safetensors").rename(root / "loose.safetensors")
    (root / "begun" / "metrics.jsonl").touch()
    paths = [policy["path"] for policy in evaluate(root, *SCRIPT)["policies"]]
    assert paths == [str(root / f"seed{seed}" / "policy.safetensors") for seed in range(4)]
    left_out = [line.split()[1] for line in capsys.readouterr().err.splitlines() if "is left out" in line]
    assert left_out == [str(root / name) for name in ("begun", "gone", "loose.safetensors")]


def test_an_unreadable_run_is_refused(evaluate, tmp_path, monkeypatch):
    """Root can read any folder, so the system's refusal is put in by hand."""
    (root := tmp_path / "runs").mkdir()
    locked = [write_punctual(root / str(seed), seed, seed) for seed in range(2)][1]
    scandir = os.scandir

    def guarded(path):
        if str(path) == str(locked):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert_refusal(evaluate(root, *SCRIPT), locked, "Permission denied")


@pytest.mark.parametrize(
    ("name", "head", "value"),
    [
        ("top", "import top", "top.X"),
        ("lazy", "", "__import__('lazy').X"),
        ("kit.deep", "from kit import deep", "deep.X"),
        ("lib.far", "import sys\nsys.path.insert(0, __file__[:-6] + 'lib')\nimport far", "far.X"),
    ],
)
def test_a_partner_never_gets_anothers_neighbour(tmp_path, monkeypatch, name, head, value):
    monkeypatch.setattr(sys, "path", list(sys.path))
    policies = []
    for x in (1.0, 2.0):
        helper = tmp_path / str(x) / (name.replace(".", "/") + ".py")
        helper.parent.mkdir(parents=True)
        helper.write_text(f"X = {x}\n")
        (tmp_path / str(x) / "bot.py").write_text(f"{head}\n" + PARTNER.format(f"carry, legal * {value}"))
        policies.append(hanabi_xp.load_policy(tmp_path / str(x) / "bot.py"))
    inputs = np.zeros((1, 658), np.float32), np.ones((1, 21), bool)
    assert [policy.apply({}, (), *inputs)[1].max() for policy in policies] == [1, 2]


def test_a_helper_in_an_added_folder_is_never_taken_for_a_module_of_the_caller(evaluate, tmp_path):
    (tmp_path / "lib").mkdir()
    head = "import sys\nsys.path.insert(0, __file__[:-6] + 'lib')\nimport filelock\n"
    (tmp_path / "lib" / "filelock.py").write_text("")
    (tmp_path / "bot.py").write_text(head + PARTNER.format("carry, legal * 1.0"))
    assert_refusal(evaluate(tmp_path / "bot.py"), "imports filelock", "rename")


def test_a_library_beside_a_partner_is_neither_read_nor_run(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "kit_lib").mkdir()
    (tmp_path / "kit_lib" / "__init__.py").write_text("def notebook():\n    import kit_lib.old\n")
    (tmp_path / "kit_lib" / "old.py").write_text("print 'no Python 3'\n")
    (tmp_path / "kit_lib-1.dist-info").mkdir()
    (tmp_path / "kit_lib-1.dist-info" / "RECORD").write_text("kit_lib/__init__.py,,\nkit_lib/old.py,,\n")
    (tmp_path / "bot.py").write_text("import kit_lib\n" + PARTNER.format("carry, legal * 1.0"))
    assert len(evaluate(write_punctual(tmp_path / "run", 0, 0), tmp_path / "bot.py", *SCRIPT)["policies"]) == 2


def test_a_trainer_in_another_clone_uses_the_package_that_is_running(evaluate, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(ROOT / "hanabi_xp", tmp_path / "clone" / "hanabi_xp")
    (tmp_path / "clone" / "hanabi_xp" / "__init__.py").write_text("# another version\n")
    script = tmp_path / "clone" / "ippo_ff.py"
    script.write_text((ROOT / "ippo_ff.py").read_text() + "import hanabi_xp\n")
    assert evaluate(trained("ff"), "--script", script)["seatings"] == evaluate(trained("ff"), out="stock")["seatings"]


@pytest.mark.parametrize(("seeds", "players", "limit", "count"), [(12, 5, 130, 120), (4, 2, 11, 8), (40, 5, 400, 400)])
def test_a_sample_of_seatings_is_balanced_and_seeded(seeds, players, limit, count):
    tables = balanced_sample(range(seeds), players, limit, 0)
    assert len(set(tables)) == len(tables) == count and all(len(set(seats)) == players for seats in tables)
    assert all(Counter(seat) == dict.fromkeys(range(seeds), count // seeds) for seat in zip(*tables, strict=True))
    assert tables == balanced_sample(range(seeds), players, limit, 0)
    assert any(tables != balanced_sample(range(seeds), players, limit, seed) for seed in range(1, 4))


def test_the_count_comes_first_and_a_sample_says_that_it_is_one(evaluate, tmp_path, capsys):
    runs = [write_punctual(tmp_path / str(seed), seed, seed % 5, 1 + seed) for seed in range(20)]
    assert_refusal(evaluate(*runs, *SCRIPT), "1,860,480 seatings", "--max-seatings")
    assert_refusal(evaluate(*runs, *SCRIPT, "--max-seatings", 19), "at least 20")
    (group,) = evaluate(*runs, *SCRIPT, "--max-seatings", 60)["groups"]
    printed = capsys.readouterr()
    assert printed.err.startswith("Playing 80 seatings") and "a sample of 60 of 1,860,480" in printed.out
    assert (group["xp"]["n"], group["xp"]["sampled_from"]) == (60, 1860480)
    assert group["xp"]["ci95"][0] < 0.67 < group["xp"]["ci95"][1]  # about 1 - (4/5)^5


def test_a_huge_batch_is_played_in_pieces():
    assert {len(games) for games in xp_play.batches(10**7, 10**7)} == {20_000}


def test_the_readmes_agents_show_the_gap_at_low_entropy_alone(evaluate):
    low, high = evaluate(*sorted(ROOT.glob("policies/ff_*")), "--within-groups", "--num-games", 200)["groups"]
    assert low["sp"]["mean"] > 6.5 and low["gap"]["mean"] > 0.6 and high["gap"]["mean"] < 0.3


@pytest.mark.slow
def test_the_laptop_presets_agents_show_the_gap_at_low_entropy_alone(evaluate):
    low, high = evaluate(ROOT / "policies" / "laptop", "--within-groups")["groups"]
    assert low["sp"]["mean"] > 17 and low["xp"]["mean"] < 10 and high["xp"]["mean"] > 20


@pytest.mark.slow
def test_the_card_agents_show_the_gap_at_low_entropy_alone(evaluate):
    low, high = evaluate(ROOT / "policies" / "cards" / "demo", "--within-groups")["groups"]
    assert low["sp"]["mean"] > 22 and low["xp"]["mean"] < 20 and high["xp"]["mean"] > 22.5


@pytest.mark.slow
def test_the_pools_agents_are_strong_alone_and_weak_together(evaluate):
    seatings = evaluate(ROOT / "policies" / "cards" / "pool")["seatings"]
    alone = [seating["mean"] for seating in seatings if len(set(seating["seats"])) == 1]
    together = [seating["mean"] for seating in seatings if len(set(seating["seats"])) == 2]
    assert len(alone) == 6 and min(alone) > 22 and sum(together) / len(together) < 18


@pytest.mark.parametrize("folder", ["cards/2p", "cards/3p", *slow("2p", "cards/4p", "cards/5p")])
def test_the_shipped_agents_score_what_is_published_for_them(evaluate, folder):
    """The first agent alone, and one table of strangers, to within four standard errors."""
    name = f"{folder.replace('/', '-')}-shipped" if "/" in folder else folder
    published = json.loads((ROOT / "docs" / "results" / f"{name}.json").read_text())
    entries = xp_policy.find_entries([ROOT / "policies" / folder])
    assert [entry.settings for entry in entries] == [published["groups"][0]["settings"]] * len(published["policies"])
    env = make_env(published["game"])
    policies = list(map(Loader(env).load, entries))
    for seating in (published["seatings"][0], published["seatings"][-1]):
        played = xp_play.play(env, [policies[index] for index in seating["seats"]], xp_play.Rules(400), 50)
        assert played["mean"] == pytest.approx(seating["mean"], abs=4 * played["sem"]) and played["sem"] < 0.13


def test_the_deals_do_not_depend_on_jaxs_own_settings():
    env = make_env(punctual.GAME)
    _, expected = xp_play.deal(env, np.uint32(0), np.arange(50), np.ones(50, bool), True)
    for setting in (jax.default_prng_impl("rbg"), jax.threefry_partitionable(False)):
        with setting:
            np.testing.assert_array_equal(
                xp_play.deal(env, np.uint32(0), np.arange(50), np.ones(50, bool), True)[1], expected
            )


def test_a_macs_hidden_twin_of_a_checkpoint_is_passed_over(evaluate, tmp_path):
    write_punctual(tmp_path / "agents", 0, 0).joinpath("policy.safetensors").rename(tmp_path / "agents/a.safetensors")
    (tmp_path / "agents" / "._a.safetensors").write_bytes(b"\0\5\26\7")
    assert len(evaluate(tmp_path / "agents", *SCRIPT)["policies"]) == 1


def test_two_runs_of_one_seed_are_no_strangers_when_a_setting_is_ignored(evaluate, tmp_path):
    paths = [ROOT / "policies" / name / f"seed{seed}" for name in ("ff_ent0.01", "ff_ent0.1") for seed in (1, 2)]
    results = evaluate(*paths, "--ignore-setting", "ent-coef")
    (group,) = results["groups"]
    strangers = [mean for (one, other), mean in means(results).items() if (one - other) % 2]
    assert (group["xp"]["n"], group["xp"]["disjoint"]) == (8, None)
    assert group["xp"]["mean"] == pytest.approx(np.mean(strangers))
    assert "(shared seeds) | 2 |" in (tmp_path / "out" / "intervals.md").read_text()
