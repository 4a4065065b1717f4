"""Keeps a video whose file cannot be read, and applies to its stored frames all that needs no file.

It goes by the video's stored result alone, whichever release or settings made that. Frames can be dropped, painted
over and embedded again, but the masks stay as they were. Nothing could bring back a frame that a filter now rejects, so
it moves to a reserve shard in the private folder, from where other settings can take it again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemonkit._io.batching import batched
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import Boxes, as_boxes, decode_image
from lemonkit.curation.config import Curation
from lemonkit.curation.video.decide import FrameDecisions, PieceDecisions, score_embeddings
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.faults import ComponentError, component_errors
from lemonkit.curation.video.render import VideoRenderer
from lemonkit.dataset import Verdicts, score_column
from lemonkit.dataset.results import (
    EMBEDDINGS,
    PRIVATE_STEPS,
    CurationReason,
    RejectedBy,
    StepKind,
    VideoResult,
    box_column,
    columns_of_scores,
    location_columns,
)
from lemonkit.dataset.shards import StoredFrame
from lemonkit.dataset.step_keys import StepKeys, without_thresholds
from lemonkit.dataset.steps import StepCache
from lemonkit.plugins.filters import EmbeddingFilter, FrameFilter, MaskFilter, RegionFilter, Scores, TimelineFilter


def process_without_file(
    stored: VideoResult,
    cache: StepCache,
    keys: StepKeys,
    verdicts: Verdicts,
    curation: Curation,
    embedder: Embedder,
    piece: PieceDecisions | None = None,
) -> VideoResult:
    """Return a stored video's result under the present settings and verdicts, as far as its stored frames allow."""
    if stored.frames is None:
        return stored  # it was rejected before it was sampled
    return _SourcelessPipeline(stored, cache, keys, verdicts, curation, embedder, piece).run()


class _SourcelessPipeline:
    """The steps from one video's stored result to a new one."""

    def __init__(
        self,
        stored: VideoResult,
        cache: StepCache,
        keys: StepKeys,
        verdicts: Verdicts,
        curation: Curation,
        embedder: Embedder,
        piece: PieceDecisions | None,
    ) -> None:
        assert stored.frames is not None
        self._stored = stored
        self._cache = cache
        self._keys = keys
        self._verdicts = verdicts
        self._curation = curation
        self._embedder = embedder
        self._piece = piece

        self._table = stored.frames
        self._times = stored.frames["time"].to_numpy()
        self._filter_records = {record["name"]: record for record in stored.filters}
        # A private step that is lost or damaged is done without.
        self._steps = {
            kind: step for kind, step in stored.steps.items() if kind not in PRIVATE_STEPS or cache.is_intact(step)
        }
        self._shard_frames = cache.frames_of(stored)
        self._reserve_frames: list[StoredFrame] = []
        if StepKind.RESERVE in self._steps:
            self._reserve_frames = cache.read_shard(self._steps[StepKind.RESERVE]) or []
        self._all_frames = sorted(self._shard_frames + self._reserve_frames, key=lambda frame: frame.number)
        self._intact_frames = [frame for frame in self._all_frames if frame.is_intact()]

    def run(self) -> VideoResult:
        """Embed, score, decide and store."""
        embeddings = self._embed()
        try:
            decisions = self._decide(self._score(embeddings), self._timeline_filters())
        except ComponentError:
            decisions = self._decide(scores={}, timeline_filters=[])  # a filter that fails must not cost the video
        steps, shard_frames = self._store(decisions.kept, embeddings)
        # Only now, since a damaged frame is no reason to write the shard again.
        self._reject_all_but(self._intact_frames, CurationReason.DAMAGED, decisions)
        return self._result(decisions, steps, shard_frames)

    # Embed

    def _embed(self) -> NDArray[np.float16]:
        """Return an embedding for each sampled frame. Without the analysis, frames that are not stored get zeros."""
        if self._has_analysis_embeddings:
            return self._cache.embeddings(self._steps[StepKind.ANALYSIS])
        if not self._has_shard_embeddings:
            return self._embed_stored_frames()
        embeddings = self._cache.embeddings(self._steps[StepKind.FRAMES])
        if self._reserve_frames:
            embeddings = embeddings + self._cache.embeddings(self._steps[StepKind.RESERVE])
        return embeddings

    def _embed_stored_frames(self) -> NDArray[np.float16]:
        with component_errors():
            embeddings = np.zeros((len(self._times), self._embedder.dimensions()), np.float16)
            for batch in batched(self._intact_frames, self._embedder.batch_size):
                images = [decode_image(frame.read(), frame.shard) for frame in batch]
                embeddings[[frame.number for frame in batch]] = self._embedder(images)
        return embeddings

    @property
    def _has_analysis_embeddings(self) -> bool:
        """Whether the present embedder's embeddings of all sampled frames are stored."""
        return StepKind.ANALYSIS in self._steps and self._stored.embedder == self._keys.embedder

    @cached_property
    def _has_shard_embeddings(self) -> bool:
        """Whether the present embedder's embeddings of the kept frames are stored."""
        if self._stored.shard_embedder != self._keys.embedder:
            return False
        return self._cache.is_intact(self._steps[StepKind.FRAMES], EMBEDDINGS)

    # Score

    def _score(self, embeddings: NDArray[np.float16]) -> dict[str, Scores]:
        """Return the scores of each frame filter that can judge all frames without the file."""
        scores = {}
        for frame_filter in self._curation.of_kind(FrameFilter):
            stored_scores = self._stored_scores(frame_filter)
            can_rescore = self._has_analysis_embeddings or stored_scores is not None
            if isinstance(frame_filter, EmbeddingFilter) and can_rescore:
                scores[frame_filter.name] = _rescore(frame_filter, embeddings, stored_scores)
            elif stored_scores is not None and self._is_unchanged(frame_filter):
                scores[frame_filter.name] = stored_scores
        return scores

    def _stored_scores(self, frame_filter: FrameFilter) -> Scores | None:
        column = score_column(frame_filter.name)
        if column not in self._table.column_names:
            return None
        return np.asarray(self._table[column], np.float32)

    def _is_unchanged(self, pixel_filter: FrameFilter | MaskFilter | RegionFilter) -> bool:
        """Tell whether a filter saw the video in its present version and with its present options, thresholds aside."""
        recorded = self._filter_records.get(pixel_filter.name)
        if recorded is None:
            return False
        thresholds = pixel_filter.thresholds if isinstance(pixel_filter, FrameFilter) else frozenset()
        return without_thresholds(recorded, thresholds) == without_thresholds(pixel_filter.record(), thresholds)

    # Decide

    def _timeline_filters(self) -> list[TimelineFilter]:
        if not self._stored.info.fps:
            return []  # an image has no timeline
        return self._curation.of_kind(TimelineFilter)

    def _decide(self, scores: dict[str, Scores], timeline_filters: Sequence[TimelineFilter]) -> FrameDecisions:
        """Decide by these scores. The frame filters that have none keep their earlier rejections."""
        frame_filters = self._curation.of_kind(FrameFilter)
        scored_filters = [frame_filter for frame_filter in frame_filters if frame_filter.name in scores]
        decisions = FrameDecisions(self._times)
        decisions.apply_frame_filters(scored_filters, scores)
        for frame_filter in frame_filters:
            if frame_filter.name not in scores:
                decisions.reject(frame_filter.name, self._earlier_reasons(frame_filter))
        decisions.finish(timeline_filters, self._curation.options.fps, self._verdicts, self._piece)
        self._reject_all_but(self._all_frames, CurationReason.SOURCE_GONE, decisions)
        return decisions

    def _earlier_reasons(self, frame_filter: FrameFilter) -> list[str | None]:
        """Return, for each frame, the reason for which this filter rejected it in the stored result."""
        rows = self._table.select(["rejected_by", "reason"]).to_pylist()
        return [row["reason"] if row["rejected_by"] == frame_filter.name else None for row in rows]

    def _reject_all_but(self, frames: Sequence[StoredFrame], reason: CurationReason, decisions: FrameDecisions) -> None:
        reasons: list[str | None] = [reason] * len(self._times)
        for frame in frames:
            reasons[frame.number] = None
        decisions.reject(RejectedBy.SOURCE, reasons)

    # Store

    def _store(
        self, kept: NDArray[np.bool_], embeddings: NDArray[np.float16]
    ) -> tuple[dict[str, str], list[StoredFrame]]:
        """Move each stored frame to where it now belongs, and return the names of all steps and the shard's frames.

        What a reviewer has rejected is deleted. A damaged shard stays if it holds nothing that must go, so that
        restoring it brings its frames back.
        """
        reserved = ~kept & ~self._rejected_by_reviewer()
        if self._shards_are_current(kept, reserved):
            return self._steps, self._shard_frames

        steps = {kind: step for kind, step in self._steps.items() if kind != StepKind.RESERVE}
        kept_frames = [frame for frame in self._intact_frames if kept[frame.number]]
        steps[StepKind.FRAMES], shard_frames = self._write_shard(StepKind.FRAMES, kept_frames, embeddings)
        reserved_frames = [frame for frame in self._intact_frames if reserved[frame.number]]
        if reserved_frames:
            steps[StepKind.RESERVE], _ = self._write_shard(StepKind.RESERVE, reserved_frames, embeddings)
        return steps, shard_frames

    def _rejected_by_reviewer(self) -> NDArray[np.bool_]:
        if self._verdicts.video_action() == "reject":
            return np.ones(len(self._times), bool)
        return self._verdicts.frame_actions(self._times) < 0

    def _shards_are_current(self, kept: NDArray[np.bool_], reserved: NDArray[np.bool_]) -> bool:
        """Tell whether each frame is in the right shard, with the reviewer's boxes and the present embedding."""
        shard_is_right = all(kept[frame.number] for frame in self._shard_frames)
        reserve_is_right = all(reserved[frame.number] for frame in self._reserve_frames)
        is_painted = all(self._pixel_hash(frame) == frame.pixel_hash for frame in self._all_frames)
        return shard_is_right and reserve_is_right and is_painted and self._has_shard_embeddings

    def _write_shard(
        self, kind: StepKind, frames: Sequence[StoredFrame], embeddings: NDArray[np.float16]
    ) -> tuple[str, list[StoredFrame]]:
        """Copy frames into a new shard, and return its name and its frames."""
        pixel_hashes = {frame.number: self._pixel_hash(frame) for frame in frames}
        step = self._keys.rebuilt_step(kind, self._steps, pixel_hashes)
        return step, self._cache.write_shard(step, pixel_hashes, self._render(frames), embeddings)

    def _render(self, frames: Sequence[StoredFrame]) -> Iterator[bytes]:
        """Yield each frame's JPEG, with the boxes that the reviewer has drawn since it was stored."""
        for frame in frames:
            jpeg = frame.read()
            if self._pixel_hash(frame) != frame.pixel_hash:
                renderer = self._renderer.at(self._times[frame.number])
                boxes = renderer.crop_boxes(self._reviewer_boxes(frame.number))
                jpeg = renderer.repaint(decode_image(jpeg, frame.shard), boxes)
            yield jpeg

    def _pixel_hash(self, frame: StoredFrame) -> str:
        """Return the pixel hash that a frame has once the reviewer's boxes are on it."""
        time = self._times[frame.number]
        if not any(verdict.box and verdict.covers(time) for verdict in self._verdicts):
            return frame.pixel_hash
        return self._keys.repainted_pixel_hash(frame.pixel_hash, self._reviewer_boxes(frame.number))

    def _reviewer_boxes(self, number: int) -> Boxes:
        height, width = self._renderer.masks.masks[0].shape
        return self._verdicts.boxes_at(self._times[number], width, height)

    @cached_property
    def _renderer(self) -> VideoRenderer:
        """The renderer with the stored mask. Only a reviewer's boxes need it, so a damaged mask costs nothing else."""
        screening = self._cache.read_screening(self._stored.steps[StepKind.SCREENING])
        if screening is None:
            raise UnusableFileError("its mask is damaged, so a reviewer's boxes cannot be painted")
        return VideoRenderer(screening.masks, self._curation.options.jpeg_quality)

    # The result

    def _result(
        self, decisions: FrameDecisions, steps: dict[str, str], shard_frames: Sequence[StoredFrame]
    ) -> VideoResult:
        columns = {name: self._table[name] for name in self._table.column_names}
        columns.update(decisions.columns())
        columns.update(location_columns(shard_frames, len(self._times)))
        columns.update(columns_of_scores(decisions.scores))
        columns["boxes"] = self._box_column()

        records = dict(self._filter_records)
        missing_filters = []
        outdated_filters = []
        for component in self._curation.filters:
            if component.name in decisions.scores:
                records[component.name] = component.record()
            elif not isinstance(component, FrameFilter | MaskFilter | RegionFilter):
                continue
            elif component.name not in self._filter_records:
                missing_filters.append(component.name)
            elif not self._is_unchanged(component):
                outdated_filters.append(component.name)

        return replace(
            self._stored,
            reason=decisions.video_reason,
            steps=steps,
            rules=None,
            filters=list(records.values()),
            shard_embedder=self._keys.embedder,
            missing_filters=missing_filters,
            outdated_filters=outdated_filters,
            frames=pa.table(columns),
            timeline=self._piece.key if self._piece else None,
        )

    def _box_column(self) -> pa.Array:
        """Return each frame's stored boxes, followed by those that the reviewer has drawn since."""
        boxes_by_frame = self._table["boxes"].to_pylist()
        if any(verdict.box for verdict in self._verdicts):
            for number, boxes in enumerate(boxes_by_frame):
                new_boxes = [box for box in self._reviewer_boxes(number).tolist() if box not in boxes]
                boxes.extend(new_boxes)
        return box_column(as_boxes(boxes) for boxes in boxes_by_frame)


def _rescore(
    embedding_filter: EmbeddingFilter, embeddings: NDArray[np.float16], stored_scores: Scores | None
) -> Scores:
    """Score the frames that have an embedding. The others keep their stored scores."""
    scores = np.zeros(len(embeddings), np.float32) if stored_scores is None else stored_scores.copy()
    rows = np.flatnonzero(embeddings.any(axis=1))
    if len(rows):
        scores[rows] = score_embeddings(embedding_filter, embeddings[rows])
    return scores
