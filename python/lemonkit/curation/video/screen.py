"""Screens a video on a few frames, before it is sampled, as the storyboard classifier of LEMON does (Che et al., 2025).

Screening sees unpainted frames, of which only scores and a mask are kept.
"""

from collections.abc import Sequence

import numpy as np

from lemonkit._io.images import RGBImage
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import component_errors
from lemonkit.dataset.results import CurationReason, ScreeningResult
from lemonkit.plugins.filters import Embeddings, MaskFilter, VideoFilter
from lemonkit.plugins.media import MediaFile


class _UnsampledVideo:
    """A video as video filters see it. It implements `plugins.filters.Video`."""

    def __init__(self, video: MediaFile, embedder: Embedder) -> None:
        self.info = video.info
        self.storyboard = video.storyboard
        self.skim = video.skim
        self._embedder = embedder

    def embed(self, pictures: Sequence[RGBImage]) -> Embeddings:
        """Return an L2-normalised embedding for each image."""
        return self._embedder(pictures)


def screen_video(
    video: MediaFile,
    embedder: Embedder,
    video_filters: Sequence[VideoFilter],
    mask_filters: Sequence[MaskFilter],
    *,
    overruled: bool = False,
) -> ScreeningResult:
    """Decide from a few frames whether a video is worth sampling, and find the mask of its pixels to keep.

    If the video filters are `overruled`, they cannot reject it. A still image does not go through them.
    """
    width, height = video.size
    if video.is_still:
        video_filters = []
    examples = video.storyboard
    scores = {}
    for video_filter in video_filters:
        with component_errors():
            screening = video_filter.screen(_UnsampledVideo(video, embedder))
            scores[video_filter.name] = float(screening.score)
        if screening.reason and not overruled:
            return ScreeningResult(video.info, scores, screening.reason, np.zeros((height, width), bool))
        if screening.examples:
            examples = screening.examples

    mask = np.ones((height, width), bool)
    for mask_filter in mask_filters:
        with component_errors():
            mask = mask & mask_filter.narrow(examples, mask)
        if not mask.any():
            return ScreeningResult(video.info, scores, CurationReason.EMPTY_MASK, mask)
    return ScreeningResult(video.info, scores, None, mask)
