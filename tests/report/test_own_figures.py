"""Figures for a user's own question: any setting as the axis, maths, styles, and notebooks."""

import base64
import json
import shutil

import numpy as np
import pytest
from matplotlib import cycler
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

import hanabi_xp
import xp_plot
from hanabi_xp.report.learning import learning_curves, unplayed
from hanabi_xp.report.tables import as_shown
from hanabi_xp.sweep.cli import draw_varied
from tests.helpers import ROOT, assert_refusal
from tests.report.scores import made_up

RESULTS = ROOT / "docs" / "results"
LAMBDA = RESULTS / "cards-lambda.json"


def test_any_setting_can_be_the_axis(run, tmp_path):
    results = hanabi_xp.Results(made_up("a", [0.01, 0.05], 2, lambdas=(0.5, 0.8, 0.9)))
    (axes,) = hanabi_xp.plot(results, x="gae-lambda").axes
    low = [group for group in results.groups if group["settings"]["ent_coef"] == 0.01]
    assert len(axes.lines) == 4 and axes.get_xlabel() == "lambda of GAE"
    assert axes.lines[1].get_xydata().tolist() == [[g["settings"]["gae_lambda"], g["xp"]["mean"]] for g in low]
    assert run(xp_plot, LAMBDA, "--x", "gae-lambda", "--out", tmp_path) == 0
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["by_gae_lambda.png"]
    assert_refusal(run(xp_plot, LAMBDA, "--x", "gama", "--out", tmp_path), "gama", "gae_lambda")


def test_a_setting_that_is_a_word_gets_a_tick_for_each_value():
    (axes,) = hanabi_xp.plot(hanabi_xp.Results(made_up("a", [0.1], 2, ("low", "high"))), x="gae-lambda").axes
    assert [text.get_text() for text in axes.get_xticklabels()] == ["high", "low"]


def test_a_sweep_draws_what_it_varied_and_a_later_evaluation_removes_that(tmp_path):
    results = hanabi_xp.load_results(LAMBDA)
    results.save(tmp_path)
    draw_varied(as_shown(results.data), tmp_path)
    assert (tmp_path / "by_gae_lambda.png").exists()
    (tmp_path / "by_hand.png").touch()
    hanabi_xp.load_results(RESULTS / "cards-3p-shipped.json").save(tmp_path)
    assert [path.name for path in tmp_path.glob("by_*")] == ["by_hand.png"]


def test_maths_is_set_only_on_request(run, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(made_up("a_b", [0.1, 0.25], 2)))
    flags = tmp_path, "--rename", "ent_coef=0.25", r"IPPO_1 $\alpha_0 = 0.25$ α ≥"
    assert run(xp_plot, *flags, "--title", "a $x^$") == 0
    assert r"IPPO\_1 \$\textbackslash{}alpha\_0" in (tmp_path / "table1.tex").read_text()
    assert run(xp_plot, *flags, "--math") == 0
    assert r"IPPO\_1 $\alpha_0 = 0.25$ \ensuremath{\alpha} \ensuremath{\geq}" in (tmp_path / "table1.tex").read_text()
    assert_refusal(run(xp_plot, *flags, "--math", "--title", "a $x^$"), "--math", "x^")
    results = hanabi_xp.load_results(tmp_path)
    for math in (False, True):
        (axes,) = hanabi_xp.plot(results.arrange(rename={1: r"$\alpha = 1$"}, math=math), "blocks").axes
        (label,) = (text for text in axes.get_yticklabels() if r"$\alpha = 1$" in text.get_text())
        assert label.get_parse_math() == math


def test_a_style_sets_the_size_and_the_fonts(run, tmp_path):
    (tmp_path / "journal.mplstyle").write_text("figure.figsize: 3.3, 2.4\nfont.size: 7\nfont.family: serif\n")
    figure = hanabi_xp.plot(hanabi_xp.load_results(LAMBDA), x="gae-lambda", style=tmp_path / "journal.mplstyle")
    label = figure.axes[0].xaxis.label
    assert (figure.get_figwidth(), label.get_fontsize(), label.get_fontfamily()) == (3.3, 7, ["serif"])
    assert_refusal(run(xp_plot, LAMBDA, "--style", "nature", "--out", tmp_path), "--style nature")


def test_names_stand_upright_and_noise_has_one_colour():
    for seeds in (4, 1):  # Under one seed's column there is room only for a letter.
        names = {1: "ippo_ff ent_coef=0.05", 2: "mappo_pp_lstm ent_coef=0.05 critic=central a_flag_of_my_own=True"}
        results = hanabi_xp.Results(made_up("a", [0.1, 0.2, 0.3, 0.4], seeds)).arrange(rename=names)
        for seating in results.seatings:
            seating["mean"] = 1.06 + seating["seats"][0] / 1000
        figure = hanabi_xp.plot(results, "matrix")
        FigureCanvasAgg(figure).draw()
        (axes,) = figure.axes
        assert {text.get_rotation() for text in axes.get_xticklabels()} == {0}
        assert axes.get_window_extent().y0 < 0.25 * figure.bbox.height
        assert np.ptp(axes.images[0].norm(axes.images[0].get_array())) < 0.05


def test_learning_curves_are_smoothed_and_count_the_seeds_that_have_data(tmp_path):
    for seed, name in [(1, "charts/greedy_return"), (2, "other")]:
        folder = shutil.copytree(ROOT / "policies" / "ff_ent0.1" / f"seed{seed}", tmp_path / f"seed{seed}")
        rows = [{"global_step": step, name: value} for step, value in enumerate([0, 0, 9, 0, 0], 1)]
        (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    figure = learning_curves([unplayed(tmp_path)], ["charts/greedy_return"], smooth=1)
    (axes,), (legend,) = figure.axes, figure.legends
    assert (list(axes.lines[0].get_ydata()), axes.get_ylabel()) == ([0, 3, 3, 3, 0], "greedy self-play score")
    assert legend.texts[0].get_text().endswith("(1 seed)") and "band" in legend.get_title().get_text()


def test_metrics_draw_curves_without_being_told_twice(run, tmp_path):
    folder = shutil.copytree(ROOT / "policies" / "ff_ent0.1" / "seed1", tmp_path / "run")
    (folder / "metrics.jsonl").write_text('{"global_step": 1, "charts/hints": 0.5}\n')
    results = made_up("a", [0.1], 1)
    results["policies"][0]["path"] = str(folder / "policy.safetensors")
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert run(xp_plot, tmp_path, "--metrics", "charts/hints") == 0
    assert [path.name for path in tmp_path.glob("*.png")] == ["learning.png"]


def test_a_sample_of_seatings_is_marked_in_every_table_and_blamed_by_beside(run, tmp_path):
    results = made_up("a", [0.1], 3)
    results["groups"][0]["xp"]["sampled_from"] = 6
    results["seatings"].pop(1)
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert run(xp_plot, tmp_path) == 0
    assert all("(sampled seatings)" in (tmp_path / f"{name}.tex").read_text() for name in ("table1", "intervals"))
    assert_refusal(run(xp_plot, tmp_path, "--beside", tmp_path), "--max-seatings")


@pytest.mark.slow
def test_a_fresh_notebook_shows_the_picture():
    from jupyter_client.manager import run_kernel

    outputs = []
    code = f"import hanabi_xp; hanabi_xp.plot(hanabi_xp.load_results({str(RESULTS / '2p.json')!r}))"
    with run_kernel() as client:
        client.execute_interactive(code, timeout=200, output_hook=lambda message: outputs.append(message["content"]))
    (shown,) = (output["data"] for output in outputs if "data" in output)
    assert base64.b64decode(shown["image/png"]).startswith(b"\x89PNG")


def test_a_formula_breaks_no_table(run, tmp_path):
    (tmp_path / "results.json").write_text(json.dumps(made_up("a", [0.1], 2)))
    assert run(xp_plot, tmp_path, "--math", "--rename", "1", r"$p(a|s) & \|x\|$") == 0
    assert (tmp_path / "table1.md").read_text().splitlines()[2].count("|") == 4
    assert r"$p(a|s) \& \|x\|$ & 24" in (tmp_path / "table1.tex").read_text()


@pytest.mark.parametrize("style", ["seaborn-v0_8-whitegrid", "dark_background", "default"])
def test_a_heatmaps_numbers_can_be_read_in_any_style(style):
    (axes,) = hanabi_xp.plot(hanabi_xp.Results(made_up("a", [0.1], 4)), style=style).axes
    (image,) = axes.images
    for text, cell in zip(axes.texts, image.to_rgba(image.get_array()).reshape(-1, 4), strict=True):
        assert abs(np.dot(to_rgb(text.get_color()) - cell[:3], [0.2126, 0.7152, 0.0722])) > 0.4
    assert not any(line.get_visible() for line in axes.get_xgridlines())


def test_no_two_lines_look_alike_with_a_short_cycle_of_colours():
    results = hanabi_xp.Results(made_up("a", [0.1, 0.2], 2, lambdas=np.arange(12) / 12))
    (axes,) = hanabi_xp.plot(results, "entropy", style=[{"axes.prop_cycle": cycler(color=["k"])}]).axes
    assert len({(line.get_color(), line.get_marker(), line.get_linestyle()) for line in axes.lines}) == 24
