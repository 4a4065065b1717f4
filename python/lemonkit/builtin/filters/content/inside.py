"""The `inside` filter, which rejects out-of-body frames."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.filters.content.out_of_body import OutOfBodyClassifier, OutOfBodyFilter
from lemonkit.plugins import EmbeddingFilter, Embeddings, Examples, FilterReason, LemonError, Reasons, Scores

MIN_SECONDS_TO_DOUBT_ENDS = 10  # a shorter clip has been cut by hand, and would be all margin
FALL_AT_ENDS = 1.5  # in logits, from a video's usual score


class Inside(OutOfBodyFilter, EmbeddingFilter):
    """Rejects the frames that the out-of-body classifier finds, and those near them in time.

    A frame's score is the probability that it shows a body's inside. Skin and gloves seen through a scope can pass for
    tissue, but they come next to frames that do not. So each out-of-body span grows by hysteresis, and then by a
    margin. A single borderline frame in the middle of a video is rejected, but begins no span, since a scope cannot
    leave and return so quickly. A file may end just as the scope comes out, so an end is rejected if its score falls.

    `weights` is a file from `lemon fit`, to use in place of the built-in classifier.
    `threshold` is the score under which a frame counts as out of body.
    `clear` is the score under which even a single frame begins a span.
    `sure` is the upper threshold of the hysteresis: a span grows over adjacent frames that score under it.
    `sure_at_ends` is the score under which the first or last frame is rejected, if the video usually scores far higher.
    `margin` is the number of seconds on each side of a span that are rejected too.
    """

    shipped_name = "frames"
    unknown_score = 0.0
    clear: float = Field(0.25, ge=0, le=1)
    sure: float = Field(0.9, ge=0, le=1)
    sure_at_ends: float = Field(0.99, ge=0, le=1)
    margin: float = Field(2.0, ge=0)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Reject the out-of-body frames, those that hysteresis and the margin add, and doubtful ends."""
        is_long = len(times) > 0 and times[-1] - times[0] >= MIN_SECONDS_TO_DOUBT_ENDS
        reasons = out_of_body_reasons(scores, times, self.threshold, self.sure, self.margin, self.clear, is_long)
        for frame in self._doubtful_end_frames(scores, times):
            if reasons[frame] is None:
                reasons[frame] = FilterReason.NEAR_OUTSIDE
        return reasons

    def _doubtful_end_frames(self, scores: Scores, times: NDArray[np.float64]) -> list[int]:
        """Return the frames that lie between an end of the video and a nearby fall of the score."""
        is_sure = scores >= self.sure
        is_repeat = np.diff(times, prepend=np.inf) == 0  # of a frame that stays on screen
        usual_scores = scores[is_sure & ~is_repeat]
        if not len(usual_scores):
            return []
        # An unfamiliar scope scores lower throughout, so a fixed threshold would reject the ends of all its clips.
        falls = np.median(_clipped_logit(usual_scores)) - _clipped_logit(scores)
        has_fallen = (falls > FALL_AT_ENDS) & (scores < self.sure_at_ends)

        frames = np.arange(len(scores))
        doubtful: list[int] = []
        for end in 0, len(scores) - 1:
            is_near_end = abs(times - times[end]) <= self.margin
            # Any fall counts at the end itself. Further in, the score must also be under `sure`.
            counts = (frames == end) | (is_near_end & ~is_sure)
            for fallen in frames[has_fallen & counts]:
                doubtful += range(min(end, fallen), max(end, fallen) + 1)
        return doubtful

    def doubt(self, scores: Scores) -> Scores:
        """Return each frame's uncertainty."""
        return uncertainty(scores, self.threshold)

    def fit(self, examples: Examples, output: Path, seed: int) -> dict[str, float]:
        """Fit the classifier to the examples, write it, and return its accuracy on them before and after."""
        embeddings = examples.embeddings
        is_inside = examples.wanted
        threshold_logit = float(_clipped_logit(self.threshold))
        start, unlabelled = self._starting_point(examples, threshold_logit)
        refitted = start.refit(embeddings, is_inside, unlabelled, threshold_logit)
        refitted.write(output)

        predicted_before = start.probabilities(embeddings) >= self.threshold
        predicted_after = refitted.probabilities(embeddings) >= self.threshold
        # These names are keys in the output of `lemon fit --json`.
        return {
            "examples": len(is_inside),
            "share of them judged rightly before": float(np.mean(predicted_before == is_inside)),
            "share of them judged rightly after": float(np.mean(predicted_after == is_inside)),
        }

    def _starting_point(self, examples: Examples, threshold_logit: float) -> tuple[OutOfBodyClassifier, Embeddings]:
        """Return the classifier to refit, and the frames whose scores it should keep. A new embedder starts at zero."""
        if examples.embedder in self._classifiers:
            return self._classifiers[examples.embedder], examples.others
        if len(set(examples.wanted.tolist())) < 2:
            raise LemonError(f"{examples.path}: its embedder is new to the filter, so it needs examples of both kinds")
        zeros = [0.0] * examples.embeddings.shape[1]
        return OutOfBodyClassifier(embedder=examples.embedder, bias=threshold_logit, weights=zeros), examples.others[:0]


def out_of_body_reasons(
    scores: Scores,
    times: NDArray[np.float64],
    threshold: float,
    sure: float,
    margin: float,
    clear: float = 1,
    doubts_ends: bool = False,
) -> list[str | None]:
    """Reject the frames that score under `threshold`, and the spans around them with a margin.

    With `doubts_ends`, a span also grows from each end, beyond which the rest of a trip outside may lie.
    """
    from scipy import ndimage

    is_outside = ~(scores >= threshold)  # written so that a NaN counts as outside
    begins_span = is_outside & ~_is_passing_doubt(scores, times, is_outside, clear, margin)
    may_be_outside = is_outside | (scores < sure)
    if doubts_ends:
        begins_span[[0, -1]] |= may_be_outside[[0, -1]]
    is_in_span = ndimage.binary_propagation(begins_span, mask=may_be_outside)
    is_near_span = _count_within(times, times[is_in_span], margin) > 0

    reasons: list[str | None] = [None] * len(scores)
    for frame in np.flatnonzero(is_near_span):
        reasons[frame] = FilterReason.NEAR_OUTSIDE
    for frame in np.flatnonzero(is_outside):
        reasons[frame] = FilterReason.OUTSIDE
    return reasons


def _is_passing_doubt(
    scores: Scores, times: NDArray[np.float64], is_outside: NDArray[np.bool_], clear: float, margin: float
) -> NDArray[np.bool_]:
    """Tell for each frame whether it is not clearly outside, and the video shows only inside frames around it."""
    is_alone = _count_within(times, times[is_outside], margin) == 1
    # A recorder may have cut the rest of a trip off into another file.
    is_far_from_ends = (times > times[:1] + margin) & (times < times[-1:] - margin)
    return np.asarray((scores >= clear) & is_alone & is_far_from_ends)


def uncertainty(scores: Scores, threshold: float) -> Scores:
    """Return a number for each score, which is 1 at the threshold and falls with the distance in logits."""
    distances = abs(_clipped_logit(scores) - _clipped_logit(threshold))
    return np.asarray(1 / (1 + distances), np.float32)


def _count_within(times: NDArray[np.float64], sorted_targets: NDArray[np.float64], margin: float) -> NDArray[np.intp]:
    """Count for each time the targets that lie at most `margin` from it."""
    first = np.searchsorted(sorted_targets, times - margin, "left")
    past_last = np.searchsorted(sorted_targets, times + margin, "right")
    return past_last - first


def _clipped_logit(probabilities: Scores | float) -> Scores:
    from scipy.special import logit

    return np.asarray(logit(np.clip(probabilities, 1e-6, 1 - 1e-6)), np.float32)
