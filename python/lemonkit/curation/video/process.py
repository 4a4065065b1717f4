"""Takes one video through its steps: screen, analyse, decide, render, store.

The algorithms are in `screen`, `analyse`, `decide` and `render`. This module runs them in order, and skips each step
whose output the step cache (`dataset.steps`) already has.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from lemon_core import Frame
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage
from lemonkit._io.video_decoding import DecoderCrashError
from lemonkit.curation.config import Curation
from lemonkit.curation.ingest.sources import open_source
from lemonkit.curation.state import CuratedVideo
from lemonkit.curation.video.analyse import AnalysedStill, Still, analyse_frames
from lemonkit.curation.video.decide import FrameDecisions, PieceDecisions, decide_frames
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import gpu_errors, gpu_failure
from lemonkit.curation.video.render import (
    JpegLoader,
    JpegSpool,
    VideoRenderer,
    masked_fractions,
    render_frames,
)
from lemonkit.curation.video.screen import screen_each_view, screen_video
from lemonkit.curation.video.sourceless import process_without_file
from lemonkit.curation.video.stereo import one_eye_of
from lemonkit.curation.video.view_changes import ViewWatcher
from lemonkit.dataset import Source, SourceStatus, Verdicts
from lemonkit.dataset.results import (
    Analysis,
    FrameSpec,
    ScreeningResult,
    StepKind,
    VideoResult,
    box_column,
    columns_of_scores,
    found_column,
    location_columns,
)
from lemonkit.dataset.shards import StoredFrame
from lemonkit.dataset.step_keys import PixelHashes, StepKeys, without_thresholds
from lemonkit.dataset.steps import StepCache, Steps
from lemonkit.plugins.filters import (
    EmbeddingFilter,
    Filter,
    FrameFilter,
    MaskFilter,
    RegionFilter,
    TimelineFilter,
    VideoFilter,
)
from lemonkit.plugins.media import MediaFile, plugin_reader_records

OnProgress = Callable[[float], None]  # called with the time in the video that sampling has reached


class VideoSkippedError(Exception):
    """Something is wrong with this video alone, so curation goes on without it. The message gives the cause."""


@dataclass(frozen=True)
class AsPiece:
    """What a video's recording says of it. At first that is nothing, since the other pieces may have no scores yet.

    Attributes:
        is_let_in: Whether to sample it even if a video filter rejects it.
        decisions: The decisions on its frames.
    """

    is_let_in: bool = False
    decisions: PieceDecisions | None = None


def process_video(
    source: Source,
    dataset: Path,
    verdicts: Verdicts,
    curation: Curation,
    embedder: Embedder,
    has_file: bool = True,
    on_progress: OnProgress = lambda _: None,
    as_piece: AsPiece | None = None,
) -> CuratedVideo:
    """Return a video's result: the stored one if it is current, else one from its file, else one from its shard.

    Raises VideoSkippedError if this video cannot be processed. Any other error concerns the whole curation.
    """
    assert source.video
    cache = StepCache(dataset, source.video)
    keys = step_keys(curation)

    def attempt() -> VideoResult:
        stored = cache.read_result()
        if stored is not None and _suits(stored, as_piece) and cache.is_current(stored, keys, verdicts.as_json()):
            return stored
        if has_file:
            video = _open(source, curation)
            result = VideoPipeline(video, cache, keys, verdicts, curation, embedder, on_progress, as_piece).run()
            # A stored result is replaced only when the data set is committed, so a command that fails changes nothing.
            if stored is None:
                cache.write_result(result)
            return result
        if stored is None:
            raise UnusableFileError(SourceStatus.GONE)
        decisions = as_piece.decisions if as_piece else None
        return process_without_file(stored, cache, keys, verdicts, curation, embedder, decisions)

    try:
        with cache.lock():
            try:
                result = attempt()
            except DecoderCrashError:  # one crash may be the machine's fault, so try once more
                result = attempt()
            return CuratedVideo(result, has_file, cache.damaged_files)
    except UnusableFileError as error:
        causes = [error.cause, *(damage.fault for damage in cache.damaged_files)]
        raise VideoSkippedError("; ".join(causes)) from None
    except gpu_errors() as error:
        raise gpu_failure(error) from None


def _suits(stored: VideoResult, as_piece: AsPiece | None) -> bool:
    """Tell whether a stored result follows all that a video's recording says, or that it is in none."""
    if as_piece is None:
        return stored.timeline is None
    if as_piece.decisions:
        return stored.timeline == as_piece.decisions.key
    return stored.frames is not None or not as_piece.is_let_in


class VideoPipeline:
    """The steps from one video's file to its shard. The file is decoded only if a step needs its frames."""

    def __init__(
        self,
        video: MediaFile,
        cache: Steps,
        keys: StepKeys,
        verdicts: Verdicts,
        curation: Curation,
        embedder: Embedder,
        on_progress: OnProgress = lambda _: None,
        as_piece: AsPiece | None = None,
    ) -> None:
        self._file = video
        self._video = video  # its one eye, once it is found to be stereo
        self._as_piece = as_piece or AsPiece()
        self._is_overruled = False
        self._cache = cache
        self._keys = _with_reader(keys, video)
        self._verdicts = verdicts
        self._curation = curation
        self._embedder = embedder
        self._on_progress = on_progress
        self._steps: dict[str, str] = {}  # the name of each step so far, by kind

    def still_to_analyse(self) -> Still | None:
        """Screen a still image, and return it if the models have to see it. They can then see many at once."""
        screening = self._screen()
        if screening.reason or self._cache.read_analysis(self._keys.analysis_step(screening.masks)):
            return None
        renderer = self._renderer(screening).at(0.0)
        return Still(self._cache.video, Frame(self._video.first_frame, 0.0), renderer)

    def run(self, analysed: AnalysedStill | None = None) -> VideoResult:
        """Screen, analyse, decide, render and store. A still may come `analysed`."""
        screening = self._screen()
        if screening.reason:
            return self._result_of_screening(screening)

        with closing(JpegSpool()) as spool:
            if analysed:
                self._cache.write_analysis(self._keys.analysis_step(screening.masks), analysed.analysis)
                spool.append(analysed.jpeg)
            screening, analysis = self._analyse(screening, spool)
            decisions = self._decide(analysis)
            sampled = self._frame_specs(analysis)
            kept = [frame for frame, is_kept in zip(sampled, decisions.kept, strict=True) if is_kept]
            pixel_hashes = self._keys.pixel_hashes(screening.masks, kept)
            renderer = self._renderer(screening)
            jpegs = self._render(kept, pixel_hashes, renderer, spool)
            stored = self._store(jpegs, pixel_hashes, analysis)
        return self._result(screening, analysis, decisions, sampled, renderer, stored)

    def _screen(self) -> ScreeningResult:
        """Run the video filters and the mask filters, unless their result is cached."""
        is_let_in = self._as_piece.is_let_in or self._verdicts.video_action() == "keep"
        overruled, step, screening = _find_screening(self._cache, self._keys, is_let_in)
        if screening is None:
            screen = partial(screen_video, self._file, self._embedder, self._curation)
            screening = screen(overruled=overruled)
            if screening.reason and not overruled and is_let_in:
                overruled = True
                screening = screen(overruled=True)
            step = self._keys.screening_step(overruled)
            self._cache.write_screening(step, screening)
        self._steps[StepKind.SCREENING] = step
        self._is_overruled = overruled
        if self._video is self._file:
            self._video = one_eye_of(self._file, screening.stereo)
        return screening

    def _analyse(self, screening: ScreeningResult, spool: JpegSpool) -> tuple[ScreeningResult, Analysis]:
        """Run the models, unless their output is cached. If the field of view changes, they run on new masks."""
        analysis = self._cache.read_analysis(self._keys.analysis_step(screening.masks))
        if analysis is None:
            watcher = ViewWatcher()
            analysis = self._sample_and_analyse(screening, spool, watcher)
            views = watcher.view_numbers()
            by_view = None
            if screening.masks.is_static:
                by_view = screen_each_view(
                    self._video, screening, analysis.times, views, self._embedder, self._curation
                )
            if by_view:
                screening = by_view
                self._steps[StepKind.SCREENING] = self._keys.screening_step(self._is_overruled, follows_views=True)
                self._cache.write_screening(self._steps[StepKind.SCREENING], screening)
                spool.clear()
                analysis = self._sample_and_analyse(screening, spool, ViewWatcher())
            self._cache.write_analysis(self._keys.analysis_step(screening.masks), analysis)
        self._steps[StepKind.ANALYSIS] = self._keys.analysis_step(screening.masks)
        return screening, analysis

    def _sample_and_analyse(self, screening: ScreeningResult, spool: JpegSpool, watcher: ViewWatcher) -> Analysis:
        """Decode the video, and run the models. Each sampled frame passes the watcher, and ends in the spool."""
        options = self._curation.options
        renderer = self._renderer(screening)

        def on_frame(time: float, image: RGBImage) -> None:
            spool.append(renderer.at(time).encode(image))
            self._on_progress(time)

        frames = self._video.sample(options.fps, options.tolerance)
        region_filters = self._curation.of_kind(RegionFilter)
        analysis = analyse_frames(
            watcher.watch(frames), renderer, region_filters, pixel_scorers(self._curation), self._embedder, on_frame
        )
        return replace(analysis, damage=[list(span) for span in frames.damage])

    def _decide(self, analysis: Analysis) -> FrameDecisions:
        """Apply the frame filters, the timeline filters and the reviewer's verdicts. This is cheap, and not cached."""
        frame_filters = self._curation.of_kind(FrameFilter)
        timeline_filters = [] if self._video.is_still else self._curation.of_kind(TimelineFilter)
        return decide_frames(
            analysis,
            frame_filters,
            timeline_filters,
            self._curation.options.fps,
            self._verdicts,
            self._as_piece.decisions,
        )

    def _render(
        self, frames: Sequence[FrameSpec], pixel_hashes: PixelHashes, renderer: VideoRenderer, spool: JpegSpool
    ) -> Iterator[bytes]:
        """Yield each frame's JPEG: from the spool, else from an earlier shard, else from the file.

        Nothing is done until the first one is asked for, so a cached shard costs no rendering.
        """
        already_rendered: dict[int, JpegLoader] = {}
        not_spooled = {}
        for frame in frames:
            if frame.number < len(spool) and not len(frame.reviewer_boxes):
                already_rendered[frame.number] = partial(spool.read, frame.number)
            else:
                not_spooled[frame.number] = pixel_hashes[frame.number]
        for number, stored_frame in self._cache.find_reusable_frames(not_spooled).items():
            already_rendered[number] = stored_frame.read
        yield from render_frames(frames, already_rendered, self._video, renderer)

    def _store(self, jpegs: Iterator[bytes], pixel_hashes: PixelHashes, analysis: Analysis) -> list[StoredFrame]:
        """Write the shard, unless it is cached, and return its frames."""
        step = self._keys.frames_step(self._steps[StepKind.ANALYSIS], pixel_hashes)
        self._steps[StepKind.FRAMES] = step
        stored = self._cache.read_shard(step)
        if stored is None:
            stored = self._cache.write_shard(step, pixel_hashes, jpegs, analysis.embeddings)
        return stored

    def _renderer(self, screening: ScreeningResult) -> VideoRenderer:
        return VideoRenderer(screening.masks, self._curation.options.jpeg_quality, self._file.is_still)

    def _frame_specs(self, analysis: Analysis) -> list[FrameSpec]:
        """Return how each sampled frame would be rendered."""
        width, height = self._video.size
        specs = []
        for number, time in enumerate(analysis.times.tolist()):
            reviewer_boxes = self._verdicts.boxes_at(time, width, height)
            specs.append(FrameSpec(number, time, analysis.boxes[number], reviewer_boxes))
        return specs

    def _result_of_screening(self, screening: ScreeningResult) -> VideoResult:
        """Return a result with no frames."""
        return VideoResult(
            video=self._cache.video,
            info=screening.info,
            reason=screening.reason,
            steps=self._steps,
            rules=self._keys.rules(self._verdicts.as_json()),
            filters=self._curation.records(Filter),
            embedder=self._keys.embedder,
            shard_embedder=self._keys.embedder,
            stereo=screening.stereo,
            fields_of_view=len(screening.masks.masks),
            visible_fraction=float(screening.masks.union.mean()),
        )

    def _result(
        self,
        screening: ScreeningResult,
        analysis: Analysis,
        decisions: FrameDecisions,
        sampled: Sequence[FrameSpec],
        renderer: VideoRenderer,
        stored: Sequence[StoredFrame],
    ) -> VideoResult:
        """Return a result with a row for each sampled frame."""
        columns = {
            "time": analysis.times,
            "boxes": box_column(frame.boxes for frame in sampled),
            "found": found_column(analysis.found),
            "masked_fraction": masked_fractions(sampled, renderer),
            **decisions.columns(),
            **location_columns(stored, len(sampled)),
            **columns_of_scores(decisions.scores),
        }
        result = self._result_of_screening(screening)
        timeline = self._as_piece.decisions.key if self._as_piece.decisions else None
        return replace(
            result, reason=decisions.video_reason, damage=analysis.damage, frames=pa.table(columns), timeline=timeline
        )


def is_analysed(source: Source, dataset: Path, verdicts: Verdicts, curation: Curation) -> bool:
    """Tell whether all that the models compute for a video is cached."""
    assert source.video
    cache = StepCache(dataset, source.video)
    try:
        keys = _with_reader(step_keys(curation), _open(source, curation))
    except UnusableFileError:
        return False
    screening = _find_screening(cache, keys, is_let_in=verdicts.video_action() == "keep").screening
    if screening is None:
        return False
    return bool(screening.reason) or cache.is_intact(keys.analysis_step(screening.masks))


def step_keys(curation: Curation) -> StepKeys:
    """Return the maker of the step cache's keys under a curation's settings."""
    options = curation.options
    return StepKeys(
        recipe=curation.record(),
        fps=options.fps,
        tolerance=options.tolerance,
        short_side=options.short_side,
        jpeg_quality=options.jpeg_quality,
        embedder=curation.embedder.record(),
        screening_filters=curation.records(VideoFilter, MaskFilter),
        region_filters=curation.records(RegionFilter),
        pixel_scorers=[without_thresholds(scorer.record(), scorer.thresholds) for scorer in pixel_scorers(curation)],
        plugin_readers=plugin_reader_records(curation.readers),
        keeps_both_eyes=options.both_eyes,
    )


def _with_reader(keys: StepKeys, video: MediaFile) -> StepKeys:
    """Return the keys for one video, which also depend on its reader if that is a plugin's."""
    records = plugin_reader_records([video.reader])
    return replace(keys, video_readers=records) if records else keys


def _open(source: Source, curation: Curation) -> MediaFile:
    return open_source(source, curation.readers, curation.options.short_side)


class _CachedScreening(NamedTuple):
    """Whether the video filters are overruled, and the screening that then applies with its step, if it is cached."""

    overruled: bool
    step: str
    screening: ScreeningResult | None


def _find_screening(cache: Steps, keys: StepKeys, is_let_in: bool) -> _CachedScreening:
    """Look for a video's screening. If the video `is_let_in`, one that rejects it does not count."""

    def read(overruled: bool) -> _CachedScreening:
        step = keys.screening_step(overruled, follows_views=True)
        screening = cache.read_screening(step)
        if screening is None:
            step = keys.screening_step(overruled)
            screening = cache.read_screening(step)
        return _CachedScreening(overruled, step, screening)

    if not is_let_in:
        return read(overruled=False)
    overruling = read(overruled=True)
    if overruling.screening is not None:
        return overruling
    plain = read(overruled=False)
    return overruling if plain.screening is not None and plain.screening.reason else plain


def pixel_scorers(curation: Curation) -> list[FrameFilter]:
    """Return the frame filters that need pixels. The others score the cached embeddings when frames are decided."""
    return [scorer for scorer in curation.of_kind(FrameFilter) if not isinstance(scorer, EmbeddingFilter)]
