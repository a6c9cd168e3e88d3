"""Intervals, tables and figures, from scores that are made up."""

import csv
import json

import numpy as np
import pytest
import scipy.stats

import xp_plot
from benchmarks.coverage import real_coverage
from hanabi_xp import Results, load_results
from hanabi_xp.evaluation.stats import FEWEST_SEEDS
from hanabi_xp.report import figures
from tests.helpers import DATA, ROOT, assert_refusal
from tests.report.scores import coverage, made_up, played, summary_of


def test_with_additive_seeds_the_interval_is_students():
    skill = np.array([3.0, 4, 6, 9, 5, 5, 7, 2])
    summary = summary_of(played(lambda a, b: (skill[a] + skill[b]) / 2 + (a == b) * skill[a], 8), range(8))
    expected = scipy.stats.ttest_1samp(skill, 0).confidence_interval()
    np.testing.assert_allclose([summary["xp"]["ci95"], summary["gap"]["ci95"]], [expected] * 2)


def test_the_deals_luck_widens_xp_and_cancels_in_the_gap():
    summary = summary_of(played(lambda a, b: 5, 8, blocks=(-1, 1)), range(8))
    np.testing.assert_allclose(summary["xp"]["ci95"], scipy.stats.t.interval(0.95, 7, 5))
    assert summary["gap"]["ci95"] == [0, 0]


def test_an_interval_stays_within_the_possible_scores():
    summary = summary_of(played(lambda a, b: 25.0 * (a == b or a * b > 0), 8), range(8))
    assert 0 < summary["xp"]["ci95"][0] < 18 and summary["xp"]["ci95"][1] == 25


def test_too_few_seeds_give_the_worst_and_the_best_seating_and_one_its_standard_error():
    scores = played(lambda a, b: a + b, 7)
    xp = summary_of(scores, range(7))["xp"]
    assert summary_of(scores, [0])["xp"] is None and (xp["ci95"], xp["worst"], xp["best"]) == (None, 1, 11)
    assert "1.00 to 11.00" in repr(Results(made_up("a", [0.1], 4))) and "95%" not in repr(
        Results(made_up("a", [0.1], 7))
    )
    assert "24.00 (s.e. 0.25)" in repr(Results(made_up("a", [0.1], 1)))


def test_the_papers_error_bar_is_over_disjoint_pairs():
    scores = played(lambda a, b: 10 * a + b, 7)
    means = [5.5, 27.5, 49.5]  # of seeds 0 and 1, 2 and 3, 4 and 5, each in both orders
    expected = dict(mean=27.5, sem=scipy.stats.sem(means), n=3)
    assert summary_of(scores, range(7))["xp"]["disjoint"] == pytest.approx(expected)
    assert summary_of(scores, range(3))["xp"]["disjoint"] is None


@pytest.mark.parametrize("name", ["first-cards-low", "first-cards-high"])
def test_the_interval_holds_on_real_matrices_from_the_fewest_seeds_that_get_one(name):
    matrix = load_results(DATA / f"{name}.json").matrix
    assert real_coverage(matrix, 4) < 0.85 and real_coverage(matrix, FEWEST_SEEDS) > 0.93


def test_coverage_is_near_95_in_a_simulated_world():
    assert min(coverage(1, 0.3, FEWEST_SEEDS, 300)) > 0.92


@pytest.mark.parametrize(("skill", "fit"), [(1, 0.3), (0, 1)])
def test_a_sample_of_seatings_keeps_the_coverage(skill, fit):
    assert min(coverage(skill, fit, 12, 200, players=5, max_seatings=24)) > 0.92


def test_the_matrices_show_the_right_numbers_in_the_right_places():
    results = made_up("a", [0.1, 0.01], 2)  # The figures sort by coefficient, so policies 2 and 3 come first.
    np.testing.assert_array_equal(figures.matrix(results).axes[0].images[0].get_array()[0], [24, 9, 6, 7])
    texts = [text.get_text() for text in figures.blocks(results).axes[0].texts]
    assert texts == ["10.00\n(24.00)", "8.00", "4.00", "2.00\n(24.00)"]
    sp, xp = figures.entropy(results).axes[0].lines
    assert sp.get_xydata().tolist() == [[0.01, 24], [0.1, 24]] and list(xp.get_ydata()) == [10, 2]


def test_panels_keep_their_own_numbers_and_share_a_colour_scale():
    high = made_up("a", [0.1, 0.01], 2)
    low = made_up("b", [0.1], 2)  # blocks of 10, 8, 4 and 2; and of 2
    left, right = (axes for axes in figures.panels([high, low]).axes if axes.images)
    assert left.images[0].get_clim() == right.images[0].get_clim() == (2, 10)
    assert [text.get_color() for text in left.texts] == ["black", "black", "white", "white"]
    assert [(text.get_text(), text.get_color()) for text in right.texts] == [("2.00\n(24.00)", "white")]


def test_beside_redraws_figure_4_or_names_the_file_that_cannot_give_it(run, tmp_path):
    whole = made_up("a", [0.1, 0.01], 2)
    files = dict(whole=whole, within=whole | {"seatings": whole["seatings"][:2]}, broken={"format": 1})
    files["three"] = json.loads((ROOT / "docs" / "results" / "cards-3p-shipped.json").read_text())
    for name, results in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    first = tmp_path / "whole.json"
    out = tmp_path / "out"
    causes = dict(within="--within-groups", three="3 players", broken="not a whole", absent="No such file")
    for name, words in causes.items():
        outcome = run(xp_plot, first, "--beside", tmp_path / f"{name}.json", first, "--out", out)
        assert_refusal(outcome, f"{name}.json", words)
    assert_refusal(run(xp_plot, first, "--beside", first, "--figures", "matrix", "--out", out), "--figures")
    (tmp_path / "mini.json").write_text(json.dumps(whole | {"game": whole["game"] | {"num_colors": 3}}))
    assert_refusal(run(xp_plot, first, "--beside", tmp_path / "mini.json", "--out", out), "num_colors 5 and 3")
    assert not out.exists()
    assert run(xp_plot, first, "--beside", first, "--out", out, "--format", "pdf") == 0
    assert [(path.name, path.read_bytes()[:4]) for path in out.glob("[!.]*")] == [("figure4.pdf", b"%PDF")]


def test_names_stay_text_in_every_output(run, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(made_up('=a|b_$\\x{$ & <i>,"\x1b', [0.01, 0.1], 3)))
    assert run(xp_plot, tmp_path, "--format", "pdf") == 0
    assert all((tmp_path / f"{name}.pdf").read_bytes()[:4] == b"%PDF" for name in ("matrix", "blocks", "entropy"))
    assert r'=a\|b\_\$\\x{\$ \& \<i\>,"\\x1b' in (tmp_path / "table1.md").read_text()
    assert r"=a\textbar{}b\_\$\textbackslash{}x\{\$ \& \textless{}i" in (tmp_path / "table1.tex").read_text()
    rows = list(csv.DictReader((tmp_path / "table1.csv").read_text().splitlines()))
    assert rows[0]["name"] == '2P: =a|b_$\\x{$ & <i>,"\\x1b ent_coef=0.01' and float(rows[0]["sp_mean"]) == 24


def test_table_2_has_the_papers_layout_and_no_name_is_a_formula(tmp_path):
    results = Results(made_up("=cmd", [0.05], 2, lambdas=(0.5, 0.9)))
    results.save(tmp_path)
    head, _, row, _ = (tmp_path / "table2.md").read_text().splitlines()
    assert (head, row) == ("| Entropy | GAE | SP | XP |", "| 0.05 | 0.5 | 24.00 ± 0.00 | 2.00 ± 1.00 |")
    results.groups[0]["finished"] = False
    results.save(tmp_path)
    assert (tmp_path / "table2.csv").read_text().splitlines()[1].startswith("'=cmd (unfinished),")
    Results(made_up("a", [0.05, 0.1], 2)).save(tmp_path)
    assert not list(tmp_path.glob("table2*"))


def test_table_2_tells_a_repeated_seed_and_mixed_sources_apart(tmp_path):
    results = Results(made_up("a", [0.05, 0.05], 2, lambdas=(0.5, 0.9)))
    results.groups[0]["sources"] = ["one", "other"]
    results.save(tmp_path)
    rows = (tmp_path / "table2.md").read_text().splitlines()[2:]
    assert [row.split(" | ")[0] for row in rows] == ["| a (mixed sources)", "| a", "| a #2", "| a #2"]


def test_format_1_results_are_drawn(run, tmp_path):
    assert run(xp_plot, DATA / "format1" / "results.json", "--out", tmp_path) == 0
    assert {"matrix.png", "table1.tex"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(("text", "words"), [("{", "not a whole"), ('{"format": 2}', "newer"), (None, "No such file")])
def test_bad_results_are_refused(run, tmp_path, text, words):
    if text:
        (tmp_path / "results.json").write_text(text)
    assert_refusal(run(xp_plot, tmp_path), "results.json", words)


def test_results_that_allow_no_figure_say_where_their_tables_are(run, tmp_path, capsys):
    assert run(xp_plot, ROOT / "docs" / "results" / "cards-3p-shipped.json", "--out", tmp_path) == 0
    assert f"tables are in {tmp_path}" in capsys.readouterr().out
    assert (tmp_path / "table1.md").exists() and not list(tmp_path.glob("*.png"))
