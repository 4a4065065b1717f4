"""Rebuilds a video's result from the data set's tables, where it is damaged or an earlier format has none."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lemon_core import VideoInfo
from lemonkit.dataset.packs import is_in_pack
from lemonkit.dataset.results import (
    LOCATION_COLUMNS,
    UNCERTAINTY_COLUMN,
    Record,
    SelectionReason,
    StepKind,
    VideoResult,
    location_columns,
)
from lemonkit.dataset.schema import FRAMES_SCHEMA, VideoRow, score_columns
from lemonkit.dataset.shards import StoredFrame
from lemonkit.dataset.still_steps import copy_out_of_pack
from lemonkit.dataset.writer import DatasetWriter

SELECTION_REASONS = frozenset(SelectionReason)
UNKNOWN_PIXEL_HASH = "unknown"  # no curation asks for this hash, so such a frame is decoded again if it can be


def restore_result(writer: DatasetWriter, row: VideoRow) -> None:
    """Write the result of the video in a row of the videos table, from both tables."""
    if is_in_pack(row["mask"]):
        _restore_packed_still(writer, row)
        return
    steps = writer.steps(row["video"])
    step_names: dict[str, str] = {StepKind.SCREENING: Path(row["mask"]).parent.name}
    screening = steps.read_screening(step_names[StepKind.SCREENING])
    info = screening.info if screening else video_info_of(row)

    frames = None
    if row["shard"]:
        step_names[StepKind.FRAMES] = Path(row["shard"]).parent.name
        if row["analysis"]:
            step_names[StepKind.ANALYSIS] = Path(row["analysis"]).name
        table = writer.tables.read("frames").filter(pc.field("video") == row["video"])
        frames = frames_before_selection(table, stored_frames_of(table, writer.path / row["shard"]))

    recipe = writer.manifest["recipe"]
    filters = _applied_filters(recipe["filters"], row)
    steps.write_result(result_from_row(row, info, step_names, frames, filters, recipe["embedder"]))


def _restore_packed_still(writer: DatasetWriter, row: VideoRow) -> None:
    """Give a folder to a still whose pack has lost its index, and with it the mask and the embedding."""
    step_names: dict[str, str] = {StepKind.SCREENING: f"{StepKind.SCREENING}-lost"}
    frames = None
    stored = []
    if row["shard"]:
        step_names[StepKind.FRAMES] = f"{StepKind.FRAMES}-restored"
        table = writer.tables.read("frames").filter(pc.field("video") == row["video"])
        stored = stored_frames_of(table, writer.path / row["shard"])
        frames = frames_before_selection(table, stored)
    recipe = writer.manifest["recipe"]
    filters = _applied_filters(recipe["filters"], row)
    result = result_from_row(row, video_info_of(row), step_names, frames, filters, recipe["embedder"])
    steps = writer.steps(row["video"])
    steps.write_result(copy_out_of_pack(result, next(iter(stored), None), None, steps))


def result_from_row(
    row: VideoRow,
    info: VideoInfo,
    step_names: dict[str, str],
    frames: pa.Table | None,
    filters: list[Record],
    embedder: Record,
) -> VideoResult:
    """Return a result with a row's verdict. It has no `rules`, so the next curation processes the video again."""
    return VideoResult(
        video=row["video"],
        info=info,
        reason=row["reason"],
        steps=step_names,
        rules=None,
        filters=filters,
        embedder=embedder,
        shard_embedder=embedder,
        damage=row["damage"],
        frames=frames,
        stereo=row.get("stereo"),
        fields_of_view=row.get("fields_of_view"),
        visible_fraction=row.get("visible_fraction"),
    )


def video_info_of(row: VideoRow) -> VideoInfo:
    """Return the media info that the videos table has."""
    return VideoInfo(row["width"], row["height"], row["duration"], row["fps"], row["codec"], "", False)


def stored_frames_of(frames: pa.Table, shard: Path) -> list[StoredFrame]:
    """Return where a video's rows of the frames table say that its kept frames are stored."""
    stored = []
    for number, location in enumerate(frames.select(LOCATION_COLUMNS).to_pylist()):
        if location["offset"] is not None:
            stored.append(StoredFrame(number, UNKNOWN_PIXEL_HASH, **location, shard=shard))
    return stored


def frames_before_selection(frames: pa.Table, stored: Sequence[StoredFrame]) -> pa.Table:
    """Return a video's rows of the frames table as its result has them, without what selection decided."""
    reasons = [None if reason in SELECTION_REASONS else reason for reason in frames["reason"].to_pylist()]
    boxes = [frame_boxes or [] for frame_boxes in frames["boxes"].to_pylist()]
    columns = {
        "time": frames["time"],
        "reason": pa.array(reasons, pa.string()),
        "rejected_by": frames["rejected_by"],
        "boxes": pa.array(boxes, FRAMES_SCHEMA.field("boxes").type),
        UNCERTAINTY_COLUMN: frames[UNCERTAINTY_COLUMN].fill_null(0),
        **location_columns(stored, len(frames)),
    }
    for name in *score_columns(frames).values(), "found", "masked_fraction":
        # Nulls are of a filter that never saw this video, or of an earlier release.
        if name in frames.column_names and not frames[name].null_count:
            columns[name] = frames[name]
    return pa.table(columns)


def _applied_filters(records: Sequence[Record], row: VideoRow) -> list[Record]:
    """Return the records of the data set's filters that saw a video. The version of an outdated one is not known."""
    applied = []
    for record in records:
        if record["name"] in row["missing_filters"]:
            continue
        if record["name"] in row["outdated_filters"]:
            record = record | {"version": "unknown"}
        applied.append(record)
    return applied
