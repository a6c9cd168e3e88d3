"""The Python interface, and the direction of imports."""

import graphlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hanabi_xp
import reinforce_toys
from hanabi_xp.training.code import imported_names
from tests.helpers import BOT, DATA, ROOT, assert_refusal, contents, read

MINI = ROOT / "policies" / "ff_ent0.1"


def test_cross_play_gives_what_xp_eval_does_and_writes_only_when_asked(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [str(MINI / "seed1"), MINI / "seed2", str(BOT)]
    results = hanabi_xp.cross_play(paths, num_games=50, within_groups=True)
    assert not list(tmp_path.iterdir())
    expected = evaluate(*paths, "--within-groups", figures=True)
    assert (results.policies, results.seatings, results.groups) == tuple(
        map(expected.get, ("policies", "seatings", "groups"))
    )
    assert results.matrix[~np.isnan(results.matrix)].tolist() == [seating["mean"] for seating in expected["seatings"]]
    assert np.isnan(results.matrix).tolist() == [[False, False, True]] * 2 + [[True, True, False]]
    results.save("saved")
    assert (
        hanabi_xp.load_results("saved")
        == results
        == hanabi_xp.cross_play(paths, num_games=50, within_groups=True, out="again")
    )
    written = [{path.name for path in (tmp_path / name).iterdir()} for name in ("saved", "again", "out")]
    assert written[0] | {"cache.jsonl"} == written[1] == written[2]


def test_stored_results_load_and_plot():
    results = hanabi_xp.load_results(DATA / "format1")
    assert results.data == json.loads((DATA / "format1" / "results.json").read_text())
    drawn = hanabi_xp.plot(results, "matrix").axes[0].images[0].get_array()
    assert sorted(drawn.ravel()) == sorted(results.matrix.ravel())


def test_groups_are_renamed_and_a_figure_is_restyled_from_python():
    results = hanabi_xp.load_results(DATA / "format1")
    figure = hanabi_xp.plot(results.arrange([1], {1: "Ours"}), "blocks", title="Mine", color_range=(0, 25))
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_yticklabels()[0].get_text(), axes.images[0].get_clim()) == (
        "Mine",
        "Ours",
        (0, 25),
    )
    assert results == hanabi_xp.load_results(DATA / "format1")


def test_one_value_needs_no_list_and_none_is_no_value(tmp_path):
    results = hanabi_xp.load_results(DATA / "format1")
    assert results.arrange(order=2) == results.arrange(order=[2]) != results
    assert results.arrange(rename={1: 5}).groups[0]["name"] == "5"
    assert hanabi_xp.plot(results, color_range=np.array([0, 25])).axes[0].images[0].get_clim() == (0, 25)
    assert (
        hanabi_xp.cross_play(MINI / "seed1", num_games=50, ignore_setting=None, script=None).groups[0]["sp"]["n"] == 1
    )


def test_another_programs_results_are_left_alone(evaluate, run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.json").write_text('{"format": 1, "accuracy": 0.9}')
    (tmp_path / "out" / "matrix.png").write_text("mine")
    before = contents(tmp_path)
    assert_refusal(evaluate(BOT), "results.json", "--out")
    assert_refusal(run(reinforce_toys, "--out", tmp_path / "out"), "results.json", "--out")
    with pytest.raises(hanabi_xp.UserError, match="results.json"):
        hanabi_xp.load_results(DATA / "format1").save(tmp_path / "out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("loads_in", ["stale_partner", "stale_helper"])
def test_a_partner_plays_with_its_weights_as_they_are_now(tmp_path, monkeypatch, loads_in):
    monkeypatch.setattr(sys, "path", list(sys.path))
    load = f"import numpy\nW = numpy.load({str(tmp_path / 'w.npy')!r})\n"
    (tmp_path / "stale_helper.py").write_text(load)
    head = load if loads_in == "stale_partner" else "from stale_helper import W\n"
    body = "def make_policy(env, args):\n    return lambda size: (), lambda _, carry, obs, legal: (carry, legal * W)\n"
    (tmp_path / "stale_partner.py").write_text(head + body)
    for weight in (1.0, 2.0):
        np.save(tmp_path / "w.npy", weight)
        policy = hanabi_xp.load_policy(tmp_path / "stale_partner.py")
        assert policy.apply({}, (), np.zeros((1, 658)), np.ones((1, 21), bool))[1].max() == weight


def test_a_loaded_policy_answers_its_probe(trained):
    policy = hanabi_xp.load_policy(str(trained("lstm")))
    stored = read(trained("lstm") / "policy.safetensors")[0]
    obs = stored["probe/obs"][0]
    legal = stored["probe/legal"][0]
    logits = np.where(legal, policy.apply(policy.params, policy.initial_carry(len(obs)), obs, legal)[1], -np.inf)
    log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    np.testing.assert_allclose(log_probs[legal], stored["probe/log_probs"][0][legal], atol=1e-4)
    assert (policy.env.num_agents, policy.args["hidden_size"]) == (3, 12)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: hanabi_xp.cross_play("nowhere"), "nowhere does not exist"),
        (lambda: hanabi_xp.cross_play([]), "at least one"),
        (lambda: hanabi_xp.cross_play([3]), "3 is no path"),
        (lambda: hanabi_xp.cross_play(BOT, num_games=1e3), "whole number"),
        (lambda: hanabi_xp.cross_play(BOT, num_players=7), "from 2 to 5"),
        (lambda: hanabi_xp.cross_play(BOT, track=True), "needs `out`"),
        (lambda: hanabi_xp.load_policy(MINI), "4 policies"),
        (lambda: hanabi_xp.load_results(MINI), "No such file"),
        (lambda: hanabi_xp.load_results(DATA / "format1" / "ff.safetensors"), "not a whole"),
        (lambda: hanabi_xp.load_results(DATA / "format1").save(BOT), "rule_bot.py"),
        (lambda: hanabi_xp.plot(hanabi_xp.load_results(DATA / "format1"), "pie"), "choose from"),
        (lambda: hanabi_xp.plot(hanabi_xp.load_results(DATA / "format1"), ["matrix"]), "choose from"),
        (lambda: hanabi_xp.plot(hanabi_xp.load_results(DATA / "format1"), color_range=25), "two scores"),
        (lambda: hanabi_xp.load_results(DATA / "format1").arrange(rename=["a"]), "must be a dict"),
        (lambda: hanabi_xp.load_results("~nobody_x/a"), "No such file"),
        (lambda: hanabi_xp.plot(hanabi_xp.load_results(DATA / "format1"), "steps"), "snapshots"),
    ],
)
def test_a_mistake_is_an_ordinary_exception(mistake, words):
    with pytest.raises(Exception, match=words) as caught:
        mistake()
    assert caught.type is hanabi_xp.UserError


def test_imports_run_one_way_and_in_no_circle():
    paths = [*ROOT.glob("hanabi_xp/**/*.py"), ROOT / "xp_eval.py"]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    floors = "errors checkpoint game upgrade payoffs training evaluation report xp_eval games analysis sweep".split()
    floors += ["partners", "agent", "interface", "hanabi_xp"]

    def floor(name):
        return floors.index(name.removeprefix("hanabi_xp.").partition(".")[0])

    imports = {}
    for name, path in modules.items():
        imported = set(imported_names(path.read_text()))
        assert imported & {script.stem for script in ROOT.glob("*.py")} <= {"xp_eval"}, name
        # Python imports the packages above any module too.
        imports[name] = {
            x for x in imported & modules.keys() if x != "hanabi_xp" and not f"{name}.".startswith(f"{x}.")
        }
        assert all(floor(other) <= floor(name) for other in imports[name]), name
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.slow
def test_policies_load_where_there_are_only_the_signals_of_windows():
    code = "import signal, jax, wandb; del signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU"
    code += f"; import hanabi_xp, xp_eval; hanabi_xp.load_agent({str(MINI / 'seed1')!r}, 'hle')"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_make_names_the_python_that_it_needs(tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 10)")
    command = ["make", "install", f"PYTHON=PYTHONPATH={tmp_path} {sys.executable}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "Python 3.11 or later" in done.stderr and not (tmp_path / ".venv").exists()
