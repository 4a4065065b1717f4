"""Turns a recording's files into trimmed, masked frames at the full frame rate.

Curation sampled about one frame a second, so the frames between the samples go through the filters here.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import Boxes, RGBImage, as_boxes
from lemonkit.curation.config import Curation
from lemonkit.curation.video.analyse import analyse_frames
from lemonkit.curation.video.decide import FrameDecisions
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.render import VideoRenderer, redact
from lemonkit.dataset import Dataset, Verdicts
from lemonkit.dataset.masks import VideoMasks
from lemonkit.plugins.filters import FrameFilter, Mask, RegionFilter
from lemonkit.plugins.media import MediaFile
from lemonkit.plugins.readers import FRAME_EPSILON, MAX_SAMPLED_FRAMES

Span = tuple[float, float]  # in seconds of a recording


class Piece(NamedTuple):
    """A video's number in the data set, its file, the time at which it begins in its recording, and its verdicts."""

    number: int
    file: MediaFile
    start: float
    verdicts: Verdicts


@dataclass(frozen=True)
class OutputFrame:
    """A frame of an exported video. One with no `image` is not surgical, and is all black."""

    time: float
    image: RGBImage | None
    boxes: Boxes

    def annotation(self) -> dict[str, Any]:
        """Return the frame's entry in LEMON's JSON file."""
        if self.image is None:
            return {"class": "non-surgical", "boxes": None}
        return {"class": "surgical", "boxes": self.boxes.tolist() if len(self.boxes) else None}


@dataclass(frozen=True)
class _CheckedFrames:
    """The decisions and boxes of some of a recording's frames. A frame between two of them is subject to both."""

    times: NDArray[np.float64]
    kept: NDArray[np.bool_]
    boxes: list[Boxes]

    def passes(self, time: float) -> bool:
        """Tell whether the checked frames around a time are kept."""
        return bool(self.kept[self.around(time)].all())

    def boxes_at(self, time: float) -> Boxes:
        """Return the boxes of the checked frames around a time."""
        return np.concatenate(self.boxes[self.around(time)])

    def around(self, time: float) -> slice:
        """Return the checked frame at a time, or else those before and after it."""
        at_or_before = int(np.searchsorted(self.times, time, "right")) - 1
        at_or_after = int(np.searchsorted(self.times, time, "left"))
        # A frame that stays on screen, in a pause or a damaged span, is checked several times under one time.
        first, last = sorted((at_or_before, at_or_after))
        return slice(max(first, 0), last + 1)


class Footage:
    """The frames of a video, or of a recording's consecutive pieces, at `fps`. Every `every`-th one is checked."""

    def __init__(
        self, dataset: Dataset, pieces: Sequence[Piece], fps: float, every: int, curation: Curation, embedder: Embedder
    ) -> None:
        self.size = pieces[0].file.size
        self.fps = fps
        self._pieces = pieces
        self._every = every
        self._curation = curation
        self._embedder = embedder
        self._curated = _curated_frames(dataset, pieces)
        self._masks = VideoMasks.joined(
            [dataset.masks(piece.number) for piece in pieces], [piece.start for piece in pieces]
        )
        self._frame_counts = [_frame_count(piece.file, fps) for piece in pieces]

    def frames(self, span: Span = (0, math.inf)) -> Iterator[OutputFrame]:
        """Yield a span's frames, from the first that passes to the last that does."""
        times_by_piece = []
        for piece, count in zip(self._pieces, self._frame_counts, strict=True):
            first, last = np.clip((np.array(span) - piece.start) * self.fps, -1, count)
            times_by_piece.append(np.arange(max(math.ceil(first), 0), min(math.floor(last) + 1, count)) / self.fps)
        if not any(map(len, times_by_piece)):
            return
        dense = self._check_densely(times_by_piece)

        held_back: list[OutputFrame] = []
        has_begun = False
        for piece, frame in self._decode(times_by_piece):
            output = self._render(piece, frame, dense)
            if output.image is not None:
                yield from held_back
                yield output
                held_back = []
                has_begun = True
            elif has_begun:
                held_back.append(output)

    def _decode(self, times_by_piece: Sequence[NDArray[np.float64]]) -> Iterator[tuple[Piece, lc.Frame]]:
        for piece, times in zip(self._pieces, times_by_piece, strict=True):
            if len(times):
                yield from zip(itertools.repeat(piece), piece.file.frames_at(times.tolist()))

    def _check_densely(self, times_by_piece: Sequence[NDArray[np.float64]]) -> _CheckedFrames:
        """Run the filters on every few frames of each piece, and on its last."""
        to_check = [np.union1d(times[:: self._every], times[-1:]) for times in times_by_piece]
        frames = (lc.Frame(frame.pixels, piece.start + frame.time) for piece, frame in self._decode(to_check))
        renderer = VideoRenderer(self._masks, self._curation.options.jpeg_quality)
        frame_filters = self._curation.of_kind(FrameFilter)
        analysis = analyse_frames(frames, renderer, self._curation.of_kind(RegionFilter), frame_filters, self._embedder)
        decisions = FrameDecisions(analysis.times)
        decisions.apply_frame_filters(frame_filters, analysis.scores)
        return _CheckedFrames(analysis.times, decisions.kept, analysis.boxes)

    def _render(self, piece: Piece, frame: lc.Frame, dense: _CheckedFrames) -> OutputFrame:
        time = piece.start + frame.time
        # A reviewer's "keep" lets through the very frames that they saw, and none of those around them.
        [action] = piece.verdicts.frame_actions(np.array([frame.time]))
        if action < 0 or not self._curated.passes(time) or not (dense.passes(time) or action > 0):
            return OutputFrame(time, None, as_boxes([]))
        drawn = piece.verdicts.boxes_at(frame.time, *self.size)
        boxes = np.unique(np.concatenate([self._curated.boxes_at(time), dense.boxes_at(time), drawn]), axis=0)
        return OutputFrame(time, redact(frame.pixels, boxes, self._mask_at(time)), boxes)

    def _mask_at(self, time: float) -> Mask:
        """Return the pixels that the masks of the sampled frames before and after a time both keep."""
        before, *after = (self._masks.at(each) for each in self._curated.times[self._curated.around(time)])
        return before & after[0] if after and after[0] is not before else before


def _curated_frames(dataset: Dataset, pieces: Sequence[Piece]) -> _CheckedFrames:
    """Return what curation decided of a recording's sampled frames."""
    times = []
    kept = []
    boxes = []
    for piece in pieces:
        rows = dataset.rows_of(piece.number)
        frames = dataset.frames.slice(rows.start, len(rows))
        times.append(piece.start + frames["time"].to_numpy())
        kept.append(frames["kept"].to_numpy())
        boxes += [as_boxes(each or []) for each in frames["boxes"].to_pylist()]
    return _CheckedFrames(np.concatenate(times), np.concatenate(kept), boxes)


def _frame_count(file: MediaFile, fps: float) -> int:
    count = max(1, math.ceil(file.scan().duration * fps - FRAME_EPSILON))
    if count > MAX_SAMPLED_FRAMES:
        raise UnusableFileError(f"it has more than {MAX_SAMPLED_FRAMES:,} frames")
    return count
