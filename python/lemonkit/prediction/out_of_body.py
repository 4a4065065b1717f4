"""Finds the frames that are outside the body, from each frame and the earlier ones."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from lemonkit._io.images import RGBImage
from lemonkit._nn.downloads import HubDownloadError
from lemonkit.errors import LemonError
from lemonkit.plugins.filters import FrameBatch, FrameFilter, Scores
from lemonkit.recipes import Recipe

FILTER = "inside-fast"
HISTORY_SECONDS = 30


def load_out_of_body_filter(recipe: Recipe) -> FrameFilter:
    """Return the filter with the recipe's options for it, and with its network loaded."""
    frame_filter = recipe.component(FrameFilter, FILTER).on(recipe.device)
    try:
        score_images(frame_filter, [np.zeros((1, 1, 3), np.uint8)])
    except HubDownloadError as error:
        raise LemonError(f"{error}. Only the out-of-body check needs it; see --no-out-of-body-check") from None
    return frame_filter


def score_images(frame_filter: FrameFilter, images: Sequence[RGBImage]) -> Scores:
    """Score whole images with a filter that reads neither embeddings nor a mask."""
    no_embeddings = np.empty((len(images), 0), np.float32)
    whole_image = np.ones(images[0].shape[:2], bool)
    return frame_filter.score(FrameBatch(images, no_embeddings, whole_image, originals=images))


class CausalJudge:
    """Gives a filter's verdict on each frame as if the video ended there, so that no frame waits for a later one."""

    def __init__(self, frame_filter: FrameFilter) -> None:
        self._filter = frame_filter
        self._scores: deque[float] = deque()
        self._times: deque[float] = deque()
        self._verdicts: deque[bool] = deque()

    def is_outside(self, score: float, time: float | None) -> bool:
        """Judge the next frame of a video. An image, which has no time, is judged alone."""
        while self._times and (time is None or time - self._times[0] > HISTORY_SECONDS):
            self._forget_oldest()
        if time is not None and not self._times:
            self._assume_earlier_trip(time)
        self._scores.append(score)
        self._times.append(time or 0.0)
        reasons = self._filter.judge(np.array(self._scores, np.float32), np.array(self._times))
        self._verdicts.append(reasons[-1] is not None)
        return self._verdicts[-1]

    def _assume_earlier_trip(self, time: float) -> None:
        """Put a frame from outside before a video, which may have begun while the scope was out of the body.

        Hysteresis then extends over the video's first frames if they are doubtful. It is too old for the margin.
        """
        self._scores.append(0.0)
        self._times.append(time - HISTORY_SECONDS)
        self._verdicts.append(True)

    def _forget_oldest(self) -> None:
        """Drop the oldest frame. A span outside the body keeps its lowest score, so that it lasts however long."""
        score = self._scores.popleft()
        self._times.popleft()
        was_outside = self._verdicts.popleft()
        if was_outside and self._verdicts and self._verdicts[0]:
            self._scores[0] = min(score, self._scores[0])
