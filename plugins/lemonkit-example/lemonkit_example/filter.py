"""A frame filter scores each frame once, and then judges the scores of a whole video."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.plugins.filters import FrameBatch, FrameFilter, Reasons, Scores


class Blur(FrameFilter):
    """Scopes differ in sharpness, so a frame is blurred if it has under `least_share` of its video's median detail."""

    thresholds = frozenset({"least_share"})  # only `judge` reads it, so a new value decodes nothing
    least_share: float = Field(0.3, ge=0, le=1)

    def score(self, frames: FrameBatch) -> Scores:
        greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in frames.pictures]
        details = []
        for grey in greys:
            # The edge of what was painted black is sharp, and says nothing of the focus.
            tissue = cv2.erode(np.sign(grey), np.ones((5, 5), np.uint8)) > 0
            details.append(np.abs(cv2.Laplacian(grey, cv2.CV_32F))[tissue].sum() / max(tissue.sum(), 1))
        return np.array(details, np.float32)

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        least = self.least_share * np.median(scores)
        return ["blurred" if score < least else None for score in scores]
