"""A command writes what was asked for, and replaces only what this project wrote."""

import errno
import os
import shutil

import pytest
from matplotlib.figure import Figure

import hanabi_xp
import reinforce_toys
import xp_plot
from hanabi_xp.report import files
from tests.helpers import BOT, DATA, assert_refusal, contents

RESULTS = DATA / "format1" / "results.json"


def test_named_figures_are_all_that_is_written(run, tmp_path):
    (tmp_path / "table1.tex").write_text("mine")
    for _ in range(2):
        assert run(xp_plot, RESULTS, "--out", tmp_path, "--figures", "blocks", "--format", "pdf") == 0
    assert {path.name for path in tmp_path.iterdir()} == {"table1.tex", "blocks.pdf", ".hanabi-xp"}
    assert (tmp_path / "table1.tex").read_text() == "mine"


@pytest.mark.parametrize("name", ["table1.tex", "intervals.csv", "matrix.png"])
def test_a_users_own_file_is_never_replaced(run, evaluate, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    if name.endswith("png"):
        Figure().savefig(out / name)
    else:
        (out / name).write_text("mine")
    before = contents(out)
    assert_refusal(run(xp_plot, RESULTS, "--out", out), name, "--out")
    assert_refusal(evaluate(BOT), name, "--out")
    with pytest.raises(hanabi_xp.UserError, match=name):
        hanabi_xp.load_results(RESULTS).save(out)
    assert contents(out) == before


def test_a_table_of_ours_is_the_users_once_they_edit_or_copy_it(run, evaluate, tmp_path):
    evaluate(BOT)
    assert evaluate(BOT, "--seed", 1)["seed"] == 1
    table = tmp_path / "out" / "table1.tex"
    table.write_text(table.read_text().replace("rule", "Rule"))
    assert_refusal(evaluate(BOT), "table1.tex")
    (paper := tmp_path / "paper").mkdir()
    for name in ("table1.tex", "results.json"):
        shutil.copy(tmp_path / "out" / name, paper)
    assert_refusal(run(xp_plot, paper), "table1.tex")


def test_the_other_commands_leave_a_users_files_alone_too(run, evaluate, inspect, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in ("cache.jsonl", "compare.txt", "conventions.png", "table.md"):
        (out / name).write_text("mine")
    before = contents(out)
    assert_refusal(evaluate(BOT), "cache.jsonl")
    assert_refusal(inspect("compare", BOT), "compare.txt")
    assert_refusal(inspect("conventions", BOT), "conventions.png")
    assert_refusal(run(reinforce_toys, "--out", out), "table.md")
    assert contents(out) == before


def test_no_file_is_taken_for_ours_by_its_looks(run, tmp_path):
    (tmp_path / "summary.md").write_text("### My notes\n")
    (tmp_path / "results.json").write_text('{"format": 1, "recipe": {}}')
    Figure(dpi=130).savefig(tmp_path / "sweep.png")
    for name in ("summary.md", "sweep.png"):
        with pytest.raises(hanabi_xp.UserError, match=name):
            files.write(tmp_path, {name: "ours"})


@pytest.mark.parametrize("failing", range(3))
def test_a_full_disk_changes_no_file_and_the_next_try_works(tmp_path, monkeypatch, failing):
    files.write(tmp_path, {"a.md": "old", "gone.png": Figure()}, results={"results.json": 1})
    before = contents(tmp_path)
    calls = iter(range(3))

    def fsync(_):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    new = {"a.md": "new", "b.png": Figure()}, ["gone.png"], {"results.json": 2}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        files.write(tmp_path, *new)
    assert contents(tmp_path) == before
    files.write(tmp_path, *new)
    assert files.ours(tmp_path) == {"a.md", "b.png"} and not (tmp_path / "gone.png").exists()
