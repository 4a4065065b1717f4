"""Runs the models on every sampled frame of a video, or on many still images.

These are the region detector and the frame classifier of LEMON's data curation (Che et al., 2025), each as a kind of
filter. A frame's regions are painted out before it is embedded. Only a filter that reads `originals` sees it unpainted.

Three stages run at once, each on one thread: reading, the region filters, and the rest. A filter is thus never called
from two threads at a time, and it gets its frames in order.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

import lemon_core as lc
from lemonkit._io.batching import batched
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import Boxes, RGBImage
from lemonkit._io.prefetching import prefetched
from lemonkit._nn.threads import shared_threads
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import checked_scores, component_errors
from lemonkit.curation.video.regions import FrameRegions, find_boxes
from lemonkit.curation.video.render import FrameRenderer, VideoRenderer
from lemonkit.dataset.results import Analysis
from lemonkit.plugins.filters import Embeddings, FrameBatch, FrameFilter, RegionFilter, Scores

Item = TypeVar("Item")
Found = TypeVar("Found")

# Called with the time of each analysed frame and its rendered image.
OnFrame = Callable[[float, RGBImage], None]

STAGES_WITH_MODELS = 2
BATCHES_AHEAD = 2  # that the region filters may get ahead of the embedder


class Still(NamedTuple):
    """A still image to analyse. `name` is the caller's, to know it by."""

    name: str
    frame: lc.Frame
    renderer: FrameRenderer


class AnalysedStill(NamedTuple):
    """The analysis of a still's one frame, and the JPEG to store if it is kept."""

    analysis: Analysis
    jpeg: bytes


class _PaintedFrame(NamedTuple):
    """A decoded frame, its boxes, and the image that is left once they are painted out."""

    frame: lc.Frame
    boxes: Boxes
    found: list[str]
    image: RGBImage


def analyse_frames(
    frames: Iterable[lc.Frame],
    video_renderer: VideoRenderer,
    region_filters: Sequence[RegionFilter],
    frame_filters: Sequence[FrameFilter],
    embedder: Embedder,
    on_frame: OnFrame | None = None,
) -> Analysis:
    """Find the boxes to paint out in each frame, and then embed and score what is left of it."""
    analyses = []
    for renderer, in_view in itertools.groupby(frames, key=lambda frame: video_renderer.at(frame.time)):
        find = partial(find_boxes, mask=renderer.mask, region_filters=region_filters, batch_size=embedder.batch_size)
        with _batches_from_threads(in_view, find, embedder) as batches:
            for batch in batches:
                painted = [_paint(regions, renderer) for regions in batch]
                analyses.append(_score(painted, _embed(painted, embedder), renderer, frame_filters))
                if on_frame is not None:
                    for each in painted:
                        on_frame(each.frame.time, each.image)
    if not analyses:
        raise UnusableFileError("none of its sampled frames can be decoded")
    return _concatenate(analyses)


def analyse_stills(
    stills: Iterable[Still],
    region_filters: Sequence[RegionFilter],
    frame_filters: Sequence[FrameFilter],
    embedder: Embedder,
) -> Iterator[tuple[Still, AnalysedStill | UnusableFileError]]:
    """Yield each still with its analysis, or with the error that sets it aside. Several are embedded at once."""

    def paint_each(stills: Iterable[Still]) -> Iterator[tuple[Still, _PaintedFrame | UnusableFileError]]:
        for still in stills:
            try:
                [regions] = find_boxes([still.frame], still.renderer.mask, region_filters, batch_size=1)
            except UnusableFileError as error:
                yield still, error
            else:
                yield still, _paint(regions, still.renderer)

    with _batches_from_threads(stills, paint_each, embedder) as batches:
        for batch in batches:
            usable = [(still, painted) for still, painted in batch if isinstance(painted, _PaintedFrame)]
            outcomes = iter(_analyse_together(usable, frame_filters, embedder))
            for still, painted in batch:
                yield still, next(outcomes) if isinstance(painted, _PaintedFrame) else painted


def _analyse_together(
    stills: Sequence[tuple[Still, _PaintedFrame]], frame_filters: Sequence[FrameFilter], embedder: Embedder
) -> list[AnalysedStill | UnusableFileError]:
    """Embed stills in one batch, and score each. If that fails, try each alone, to find the one at fault."""
    if not stills:
        return []
    try:
        embeddings = _embed([painted for _, painted in stills], embedder)
        outcomes: list[AnalysedStill | UnusableFileError] = []
        for (still, painted), embedding in zip(stills, embeddings, strict=True):
            analysis = _score([painted], embedding[None], still.renderer, frame_filters)
            outcomes.append(AnalysedStill(analysis, still.renderer.encode(painted.image)))
    except UnusableFileError as error:
        if len(stills) == 1:
            return [error]
        return [_analyse_together([still], frame_filters, embedder)[0] for still in stills]
    return outcomes


@contextmanager
def _batches_from_threads(
    items: Iterable[Item], find: Callable[[Iterator[Item]], Iterator[Found]], embedder: Embedder
) -> Iterator[Iterator[Sequence[Found]]]:
    """Yield batches of what `find` makes of the items. One thread reads the items, and another runs `find`."""
    with component_errors():
        embedder.load()  # it seeds torch's generator, from which no other thread may draw meanwhile
    with (
        shared_threads(STAGES_WITH_MODELS),
        prefetched(iter(items), embedder.batch_size) as read_items,
        prefetched(batched(find(read_items), embedder.batch_size), BATCHES_AHEAD) as batches,
    ):
        yield batches


def _paint(regions: FrameRegions, renderer: FrameRenderer) -> _PaintedFrame:
    return _PaintedFrame(*regions, renderer.render(regions.frame.pixels, regions.boxes))


def _embed(frames: Sequence[_PaintedFrame], embedder: Embedder) -> Embeddings:
    with component_errors():
        return embedder([painted.image for painted in frames])


def _score(
    frames: Sequence[_PaintedFrame],
    embeddings: Embeddings,
    renderer: FrameRenderer,
    frame_filters: Sequence[FrameFilter],
) -> Analysis:
    """Run the frame filters on consecutive frames of one video, and return the analysis of those frames."""
    images = [painted.image for painted in frames]
    originals = [painted.frame.pixels for painted in frames]
    batch = FrameBatch(images, embeddings, renderer.cropped_mask, originals)
    scores: dict[str, Scores] = {}
    with component_errors():
        for frame_filter in frame_filters:
            scores[frame_filter.name] = checked_scores(frame_filter.score(batch), len(frames))
    times = np.array([painted.frame.time for painted in frames])
    boxes = [painted.boxes for painted in frames]
    return Analysis(times, boxes, embeddings.astype(np.float16), scores, [painted.found for painted in frames])


def _concatenate(analyses: Sequence[Analysis]) -> Analysis:
    """Join the analyses of consecutive batches."""
    return Analysis(
        times=np.concatenate([analysis.times for analysis in analyses]),
        boxes=[boxes for analysis in analyses for boxes in analysis.boxes],
        embeddings=np.concatenate([analysis.embeddings for analysis in analyses]),
        scores={name: np.concatenate([analysis.scores[name] for analysis in analyses]) for name in analyses[0].scores},
        found=[kinds for analysis in analyses for kinds in analysis.found],
    )
