"""Joins the videos' results, and the selection over all of them, into the data set's tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemonkit.curation.config import SelectOptions
from lemonkit.curation.selection import select
from lemonkit.curation.video import CuratedVideo


def video_row(video: CuratedVideo, facts: dict[str, Any]) -> dict[str, Any]:
    return {
        "video": video.steps.video,
        **facts,
        **vars(video.info),
        "reason": video.reason,
        "damage": video.damage,
        **video.steps.file_columns(),
    }


def frame_columns(videos: Sequence[CuratedVideo], options: SelectOptions, seed: int, scratch: Path) -> dict[str, Any]:
    tables = [
        video.frames.append_column("video", pa.repeat(video.steps.video, len(video.frames)))
        for video in videos
        if video.frames
    ]
    frames = pa.concat_tables(tables)
    embeddings = (video.steps.embeddings()[video.kept] for video in videos if video.frames)
    return with_selection(frames, np.asarray(frames["reason"].is_null()), embeddings, options, seed, scratch)


def with_selection(
    frames: pa.Table,
    kept: NDArray[np.bool_],
    embeddings: Iterable[NDArray[np.float16]],
    options: SelectOptions,
    seed: int,
    scratch: Path,
) -> dict[str, Any]:
    """The table's columns, with those that selection decides. `embeddings` are of the kept frames, in parts."""
    rows = np.flatnonzero(kept)
    selection = select(embeddings, options, seed, scratch)
    original = rows[selection.representative]
    reasons = np.array(frames["reason"], object)
    reasons[rows] = "not-sampled"
    reasons[rows[original != rows]] = "near-duplicate"
    reasons[rows[selection.selected]] = "selected"

    def where_kept(values: NDArray[np.int64]) -> pa.Array:
        column = np.full(len(kept), -1)
        column[rows] = values
        return pa.array(column, mask=column < 0)

    return {name: frames[name] for name in frames.column_names} | {
        "kept": kept,
        "selected": reasons == "selected",
        "reason": reasons,
        "duplicate_of": where_kept(np.where(original != rows, original, -1)),
        "cluster": where_kept(selection.cluster),
        "fine_cluster": where_kept(selection.fine_cluster),
    }
