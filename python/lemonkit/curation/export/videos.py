"""Exports a video at its full frame rate, trimmed and masked, in the layout of LEMON's curation (Che et al., 2025).

Curation sampled about one frame a second, so the frames between the samples go through the filters here.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit._io.files import UnusableFileError, atomic, write_json
from lemonkit._io.hashing import key_of
from lemonkit._io.images import Boxes, RGBImage, as_boxes
from lemonkit._io.video_encoding import encode_video, require_ffmpeg
from lemonkit.curation.config import Curation
from lemonkit.curation.export.folder import Exporter
from lemonkit.curation.ingest.sources import is_unchanged, open_source
from lemonkit.curation.video.analyse import analyse_frames
from lemonkit.curation.video.decide import FrameDecisions
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.render import FrameRenderer, redact
from lemonkit.dataset import Dataset, SourceStatus, Verdicts, VideoRow, read_sources
from lemonkit.plugins.filters import FrameFilter, Mask, RegionFilter
from lemonkit.plugins.media import MediaFile

MAX_FPS = 120


@dataclass(frozen=True)
class _CheckedFrames:
    """The decisions and boxes of some of a video's frames. A frame between two of them is subject to both."""

    times: NDArray[np.float64]
    kept: NDArray[np.bool_]
    boxes: list[Boxes]

    def passes(self, times: Sequence[float]) -> NDArray[np.bool_]:
        """Tell, for each time, whether the checked frames around it are kept."""
        return np.array([self.kept[self._neighbours(time)].all() for time in times])

    def boxes_at(self, time: float) -> Boxes:
        """Return the boxes of the checked frames around a time."""
        return np.concatenate(self.boxes[self._neighbours(time)])

    def _neighbours(self, time: float) -> slice:
        """Return the checked frame at a time, or else those before and after it."""
        at_or_before = int(np.searchsorted(self.times, time, "right")) - 1
        at_or_after = int(np.searchsorted(self.times, time, "left"))
        return slice(max(at_or_before, 0), at_or_after + 1)


@dataclass(frozen=True)
class _OutputFrame:
    """A frame of an exported video. Unless it is surgical, it is all black."""

    time: float
    is_surgical: bool
    boxes: Boxes

    def annotation(self) -> dict[str, Any]:
        """Return the frame's entry in LEMON's JSON file."""
        if not self.is_surgical:
            return {"class": "non-surgical", "boxes": None}
        return {"class": "surgical", "boxes": self.boxes.tolist() if len(self.boxes) else None}


class VideoExporter(Exporter):
    """Writes each video from its file, with a JSON file of its frames. Every `every`-th frame is checked."""

    kind = "videos"
    suffixes = (".mp4", ".json")

    def __init__(self, dataset: Dataset, curation: Curation, device: str, every: int) -> None:
        require_ffmpeg()
        self._dataset = dataset
        self._curation = curation.with_fitted_weights(dataset.review)
        self._every = every
        self._embedder = Embedder(curation.embedder, device)
        sources, _ = read_sources(dataset.path)
        self._sources = {source.video: source for source in sources if is_unchanged(source)}

    def accepts(self, row: VideoRow) -> bool:
        """Tell whether the row is a video's, and not an image's, which has no frame rate."""
        return bool(row["fps"])

    def has_input(self, row: VideoRow) -> bool:
        """Tell whether the video's file is there, unchanged."""
        return row["video"] in self._sources

    def key(self, row: VideoRow) -> str:
        """Return a key of a video's shard, the filters that check it, and the reviewer's verdicts."""
        verdicts = self._dataset.review.verdicts(row["video"]).overrides()
        return key_of(row["shard"], self._curation.records(FrameFilter, RegionFilter), self._every, verdicts.as_json())

    def write(self, video_number: int, row: VideoRow, folder: Path) -> int:
        """Write one video, and return the number of its frames, black ones included."""
        video_id = row["video"]
        if not self.has_input(row):
            raise UnusableFileError(SourceStatus.GONE)
        video = open_source(self._sources[video_id], self._curation.readers, self._curation.options.short_side)
        fps = min(row["fps"], MAX_FPS)
        mask = self._dataset.mask(video_number)

        times, dense = self._check_densely(video, fps, mask)
        verdicts = self._dataset.review.verdicts(video_id)
        first, frames = _plan_frames(times, self._curated_frames(video_number), dense, verdicts, video.size)
        decoded = itertools.islice(video.sample(fps), first, None)
        with atomic(folder / f"{video_id}.mp4") as partial:
            encode_video(_render(frames, decoded, mask), video.size, fps, partial)
        annotations = {f"{video_id}-{number}": frame.annotation() for number, frame in enumerate(frames)}
        write_json(folder / f"{video_id}.json", annotations)
        return len(frames)

    def _curated_frames(self, video_number: int) -> _CheckedFrames:
        """Return what curation decided of a video's sampled frames."""
        rows = self._dataset.rows_of(video_number)
        frames = self._dataset.frames.slice(rows.start, len(rows))
        boxes_by_frame = [as_boxes(boxes or []) for boxes in frames["boxes"].to_pylist()]
        return _CheckedFrames(frames["time"].to_numpy(), frames["kept"].to_numpy(), boxes_by_frame)

    def _check_densely(self, video: MediaFile, fps: float, mask: Mask) -> tuple[list[float], _CheckedFrames]:
        """Run the filters on every few frames and on the last. Return the times of all frames, and the outcome."""
        all_times: list[float] = []

        def frames_to_check() -> Iterator[lc.Frame]:
            unchecked = None
            for index, frame in enumerate(video.sample(fps)):
                all_times.append(frame.time)
                if index % self._every == 0:
                    unchecked = None
                    yield frame
                else:
                    unchecked = frame
            if unchecked is not None:
                yield unchecked

        renderer = FrameRenderer(mask, self._curation.options.jpeg_quality)
        frame_filters = self._curation.of_kind(FrameFilter)
        region_filters = self._curation.of_kind(RegionFilter)
        analysis = analyse_frames(frames_to_check(), renderer, region_filters, frame_filters, self._embedder)
        decisions = FrameDecisions(analysis.times)
        decisions.apply_frame_filters(frame_filters, analysis.scores)
        return all_times, _CheckedFrames(analysis.times, decisions.kept, analysis.boxes)


def _plan_frames(
    times: Sequence[float], curated: _CheckedFrames, dense: _CheckedFrames, verdicts: Verdicts, size: tuple[int, int]
) -> tuple[int, list[_OutputFrame]]:
    """Return the index of the first frame that passes, and the frames from that one to the last that does."""
    # A reviewer's "keep" lets through the very frames that they saw, and none of those around them.
    actions = verdicts.overrides().frame_actions(np.array(times))
    kept_by_reviewer = actions > 0
    rejected_by_reviewer = actions < 0
    passes = curated.passes(times) & (dense.passes(times) | kept_by_reviewer) & ~rejected_by_reviewer
    passing = np.flatnonzero(passes).tolist()
    if not passing:
        raise UnusableFileError("no frame passes once those between the samples are checked")

    frames = []
    for index in range(passing[0], passing[-1] + 1):
        time = times[index]
        boxes = np.concatenate([curated.boxes_at(time), dense.boxes_at(time), verdicts.boxes_at(time, *size)])
        frames.append(_OutputFrame(time, bool(passes[index]), np.unique(boxes, axis=0)))
    return passing[0], frames


def _render(frames: Sequence[_OutputFrame], decoded_frames: Iterator[lc.Frame], mask: Mask) -> Iterator[RGBImage]:
    """Yield the image of each output frame, at the size at which it is decoded."""
    for frame in frames:
        decoded = next(decoded_frames, None)
        if decoded is None or decoded.time != frame.time:
            raise UnusableFileError("it no longer decodes to the frames that were checked")
        if frame.is_surgical:
            yield redact(decoded.pixels, frame.boxes, mask)
        else:
            yield np.zeros_like(decoded.pixels)
