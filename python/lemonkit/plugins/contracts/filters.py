"""Checks that a filter keeps the contract of its kind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lemon_core import VideoInfo
from lemonkit._io.images import RGBImage, as_boxes
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.contracts.common import expect, synthetic_images
from lemonkit.plugins.filters import (
    FILTER_KINDS,
    Embeddings,
    Filter,
    FilterReason,
    FrameBatch,
    FrameFilter,
    LabelFilter,
    Mask,
    MaskFilter,
    Reasons,
    RegionFilter,
    Scores,
    Screening,
    TimelineFilter,
    VideoFilter,
)
from lemonkit.plugins.labels import Labels, Naming

WIDTH = 200
HEIGHT = 150
STORYBOARD_LENGTH = 16
BATCH_SIZE = 4
DEFAULT_EMBEDDER = "dinov2-fast"


@dataclass(frozen=True)
class _SyntheticVideo:
    """A video of synthetic images with random embeddings. It implements `plugins.filters.Video`."""

    storyboard: Sequence[RGBImage]
    dimensions: int
    info = VideoInfo(WIDTH, HEIGHT, duration=16.0, fps=25.0, codec="h264", container="mp4", interlaced=False)

    def skim(self, interval: float) -> Iterator[RGBImage]:
        """Yield the storyboard's frames."""
        return iter(self.storyboard)

    def embed(self, pictures: Sequence[RGBImage]) -> Embeddings:
        """Return a random unit vector for each image."""
        vectors = np.random.default_rng(0).standard_normal((len(pictures), self.dimensions), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def check_filter(component: Filter) -> None:
    """Run a filter on synthetic frames, and raise BrokenContractError if it breaks the contract of its kind."""
    kind_names = ", ".join(kind.__name__ for kind in FILTER_KINDS)
    expect(isinstance(component, FILTER_KINDS), f"it must be a subclass of one of {kind_names}")
    embedder = Backbone.named(next(iter(component.embedders()), DEFAULT_EMBEDDER))
    video = _SyntheticVideo(_storyboard(), embedder.outline().dimensions)
    images = video.storyboard[-BATCH_SIZE:]
    mask = np.ones((HEIGHT, WIDTH), bool)

    if isinstance(component, LabelFilter):
        _check_label_filter(component)
    if isinstance(component, VideoFilter):
        _check_video_filter(component, video)
    if isinstance(component, MaskFilter):
        _check_mask_filter(component, video.storyboard, mask)
        _check_mask_filter(component, images[:1], mask)  # a still image is its only example
    if isinstance(component, RegionFilter):
        _check_region_filter(component, images, mask)
    if isinstance(component, FrameFilter):
        _check_frame_filter(component, FrameBatch(images, video.embed(images), mask, originals=images))
    if isinstance(component, TimelineFilter):
        _check_timeline_filter(component)

    is_unchanged = np.array_equal(video.storyboard, _storyboard()) and mask.all()
    expect(is_unchanged, "it must not change the images or the mask")


def _storyboard() -> list[RGBImage]:
    return synthetic_images(STORYBOARD_LENGTH, WIDTH, HEIGHT)


def _check_label_filter(component: LabelFilter) -> None:
    for title in ("Laparoscopic cholecystectomy", None):
        labels = component.label(Naming(title, "VID01"), Labels())
        expect(isinstance(labels, Labels), "`label` must give Labels")


def _check_video_filter(component: VideoFilter, video: _SyntheticVideo) -> None:
    screening = component.screen(video)
    expect(isinstance(screening, Screening) and np.isfinite(screening.score), "`screen` must give a finite Screening")


def _check_mask_filter(component: MaskFilter, examples: Sequence[RGBImage], mask: Mask) -> None:
    narrowed = component.narrow(examples, mask)
    is_mask = narrowed.dtype == bool and narrowed.shape == mask.shape
    expect(is_mask, "`narrow` must give a boolean mask of the shape that it was given")


def _check_region_filter(component: RegionFilter, images: Sequence[RGBImage], mask: Mask) -> None:
    boxes_by_image = [as_boxes(boxes) for boxes in component.find(images, mask)]
    expect(len(boxes_by_image) == len(images), "`find` must give boxes, or an empty list, for each image")
    for boxes in boxes_by_image:
        expect((boxes[:, :2] <= boxes[:, 2:]).all(), "a box must be left, top, right and bottom")


def _check_frame_filter(component: FrameFilter, batch: FrameBatch) -> None:
    scores = _score(component, batch)
    expect(scores.shape == (BATCH_SIZE,), "`score` must give one number for each frame")
    expect(np.isfinite(scores).all(), "`score` must be finite, also for a black frame")

    # The later frames go first, which also catches state that is carried from one batch to the next.
    later_scores = _score(component, batch, slice(1, None))
    first_score = _score(component, batch, slice(1))
    separate_scores = np.concatenate([first_score, later_scores])
    is_independent = np.allclose(separate_scores, scores, rtol=1e-3, atol=1e-4)
    expect(is_independent, "a frame's score must not depend on the rest of its batch")

    _check_thresholds(component, batch, scores)
    for count in (BATCH_SIZE, 1):
        times = np.arange(count, dtype=np.float64)
        _check_reasons(component.judge(scores[:count], times), count, "judge")

    uncertainty = np.asarray(component.doubt(scores))
    is_in_range = ((uncertainty >= 0) & (uncertainty <= 1)).all()
    expect(uncertainty.shape == scores.shape and is_in_range, "`doubt` must lie from 0 to 1")


def _check_thresholds(component: FrameFilter, batch: FrameBatch, scores: Scores) -> None:
    """Check that `thresholds` names only options that the scores do not depend on."""
    for name in component.thresholds:
        expect(name in type(component).model_fields, f"`thresholds` names {name!r}, which is no option")
        value = getattr(component, name)
        if isinstance(value, float):
            changed = component.model_copy(update={name: value / 2})
            has_same_scores = np.allclose(_score(changed, batch), scores)
            expect(has_same_scores, f"`score` reads {name!r}, so it must not be in `thresholds`")


def _score(component: FrameFilter, batch: FrameBatch, rows: slice = slice(None)) -> Scores:
    """Score some of a batch's frames, or all of them."""
    frames = FrameBatch(batch.pictures[rows], batch.embeddings[rows], batch.mask, batch.originals[rows])
    return np.asarray(component.score(frames), np.float32)


def _check_timeline_filter(component: TimelineFilter) -> None:
    timelines: list[Reasons] = [[None] * 5 + [FilterReason.OUTSIDE], [FilterReason.OUTSIDE], [None]]
    for reasons in timelines:
        _check_reasons(component.trim(reasons, 1.0), len(reasons), "trim")
        _check_reasons([component.reject(reasons, 1.0)], 1, "reject")


def _check_reasons(reasons: Reasons, count: int, method: str) -> None:
    expect(len(reasons) == count, f"`{method}` must give an answer for each frame")
    for reason in reasons:
        expect(reason is None or isinstance(reason, str), f"`{method}` must give text or None")
