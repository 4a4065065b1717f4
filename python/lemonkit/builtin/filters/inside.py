"""The inside/outside gate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy import ndimage

from lemonkit.builtin.filters.gate import EMBEDDER, inside_scores
from lemonkit.plugins.filters import FrameBatch, FrameFilter, Scores


class Inside(FrameFilter):
    """A frame under `threshold` is outside. Its span grows over neighbours under `sure`, then by `margin` seconds.

    Skin and gloves seen through a scope can pass for tissue, but they come next to frames that do not.
    """

    embedder = EMBEDDER
    thresholds = frozenset({"threshold", "sure", "margin"})
    threshold: float = Field(0.7, ge=0, le=1)
    sure: float = Field(0.9, ge=0, le=1)
    margin: float = Field(2.0, ge=0)

    def score(self, frames: FrameBatch) -> Scores:
        return inside_scores(frames.embeddings)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Sequence[str | None]:
        outside = ~(scores >= self.threshold)
        spans = times[ndimage.binary_propagation(outside, mask=outside | (scores < self.sure))]
        near = np.searchsorted(spans, times - self.margin) < np.searchsorted(spans, times + self.margin, "right")
        return [
            "outside" if out else "near-outside" if close else None for out, close in zip(outside, near, strict=True)
        ]
