"""Metrics under many draws of the videos or patients at once, which makes a bootstrap cheap.

A score is the mean over classes. A class with no true image in a draw is left out of it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from lemonkit.errors import LemonError, suggestion
from lemonkit.evaluation import phase_metrics
from lemonkit.evaluation.tallies import Measure, Numbers, Overlaps, Scored, Tested, known_mean, mean_over_groups, ratio
from lemonkit.plugins.evaluation import Segmentation, Task


def accuracy(tested: Scored) -> Measure:
    """Measure the fraction of images whose classes are all right, as scikit-learn's `accuracy_score` does."""
    is_right = (tested.truth == tested.predicted).all(axis=1, keepdims=True)
    return tested.mean_over_images(is_right.astype(np.float64))


def micro_f1(tested: Scored) -> Measure:
    """Measure F1 on the counts of all classes together. With one class an image, it equals accuracy."""
    hits, true, predicted = (counts.sum(axis=1, keepdims=True) for counts in tested.counts())
    return lambda draws: ratio(2 * draws @ hits, draws @ (true + predicted))


def f1(tested: Scored) -> Measure:
    hits, true, predicted = tested.counts()
    return lambda draws: ratio(2 * draws @ hits, (draws @ (true + predicted)) * (draws @ true > 0))


def weighted_kappa(tested: Scored) -> Measure:
    """Quadratic, for classes that are grades in order."""
    grades = np.arange(tested.truth.shape[1])
    costs = np.square(grades[:, None] - grades)
    errors = tested.by_group(costs[tested.truth.argmax(axis=1), tested.scores.argmax(axis=1)][:, None])
    _, true, predicted = tested.counts()

    def measure(draws: Numbers) -> Numbers:
        by_chance = ((draws @ true @ costs) * (draws @ predicted)).sum(axis=1, keepdims=True)
        return 1 - ratio((draws @ errors) * (draws @ true).sum(axis=1, keepdims=True), by_chance)

    return measure


def _ranked(tested: Scored, summary: Callable[[Numbers, Numbers, Numbers], Numbers]) -> Measure:
    """Only the scores of true images are thresholds, so a rare class costs little."""
    tallies = list(_threshold_tallies(tested))
    return lambda draws: np.column_stack([summary(*((each @ draws.T).T for each in own)) for own in tallies])


def _threshold_tallies(tested: Scored) -> Iterator[list[csr_array]]:
    """For each class, thresholds x groups: true images at it, false ones above it, and false ones at it."""
    for is_true, scores in zip(tested.truth.T, tested.scores.T, strict=True):
        thresholds = np.append(np.unique(-scores[is_true]), np.inf)
        places = np.searchsorted(thresholds, -scores)
        tied = thresholds[places] == -scores
        yield [
            csr_array((np.ones(own.sum()), (places[own], tested.groups[own])), shape=(len(thresholds), tested.count))
            for own in (is_true, ~is_true & ~tied, ~is_true & tied)
        ]


def average_precision(tested: Scored) -> Measure:
    def summary(true: Numbers, above: Numbers, tied: Numbers) -> Numbers:
        precisions = np.nan_to_num(ratio(true.cumsum(axis=1), (true + above + tied).cumsum(axis=1)))
        return ratio((true * precisions).sum(axis=1), true.sum(axis=1))

    return _ranked(tested, summary)


def auroc(tested: Scored) -> Measure:
    def summary(true: Numbers, above: Numbers, tied: Numbers) -> Numbers:
        false = above + tied
        lost = (true * (false.cumsum(axis=1) - tied / 2)).sum(axis=1)
        return 1 - ratio(lost, true.sum(axis=1) * false.sum(axis=1))

    return _ranked(tested, summary)


def video_average_precision(tested: Scored) -> Measure:
    return mean_over_groups(average_precision(tested)(np.eye(tested.count)))


def _of_masks(score: Callable[[Overlaps], tuple[Numbers, Numbers]]) -> Callable[[Overlaps], Measure]:
    """Each class is averaged over the images in whose truth or prediction it is. An empty side scores 0."""

    def metric(tested: Overlaps) -> Measure:
        values = np.nan_to_num(ratio(*score(tested)))
        return tested.mean_over_images(np.where(tested.true + tested.predicted > 0, values, np.nan)[:, tested.first :])

    return metric


OF_CLASSES: dict[str, Callable[[Any], Measure]] = {
    "accuracy": accuracy,
    "micro F1": micro_f1,
    "macro F1": f1,
    "F1": f1,
    "mAP": average_precision,
    "video mAP": video_average_precision,
    "AUROC": auroc,
    "weighted kappa": weighted_kappa,
    **phase_metrics.METRICS,
}
SINGLE_LABEL_ONLY = {"weighted kappa", *phase_metrics.METRICS}
OF_MASKS: dict[str, Callable[[Any], Measure]] = {
    "mDice": _of_masks(lambda own: (2 * own.hits, own.true + own.predicted)),
    "mIoU": _of_masks(lambda own: (own.hits, own.true + own.predicted - own.hits)),
    "precision": _of_masks(lambda own: (own.hits, own.predicted)),
    "recall": _of_masks(lambda own: (own.hits, own.true)),
}


def metrics_of(task: Task | Segmentation) -> dict[str, Callable[[Any], Measure]]:
    """Return a task's metrics by name, and refuse any that is not defined for its kind of labels."""
    if isinstance(task, Segmentation):
        kind, defaults, known = "masks", list(OF_MASKS), OF_MASKS
    elif task.multilabel:
        kind, defaults = "any number of classes an image", ["mAP"]
        known = {name: metric for name, metric in OF_CLASSES.items() if name not in SINGLE_LABEL_ONLY}
    else:
        kind, defaults, known = "one class an image", ["accuracy", "macro F1"], OF_CLASSES
    names = task.metrics or defaults
    for name in names:
        request = f"the task {task.name!r} asks for the metric {name!r}"
        if name not in OF_CLASSES | OF_MASKS:
            raise LemonError(f"{request}; {suggestion(name, known)}")
        if name not in known:
            raise LemonError(f"{request}, which is not defined for {kind}; choose from {', '.join(known)}")
    return {name: known[name] for name in names}


def headline(task: Task | Segmentation, tested: Tested) -> float:
    """What validation goes by: the first metric that the task names, or else mAP or macro F1."""
    metrics = metrics_of(task)
    measure = metrics[task.metrics[0] if task.metrics else list(metrics)[-1]](tested)
    return float(np.nan_to_num(known_mean(measure(np.ones((1, tested.count))), 1)[0]))
