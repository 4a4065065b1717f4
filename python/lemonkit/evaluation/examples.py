"""Chooses the test images that a head has predicted best and worst, for the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from lemonkit.plugins.evaluation import Rows
from lemonkit.plugins.metrics import ClassPredictions, FloatArray, MaskPredictions, Predictions, divide_or_nan

EXAMPLES_AT_EACH_END = 6


@dataclass(frozen=True)
class Example:
    """One test image's prediction.

    Attributes:
        row: The image's row in its benchmark.
        is_best: Whether it is among the best, or else among the worst.
        score: Its Dice over all scored classes, or one less the largest error of a class's probability.
        labelled: Its classes, for classification.
        predicted: The classes that the head gave it.
    """

    row: int
    is_best: bool
    score: float
    labelled: list[str]
    predicted: list[str]


def choose_examples(predictions: Predictions, rows: Rows, classes: Sequence[str]) -> list[Example]:
    """Return the best and then the worst predictions of these rows, each from as many cases as possible."""
    scores = _image_scores(predictions)
    worst_first = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
    worse_half, better_half = np.array_split(worst_first, 2)
    examples = []
    for is_best, ranked in (True, better_half[::-1]), (False, worse_half):
        for index in _from_many_cases(ranked[: 10 * EXAMPLES_AT_EACH_END], predictions.groups):
            labelled: list[str] = []
            predicted: list[str] = []
            if isinstance(predictions, ClassPredictions):
                labelled = list(compress(classes, predictions.labels[index]))
                predicted = list(compress(classes, predictions.predicted[index]))
            examples.append(Example(int(rows[index]), is_best, round(float(scores[index]), 3), labelled, predicted))
    return examples


def _image_scores(predictions: Predictions) -> FloatArray:
    """Score each image from 0 to 1. One with no object, labelled or predicted, gets NaN."""
    if isinstance(predictions, ClassPredictions):
        return np.asarray(1 - np.abs(predictions.scores - predictions.labels).max(axis=1))
    assert isinstance(predictions, MaskPredictions)
    scored = np.s_[:, predictions.first_class :]
    sizes = predictions.labelled[scored] + predictions.predicted[scored]
    return divide_or_nan(2 * predictions.true_positives[scored].sum(axis=1), sizes.sum(axis=1))


def _from_many_cases(ranked: Rows, groups: Rows) -> list[int]:
    """Return the first of some ranked images, with each case's first before any case's second."""
    turns = [np.count_nonzero(groups[ranked[:place]] == groups[index]) for place, index in enumerate(ranked)]
    return list(ranked[np.argsort(turns, kind="stable")][:EXAMPLES_AT_EACH_END].tolist())
