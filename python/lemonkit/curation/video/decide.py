"""Decides from stored scores which frames to keep, so that a new threshold or verdict runs no model on a video.

Frame filters come first. Timeline filters follow, such as the trimming and the limit on non-surgical frames of LEMON's
data curation (Che et al., 2025). A reviewer's verdicts overrule both.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemonkit._io.files import UnusableFileError
from lemonkit._io.hashing import key_of
from lemonkit.curation.video.faults import checked_reasons, checked_scores, component_errors
from lemonkit.dataset import Verdicts
from lemonkit.dataset.results import UNCERTAINTY_COLUMN, Analysis, CurationReason, RejectedBy
from lemonkit.plugins.filters import EmbeddingFilter, FrameFilter, Reasons, Scores, TimelineFilter, shows_surgery

UNKNOWN_FRAME_GAP = 0.04  # seconds


class OpenEnds(NamedTuple):
    """Whether footage that is not known is cut off at the start of some frames, and at their end."""

    start: bool
    end: bool


CLOSED_ENDS = OpenEnds(start=False, end=False)


class PieceDecisions(NamedTuple):
    """What the filters have decided of a piece's frames, on the timeline of its whole recording."""

    reasons: Sequence[str | None]
    rejected_by: Sequence[str | None]
    video_reason: str | None

    @property
    def key(self) -> str:
        """A key of these decisions."""
        return key_of(*self)


class FrameDecisions:
    """The decisions on a video's sampled frames, as filters and verdicts add to them.

    Attributes:
        times: Each frame's time, in seconds.
        scores: The scores that the decisions follow from, by filter name.
        reasons: For each frame, the first reason given to reject it, or None if it is kept.
        rejected_by: For each frame, who gave that reason.
        uncertainty: For each frame, the highest uncertainty of any frame filter, from 0 to 1.
        video_reason: The reason to reject the whole video, or None.
    """

    def __init__(self, times: NDArray[np.float64]) -> None:
        self.times = times
        self.scores: dict[str, Scores] = {}
        self.reasons: list[str | None] = [None] * len(times)
        self.rejected_by: list[str | None] = [None] * len(times)
        self.uncertainty = np.zeros(len(times), np.float32)
        self.video_reason: str | None = None
        # What timeline filters see. Here a reason that means "no surgery" replaces an earlier one that does not.
        self._timeline: list[str | None] = [None] * len(times)

    @property
    def kept(self) -> NDArray[np.bool_]:
        """For each frame, whether it is kept."""
        return np.array([reason is None for reason in self.reasons], bool)

    def apply_frame_filters(
        self, frame_filters: Sequence[FrameFilter], scores: Mapping[str, Scores], open_ends: OpenEnds = CLOSED_ENDS
    ) -> None:
        """Reject the frames that each filter rejects by its scores."""
        for frame_filter in frame_filters:
            filter_scores = scores[frame_filter.name]
            with component_errors():
                reasons = _judge(frame_filter, filter_scores, self.times, open_ends)
                uncertainty = checked_scores(frame_filter.doubt(filter_scores), len(self.times))
            self.scores[frame_filter.name] = filter_scores
            self.uncertainty = np.maximum(self.uncertainty, uncertainty)
            self.reject(frame_filter.name, reasons)

    def apply_timeline_filters(self, timeline_filters: Sequence[TimelineFilter], fps: float, is_let_in: bool) -> None:
        """Trim the video by the decisions on its frames, or reject it unless a reviewer has let it in."""
        fps = _actual_fps(self.times, fps)
        for timeline_filter in timeline_filters:
            with component_errors():
                reasons = checked_reasons(timeline_filter.trim(self._timeline, fps), len(self.times))
            self.reject(timeline_filter.name, reasons)
            if not self.video_reason and not is_let_in:
                with component_errors():
                    self.video_reason = timeline_filter.reject(self._timeline, fps)
                self._reject_all(timeline_filter.name, self.video_reason)

    def finish(
        self,
        timeline_filters: Sequence[TimelineFilter],
        fps: float,
        verdicts: Verdicts,
        piece: PieceDecisions | None = None,
    ) -> None:
        """Apply the timeline filters, or for a `piece` its recording's decisions. Then a reviewer has the last word."""
        actions = verdicts.overrides().frame_actions(self.times)
        if piece is None:
            self.apply_frame_actions(actions)  # so that the timeline filters see them
            self.apply_timeline_filters(timeline_filters, fps, is_let_in=verdicts.video_action() == "keep")
        elif len(piece.reasons) == len(self.times):
            self.reasons = list(piece.reasons)
            self.rejected_by = list(piece.rejected_by)
            self.video_reason = piece.video_reason
        else:
            raise UnusableFileError("it no longer has the frames by which its recording was judged")
        self.apply_frame_actions(actions)

        if verdicts.video_action() == "reject":
            self.video_reason = CurationReason.REVIEW
            self._reject_all(RejectedBy.REVIEW, CurationReason.REVIEW)
        elif self.kept.any():
            self.video_reason = None

    def of_piece(self, frames: slice) -> PieceDecisions:
        """Return the decisions on some of a recording's frames."""
        return PieceDecisions(self.reasons[frames], self.rejected_by[frames], self.video_reason)

    def reject(self, rejected_by: str, reasons: Reasons) -> None:
        """Reject each frame that is given a reason. A frame that is already rejected keeps its first reason."""
        for frame, reason in zip(range(len(self.times)), reasons, strict=True):
            if not reason:
                continue
            if not self.reasons[frame]:
                self.reasons[frame] = str(reason)
                self.rejected_by[frame] = rejected_by
            earlier = self._timeline[frame]
            if not earlier or (shows_surgery(earlier) and not shows_surgery(reason)):
                self._timeline[frame] = reason

    def columns(self) -> dict[str, pa.Array]:
        """Return the columns of a video's result that hold the decisions."""
        return {
            "reason": pa.array(self.reasons, pa.string()),
            "rejected_by": pa.array(self.rejected_by, pa.string()),
            UNCERTAINTY_COLUMN: pa.array(self.uncertainty),
        }

    def _reject_all(self, rejected_by: str, reason: str | None) -> None:
        self.reject(rejected_by, [reason] * len(self.times))

    def apply_frame_actions(self, actions: NDArray[np.int8]) -> None:
        """Keep and reject the frames that a reviewer has, whatever was decided before."""
        is_kept = actions > 0
        is_rejected = actions < 0
        for frame in np.flatnonzero(is_kept):
            self.reasons[frame] = None
            self.rejected_by[frame] = None
            self._timeline[frame] = None
        for frame in np.flatnonzero(is_rejected):
            self.reasons[frame] = CurationReason.REVIEW
            self.rejected_by[frame] = RejectedBy.REVIEW
            # A reviewer's rejection does not say whether the frame is surgical, so a filter's reason stays.
            if not self._timeline[frame]:
                self._timeline[frame] = CurationReason.REVIEW


def decide_frames(
    analysis: Analysis,
    frame_filters: Sequence[FrameFilter],
    timeline_filters: Sequence[TimelineFilter],
    fps: float,
    verdicts: Verdicts,
    piece: PieceDecisions | None = None,
) -> FrameDecisions:
    """Decide which frames of an analysis to keep. `fps` is the sampling rate that was asked for."""
    scores = dict(analysis.scores)
    for frame_filter in frame_filters:
        if isinstance(frame_filter, EmbeddingFilter):
            scores[frame_filter.name] = score_embeddings(frame_filter, analysis.embeddings)
    decisions = FrameDecisions(analysis.times)
    decisions.apply_frame_filters(frame_filters, scores)
    decisions.finish(timeline_filters, fps, verdicts, piece)
    return decisions


def score_embeddings(embedding_filter: EmbeddingFilter, embeddings: NDArray[np.float16]) -> Scores:
    """Return a filter's score for each stored embedding."""
    with component_errors():
        return checked_scores(embedding_filter.score_embeddings(embeddings.astype(np.float32)), len(embeddings))


def _judge(frame_filter: FrameFilter, scores: Scores, times: NDArray[np.float64], open_ends: OpenEnds) -> Reasons:
    """Return a filter's reasons. Beyond each open end, it is shown one more frame with its `unknown_score`."""
    if frame_filter.unknown_score is None:
        open_ends = CLOSED_ENDS
    padding = (int(open_ends.start), int(open_ends.end))
    padded_scores = np.pad(scores, padding, constant_values=frame_filter.unknown_score or 0)
    padded_times = np.pad(times, padding, constant_values=(times[0] - UNKNOWN_FRAME_GAP, times[-1] + UNKNOWN_FRAME_GAP))
    reasons = checked_reasons(frame_filter.judge(padded_scores, padded_times), len(padded_times))
    return reasons[padding[0] : padding[0] + len(times)]


def _actual_fps(times: NDArray[np.float64], requested_fps: float) -> float:
    """Return the sampling rate, which is lower than was asked for if the video has fewer frames."""
    duration = np.ptp(times)
    if not duration:
        return requested_fps
    return min(requested_fps, float((len(times) - 1) / duration))
