"""--against: one number for an agent with some partners."""

import numpy as np
import pytest
import scipy.stats

import hanabi_xp
from hanabi_xp.evaluation.against import summarise_against
from tests.evaluation.test_eval import SCRIPT, means, write_punctual
from tests.helpers import BOT, ROOT, assert_refusal, wandb_items, wandb_records
from tests.report.scores import played

POOL = ROOT / "policies" / "cards" / "pool"


def test_an_agent_takes_each_seat_among_copies_of_each_partner(evaluate, tmp_path, capsys):
    """A game scores 1 if a seat plays on its own turn. The agent does so in seat 2, and the partners in 2 and never."""
    agent, same, never = (
        write_punctual(tmp_path / str(seed), seed, turn, 1 + seed) for seed, turn in enumerate([2, 2, 99])
    )
    results = evaluate(agent, "--against", same, never, *SCRIPT, "--track", figures=True)
    expected = {(policy,) * 5: policy < 2 for policy in range(3)}
    for own in range(5):
        expected |= {
            tuple(partner * (seat != own) for seat in range(5)): partner == 1 or own == 2 for partner in (1, 2)
        }
    assert means(results) == expected
    (row,) = results["against"]
    assert [(one["policy"], one["mean"], one["sp"]) for one in row["partners"]] == [(1, 1, 1), (2, 0.2, 0)]
    assert (row["policies"], row["mean"], row["share"]) == ([0], 0.6, 1.2)
    assert f"0.20, with {tmp_path.name}/2" in capsys.readouterr().out
    assert {"against.png", "against.tex"} <= {path.name for path in (tmp_path / "out").iterdir()}
    (records,) = wandb_records(tmp_path / "out")
    assert wandb_items(item for record in records for item in record.summary.update)["against"] == 0.6
    assert len((tmp_path / "out" / "cache.jsonl").read_text().strip().splitlines()) == len(expected)
    assert_refusal(evaluate(agent, "--against", same, "--mixed", *SCRIPT), "--mixed")


@pytest.mark.parametrize("seeds", [1, 7, 8])
def test_the_interval_takes_in_the_seeds_only_if_there_are_enough(seeds):
    scores = played(lambda a, b: 10.0 + min(a, b), seeds + 1, blocks=np.resize([-1, 1], 20))
    group = dict(name="a", policies=list(range(seeds)), independent_seeds=seeds)
    row = summarise_against(group, [seeds], scores, 25)
    assert (row["worst"], row["best"]) == (10, 9 + seeds)
    if seeds == 7:
        assert row["ci95"] is row["ci95_over"] is None
        return
    variance = 1 / 19 + (np.var(range(seeds), ddof=1) / seeds if seeds == 8 else 0)
    expected = scipy.stats.t.interval(0.95, 7 if seeds == 8 else 19, 10 + (seeds - 1) / 2, variance**0.5)
    np.testing.assert_allclose(row["ci95"], expected)
    assert row["ci95_over"] == {1: "deals", 8: "deals and seeds"}[seeds]


def test_an_agent_among_its_own_partners_is_scored_with_the_others(evaluate, tmp_path, capsys):
    agent, never = (write_punctual(tmp_path / str(seed), seed, turn, 1 + seed) for seed, turn in enumerate([2, 99]))
    results = evaluate(agent, never, "--against", agent, never, *SCRIPT)
    assert "is among the partners" in capsys.readouterr().err
    assert all(set(seats) not in ({0, 2}, {1, 3}) for seats in means(results))
    (row,) = results["against"]
    assert (row["worst"], row["mean"], row["best"], row["ci95"]) == (0.2, 0.5, 0.8, None)
    assert_refusal(evaluate(agent, "--against", agent, *SCRIPT), "its own only partner")


@pytest.mark.slow
def test_the_pool_is_six_partners_and_its_figure_shows_each():
    results = hanabi_xp.cross_play(BOT, against=POOL, num_games=50)
    assert len(results.seatings) == 19 and results.policies[1]["name"] == "pool/seed5"
    (row,) = results.against
    assert [one["mean"] for one in row["partners"]] == pytest.approx((results.matrix[0] + results.matrix[:, 0])[1:] / 2)
    (axes,) = hanabi_xp.plot(results, "against").axes
    assert list(axes.lines[0].get_ydata()) == [one["mean"] for one in row["partners"]]
    renamed = results.arrange(rename={1: "Mine"})
    assert renamed.against[0]["name"] == "Mine" and "Mine" in repr(renamed)
