"""The `inside` filter, which rejects out-of-body frames."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage
from scipy.special import logit

from lemonkit.builtin.filters.content.out_of_body import OutOfBodyFilter
from lemonkit.plugins import EmbeddingFilter, Examples, FilterReason, Reasons, Scores


class Inside(OutOfBodyFilter, EmbeddingFilter):
    """Rejects the frames that the out-of-body classifier finds, and those near them in time.

    A frame's score is the probability that it shows a body's inside. Skin and gloves seen through a scope can pass for
    tissue, but they come next to frames that do not. So each out-of-body span grows by hysteresis, and then by a
    margin.

    Options:
        weights: A file from `lemon fit`, to use in place of the classifier that ships.
        threshold: The score under which a frame is out of the body.
        sure: The upper threshold of the hysteresis. A span grows over adjacent frames that score under it.
        margin: The seconds on each side of a span that are rejected too.
    """

    shipped = Path(__file__).with_name("out_of_body_frames.json")
    sure: float = Field(0.9, ge=0, le=1)
    margin: float = Field(2.0, ge=0)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Reject the out-of-body frames, and those that hysteresis and the margin add."""
        return out_of_body_reasons(scores, times, self.threshold, self.sure, self.margin)

    def doubt(self, scores: Scores) -> Scores:
        """Return each frame's uncertainty."""
        return uncertainty(scores, self.threshold)

    def fit(self, examples: Examples, output: Path, seed: int) -> dict[str, float]:
        """Refit the classifier to the examples, write it, and return its accuracy on them before and after."""
        embeddings = examples.embeddings
        is_inside = examples.wanted
        threshold_logit = float(_clipped_logit(self.threshold))
        refitted = self._classifier.refit(embeddings, is_inside, examples.others, threshold_logit)
        refitted.write(output)

        predicted_before = self._classifier.probabilities(embeddings) >= self.threshold
        predicted_after = refitted.probabilities(embeddings) >= self.threshold
        # These names are keys in the output of `lemon fit --json`.
        return {
            "examples": len(is_inside),
            "share of them judged rightly before": float(np.mean(predicted_before == is_inside)),
            "share of them judged rightly after": float(np.mean(predicted_after == is_inside)),
        }


def out_of_body_reasons(
    scores: Scores, times: NDArray[np.float64], threshold: float, sure: float, margin: float
) -> Reasons:
    """Reject the frames that score under `threshold`, their neighbours under `sure`, and a margin around both."""
    is_outside = ~(scores >= threshold)  # written so that a NaN counts as outside
    may_be_outside = is_outside | (scores < sure)
    is_in_span = ndimage.binary_propagation(is_outside, mask=may_be_outside)
    is_near_span = _is_within(times, times[is_in_span], margin)

    reasons: list[str | None] = [None] * len(scores)
    for frame in np.flatnonzero(is_near_span):
        reasons[frame] = FilterReason.NEAR_OUTSIDE
    for frame in np.flatnonzero(is_outside):
        reasons[frame] = FilterReason.OUTSIDE
    return reasons


def uncertainty(scores: Scores, threshold: float) -> Scores:
    """Return a number for each score, which is 1 at the threshold and falls with the distance in logits."""
    distances = abs(_clipped_logit(scores) - _clipped_logit(threshold))
    return np.asarray(1 / (1 + distances), np.float32)


def _is_within(times: NDArray[np.float64], sorted_targets: NDArray[np.float64], margin: float) -> NDArray[np.bool_]:
    """Tell for each time whether a target lies at most `margin` from it."""
    first = np.searchsorted(sorted_targets, times - margin, "left")
    past_last = np.searchsorted(sorted_targets, times + margin, "right")
    return first < past_last


def _clipped_logit(probabilities: Scores | float) -> Scores:
    return np.asarray(logit(np.clip(probabilities, 1e-6, 1 - 1e-6)), np.float32)
