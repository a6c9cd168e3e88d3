"""What each experiment trains, and the local launcher with real processes."""

import csv
import importlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import pytest

import ppo_cards
import xp_eval
import xp_sweep
from hanabi_xp.checkpoint import locked
from hanabi_xp.report.formats import as_markdown
from hanabi_xp.report.tables import sweep_table
from hanabi_xp.sweep import commands as sweeps
from hanabi_xp.sweep import experiments as xp_experiments
from hanabi_xp.sweep import local as xp_local
from hanabi_xp.sweep import runs as xp_runs
from hanabi_xp.sweep import status
from hanabi_xp.sweep.runs import as_flags, plan
from hanabi_xp.training import parse_flags
from hanabi_xp.training.tensors import flatten
from tests.helpers import (
    DATA,
    ROOT,
    TINY,
    assert_refusal,
    assert_same_run,
    brake,
    contents,
    edited,
    load,
    rewrite,
    wait_for,
)

TRAINERS = {trainer.__name__: trainer for trainer, _ in map(load, ("ff", "lstm", "local"))}


@pytest.fixture
def sweep(run, tmp_path, monkeypatch, capsys):
    """In this process -> (what it exits with, its output)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)

    def call(*flags):
        capsys.readouterr()
        outcome = run(xp_sweep, *flags)
        out, call.err = capsys.readouterr()
        return outcome, out

    return call


@pytest.fixture
def planned(sweep, tmp_path):
    """-> {folder: flags} of a dry run, as the trainers read them."""

    def call(*flags):
        outcome, out = sweep(*flags, "--dry-run")
        assert outcome == 0 and not list(tmp_path.glob("runs"))
        commands = [shlex.split(line) for line in out.splitlines()]
        scripts = [Path(command[1]).stem for command in commands]
        runs = [
            {"script": s} | vars(parse_flags(TRAINERS[s].Args, c[2:])) for s, c in zip(scripts, commands, strict=True)
        ]
        assert len({run["run_dir"] for run in runs}) == len(runs)
        return {run["run_dir"]: run for run in runs}

    return call


@cache
def papers_flags(script, players):
    return vars(parse_flags(TRAINERS[script].Args, ["--num-players", str(players)]))


def tally(runs, *names):
    """Counts the runs by these flags, having checked that all other settings are the paper's."""
    for run in runs.values():
        default = papers_flags(run["script"], run["num_players"])
        assert {name for name in default if default[name] != run[name]} <= {*names, "seed", "run_dir"}
    return Counter(tuple(run.get(name) for name in ("script", *names)) for run in runs.values())


def test_the_experiments_are_the_papers(planned):
    table1, table2, figure4 = map(planned, ("table1", "table2", "figure4"))
    lstm = ("ippo_lstm", None)
    local = ("mappo_pp_lstm", "local")
    central = ("mappo_pp_lstm", "central")
    rows = {(*learner, players, 0.05): 4 for learner in (lstm, local, central) for players in (2, 3)}
    assert tally(table1, "critic", "num_players", "ent_coef") == rows | {(*local, 4, 0.05): 4, (*local, 5, 0.08): 5}
    rows = {("ippo_lstm", alpha, lam): 4 for alpha in (0.01, 0.05, 0.1) for lam in (0, 0.5, 0.8, 0.9, 0.95, 1)}
    assert tally(table2, "ent_coef", "gae_lambda") == rows
    alphas = 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1
    rows = {(*learner, alpha): 4 for learner in (lstm, local, ("ippo_ff", None)) for alpha in alphas}
    assert tally(figure4, "critic", "ent_coef") == rows
    assert list(map(len, (table1, table2, figure4, table1 | table2 | figure4))) == [33, 72, 120, 213]
    assert not {run["seed"] for run in table1.values()} & {run["seed"] for run in figure4.values()}


@pytest.mark.parametrize(
    ("fast", "flags", "dtype"), [(True, [], "bfloat16"), (False, [], "float32"), (True, ["--dtype=float32"], "float32")]
)
def test_the_laptop_sweep_takes_the_dtype_that_suits_the_processor(planned, monkeypatch, fast, flags, dtype):
    monkeypatch.setattr(xp_local, "cpu_has_bfloat16", lambda: fast)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    runs = planned("laptop", *flags).values()
    assert {(run["dtype"], run["num_colors"], run["card_features"]) for run in runs} == {(dtype, 5, True)}
    assert Counter(run["seed"] for run in runs) == dict.fromkeys((5, 6, 7, 8), 2)
    assert {(run["dtype"], run["num_colors"]) for run in planned("demo").values()} == {("float32", 3)}


def test_the_cards_sweep_is_the_default_run_and_the_same_at_low_entropy(sweep):
    outcome, out = sweep("cards", "--dry-run")
    runs = [parse_flags(ppo_cards.Args, shlex.split(line)[2:]) for line in out.splitlines()]
    high = parse_flags(ppo_cards.Args, [])
    low = replace(high, ent_coef=0.005, final_ent_coef=None)
    expected = [replace(args, seed=seed) for args in (low, high) for seed in (5, 6, 7, 8)]
    assert outcome == 0 and [replace(args, run_dir=None) for args in runs] == expected


def test_a_value_with_a_space_is_one_word_unless_its_flag_takes_several(planned):
    for name in ("a", "b"):
        shutil.copytree(ROOT / "policies" / "ff_ent0.1" / "seed1", Path("my runs", name))
    rewrite(Path("my runs/b/policy.safetensors"), step=1)
    runs = planned("grid", "ippo_ff", "--preset", "mini", "--seeds", 1, "--over", "init-from=my runs/a,my runs/b")
    assert [run["init_from"] for run in runs.values()] == ["my runs/a", "my runs/b"]


def test_other_flags_go_to_the_trainers(planned):
    assert {run["hidden_size"] for run in planned("table1", "--preset", "mini").values()} == {64}
    over = "--over", "anneal-lr=True,False", "cards_per_rank=3 2 1,3 2 2", "--over", "gamma=0.9,0.90"
    runs = planned("grid", "ippo_ff.py", "ippo_lstm", "--preset", "mini", "--track", *over, "--seeds", 7).values()
    assert len(runs) == 8 and {(run["seed"], run["track"], run["gamma"]) for run in runs} == {(7, True, 0.9)}
    assert len({(run["script"], run["anneal_lr"], run["cards_per_rank"]) for run in runs}) == 8


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("table2 --ent-coef 0.2", "--ent-coef"),
        ("table1 --seed=3", "--seed"),
        ("demo --run-dir x", "--runs"),
        ("table1 --num-envs 3", "--num-minibatches"),
        ("grid --preset mini", "trainer"),
        ("grid nothing.py", "nothing.py"),
        ("grid xp_eval.py", "trainer"),
        ("grid ippo_ff.py --over ent-coef", "--over"),
        ("grid ippo_ff.py --over ent-coef=0.1,-1", "--ent-coef"),
        ("grid ippo_ff.py --over ent-coef=0,01,0,05", "with a point"),
        ("grid ippo_ff.py --over ent-coef=0,1,0,5", "with a point"),
        ("grid ippo_ff.py --over num-envs=1,024", "with a point"),
        ("demo --slurm --runs top50%jobs", "top50%jobs"),
        ("demo --jobs 0", "--jobs"),
        ("demo --partition gpu", "--slurm"),
        ("find-alpha --seeds 1", "--seeds"),
        ("find-alpha --tolerance nan", "--tolerance"),
        ("status", "--runs"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(sweep, tmp_path, flags, words):
    assert_refusal(sweep(*flags.split())[0], words)
    assert not list(tmp_path.iterdir())


def test_the_papers_scores_stand_only_beside_its_settings(tmp_path):
    assert not plan(xp_experiments.TABLE1[:1], ["--total-timesteps", "1e9"], tmp_path)[1]
    runs, published = plan(xp_experiments.TABLE1[-1:], ["--track", "--save-minutes", "1"], tmp_path)
    results = json.loads((DATA / "format1" / "results.json").read_text())
    text = as_markdown(sweep_table([results], {results["policies"][0]["path"]: published[runs[0].folder]}))
    assert "The paper's XP" in text and text.count("| 23.73 ± 0.02 | 23.59 ± 0.03 |") == 1
    assert "paper" not in as_markdown(sweep_table([results], {}))


def test_find_alpha_takes_the_lowest_that_closes_the_gap_and_still_learns():
    def choose(*rows):
        groups = [
            dict(settings=dict(ent_coef=alpha), sp=dict(mean=sp), xp=dict(mean=xp), gap=dict(mean=sp - xp, ci95=None))
            for alpha, sp, xp in rows
        ]
        return xp_experiments.choose_alpha(groups, 0.25, 0.8)["ent_coef"]

    assert choose((0.1, 24.14, 24.13), (0.05, 24.47, 24.48), (0.01, 24.18, 22.78)) == 0.05
    assert choose((0.01, 23.52, 23.14), (0.05, 14.96, 14.96), (0.1, 10.07, 10.07)) is None  # Table 2, lambda 1
    assert choose((0.01, 0, 0)) is None


def test_the_recipe_says_when_it_cannot_tell_and_when_its_answer_is_at_the_edge():
    def choose(*gaps):
        groups = [
            dict(settings=dict(ent_coef=alpha), sp=dict(mean=4), xp=None, gap=dict(mean=x, ci95=ci95))
            for alpha, (x, ci95) in zip((0.01, 0.05, 0.1), gaps, strict=True)
        ]
        found = xp_experiments.choose_alpha(groups, 0.04, 0.8)
        return [row["verdict"] for row in found["rows"]], " ".join(found["doubts"])

    wide, narrow, unsure = (1, [0.5, 1.5]), (0, [-0.01, 0.01]), (0.02, [-0.1, 0.14])
    assert choose(wide, narrow, narrow) == (["gap", "meets", "meets"], "")
    verdicts, doubts = choose(wide, (0.02, None), unsure)
    assert verdicts == ["gap", *["too few seeds to tell"] * 2] and doubts.startswith("At 0.05, the seeds are too few")
    assert "edge of the grid: add a lower" in choose(narrow, narrow, narrow)[1]
    assert "edge of the grid: add a higher" in choose(wide, wide, narrow)[1]


def test_each_job_gets_a_gpu_or_a_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(xp_local, "entry_points", lambda group: ["a plugin for CUDA"])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 4, 5, 6}, raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    assert [slot.env["CUDA_VISIBLE_DEVICES"] for slot in xp_local.make_slots(None)] == ["3", "1"]
    assert all(slot.env["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false" for slot in xp_local.make_slots(3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert [slot.cores for slot in xp_local.make_slots(2)] == [[2, 3], [4, 5]]
    assert [slot.cores for slot in xp_local.make_slots(None)] == [[2], [3], [4], [5], [6]]


@pytest.fixture
def hacked(sweep, tmp_path):
    """A copy of a trainer whose seed 2 fails until it is mended -> (the sweep's flags, the seeds' folders)."""
    line = "    args = parse_flags(Args)\n"
    hack = "    assert args.seed != 2 or Path('mended').exists(), 'a bad node'\n"
    edited("ippo_ff", tmp_path / "mine.py", (line, line + hack), brake(0.2))
    runs, _ = plan([xp_experiments.Setting("mine.py", {}, (1, 2))], TINY, Path("runs"))
    return ["grid", "mine.py", *TINY, "--seeds", "2", "1", "--jobs", "1", "--num-games", "50"], [r.folder for r in runs]


@pytest.fixture
def evaluating_here(run, monkeypatch):
    """Saves starting JAX again."""
    monkeypatch.setattr(xp_local, "call", lambda command: run(xp_eval, *command[2:]))


def states(sweep):
    return [line.split()[0] for line in sweep("status")[1].splitlines()[:-1]]


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.slow
def test_a_failure_stops_no_other_run_and_only_it_is_tried_again(sweep, hacked, evaluating_here, trained):
    flags, (first, second) = hacked
    alone = trained("ff")
    assert_refusal(sweep(*flags)[0], "1 of 2 runs failed")
    assert str(second / "train.log") in sweep.err and "a bad node" in sweep.err and states(sweep) == ["done", "failed"]
    assert_same_run(first, alone)
    assert len(sweep(*flags, "--dry-run")[1].splitlines()) == 1

    Path("mended").touch()
    before = contents(first)
    assert sweep(*flags)[0] == 0 and states(sweep) == ["done", "done"] and contents(first) == before
    (group,) = json.loads(Path("results/grid/results.json").read_text())["groups"]
    assert group["sp"]["n"] == 2 and f"{group['sp']['mean']:.2f}" in Path("results/grid/summary.md").read_text()


@pytest.mark.parametrize("damage", ["", "[]", '{"total": 1}'])
def test_a_finished_sweep_survives_a_damaged_note_and_late_snapshots(sweep, trained, evaluating_here, damage):
    (one,), _ = plan([xp_experiments.Setting("ippo_ff", {}, (1,))], TINY, Path("runs"))
    shutil.copytree(trained("ff"), one.folder)
    (one.folder / "sweep.json").write_text(damage)
    assert "sweep.json is damaged" in sweep("status")[1]
    assert sweep("grid", "ippo_ff", *TINY, "--seeds", 1, "--num-games", 50, "--num-snapshots", 4)[0] == 0
    assert "no snapshots" in sweep.err and Path("results/grid/table1.md").exists()
    assert sweep("status")[1].split()[:2] == ["done", "100%"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_sweep_leaves_no_orphan(sweep, hacked, trained, number):
    flags, (first, _) = hacked
    _ = trained("ff")
    Path("slow").touch()
    Path("mended").touch()
    process = subprocess.Popen([sys.executable, ROOT / "xp_sweep.py", *flags, "--seeds", "1", "2"])
    try:
        wait_for(lambda: status.progress(first)[0] > 100, process)
        assert states(sweep) == ["running", "waiting"] and " left" in sweep("status")[1].splitlines()[-1]
        process.send_signal(number)
        assert process.wait(60) in (130, -signal.SIGKILL)
    finally:
        process.kill()
    deadline = time.monotonic() + 30 * (number == signal.SIGKILL)
    while xp_runs.is_live(first):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert states(sweep) == ["stopped", "waiting"] and "Stopped and saved" in (first / "train.log").read_text()


@pytest.mark.slow
def test_find_alpha_reports_from_finished_runs(sweep, trained, evaluating_here, monkeypatch):
    settings = [xp_experiments.Setting("ippo_ff", {"ent_coef": alpha}, (1, 2, 3)) for alpha in (0.05, 0.2)]
    for one in plan(settings, TINY, Path("runs"))[0]:
        shutil.copytree(trained("ff", *one.flags[:2], *one.flags[-2:]), one.folder)
    flags = "find-alpha", "--script", "ippo_ff", "--ent-coefs", 0.2, 0.05, "--seeds", 1, 2, 3, "--num-games", 50, *TINY
    outcome, out = sweep(*flags, "--tolerance", 8, "--min-sp", 0, "--baseline", "ent-coef=0.2")
    found, results = (
        json.loads(Path("results/find-alpha", name).read_text()) for name in ("alpha.json", "results.json")
    )
    assert outcome == 0 and found["ent_coef"] == 0.05 and "--ent-coef 0.05 is the lowest" in out
    assert [row["sp"] for row in found["rows"]] == [group["sp"]["mean"] for group in results["groups"]][::-1]
    assert [row["baseline"] for row in results["differences"]] == ["ippo_ff ent_coef=0.2"]
    monkeypatch.setattr(xp_experiments, "choose_alpha", lambda *_: found | {"ent_coef": None})
    assert "No coefficient will do: none has XP within 0.08 of SP" in sweep(*flags)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "files"),
    [
        ("table1", (0, 3), ["2p/table1.md", "3p/table1.md"]),
        ("table2", (0, 17), ["table2.md"]),
        ("figure4", (0, 10, 20), ["figure4.png", "ippo_lstm/matrix.png", "mappo_pp_lstm/matrix.png"]),
    ],
)
def test_each_experiment_ends_in_its_table_or_figure(sweep, run, evaluating_here, monkeypatch, name, rows, files):
    """A few of its settings, with a seed for each seat and one update a run."""

    def train_here(runs, *_):
        for one in runs:
            assert run(TRAINERS[one.script.stem], *one.command[2:]) == 0

    settings = [getattr(sweeps, name.title()).experiment[row] for row in rows]
    settings = [one._replace(seeds=one.seeds[: one.flags.get("num_players", 2)]) for one in settings]
    monkeypatch.setattr(getattr(sweeps, name.title()), "experiment", settings)
    monkeypatch.setattr(xp_local, "train", train_here)
    flags = "--preset mini --hand-size 2 --hidden-size 8 --num-envs 4 --num-steps 16 --total-timesteps 64 --num-games 4"
    assert sweep(name, *flags.split())[0] == 0
    summary = list(csv.DictReader(Path("results", name, "summary.csv").read_text().splitlines()))
    assert [int(row["sp_n"]) for row in summary if row["xp_mean"]] == [len(one.seeds) for one in settings]
    assert all(Path("results", name, file).exists() for file in files)


@pytest.mark.parametrize("flag", ["--sbatch", "--partition"])
def test_a_second_line_never_reaches_a_jobs_script(sweep, flag):
    assert_refusal(sweep("demo", "--slurm", flag, "qos=long\ntouch x")[0], flag, "one line")


@pytest.fixture
def swept(sweep, trained, evaluating_here):
    """A finished sweep of one seed, by a copy of a trainer -> its flags."""
    edited("ippo_ff", Path("ippo_ff.py"))
    (one,), _ = plan([xp_experiments.Setting("ippo_ff.py", {}, (1,))], TINY, Path("runs"))
    shutil.copytree(trained("ff"), one.folder)
    flags = "grid", "ippo_ff.py", *TINY, "--num-games", 50, "--seeds", 1
    assert sweep(*flags)[0] == 0
    return flags


def test_a_sweep_whose_script_was_edited_is_refused_and_changes_nothing(sweep, swept, tmp_path):
    edited("ippo_ff", Path("ippo_ff.py"), ("eps=1e-5", "eps=1e-6"))
    before = contents(tmp_path)
    assert_refusal(sweep(*swept, 2)[0], "was edited", "--resume-anyway", "--exp-name")
    assert contents(tmp_path) == before
    assert sweep(*swept, "--resume-anyway")[0] == 0


def test_a_run_whose_gpu_is_missing_fails_and_the_earlier_results_stay(sweep, swept, monkeypatch):
    monkeypatch.setattr(xp_local, "visible_gpus", lambda: ["no-such-card"])
    before = contents(Path("results"))
    assert_refusal(sweep(*swept, 2)[0], "1 of 2 runs failed")
    assert "asked for a GPU" in sweep.err and not list(Path("runs").glob("*/seed2/metrics.jsonl"))
    assert contents(Path("results")).items() >= before.items() and Path("results/grid/partial/table1.md").exists()


def test_one_row_of_a_table_has_the_whole_tables_runs_and_any_seeds(planned, sweep):
    whole = planned("table1")
    row = planned("table1", "--rows", 3)
    (line,) = (line for line in sweep.err.splitlines() if "critic=" in line)
    assert len(row) == 4 and row.items() <= whole.items()
    assert line.split()[0] == "3" and "24.47 ± 0.02" in line and line.endswith("100%")
    more = planned("table1", "--rows", 1, 8, "--seeds", 5, 20)
    assert {(run["num_players"], run["seed"]) for run in more.values()} == {(2, 5), (2, 20), (5, 5), (5, 20)}
    assert [line.split()[-1] for line in sweep.err.splitlines()[1:3]] == ["24%", "76%"]
    assert len(planned("table2", "--rows", 10)) == len(planned("figure4", "--rows", 30)) == 4
    assert_refusal(sweep("table1", "--rows", 9)[0], "--rows", "1 to 8")


def test_a_rows_cost_is_that_of_its_networks_products():
    def flops(setting):
        trainer = importlib.import_module(setting.script)
        args = parse_flags(trainer.Args, as_flags(setting.flags))
        params = jax.eval_shape(partial(trainer.init_state, trainer.make_env(args), args)).params
        total = 0
        for name, weight in flatten(params).items():
            if weight.ndim == 2:
                rows = 1 if name.startswith("actor") else args.num_players
                products = 2 if name.startswith(("embed", "actor0", "critic0")) else 3  # Inputs need no gradient.
                total += weight.size * rows * (1 + products * args.update_epochs)
        return total

    rows = [*xp_experiments.TABLE1, *xp_experiments.FIGURE4[::10]]
    assert [row.cost for row in rows] == pytest.approx(np.divide(list(map(flops, rows)), flops(rows[0])), rel=0.03)


def test_the_end_of_a_sweep_is_told_from_one_runs_speed_and_the_others_costs(tmp_path):
    runs, _ = plan([xp_experiments.TABLE1[row]._replace(seeds=(5,)) for row in (0, 7)], [], tmp_path)
    for one in runs:
        one.note()
    (runs[0].folder / "metrics.jsonl").write_text('{"global_step": 0, "charts/SPS": 1000000}\n')
    with locked(runs[0].folder / ".lock"):
        _, summary = status.status([one.folder for one in runs])
    hours = 1e4 / 3600 * (1 + xp_experiments.TABLE1[7].cost)
    assert f"about {int(hours)}:{int(hours % 1 * 60):02}" in summary and "until " in summary
