"""Surgical phase metrics, as the evaluation script of TMRNet (Jin et al. 2021) has them.

Each is averaged over videos, and then over phases. A phase that a video lacks is left out, even if it is predicted.
"""

import itertools
from abc import abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from lemonkit.plugins import (
    ClassPredictions,
    FloatArray,
    LemonError,
    Metric,
    Predictions,
    Scorer,
    Segmentation,
    Task,
    divide_or_nan,
)

RELAXED_SECONDS = 10
RELAXED_PHASE_COUNTS = (7, 8)  # of Cholec80 and M2CAI16, the only data sets for which the protocol has rules


class PhaseMetric(Metric):
    """A score of each video's phases. If `relaxed`, some errors within 10 s of a phase boundary count as correct."""

    relaxed: ClassVar[bool] = False

    def suits(self, task: Task | Segmentation) -> bool:
        """Accept tasks with one class an image, and for the relaxed protocol only videos with its phases."""
        if not isinstance(task, Task) or task.multilabel:
            return False
        if self.relaxed:
            return bool(task.fps) and len(task.classes) in RELAXED_PHASE_COUNTS
        return True

    def correct_frames(self, predictions: ClassPredictions) -> NDArray[np.bool_]:
        """Return whether each frame counts as correct, as frames x 1."""
        labels = predictions.labels.argmax(axis=1)
        predicted = predictions.scores.argmax(axis=1)
        is_correct: NDArray[np.bool_] = labels == predicted
        if not self.relaxed:
            return is_correct[:, None]

        num_phases = predictions.labels.shape[1]
        if num_phases not in RELAXED_PHASE_COUNTS or not predictions.fps:
            raise LemonError("the relaxed protocol has rules only for the phases of Cholec80 and M2CAI16")
        tolerance = max(1, round(RELAXED_SECONDS * predictions.fps))
        for video in np.unique(predictions.groups):
            in_video = predictions.groups == video
            is_correct[in_video] = relaxed_correct(labels[in_video], predicted[in_video], num_phases, tolerance)
        return is_correct[:, None]


class VideoAccuracy(PhaseMetric):
    """The fraction of a video's frames that are correct."""

    def scorer(self, predictions: Predictions) -> Scorer:
        """Average the videos' accuracies."""
        assert isinstance(predictions, ClassPredictions)
        correct = predictions.sum_by_group(self.correct_frames(predictions))
        num_frames = predictions.sum_by_group(predictions.labels).sum(axis=1, keepdims=True)
        return predictions.mean_over_groups(divide_or_nan(correct, num_frames))


class PerPhaseMetric(PhaseMetric):
    """A ratio of each phase's correct frames to some count of its frames."""

    @abstractmethod
    def denominator(self, labelled: FloatArray, predicted: FloatArray, union: FloatArray) -> FloatArray:
        """Return that count, from videos x phases counts of the frames that are labelled, predicted, or either."""

    def scorer(self, predictions: Predictions) -> Scorer:
        """Average the ratio of each phase over the videos that have it."""
        assert isinstance(predictions, ClassPredictions)
        in_union = predictions.labels | predictions.predicted
        _, labelled, predicted = predictions.counts()
        correct = predictions.sum_by_group(self.correct_frames(predictions) & in_union)
        with np.errstate(all="ignore"):
            ratios = correct / self.denominator(labelled, predicted, predictions.sum_by_group(in_union))
        # The relaxed protocol can take a ratio past 1, even to infinity.
        return predictions.mean_over_groups(np.where(labelled > 0, ratios.clip(max=1), np.nan))


class VideoPrecision(PerPhaseMetric):
    """Each phase's precision in each video."""

    def denominator(self, labelled: FloatArray, predicted: FloatArray, union: FloatArray) -> FloatArray:
        """Return the predicted frames."""
        return predicted


class VideoRecall(PerPhaseMetric):
    """Each phase's recall in each video."""

    def denominator(self, labelled: FloatArray, predicted: FloatArray, union: FloatArray) -> FloatArray:
        """Return the labelled frames."""
        return labelled


class VideoJaccard(PerPhaseMetric):
    """Each phase's Jaccard index in each video."""

    def denominator(self, labelled: FloatArray, predicted: FloatArray, union: FloatArray) -> FloatArray:
        """Return the frames that are labelled or predicted."""
        return union


class VideoF1(PerPhaseMetric):
    """Each phase's F1 in each video."""

    def denominator(self, labelled: FloatArray, predicted: FloatArray, union: FloatArray) -> FloatArray:
        """Return the mean of the labelled and the predicted frames."""
        return (labelled + predicted) / 2


class RelaxedAccuracy(VideoAccuracy):
    """Video accuracy, in which some errors within 10 s of a phase boundary count as correct."""

    relaxed = True


class RelaxedPrecision(VideoPrecision):
    """Video precision, in which some errors within 10 s of a phase boundary count as correct."""

    relaxed = True


class RelaxedRecall(VideoRecall):
    """Video recall, in which some errors within 10 s of a phase boundary count as correct."""

    relaxed = True


class RelaxedJaccard(VideoJaccard):
    """The video Jaccard index, in which some errors within 10 s of a phase boundary count as correct."""

    relaxed = True


def relaxed_correct(
    labels: NDArray[np.intp], predicted: NDArray[np.intp], num_phases: int, tolerance: int
) -> NDArray[np.bool_]:
    """Return which frames of one video count as correct, with `tolerance` frames at each end of a phase.

    It repeats a bug of TMRNet's script, since published scores have it: an early transition is looked for in the
    last frames of a phase, but is forgiven in its first.
    """
    errors = predicted - labels
    boundaries = [0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]
    for start, end in itertools.pairwise(boundaries):
        phase_errors = errors[start:end]
        first_frames = phase_errors[:tolerance]
        last_frames = phase_errors[-tolerance:]
        # The last phases may come in another order, so they may be off by two.
        phases_left = num_phases - 1 - labels[start]
        late_errors = [-1, -2] if phases_left < 2 else [-1]
        early_errors = [1, 2] if phases_left < 4 else [1]
        first_frames[np.isin(first_frames, late_errors)] = 0
        first_frames[np.isin(last_frames, early_errors)] = 0
    return np.asarray(errors == 0)
