"""Screens a video on a few frames, before it is sampled, as the storyboard classifier of LEMON does (Che et al., 2025).

Screening sees unpainted frames, of which only scores and a mask are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.images import RGBImage
from lemonkit.curation.config import Curation
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import component_errors
from lemonkit.curation.video.stereo import find_stereo_layout, one_eye_of
from lemonkit.curation.video.view_changes import MAX_MISFIT
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import CurationReason, ScreeningResult
from lemonkit.plugins.filters import Embeddings, Mask, MaskFilter, Video, VideoFilter
from lemonkit.plugins.media import MediaFile
from lemonkit.plugins.readers import STORYBOARD_SIDE


class _UnsampledVideo:
    """A video as video filters see it. It implements `plugins.filters.Video`."""

    def __init__(self, video: MediaFile, embedder: Embedder) -> None:
        self.info = video.info
        self.storyboard = video.storyboard
        self._video = video
        self._embedder = embedder

    def skim(self, interval: float) -> Iterator[RGBImage]:
        """Yield a frame that is cheap to decode about every `interval` seconds."""
        return self._video.skim(interval)

    def embed(self, pictures: Sequence[RGBImage]) -> Embeddings:
        """Return an L2-normalised embedding for each image."""
        return self._embedder(pictures)


class _OneView(_UnsampledVideo):
    """The part of a video that has one field of view, known by its frames at some times."""

    def __init__(self, video: MediaFile, embedder: Embedder, times: Sequence[float]) -> None:
        self.info = video.info
        self.storyboard = [frame.pixels for frame in video.frames_at(times)]
        self._embedder = embedder

    def skim(self, interval: float) -> Iterator[RGBImage]:
        """Yield nothing more."""
        return iter(())


def screen_video(
    file: MediaFile, embedder: Embedder, curation: Curation, *, overruled: bool = False
) -> ScreeningResult:
    """Decide from a few frames whether a video is stereo and is worth sampling, and find its mask.

    If the video filters are `overruled`, they cannot reject it. A still image does not go through them.
    """
    stereo = None if curation.options.both_eyes else find_stereo_layout(file.storyboard)
    video = one_eye_of(file, stereo)
    video_filters = [] if video.is_still else curation.of_kind(VideoFilter)
    screening = _screen(_UnsampledVideo(video, embedder), video_filters, curation.of_kind(MaskFilter), overruled)
    return replace(screening, stereo=stereo)


def screen_each_view(
    video: MediaFile,
    screening: ScreeningResult,
    times: NDArray[np.float64],
    views: NDArray[np.intp],
    embedder: Embedder,
    curation: Curation,
) -> ScreeningResult | None:
    """Return a screening with a mask for each field of view, or None if the video's one mask serves for them all.

    `views` has the number of the field of view of the sampled frame at each of the `times`.
    """
    distinct_views, mask_numbers = np.unique(views, return_inverse=True)
    if len(distinct_views) == 1 or not curation.of_kind(MaskFilter):
        return None
    whole_mask = screening.masks.union
    masks = []
    for view in distinct_views:
        view_times = times[views == view]
        spread = np.linspace(0, len(view_times) - 1, STORYBOARD_SIDE**2).round().astype(int)
        one_view = _OneView(video, embedder, np.unique(view_times[spread]).tolist())
        of_view = _screen(one_view, curation.of_kind(VideoFilter), curation.of_kind(MaskFilter), overruled=False)
        # A slide or a room camera needs no mask. The mask of the whole video has had more examples of its overlays.
        is_needed = not of_view.reason and _outlines_differ(of_view.masks.union, whole_mask)
        masks.append(of_view.masks.union if is_needed else whole_mask)
    if all(mask is whole_mask for mask in masks):
        return None
    firsts = np.flatnonzero(np.diff(mask_numbers, prepend=-1))
    return replace(screening, masks=VideoMasks(masks, times[firsts].tolist(), mask_numbers[firsts].tolist()))


def _screen(
    video: Video, video_filters: Sequence[VideoFilter], mask_filters: Sequence[MaskFilter], overruled: bool
) -> ScreeningResult:
    """Run the video filters, and then the mask filters on the examples that those give."""
    examples = video.storyboard
    size = examples[0].shape[:2]
    scores = {}
    for video_filter in video_filters:
        with component_errors():
            screening = video_filter.screen(video)
            scores[video_filter.name] = float(screening.score)
        if screening.reason and not overruled:
            return ScreeningResult(video.info, scores, screening.reason, VideoMasks([np.zeros(size, bool)]))
        if screening.examples:
            examples = screening.examples

    mask = np.ones(size, bool)
    for mask_filter in mask_filters:
        with component_errors():
            mask = mask & mask_filter.narrow(examples, mask)
        if not mask.any():
            return ScreeningResult(video.info, scores, CurationReason.EMPTY_MASK, VideoMasks([mask]))
    return ScreeningResult(video.info, scores, None, VideoMasks([mask]))


def _outlines_differ(mask: Mask, other: Mask) -> bool:
    """Tell whether two masks' convex hulls differ by more than a mask filter's noise."""
    hulls = np.zeros((2, *mask.shape), np.uint8)
    for hull, pixels in zip(hulls, (mask, other), strict=True):
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(pixels.astype(np.uint8))), (1,))
    return bool(np.count_nonzero(hulls[0] != hulls[1]) > MAX_MISFIT * np.count_nonzero(hulls[1]))
