"""--baseline: is mine better?"""

import csv

import numpy as np
import pytest
from scipy import stats

import hanabi_xp
import xp_plot
import xp_sweep
from hanabi_xp.report.differences import from_interval, welch
from tests.helpers import BOT, ROOT, assert_refusal
from tests.report.scores import made_up, played, summary_of

MINI = ROOT / "policies" / "ff_ent0.1"


def two_groups(seeds):
    """-> (results, each seed's SP). With another seed of its group, a seed scores a point less."""
    alone = np.random.default_rng(0).normal(np.repeat([10, 15], seeds), np.repeat([1, 3], seeds))
    scores = played(lambda a, b: (alone[a] + alone[b]) / 2 - (a != b) * (1 + (a >= seeds)), 2 * seeds)
    results = made_up("ippo_ff", [0.01, 0.05], seeds)
    results["groups"] = [group | summary_of(scores, group["policies"]) for group in results["groups"]]
    results["seatings"] = [dict(seats=seats, mean=one["mean"], sem=0) for seats, one in scores.items()]
    return hanabi_xp.Results(results), alone


def test_it_is_welchs_interval():
    generator = np.random.default_rng(0)
    samples = generator.normal(5, 3, 8), generator.normal(1, 1, 32)
    estimates = [from_interval(x.mean(), stats.ttest_1samp(x, 0).confidence_interval(), len(x) - 1) for x in samples]
    expected = stats.ttest_ind(*samples, equal_var=False).confidence_interval()
    assert welch(*estimates)["ci95"] == pytest.approx(list(expected))


def test_each_other_group_gets_its_difference_in_sp_xp_and_gap():
    results, alone = two_groups(8)
    compared = results.arrange(baseline="ent-coef=0.01")
    (row,) = compared.differences
    expected = stats.ttest_ind(alone[8:], alone[:8], equal_var=False).confidence_interval()
    more = alone[8:].mean() - alone[:8].mean()
    assert row["sp"]["ci95"] == pytest.approx(list(expected))
    assert [row[kind]["mean"] for kind in ("sp", "xp", "gap")] == pytest.approx([more, more - 1, 1])
    assert row["xp"]["ci95"][0] < more - 1 < row["xp"]["ci95"][1] and f"{more:+.2f} [" in repr(compared)
    (renamed,) = compared.arrange(rename={1: "stock", 2: "mine"}).differences
    assert renamed == row | dict(name="mine", baseline="stock")


def test_too_few_seeds_get_a_difference_and_no_interval():
    compared = two_groups(7)[0].arrange(baseline=2)
    (row,) = compared.differences
    assert row["gap"] == dict(mean=pytest.approx(-1), ci95=None) and row["sp"]["ci95"] is None
    assert "(too few seeds)" in repr(compared)


def test_groups_of_two_files_are_compared(run, tmp_path, capsys):
    low, high = (ROOT / "docs" / "results" / f"cards-{name}.json" for name in ("low", "high"))
    assert run(xp_plot, low, "--beside", high, "--baseline", 2, "--out", tmp_path) == 0
    assert "+8.39 [+6.21, +10.57]" in capsys.readouterr().out
    (row,) = csv.DictReader((tmp_path / "differences.csv").open())
    assert float(row["xp_high"]) < 0
    assert (row["name"], row["baseline"]) == ("ppo_cards in cards-low.json", "ppo_cards in cards-high.json")
    assert_refusal(run(xp_plot, low, "--baseline", 1, "--out", tmp_path), "another group")


def test_it_works_with_against_and_a_wrong_name_is_refused_before_any_game(evaluate, run, tmp_path):
    paths = MINI / "seed1", ROOT / "policies" / "ff_ent0.01" / "seed1", "--against", MINI / "seed2"
    assert_refusal(evaluate(*paths, "--baseline", "nobody"), "--baseline", "2: ff_ent0.01/seed1")
    sweep = "grid", "ippo_ff.py", "--preset", "mini", "--over", "ent-coef=0.01,0.05", "--runs", tmp_path / "runs"
    assert_refusal(run(xp_sweep, *sweep, "--baseline", "ent-coef=0.5"), "--baseline", "ent_coef=0.05")
    assert not list(tmp_path.iterdir()) and run(xp_sweep, *sweep, "--baseline", "ent-coef=0.05", "--dry-run") == 0
    results = evaluate(*paths, "--baseline", "ent-coef=0.01")
    mine, stock = (row["mean"] for row in results["against"])
    assert [row["against"] for row in results["differences"]] == [dict(mean=mine - stock, ci95=None)]
    assert (tmp_path / "out" / "differences.tex").exists() and evaluate(BOT)
    assert not (tmp_path / "out" / "differences.tex").exists()
