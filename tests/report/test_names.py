"""A group's name is short, tells it from the others, and can be found and replaced."""

from pathlib import Path

import pytest

import hanabi_xp
from hanabi_xp.evaluation.groups import make_groups
from hanabi_xp.evaluation.policy import Entry
from hanabi_xp.evaluation.roster import find_policies
from hanabi_xp.report.tables import key
from tests.helpers import ROOT
from tests.report.scores import made_up
from xp_eval import PlayFlags

CARDS = ROOT / "policies" / "cards"


def names_of(*paths):
    return [group["name"] for group in find_policies(PlayFlags(paths)).groups]


def groups_of(*settings, args=None):
    return make_groups([Entry(Path(), dict(script="a", settings=one, args=args or {})) for one in settings])


def test_the_folders_that_the_user_named_tell_groups_apart_and_a_key_has_the_rest():
    groups = find_policies(PlayFlags((CARDS / "2p", CARDS / "demo"))).groups
    assert [group["name"] for group in groups] == ["2p", "demo ent_coef=0.005", "demo ent_coef=0.18"]
    assert "gamma=0.999" in key(groups).rows[0]["key"]
    assert names_of(CARDS / "2p", ROOT / "policies" / "2p") == ["cards/2p ppo_cards", "policies/2p ippo_ff"]


def test_two_releases_of_a_trainer_are_named_by_their_code():
    ours, *pool = names_of(CARDS / "2p", CARDS / "pool")
    assert ours == "2p source=released-29cd82" and len(set(pool)) == 3
    assert all(name.startswith("pool ") and name.endswith(" source=released-47cf32") for name in pool)


def test_one_folder_or_a_runs_default_name_gives_the_fewest_settings(tmp_path):
    assert names_of(ROOT / "policies" / "laptop") == ["ippo_ff ent_coef=0.035", "ippo_ff ent_coef=0.25"]
    for alpha in ("0.01", "0.1"):
        (tmp_path / f"ippo_ff_2p3c_w64_ent{alpha}_lam0.9_0123abcd").symlink_to(ROOT / "policies" / f"ff_ent{alpha}")
    assert names_of(*sorted(tmp_path.glob("*/seed1"))) == ["ippo_ff ent_coef=0.01", "ippo_ff ent_coef=0.1"]
    groups = groups_of(dict(x=1, y=1, z=1), dict(x=1, y=2, z=2), dict(x=2, y=3, z=2))
    assert [group["name"] for group in groups] == ["a y=1", "a y=2", "a y=3"]


def test_a_flag_that_is_not_stored_as_a_setting_is_named_and_found_like_any_other():
    groups = groups_of({"muon": 10}, {}, args={"muon": 0.0})
    assert [group["name"] for group in groups] == ["a muon=10", "a muon=0"]
    results = made_up("a", [0.1, 0.2], 2)
    results["groups"][0]["settings"]["muon"] = 10
    for policy in results["policies"]:
        policy["args"]["muon"] = 0.0
    for typed in ("muon=0", "--muon=0.0", "ent-coef=0.20"):
        assert hanabi_xp.Results(results).arrange(rename={typed: "Adam"}).groups[1]["name"] == "Adam"


def test_a_number_typed_two_ways_is_one_setting():
    metas = [dict(script="a", settings={"muon": x}, args={"seed": seed}) for seed, x in enumerate([10, 10.0])]
    assert len(make_groups([Entry(Path(), meta) for meta in metas])) == 1


@pytest.mark.parametrize(
    ("rename", "expected"),
    [
        ({1: "Low"}, ["a (sampled seatings): SP", "a (sampled seatings): XP", "Low (sampled seatings)"]),
        ({1: "Ours", 2: "Ours"}, ["Ours (sampled seatings): SP", "Ours (sampled seatings): XP"]),
    ],
)
def test_a_line_plot_keeps_a_groups_own_name_and_its_marks(rename, expected):
    results = hanabi_xp.Results(made_up("a", [0.1, 0.2], 3))
    results.groups[0]["xp"]["sampled_from"] = 99
    (legend,) = hanabi_xp.plot(results.arrange(rename=rename), "entropy").legends
    assert [text.get_text().strip() for text in legend.texts] == expected
