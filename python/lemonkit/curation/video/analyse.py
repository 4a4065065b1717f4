"""Runs the models on a video: first screening on a few frames, and then the analysis of every sampled frame.

These are the storyboard classifier, the region detector and the frame classifier of LEMON's data curation (Che et al.,
2025), each as a kind of filter. A sampled frame's regions are painted out before it is embedded. Screening, and a
filter that reads `originals`, see unpainted frames, of which only scores and masks are kept.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

import lemon_core as lc
from lemonkit._io.batching import batched
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import Boxes, RGBImage
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import checked_scores, component_errors
from lemonkit.curation.video.regions import find_boxes
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.dataset.results import Analysis, CurationReason, ScreeningResult
from lemonkit.plugins.filters import (
    Embeddings,
    FrameBatch,
    FrameFilter,
    MaskFilter,
    RegionFilter,
    Scores,
    VideoFilter,
)
from lemonkit.plugins.media import MediaFile

# Called with the time of each analysed frame and its rendered image.
OnFrame = Callable[[float, RGBImage], None]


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


def analyse_frames(
    frames: Iterable[lc.Frame],
    renderer: FrameRenderer,
    region_filters: Sequence[RegionFilter],
    frame_filters: Sequence[FrameFilter],
    embedder: Embedder,
    on_frame: OnFrame | None = None,
) -> Analysis:
    """Find the boxes to paint out in each frame, and then embed and score what is left of it."""
    times: list[float] = []
    boxes_by_frame: list[Boxes] = []
    embeddings = []
    scores: dict[str, list[Scores]] = {frame_filter.name: [] for frame_filter in frame_filters}

    frames_with_boxes = find_boxes(frames, renderer.mask, region_filters, embedder.batch_size)
    for batch in batched(frames_with_boxes, embedder.batch_size):
        originals = [frame.pixels for frame, _ in batch]
        images = [renderer.render(frame.pixels, boxes) for frame, boxes in batch]
        with component_errors():
            frame_batch = FrameBatch(images, embedder(images), renderer.cropped_mask, originals)
            for frame_filter in frame_filters:
                scores[frame_filter.name].append(checked_scores(frame_filter.score(frame_batch), len(batch)))
        embeddings.append(frame_batch.embeddings.astype(np.float16))
        for (frame, boxes), image in zip(batch, images, strict=True):
            times.append(frame.time)
            boxes_by_frame.append(boxes)
            if on_frame is not None:
                on_frame(frame.time, image)

    if not times:
        raise UnusableFileError("none of its sampled frames can be decoded")
    joined_scores = {name: np.concatenate(batches) for name, batches in scores.items()}
    return Analysis(np.array(times), boxes_by_frame, np.concatenate(embeddings), joined_scores)
