"""Makes a video's result from the data set's tables, where it is damaged or an earlier format has none."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lemon_core import VideoInfo
from lemonkit.dataset.results import ANALYSIS, FRAMES, SCREENING, VideoResult, place_columns
from lemonkit.dataset.schema import FRAMES_SCHEMA
from lemonkit.dataset.shards import StoredFrame
from lemonkit.dataset.writer import DatasetWriter, Row

SELECTION_REASONS = ("selected", "not-sampled", "near-duplicate")
UNKNOWN_LOOK = "unknown"  # no curation asks for this look, so such a frame is decoded again if it can be


def restore_result(writer: DatasetWriter, row: Row) -> None:
    """Write the result of the video in a row of the videos table, from both tables."""
    recipe, steps = writer.manifest["recipe"], writer.steps(row["video"])
    names = {SCREENING: Path(row["mask"]).parent.name}
    screened = steps.read_screening(names[SCREENING])
    frames = None
    if row["shard"]:
        names[FRAMES] = Path(row["shard"]).parent.name
        if row["analysis"]:
            names[ANALYSIS] = Path(row["analysis"]).name
        table = writer.tables.read("frames").filter(pc.field("video") == row["video"])
        places = table.select(["offset", "length", "checksum"]).to_pylist()
        stored = [
            StoredFrame(number, UNKNOWN_LOOK, **place, shard=writer.path / row["shard"])
            for number, place in enumerate(places)
            if place["offset"] is not None
        ]
        frames = result_frames(table, stored)

    filters = [
        record | {"version": "unknown"} if record["name"] in row["outdated_filters"] else record
        for record in recipe["filters"]
        if record["name"] not in row["missing_filters"]
    ]
    made_by = {"filters": filters, "embedder": recipe["embedder"], "shard_embedder": recipe["embedder"]}
    info = screened.info if screened else info_in(row)
    steps.write_result(
        VideoResult(row["video"], info, row["reason"], names, None, **made_by, damage=row["damage"], frames=frames)
    )


def info_in(row: Row) -> VideoInfo:
    """Return the header facts that the videos table has."""
    return VideoInfo(row["width"], row["height"], row["duration"], row["fps"], row["codec"], "", False)


def result_frames(frames: pa.Table, stored: Sequence[StoredFrame]) -> pa.Table:
    """Return a video's rows of the frames table as its result has them, without what selection decided."""
    reasons = [None if reason in SELECTION_REASONS else reason for reason in frames["reason"].to_pylist()]
    boxes = [each or [] for each in frames["boxes"].to_pylist()]
    columns = {
        "time": frames["time"],
        "reason": pa.array(reasons, pa.string()),
        "rejected_by": frames["rejected_by"],
        "boxes": pa.array(boxes, FRAMES_SCHEMA.field("boxes").type),
        "doubt": frames["doubt"].fill_null(0),
    }
    names = [name for name in frames.column_names if name.startswith("score_") and not frames[name].null_count]
    return pa.table(columns | place_columns(stored, len(frames)) | {name: frames[name] for name in names})
