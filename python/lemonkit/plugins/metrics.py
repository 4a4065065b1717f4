"""The contract for metrics, which score a head's predictions on the test images.

Intervals come from a bootstrap over groups, which are whole videos or patients. A resample is given as bootstrap
weights: how many times it holds each group.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from lemonkit.errors import LemonError
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.evaluation import LabelMatrix, Rows, Segmentation, Task

#: An array of 64-bit floats.
FloatArray = NDArray[np.float64]
#: Maps resamples x groups bootstrap weights to resamples x classes scores, or to resamples x 1. NaN is undefined.
Scorer = Callable[[FloatArray], FloatArray]


def divide_or_nan(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide two arrays, with NaN where the denominator is not positive."""
    undefined = np.full(np.broadcast(numerator, denominator).shape, np.nan)
    return np.asarray(np.divide(numerator, denominator, out=undefined, where=denominator > 0))


@dataclass(frozen=True)
class Predictions:
    """A head's predictions on some images. `groups` gives each image's video or patient, from 0 to `num_groups`."""

    groups: Rows
    num_groups: int

    def sum_by_group(self, values: NDArray[np.generic]) -> FloatArray:
        """Sum images x classes values into groups x classes."""
        rows = np.arange(len(self.groups))
        membership = csr_array((np.ones(len(rows)), (self.groups, rows)), shape=(self.num_groups, len(rows)))
        return np.asarray(membership @ values.astype(np.float64))

    def mean_over_images(self, values: FloatArray) -> Scorer:
        """Return a scorer that averages images x classes values, in which NaN is left out."""
        sums = self.sum_by_group(np.nan_to_num(values))
        counts = self.sum_by_group(~np.isnan(values))
        return lambda weights: divide_or_nan(weights @ sums, weights @ counts)

    @staticmethod
    def mean_over_groups(values: FloatArray) -> Scorer:
        """Return a scorer that averages groups x classes values, in which NaN is left out."""
        return lambda weights: divide_or_nan(weights @ np.nan_to_num(values), weights @ ~np.isnan(values))


@dataclass(frozen=True)
class ClassPredictions(Predictions):
    """Labels, and scores from 0 to 1, as images x classes. With `fps`, a video's rows are in order at that rate."""

    labels: LabelMatrix
    scores: FloatArray
    multilabel: bool = False
    fps: float | None = None

    @property
    def predicted(self) -> LabelMatrix:
        """The predicted classes: the one with the highest score, or if `multilabel` all that score 0.5 or more."""
        if self.multilabel:
            return self.scores >= 0.5
        return np.asarray(self.scores.argmax(axis=1)[:, None] == np.arange(self.labels.shape[1]))

    def counts(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Count the true positives, the labelled images and the predicted images, each as groups x classes."""
        predicted = self.predicted
        return self.sum_by_group(self.labels & predicted), self.sum_by_group(self.labels), self.sum_by_group(predicted)


@dataclass(frozen=True)
class MaskPredictions(Predictions):
    """Counts of the true positive, the labelled and the predicted pixels, each as images x classes.

    The classes before `first_class` are the background, which is not scored.
    """

    true_positives: FloatArray
    labelled: FloatArray
    predicted: FloatArray
    first_class: int = 0


class Metric(BaseComponent):
    """Scores predictions. For classification it needs only `score`, and gets its interval from resampled rows.

    Override `scorer` instead to score all resamples at once, to see the videos apart, or to score masks.
    """

    kind = "metric"
    higher_is_better: ClassVar[bool] = True

    def suits(self, task: Task | Segmentation) -> bool:
        """Return whether this metric is defined for a task. By default it is for any classification."""
        return isinstance(task, Task)

    def score(self, labels: LabelMatrix, scores: FloatArray) -> ArrayLike:
        """Return one number, or one for each class, from images x classes labels and scores.

        Numbers for classes are averaged. NaN is undefined, and so is a resample on which this raises ValueError.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `score` or `scorer`")

    def scorer(self, predictions: Predictions) -> Scorer:
        """Return a function from bootstrap weights to scores. By default it calls `score` on each resample's rows."""
        if not isinstance(predictions, ClassPredictions):
            raise NotImplementedError(f"{type(self).__name__} must define `scorer` to score masks")
        labels = predictions.labels
        scores = predictions.scores
        # An error on the whole test set is the metric's, so it is not suppressed.
        overall = self.score(labels, scores)
        if overall is None:
            raise LemonError(f"`score` of the metric {self.name!r} returned None; it must return a number")
        num_values = np.size(overall)
        rows = np.arange(len(labels))

        def score_resamples(weights: FloatArray) -> FloatArray:
            values = np.full((len(weights), num_values), np.nan)
            for resample, repeats in enumerate(weights.astype(np.intp)):
                drawn = np.repeat(rows, repeats[predictions.groups])
                if len(drawn):
                    with suppress(ValueError):  # scikit-learn's answer to a resample that lacks a class
                        values[resample] = self.score(labels[drawn], scores[drawn])
            return values

        return score_resamples
