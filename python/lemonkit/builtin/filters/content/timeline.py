"""The `trim` and `surgical-share` filters: two rules of LEMON's data curation (Che et al., 2025).

The defaults are LEMON's: surgery starts and ends with three seconds of surgical frames, and at most 10% of the frames
between may be non-surgical.
"""

import numpy as np
from pydantic import Field

from lemonkit.plugins import FilterReason, Reasons, TimelineFilter, shows_surgery


class Trim(TimelineFilter):
    """Rejects the frames before the first and after the last run of consecutive surgical frames.

    `seconds` is the minimum length of such a run. A video with no such run is not trimmed.
    """

    seconds: float = Field(3.0, gt=0)

    def trim(self, reasons: Reasons, fps: float) -> Reasons:
        """Reject the frames outside the span from the first run to the last."""
        run_length = max(1, round(self.seconds * fps))
        is_surgical = [shows_surgery(reason) for reason in reasons]
        cumulative_counts = np.cumsum([0, *is_surgical])
        window_counts = cumulative_counts[run_length:] - cumulative_counts[:-run_length]
        run_starts = np.flatnonzero(window_counts == run_length)
        if len(run_starts) == 0:
            return [None] * len(reasons)
        kept = range(run_starts[0], run_starts[-1] + run_length)
        return [None if frame in kept else FilterReason.TRIMMED for frame in range(len(reasons))]


class SurgicalFraction(TimelineFilter):
    """Rejects a video with too many non-surgical frames between its first and its last surgical frame.

    `most_other` is the maximum fraction of those frames that may be non-surgical.
    """

    most_other: float = Field(0.1, ge=0, le=1)

    def reject(self, reasons: Reasons, fps: float) -> str | None:
        """Reject the video if it has no surgical frame, or too many others among them."""
        surgical_frames = [frame for frame, reason in enumerate(reasons) if shows_surgery(reason)]
        if not surgical_frames:
            return FilterReason.TOO_MUCH_NON_SURGICAL
        span_length = surgical_frames[-1] - surgical_frames[0] + 1
        non_surgical_count = span_length - len(surgical_frames)
        if non_surgical_count > self.most_other * span_length:
            return FilterReason.TOO_MUCH_NON_SURGICAL
        return None
