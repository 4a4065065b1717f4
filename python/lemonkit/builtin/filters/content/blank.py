"""The `blank` filter, which rejects frames that show nothing."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.plugins import FilterReason, FrameBatch, FrameFilter, Reasons, Scores

PIXEL_STRIDE = 7  # a sample of the pixels is enough for their percentiles


class Blank(FrameFilter):
    """Rejects black and featureless frames.

    A frame's score is the spread of its pixel values, from the 5th to the 95th percentile, in the colour channel where
    that is widest. A red-out, where the lens touches tissue, still has shading, and scores well above the default.

    `least_spread` is the minimum spread of a kept frame, in grey levels.
    """

    thresholds = frozenset({"least_spread"})
    least_spread: float = Field(8.0, ge=0)

    def score(self, frames: FrameBatch) -> Scores:
        """Return the spread of each frame's pixel values within the mask."""
        sample = np.flatnonzero(frames.mask)[::PIXEL_STRIDE]
        spreads = []
        for image in frames.pictures:
            pixels = image.reshape(-1, 3).take(sample, axis=0)
            spreads.append(max(_spread(channel) for channel in pixels.T))
        return np.array(spreads, np.float32)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Reject the frames whose spread is too small."""
        return [FilterReason.BLANK if score < self.least_spread else None for score in scores]


def _spread(values: NDArray[np.uint8]) -> float:
    """Return the 95th percentile of some bytes less the 5th. Counting them is faster than sorting."""
    counts_up_to = np.bincount(values).cumsum()
    ranks = np.array([0.05, 0.95]) * (len(values) - 1)
    below = np.searchsorted(counts_up_to, np.floor(ranks), "right")
    above = np.searchsorted(counts_up_to, np.ceil(ranks), "right")
    darkest, brightest = below + (above - below) * (ranks % 1)
    return float(brightest - darkest)
