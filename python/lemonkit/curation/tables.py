"""Joins the videos' results, and the selection over all of them, into the data set's tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lemonkit.curation.config import Curation
from lemonkit.curation.selection import select
from lemonkit.curation.video import CuratedVideo


def video_row(video: CuratedVideo) -> dict[str, Any]:
    return {
        "video": video.steps.video,
        "case": video.steps.video,
        **vars(video.screened.info),
        "reason": video.screened.reason,
        "damage": video.analysis.damage,
        **video.steps.file_columns(),
    }


def frame_columns(videos: Sequence[CuratedVideo], curation: Curation, scratch: Path) -> dict[str, Any]:
    """At least one frame must have been kept."""
    videos = [video for video in videos if video.reasons]
    reasons = np.array([reason for video in videos for reason in video.reasons], object)
    kept = np.array([reason is None for reason in reasons])
    rows = np.flatnonzero(kept)
    embeddings = (video.steps.embeddings()[[reason is None for reason in video.reasons]] for video in videos)
    selection = select(embeddings, curation.options.select, curation.seed, scratch)

    original = rows[selection.representative]
    reasons[rows] = "not-sampled"
    reasons[rows[original != rows]] = "near-duplicate"
    reasons[rows[selection.selected]] = "selected"
    places = np.concatenate([video.places for video in videos])

    def where_kept(values: NDArray[np.int64]) -> pa.Array:
        column = np.full(len(kept), -1)
        column[rows] = values
        return pa.array(column, mask=column < 0)

    return {
        "video": [video.steps.video for video in videos for _ in video.reasons],
        "time": np.concatenate([video.analysis.times for video in videos]),
        "kept": kept,
        "selected": np.isin(np.arange(len(kept)), rows[selection.selected]),
        "reason": reasons,
        "rejected_by": [name for video in videos for name in video.rejected_by],
        "duplicate_of": where_kept(np.where(original != rows, original, -1)),
        "cluster": where_kept(selection.cluster),
        "fine_cluster": where_kept(selection.fine_cluster),
        "offset": where_kept(places[:, 0]),
        "length": where_kept(places[:, 1]),
        **{
            f"score_{part.name}": np.concatenate([video.analysis.scores[part.name] for video in videos])
            for part in curation.frame_filters
        },
    }
