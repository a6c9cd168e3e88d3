"""The interval of the difference between two settings' gaps."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.difference import difference, main
from hanabi_xp import UserError
from tests.helpers import ROOT


def group_of(gaps):
    interval = stats.ttest_1samp(gaps, 0).confidence_interval()
    return dict(name="mine", policies=range(len(gaps)), gap=dict(mean=gaps.mean(), ci95=list(interval)))


def test_it_is_welchs_interval():
    generator = np.random.default_rng(0)
    wide, narrow = generator.normal(5, 3, 8), generator.normal(1, 1, 32)
    mean, half = difference(group_of(wide), group_of(narrow))
    expected = stats.ttest_ind(wide, narrow, equal_var=False).confidence_interval()
    assert (mean - half, mean + half) == pytest.approx(tuple(expected))


def test_a_group_with_no_interval_is_refused():
    few = dict(name="few", policies=range(4), gap=dict(mean=1, ci95=None))
    with pytest.raises(UserError, match="few has no interval: run 8 seeds"):
        difference(group_of(np.arange(8.0)), few)


def test_groups_of_two_files_are_compared(capsys):
    low, high = (ROOT / "docs" / "results" / f"cards-{name}.json" for name in ("low", "high"))
    main([low, high])
    assert "8.39 [6.21, 10.57]" in capsys.readouterr().out
    with pytest.raises(UserError, match="two groups"):
        main([low])
