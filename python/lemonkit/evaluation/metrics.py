"""Metrics under many weightings of the images at once, which makes a bootstrap cheap.

`truth` and `scores` are images x classes, `weights` is weightings x images, and the result has one
value a weighting. A class with no true image under a weighting is left out of that mean.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lemonkit.plugins.evaluation import Truth

Numbers = NDArray[np.float64]
Metric = Callable[[Truth, Numbers, Numbers], Numbers]


def accuracy(truth: Truth, scores: Numbers, weights: Numbers) -> Numbers:
    return _ratio(weights @ truth[np.arange(len(truth)), scores.argmax(axis=1)], weights.sum(axis=1))


def macro_f1(truth: Truth, scores: Numbers, weights: Numbers) -> Numbers:
    predicted = scores.argmax(axis=1)[:, None] == np.arange(truth.shape[1])
    present = weights @ truth
    return _mean_where(_ratio(2 * (weights @ (truth & predicted)), present + weights @ predicted), present > 0)


def mean_average_precision(truth: Truth, scores: Numbers, weights: Numbers) -> Numbers:
    precisions = []
    for is_true, score in zip(truth.T, scores.T, strict=True):
        order = np.argsort(-score, kind="stable")
        ends_of_ties = np.append(np.flatnonzero(np.diff(score[order])), len(order) - 1)
        found = (weights[:, order] * is_true[order]).cumsum(axis=1)[:, ends_of_ties]
        called = weights[:, order].cumsum(axis=1)[:, ends_of_ties]
        precisions.append(_ratio((np.diff(found, prepend=0) * _ratio(found, called)).sum(axis=1), found[:, -1]))
    return _mean_where(np.column_stack(precisions), weights @ truth > 0)


def metrics_for(multilabel: bool) -> dict[str, Metric]:
    return {"mAP": mean_average_precision} if multilabel else {"accuracy": accuracy, "macro F1": macro_f1}


def _ratio(part: Numbers, whole: Numbers) -> Numbers:
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)


def _mean_where(values: Numbers, counted: NDArray[np.bool_]) -> Numbers:
    return _ratio((values * counted).sum(axis=1), counted.sum(axis=1))
