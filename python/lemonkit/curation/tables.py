"""Joins the videos' results, and the selection over all of them, into the data set's tables."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemonkit.curation.config import Curation, SelectOptions
from lemonkit.curation.selection import select
from lemonkit.dataset import FRAMES, DatasetWriter, VideoResult


def frame_columns(results: Sequence[VideoResult], curation: Curation, writer: DatasetWriter) -> dict[str, Any]:
    """Return the columns of the frames table: the videos' rows, with the selection over all of them."""
    sampled = [result for result in results if result.frames is not None]
    # A video that is kept without its file may have the scores of other filters.
    frames = pa.concat_tables([result.frame_rows() for result in sampled], promote_options="default")
    scores = {f"score_{part.name}" for part in curation.filters}
    frames = frames.select([name for name in frames.column_names if name in scores or not name.startswith("score_")])
    embeddings = (
        writer.steps(result.video).embeddings(result.steps[FRAMES])[result.kept]
        for result in sampled
        if result.kept.any()
    )
    kept = np.asarray(frames["reason"].is_null())
    return with_selection(frames, kept, embeddings, curation.options.select, curation.seed, writer.path)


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
