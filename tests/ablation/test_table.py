"""A row's verdict weighs the seeds as well as the test data."""

import numpy as np
import pytest
from scipy import stats

from lemonkit.ablation.table import AblationRow, mean_over_seeds
from lemonkit.evaluation import Interval


def verdict(low, high, changes, higher_is_better=True):
    change = Interval(value=np.mean(changes), low=low, high=high, higher_is_better=higher_is_better)
    over_seeds = mean_over_seeds(changes, higher_is_better)
    return AblationRow.model_construct(change=change, change_over_seeds=over_seeds, is_baseline=False).verdict


@pytest.mark.parametrize("seed_count", [2, 3, 10])
def test_the_interval_over_seeds_is_that_of_a_t_test(seed_count):
    changes = np.random.default_rng(seed_count).normal(0.02, 0.03, seed_count)
    interval = mean_over_seeds(changes, higher_is_better=True)
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(changes, 0).confidence_interval())


def test_a_change_that_the_seeds_disagree_on_is_neither_better_nor_worse():
    assert verdict(-0.042, -0.002, [-0.03, 0.03, -0.006]) == "within seed noise"
    assert verdict(0.018, 0.040, [0.01, 0.04, 0.07]) == "within seed noise"


def test_a_change_that_the_seeds_agree_on_keeps_the_verdict_of_the_test_data():
    assert verdict(0.10, 0.13, [0.08, 0.11, 0.12]) == "better"
    assert verdict(0.10, 0.13, [0.08, 0.11, 0.12], higher_is_better=False) == "worse"
    assert verdict(0.10, 0.13, [0.11, 0.11]) == "better", "no seed affects a frozen backbone"
    assert verdict(0.10, 0.13, [0.11]) == "better"
    assert verdict(-0.01, 0.13, [0.08, 0.11, 0.12]) == "no clear change"
    assert verdict(None, None, [-0.03, 0.03]) == "not known"
