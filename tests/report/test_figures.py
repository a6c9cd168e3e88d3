"""Figures for a paper: names, order, labels, colours and learning curves."""

import json
import shutil
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import xp_plot
from hanabi_xp.report import figures
from hanabi_xp.report.arrange import arranged
from hanabi_xp.report.learning import learning_curves, unplayed
from tests.helpers import ROOT, assert_refusal, slow
from tests.report.scores import made_up


@pytest.mark.parametrize("shape", [(2, 1), (2, 4), (6, 1), *slow((10, 4), (40, 1))])
def test_no_label_prints_over_another_or_the_title(shape):
    results = made_up("a", np.arange(1, shape[0] + 1) / 100, shape[1])
    names = [(str(row), f"WIDE_{row} " + "a_long_setting=0.0005 " * 6 * (row % 2)) for row in range(1, shape[0] + 1)]
    for figure in figures.draw(
        *arranged([results], [], names), ["matrix", "blocks"], figures.Look("Title " * 30)
    ).values():
        FigureCanvasAgg(figure).draw()
        (axes,) = figure.axes
        texts = [*axes.get_xticklabels(which="both"), *axes.get_yticklabels(which="both")]
        boxes = [text.get_window_extent() for text in [*texts, axes.title, axes.xaxis.label, axes.yaxis.label]]
        assert len(texts) >= 2 * shape[0] and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize("counts, words", [((2, 1, 1), 1), ((3, 3), 0), ((1, 8), 6), ((6, 7), 1)])
def test_each_of_figure_4s_panels_keeps_its_labels_to_itself(counts, words):
    evaluations = [made_up("a" + " a_long_setting" * words, np.arange(1, count + 1) / 100, 2) for count in counts]
    figure = figures.panels(evaluations)
    (canvas := FigureCanvasAgg(figure)).draw()
    for panel in figure.subfigs:
        (axes,) = panel.axes
        box = axes.get_tightbbox(canvas.get_renderer())
        assert (panel.bbox.min <= box.min).all() and (box.max <= panel.bbox.max).all()


@pytest.mark.parametrize(("lowest", "limits"), [(24.8, (24, 25)), (0, (0, 1))])
def test_the_matrix_names_its_seeds_and_its_colours_follow_the_scores(lowest, limits):
    results = made_up("a", [0.1], 3)
    for seating in results["seatings"]:
        seating["mean"] = lowest + seating["seats"][0] / 10
    (axes,) = figures.matrix(results).axes
    assert [text.get_text() for text in axes.get_xticklabels(minor=True)] == ["0", "1", "2"]
    assert axes.images[0].get_clim() == limits  # at least a point wide, and only possible scores


def test_a_bar_is_an_interval_only_where_there_is_one():
    results = made_up("a", [0.1, 0.01], 3)
    results["groups"][0]["xp"]["ci95"] = [20, 25]
    figure = figures.entropy(results)
    ends = [bar.get_segments()[0][:, 1].tolist() for bar in figure.axes[0].collections]
    assert ends == [[13, 19], [20, 25]] and "worst seating" in figure.legends[0].get_title().get_text()


def test_groups_are_renamed_and_reordered_in_every_table_and_figure(run, tmp_path):
    results = made_up("a", [0.01, 0.2, 0.25], 2)
    (path := tmp_path / "results.json").write_text(text := json.dumps(results))
    order = ["ent_coef=0.2", "3"]
    rename = [("ent_coef=0.01", "Low"), ("a", "FF")]
    assert run(xp_plot, path, "--order", *order, "--rename", *rename[0], "--rename", *rename[1]) == 0
    rows = (tmp_path / "table1.csv").read_text().splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == ["2P: FF ent_coef=0.2", "2P: FF ent_coef=0.25", "Low"]
    (axes,) = figures.matrix(*arranged([results], order, rename)).axes
    assert axes.get_yticklabels()[2].get_text() == "Low" and list(axes.images[0].get_array()[0]) == [
        24,
        9,
        10,
        11,
        6,
        7,
    ]
    assert path.read_text() == text
    for flags, words in [
        ("--order ent_coef=0.3", "fits 0 groups"),
        ("--order a", "fits 3"),
        ("--rename 1 High --order 2", "could mean two groups"),
        ("--color-range 9 1", "low"),
    ]:
        assert_refusal(run(xp_plot, path, *flags.split()), flags.split()[0], words)


def test_learning_curves_have_a_band_across_each_groups_seeds(run, tmp_path):
    for seed in (1, 2, 3):
        folder = shutil.copytree(ROOT / "policies" / "ff_ent0.1" / f"seed{seed}", tmp_path / f"seed{seed}")
        lines = [json.dumps({"global_step": step, "score": step * seed**2}) + "\n" for step in (10, 20)]
        (folder / "metrics.jsonl").write_text("".join(lines) + '{"global_st')
    (axes,) = learning_curves([unplayed(tmp_path)], ["score"]).axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[10, 140 / 3], [20, 280 / 3]])
    assert set(map(tuple, axes.collections[0].get_paths()[0].vertices)) == {(10, 10), (10, 90), (20, 20), (20, 180)}
    assert run(xp_plot, tmp_path, "--metrics", "score") == 0 and (tmp_path / "learning.png").stat().st_size > 5_000
    assert_refusal(run(xp_plot, tmp_path, "--metrics", "scroe"), "scroe")
    (folder / "metrics.jsonl").write_text("damaged\n" + lines[0])
    assert_refusal(run(xp_plot, tmp_path), "line 1", "seed3")
