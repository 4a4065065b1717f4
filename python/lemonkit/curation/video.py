"""All that happens to one video: screening, analysis, verdicts and its shard.

Each step is stored under a key of what it depends on, and is skipped if that key is there.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit.curation.config import Curation
from lemonkit.curation.embedder import Embedder
from lemonkit.curation.examine import examine
from lemonkit.curation.footage import Footage, open_footage
from lemonkit.curation.judging import Judgement, judge_frames, judge_timeline
from lemonkit.curation.probing import UnusableSourceError, is_image, is_unchanged
from lemonkit.curation.shard import Reader, Salvage, Wanted, from_footage
from lemonkit.dataset import Analysis, DamagedStepError, Screened, Source, Verdicts, VideoSteps, box_column
from lemonkit.files import key_of, writing_to
from lemonkit.images import Crop, encode_jpeg
from lemonkit.plugins.filters import (
    EmbeddingFilter,
    FrameFilter,
    Mask,
    MaskFilter,
    RegionFilter,
    Scores,
    TimelineFilter,
    VideoFilter,
)

# JPEGs wait for their verdicts in memory, and past this size in a file with no name.
WAITING_BYTES = 64 << 20
SOURCE_GONE = "source-gone"
Found = TypeVar("Found", bound=Screened | None)


@dataclass(frozen=True)
class CuratedVideo:
    """`key` names all that went into it. `frames` has this video's part of the frames table, before selection.

    It `is_outdated` if an earlier version of a filter masked it, and its file has gone since.
    """

    steps: VideoSteps
    key: str
    info: VideoInfo
    reason: str | None
    damage: list[tuple[float, float]] = field(default_factory=list)
    frames: pa.Table | None = None
    is_outdated: bool = False

    @property
    def kept(self) -> NDArray[np.bool_]:
        return np.asarray(self.frames["reason"].is_null() if self.frames else [], bool)


class VideoJob:
    def __init__(
        self, source: Source, steps: VideoSteps, verdicts: Verdicts, curation: Curation, embedder: Embedder
    ) -> None:
        self._source, self._steps, self._verdicts = source, steps, verdicts
        self._curation, self._options, self._embedder = curation, curation.options, embedder
        self._is_still = is_image(source.path)
        self._scorers = [part for part in curation.of_kind(FrameFilter) if not isinstance(part, EmbeddingFilter)]

    @property
    def is_done(self) -> bool:
        """Whether the models have seen all of it that they need to."""
        try:
            _, screened = self._screening(lambda key, _: self._steps.read_screening(key))
            return bool(screened and (screened.reason or self._steps.read_analysis(self._analysis_key(screened.mask))))
        except DamagedStepError:
            return False

    def run(self, on_progress: Callable[[float], None]) -> CuratedVideo:
        """`on_progress` is told the time that sampling has reached."""
        options, steps = self._options, self._steps
        screen_key, screened = self._screening(self._screened)
        if screened.reason:
            return CuratedVideo(steps, screen_key, screened.info, screened.reason)

        mask, mask_key, analysis_key = screened.mask, _key_of_mask(screened.mask), self._analysis_key(screened.mask)
        with SpooledTemporaryFile(WAITING_BYTES) as waiting:
            fresh: list[Reader] = []
            if (analysis := steps.read_analysis(analysis_key)) is None:
                analysis, embeddings, fresh = self._analyse(mask, waiting, on_progress)
                steps.write_analysis(analysis_key, analysis, embeddings)
            scores = self._all_scores(analysis)
            judgement = self._judge(scores, analysis.times)
            sampled = self._sampled(analysis, mask, key_of(options.short_side, mask_key, options.jpeg_quality))
            ready = {frame.plain: read for frame, read in zip(sampled, fresh, strict=False)}
            shard_key, places = self._store(sampled, judgement, ready, Crop(mask))

        frames = self._table(analysis, sampled, scores, judgement, places)
        key = key_of(screen_key, analysis_key, shard_key, judgement.reasons, judgement.reason)
        is_outdated = analysis_key != next(self._analysis_keys(mask))
        return CuratedVideo(steps, key, screened.info, judgement.reason, analysis.damage, frames, is_outdated)

    @property
    def _reading(self) -> tuple[int, dict[str, Any]]:
        return self._options.short_side, self._curation.embedder.record()

    def _screening(self, get: Callable[[str, bool], Found]) -> tuple[str, Found]:
        key = key_of(self._reading, self._curation.records(VideoFilter, MaskFilter))
        screened = get(key, False)
        if isinstance(screened, Screened) and screened.reason and self._verdicts.on_video() == "keep":
            screened = get(key := key_of(key, "overruled"), True)
        return key, screened

    def _analysis_key(self, mask: Mask) -> str:
        """An upgrade must not cost the frames of a file that cannot be decoded again."""
        current = next(keys := self._analysis_keys(mask))
        if self._steps.has_analysis(current) or is_unchanged(self._source):
            return current
        return next(filter(self._steps.has_analysis, keys), current)

    def _analysis_keys(self, mask: Mask) -> Iterator[str]:
        """With the filters as they are, and then with their earlier versions."""
        scorers = [_without_thresholds(part) for part in self._scorers]
        for regions in self._curation.records_in_any_version(RegionFilter):
            models = regions, scorers
            yield key_of(self._reading, _key_of_mask(mask), self._options.fps, self._options.tolerance, models)

    @cached_property
    def _footage(self) -> Footage:
        return open_footage(self._source, self._options.short_side, self._embedder)

    def _screened(self, key: str, overruled: bool) -> Screened:
        if (screened := self._steps.read_screening(key)) is None:
            self._steps.write_screening(key, screened := self._screen(overruled))
        return screened

    def _screen(self, overruled: bool) -> Screened:
        footage = self._footage
        mask = np.ones(footage.size[::-1], bool)
        scores, examples = {}, footage.storyboard
        for video_filter in [] if self._is_still else self._curation.of_kind(VideoFilter):
            verdict = video_filter.screen(footage)
            scores[video_filter.name] = float(verdict.score)
            if verdict.reason and not overruled:
                return Screened(footage.info, scores, verdict.reason, np.zeros_like(mask))
            examples = verdict.examples or examples
        for mask_filter in self._curation.of_kind(MaskFilter):
            mask = mask & mask_filter.narrow(examples, mask) if mask.any() else mask
        return Screened(footage.info, scores, None if mask.any() else "no-picture", mask)

    def _analyse(
        self, mask: Mask, waiting: IO[bytes], on_progress: Callable[[float], None]
    ) -> tuple[Analysis, NDArray[np.float16], list[Reader]]:
        def read(offset: int, length: int) -> bytes:
            waiting.seek(offset)
            return waiting.read(length)

        frames = self._footage.sample(self._options.fps, self._options.tolerance)
        times, boxes, embeddings, scores = [], [], [], []
        jpegs: list[Reader] = []
        for chunk in examine(frames, mask, self._curation.of_kind(RegionFilter), self._scorers, self._embedder):
            times += chunk.times
            boxes += chunk.boxes
            embeddings.append(chunk.batch.embeddings.astype(np.float16))
            scores.append(chunk.scores)
            for picture in chunk.batch.pictures:
                jpeg = encode_jpeg(picture, self._options.jpeg_quality)
                with writing_to(Path(gettempdir())):
                    jpegs.append(partial(read, waiting.tell(), waiting.write(jpeg)))
            on_progress(times[-1])
        if not times:
            raise UnusableSourceError("none of its sampled frames can be decoded")
        by_filter = {name: np.concatenate([chunk[name] for chunk in scores]) for name in scores[0]}
        return Analysis(np.array(times), by_filter, self._footage.damage, boxes), np.concatenate(embeddings), jpegs

    def _all_scores(self, analysis: Analysis) -> dict[str, Scores]:
        embeddings = self._steps.embeddings().astype(np.float32)
        return {
            part.name: np.asarray(part.score_embeddings(embeddings), np.float32)
            if isinstance(part, EmbeddingFilter)
            else analysis.scores[part.name]
            for part in self._curation.of_kind(FrameFilter)
        }

    def _judge(self, scores: dict[str, Scores], times: NDArray[np.float64]) -> Judgement:
        judgement = judge_frames(self._curation.of_kind(FrameFilter), scores, times, self._verdicts)
        filters = [] if self._is_still else self._curation.of_kind(TimelineFilter)
        # A video may have fewer frames a second than were asked for.
        fps = min(self._options.fps, (len(times) - 1) / np.ptp(times)) if np.ptp(times) else self._options.fps
        judge_timeline(judgement, filters, times, fps, self._verdicts)
        return judgement

    def _sampled(self, analysis: Analysis, mask: Mask, style: str) -> list[Wanted]:
        height, width = mask.shape
        return [
            Wanted(
                number, time, key_of(style, time, boxes.tolist()), boxes, self._verdicts.boxes_at(time, width, height)
            )
            for number, (time, boxes) in enumerate(zip(analysis.times.tolist(), analysis.boxes, strict=True))
        ]

    def _store(
        self, sampled: list[Wanted], judgement: Judgement, fresh: dict[str, Reader], crop: Crop
    ) -> tuple[str, NDArray[np.int64]]:
        """The shard's key, and the offset and length of each kept frame."""
        steps, quality = self._steps, self._options.jpeg_quality
        salvage = None if is_unchanged(self._source) else Salvage(steps.stored_frames(), sampled, crop, quality)
        if salvage:
            judgement.add("source", [None if salvage.has(frame) else SOURCE_GONE for frame in sampled])
        kept = list(itertools.compress(sampled, judgement.kept))
        key = key_of([(frame.number, frame.look) for frame in kept])
        if (places := steps.read_shard_index(key)) is not None:
            return key, places
        if salvage:
            return key, steps.write_shard(key, ((frame.number, frame.look, salvage.jpeg(frame)) for frame in kept))
        ready = {frame.look: frame.read for frame in steps.stored_frames()} | fresh
        return key, steps.write_shard(key, from_footage(kept, ready, lambda: self._footage, crop, quality))

    def _table(
        self,
        analysis: Analysis,
        sampled: list[Wanted],
        scores: dict[str, Scores],
        judgement: Judgement,
        places: NDArray[np.int64],
    ) -> pa.Table:
        doubts = [part.doubt(scores[part.name]) for part in self._curation.of_kind(FrameFilter)]
        kept, spread = judgement.kept, np.zeros((2, len(sampled)), np.int64)
        spread[:, kept] = places.T
        columns = {
            "time": analysis.times,
            "reason": pa.array(judgement.reasons, pa.string()),
            "rejected_by": pa.array(judgement.rejected_by, pa.string()),
            "offset": pa.array(spread[0], mask=~kept),
            "length": pa.array(spread[1], mask=~kept),
            "boxes": box_column(np.concatenate([frame.boxes, frame.drawn]) for frame in sampled),
            "doubt": np.max([np.zeros(len(kept), np.float32), *doubts], axis=0),
        }
        return pa.table(columns | {f"score_{name}": values for name, values in scores.items()})


def _key_of_mask(mask: Mask) -> str:
    return hashlib.sha256(mask.tobytes()).hexdigest()


def _without_thresholds(part: FrameFilter) -> dict[str, Any]:
    record = part.record()
    return record | {"options": {key: value for key, value in record["options"].items() if key not in part.thresholds}}
