"""A checkpoint is played by the code that trained it, or by a release that plays it alike, or else refused."""

import json
import shutil
import sys

import numpy as np
import pytest

import hanabi_xp
import xp_inspect
from hanabi_xp import partners
from hanabi_xp.evaluation import loader
from hanabi_xp.evaluation.play import Rules, play_batch
from hanabi_xp.evaluation.policy import find_entries
from hanabi_xp.evaluation.source import Program
from hanabi_xp.game import make_env, read_obs
from hanabi_xp.training import lineage
from hanabi_xp.training.code import Code
from hanabi_xp.training.tensors import save
from tests.helpers import DATA, ROOT, assert_refusal, edited, read, rewrite

STOCK = ROOT / "policies" / "ff_ent0.1"
# Once the deck is empty it always plays its oldest card. No position of a probe need show that.
LINE = "        return output.carry, output.logits\n"
RECKLESS = """        is_over = read_obs(env, obs).deck[:, :1] == 0
        return output.carry, output.logits + 99 * is_over * (jnp.arange(env.num_moves) == env.hand_size)
"""


def as_trained_by(source, run, folder, **changes):
    """A copy of the run that claims to be of a released trainer, whatever its source."""
    folder.mkdir(parents=True)
    path = shutil.copy(run / "policy.safetensors", folder)
    rewrite(path, source=source, **changes)
    return folder


@pytest.fixture
def hack(tmp_path):
    """-> (an edited file under the built-in file's name, a run of it)"""
    (tmp_path / "mine").mkdir()
    script = edited("ippo_ff", tmp_path / "mine" / "ippo_ff.py", (LINE, RECKLESS))
    run = as_trained_by(script.read_text(), STOCK / "seed2", tmp_path / "edited")
    tensors, meta = read(run / "policy.safetensors")
    early = read_obs(make_env(meta["game"]), tensors["probe/obs"]).deck.any(-1)
    tensors |= {name: x[early][None] for name, x in tensors.items() if name.startswith("probe/")}
    save(run / "policy.safetensors", tensors, meta)
    return script, run


def self_play(results):
    return [group["sp"]["mean"] for group in results["groups"]]


def test_an_edit_that_the_probe_cannot_see_is_played_and_only_for_its_own_run(evaluate, hack, tmp_path):
    script, run = hack
    assert_refusal(evaluate(run), run, "--script", "--trust-source")
    assert not (tmp_path / "out").exists()
    (stock,) = self_play(evaluate(STOCK / "seed2"))
    (true,) = self_play(evaluate(run, "--trust-source"))
    assert true < stock - 1
    assert self_play(evaluate(run, STOCK / "seed2", "--script", script)) == [true, stock]


def test_a_script_must_be_the_stored_text_however_its_lines_end(evaluate, hack):
    script, run = hack
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert evaluate(run, "--script", script)["groups"]
    script.write_text(script.read_text().replace("99 *", "0 *"))
    assert_refusal(evaluate(run, "--script", script), script, "edited since training", "--trust-source")


def test_every_way_of_loading_a_policy_refuses_unknown_code(run, hack, tmp_path):
    script, folder = hack
    assert_refusal(run(xp_inspect, "conventions", folder, "--out", tmp_path / "out"), "--trust-source")
    for load in (hanabi_xp.load_policy, hanabi_xp.cross_play, lambda path: hanabi_xp.load_agent(path, "hle")):
        with pytest.raises(hanabi_xp.UserError, match="trust_source"):
            load(folder)
    env = hanabi_xp.load_policy(folder, script=script).env
    with pytest.raises(hanabi_xp.UserError, match="trust_source"):
        partners.load(env, [str(folder)])
    assert len(partners.load(env, [str(folder)], script=[str(script)]).partners) == 1


def test_no_hash_or_lineage_that_a_file_claims_lets_its_code_run(evaluate, tmp_path):
    tripwire = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    first = lineage.trainers()["ippo_ff"][0][0]
    source = read(STOCK / "seed1" / "policy.safetensors")[1]["source"] + tripwire
    run = as_trained_by(source, STOCK / "seed1", tmp_path / "run", source_hash=first, lineage=first)
    assert_refusal(evaluate(run), "--trust-source")
    assert not (tmp_path / "ran").exists()
    assert evaluate(run, "--trust-source")["groups"] and (tmp_path / "ran").exists()


@pytest.mark.parametrize("sealed", [True, False])
def test_a_release_is_played_by_its_stored_source_once_the_built_in_file_plays_otherwise(
    evaluate, hack, tmp_path, monkeypatch, sealed
):
    """The built-in file has begun a new lineage, or the user has edited it in place."""
    script, run = hack
    stock = self_play(evaluate(STOCK / "seed2"))
    true = self_play(evaluate(run, "--script", script))
    monkeypatch.setattr(loader, "SCRIPTS", script.parent)
    if sealed:
        seals = lineage.trainers()
        seals["ippo_ff"].append([Code.read(script).hash])
        (tmp_path / "seals.json").write_text(json.dumps(seals))
        monkeypatch.setattr(lineage, "SEALS", tmp_path / "seals.json")
    assert self_play(evaluate(STOCK / "seed2", run, out="later")) == stock + true


def test_a_flag_that_a_later_release_dropped_strands_no_policy(evaluate, tmp_path):
    meta = read(STOCK / "seed1" / "policy.safetensors")[1]
    run = as_trained_by(meta["source"], STOCK / "seed1", tmp_path / "run", args=meta["args"] | {"gone": 1})
    assert self_play(evaluate(run)) == self_play(evaluate(STOCK / "seed1"))


def test_the_probe_guards_a_run_that_stores_no_helpers(evaluate, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "scale_helper.py").write_text("SCALE = 2\n")
    line = "        return output.carry, output.logits * __import__('scale_helper').SCALE\n"
    script = edited("ippo_ff", tmp_path / "mine.py", (LINE, line))
    run = as_trained_by(script.read_text(), STOCK / "seed1", tmp_path / "run")
    assert_refusal(evaluate(run, "--script", script), "probe")
    assert "stores no helper files" in capsys.readouterr().err


def test_other_code_is_another_group_unless_the_source_is_ignored(evaluate, hack, tmp_path):
    script, run = hack
    paths = STOCK / "seed1" / "policy.safetensors", run / "policy.safetensors", "--script", script
    stock, mine = evaluate(*paths)["groups"]
    assert stock["name"].startswith("ippo_ff source=released-") and mine["name"].startswith("ippo_ff source=edited-")
    assert "source=edited-" in evaluate(*paths[1:])["groups"][0]["name"]
    (both,) = evaluate(*paths, "--ignore-setting", "source")["groups"]
    assert both["xp"]["n"] == 2 and "ippo_ff (mixed sources)" in (tmp_path / "out" / "table1.csv").read_text()


def test_other_code_is_never_one_line_against_entropy(evaluate, hack, tmp_path):
    script, run = hack
    evaluate(ROOT / "policies" / "ff_ent0.01" / "seed1", run, "--script", script, figures=True)
    assert not (tmp_path / "out" / "entropy.png").exists()
    evaluate(ROOT / "policies" / "ff_ent0.01" / "seed1", STOCK / "seed2", figures=True)
    assert (tmp_path / "out" / "entropy.png").exists()


def one_of_each_source():
    paths = sorted([*ROOT.glob("policies/**/*.safetensors"), *DATA.glob("*/*.safetensors")])
    released = [path for path in paths if path.stem not in ("resume", "best_response")]
    return list({read(path)[1]["source"]: path for path in released}.values())


@pytest.mark.slow
@pytest.mark.parametrize("path", one_of_each_source(), ids=lambda path: str(path.relative_to(ROOT)))
def test_a_stored_release_plays_whole_games_as_its_own_source_does(path):
    (entry,) = find_entries([path])
    env = make_env(entry.meta["game"])
    chosen = loader.Loader(env).load(entry)
    own = loader.Loader(env).build(entry, Program(loader.stored_file(entry)), chosen.params)
    answers = [[], []]
    for policy, found in zip((chosen, own), answers, strict=True):

        def note(turn, table, logits, action, found=found):
            found.append(np.where(table.legal[0] & table.alive[:, None], logits, 0))

        play_batch(env, [policy] * env.num_agents, Rules(20), np.arange(20), note)
    assert entry.lineage.trainer and len(answers[0]) > 5
    np.testing.assert_allclose(*answers, atol=1e-4, rtol=1e-4)
