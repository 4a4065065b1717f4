"""The metric contract, and its check."""

import numpy as np
import pytest

from lemonkit.plugins import LemonError, registry
from lemonkit.plugins.contracts import BrokenContractError
from lemonkit.plugins.contracts.evaluation import check_metric
from lemonkit.plugins.metrics import ClassPredictions, Metric


class Sensitivity(Metric):
    """Gives a number for each class, and raises where a class is absent, as scikit-learn may."""

    def score(self, labels, scores):
        if not labels.any(axis=0).all():
            raise ValueError("a class is absent")
        return (labels & (scores >= 0.5)).sum(axis=0) / labels.sum(axis=0)


class ErrorRate(Metric):
    def score(self, labels, scores):
        return np.mean(labels != (scores >= 0.5))


class Misdirected(Sensitivity):
    higher_is_better = False


class Overwriting(Metric):
    def score(self, labels, scores):
        scores[:] = 0.5
        return 1


class Undefined(Metric):
    def score(self, labels, scores):
        return np.nan


class Unseeded(Metric):
    def score(self, labels, scores):
        return np.random.default_rng().random()


class Flat(Metric):
    def scorer(self, predictions):
        return lambda weights: weights.sum(axis=1)


class ForNothing(Sensitivity):
    def suits(self, task):
        return False


def test_a_plain_function_sees_each_resamples_rows_and_is_undefined_where_it_raises():
    labels = np.array([[True, False], [False, True], [True, False]])
    scores = np.array([[0.9, 0.1], [0.2, 0.8], [0.1, 0.9]])
    scorer = Sensitivity().scorer(ClassPredictions(np.array([0, 0, 1]), 3, labels, scores))
    weights = np.array([[1.0, 1, 1], [1, 3, 0], [0, 3, 0], [0, 0, 3]])
    np.testing.assert_array_equal(scorer(weights), [[0.5, 1], [0.25, 1], [np.nan, np.nan], [np.nan, np.nan]])


def test_an_error_on_the_whole_test_set_is_not_hidden():
    labels = np.array([[True, False]])
    with pytest.raises(ValueError, match="a class is absent"):
        Sensitivity().scorer(ClassPredictions(np.array([0]), 1, labels, labels.astype(float)))


def test_a_score_that_returns_nothing_is_refused(monkeypatch):
    monkeypatch.setattr(Sensitivity, "score", lambda *_: None)
    labels = np.array([[True, False]])
    with pytest.raises(LemonError, match="'sensitivity' returned None"):
        Sensitivity().scorer(ClassPredictions(np.array([0]), 1, labels, labels.astype(float)))


def test_the_built_in_metrics_and_a_plain_one_keep_the_contract():
    names = [entry.name for entry in registry().entries if (entry.kind, entry.package) == ("metric", "lemonkit")]
    assert len(names) == 21
    for metric in Sensitivity(), *map(Metric.create, names):
        check_metric(metric)


@pytest.mark.parametrize(
    ("metric_class", "message"),
    [
        (ErrorRate, "set `higher_is_better = False`"),
        (Misdirected, "but `higher_is_better` is false"),
        (Overwriting, "must not change the labels or the predictions"),
        (Undefined, "must give a finite score"),
        (Unseeded, "weights alone must decide its score"),
        (Flat, "a row of scores for each resample"),
        (ForNothing, "`suits` must accept some task"),
    ],
)
def test_a_metric_that_breaks_the_contract_is_told_how(metric_class, message):
    with pytest.raises(BrokenContractError, match=message):
        check_metric(metric_class())
