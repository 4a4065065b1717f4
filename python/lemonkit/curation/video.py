"""All that happens to one video: screening, analysis, verdicts and its shard.

Each step is stored under a key of what it depends on, and is skipped if that key is there.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lemonkit.curation.config import Curation
from lemonkit.curation.footage import Crop, Embedder, Footage
from lemonkit.curation.inputs import GONE, is_unchanged
from lemonkit.dataset import Analysis, Screened, Source, VideoSteps
from lemonkit.files import key_of
from lemonkit.images import encode_jpeg
from lemonkit.plugins.filters import FrameBatch, FrameFilter

# JPEGs wait for their verdicts in memory, and past this size in a file with no name.
WAITING_BYTES = 256 << 20


class UnusableSourceError(Exception):
    """The file opens, or once did, but cannot give the frames that are needed."""


@dataclass(frozen=True)
class CuratedVideo:
    """`key` names all that went into it. The arrays have one entry for each sampled frame."""

    steps: VideoSteps
    key: str
    screened: Screened
    analysis: Analysis
    reasons: list[str | None] = field(default_factory=list)
    rejected_by: list[str | None] = field(default_factory=list)
    places: NDArray[np.int64] = field(default_factory=lambda: np.empty((0, 2), np.int64))  # of the kept frames


class VideoJob:
    def __init__(self, source: Source, steps: VideoSteps, curation: Curation, embedder: Embedder) -> None:
        self._source, self._steps, self._curation, self._embedder = source, steps, curation, embedder
        self._options = curation.options

    def run(self, on_progress: Callable[[float], None]) -> CuratedVideo:
        """`on_progress` is told the time that sampling has reached."""
        curation, options, steps = self._curation, self._options, self._steps
        reading = options.short_side, curation.embedder.record()
        screen_key = key_of(reading, [part.record() for part in curation.video_filters + curation.mask_filters])
        if (screened := steps.read_screening(screen_key)) is None:
            steps.write_screening(screen_key, screened := self._screen())
        if screened.reason:
            return CuratedVideo(steps, screen_key, screened, Analysis(np.empty(0), {}, []))

        crop = Crop(screened.mask)
        mask_key = hashlib.sha256(screened.mask.tobytes()).hexdigest()
        scorers = [_without_thresholds(part) for part in curation.frame_filters]
        analysis_key = key_of(reading, mask_key, options.fps, options.tolerance, scorers)
        with SpooledTemporaryFile(WAITING_BYTES) as waiting:
            if (analysis := steps.read_analysis(analysis_key)) is None:
                analysis, embeddings, lengths = self._analyse(crop, waiting, on_progress)
                steps.write_analysis(analysis_key, analysis, embeddings)
                waiting.seek(0)
                jpegs: Iterator[bytes] = map(waiting.read, lengths)
            else:
                jpegs = self._decode_again(crop, analysis)

            reasons, rejected_by = self._judge(analysis)
            kept = [reason is None for reason in reasons]
            shard_key = key_of(analysis_key, kept, options.jpeg_quality)
            if (places := steps.read_shard_index(shard_key)) is None:
                places = steps.write_shard(shard_key, itertools.compress(enumerate(jpegs), kept))
        return CuratedVideo(steps, key_of(screen_key, shard_key), screened, analysis, reasons, rejected_by, places)

    @cached_property
    def _footage(self) -> Footage:
        if not is_unchanged(self._source):
            raise UnusableSourceError(GONE)
        return Footage(self._source.path, self._options.short_side, self._embedder)

    def _screen(self) -> Screened:
        footage = self._footage
        mask = np.ones(footage.size[::-1], bool)
        scores, examples = {}, footage.storyboard
        for video_filter in self._curation.video_filters:
            verdict = video_filter.screen(footage)
            scores[video_filter.name] = float(verdict.score)
            if verdict.reason:
                return Screened(footage.info, scores, verdict.reason, np.zeros_like(mask))
            examples = verdict.examples or examples
        for mask_filter in self._curation.mask_filters:
            mask = mask & mask_filter.narrow(examples, mask)
        return Screened(footage.info, scores, None if mask.any() else "no-picture", mask)

    def _analyse(
        self, crop: Crop, waiting: IO[bytes], on_progress: Callable[[float], None]
    ) -> tuple[Analysis, NDArray[np.float16], list[int]]:
        filters = self._curation.frame_filters
        frames = self._footage.sample(self._options.fps, self._options.tolerance)
        times: list[float] = []
        lengths: list[int] = []
        embeddings, scores = [], []
        while chunk := list(itertools.islice(frames, self._embedder.batch_size)):
            pictures = [crop(frame.pixels) for frame in chunk]
            batch = FrameBatch(pictures, self._embedder(pictures), crop.mask)
            times += [frame.time for frame in chunk]
            lengths += [waiting.write(encode_jpeg(picture, self._options.jpeg_quality)) for picture in pictures]
            embeddings.append(batch.embeddings.astype(np.float16))
            scores.append([part.score(batch) for part in filters])
            on_progress(times[-1])
        if not times:
            raise UnusableSourceError("none of its sampled frames can be decoded")
        columns = zip(filters, zip(*scores, strict=True), strict=True)
        by_filter = {part.name: np.concatenate(column, dtype=np.float32) for part, column in columns}
        return Analysis(np.array(times), by_filter, frames.damage), np.concatenate(embeddings), lengths

    def _decode_again(self, crop: Crop, analysis: Analysis) -> Iterator[bytes]:
        """The frames of a stored analysis, for when other verdicts call for another shard."""
        frames = self._footage.sample(self._options.fps, self._options.tolerance)
        for time in analysis.times:
            frame = next(frames, None)
            if frame is None or frame.time != time:
                raise UnusableSourceError("it no longer decodes to the frames that were scored")
            yield encode_jpeg(crop(frame.pixels), self._options.jpeg_quality)

    def _judge(self, analysis: Analysis) -> tuple[list[str | None], list[str | None]]:
        """Each frame's reason, from the first filter that has one, and that filter's name."""
        reasons: list[str | None] = [None] * len(analysis.times)
        names = reasons.copy()
        for part in reversed(self._curation.frame_filters):
            verdicts = part.judge(analysis.scores[part.name], analysis.times)
            for frame, reason in zip(range(len(reasons)), verdicts, strict=True):
                if reason:
                    reasons[frame], names[frame] = str(reason), part.name
        return reasons, names


def _without_thresholds(part: FrameFilter) -> dict[str, Any]:
    record = part.record()
    return record | {"options": {key: value for key, value in record["options"].items() if key not in part.thresholds}}
