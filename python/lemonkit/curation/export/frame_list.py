"""Reads a user's list of frames, which has a video's id and a time in each row."""

import bisect
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.progress import notice
from lemonkit._io.tables import read_records, row_of_location
from lemonkit.curation.case_lookup import MIN_ID_LENGTH
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError

HEADINGS = {"video": ("video", "videoid", "id"), "time": ("time", "seconds", "times", "timestamp")}


def read_frame_list(path: Path, dataset: Dataset) -> NDArray[np.bool_]:
    """Return, for each row of the frames table, whether it is the sampled frame nearest to a listed time."""
    ids = dataset.videos["video"].to_pylist()
    times = dataset.column("time").to_numpy()
    is_kept = dataset.column("kept").to_numpy()
    max_distance = 1 / dataset.recipe["fps"]
    is_listed = np.zeros(len(times), bool)
    unmatched = []
    for location, cells in read_records(path, HEADINGS):
        time = _parse_time(cells["time"], location)
        number = _find_video(cells["video"].lower(), ids, location)
        rows = range(0) if number is None else dataset.rows_of(number)
        distances = np.abs(times[rows.start : rows.stop] - time)
        nearest = rows.start + int(distances.argmin()) if rows else None
        if nearest is not None and distances.min() <= max_distance and is_kept[nearest]:
            is_listed[nearest] = True
        else:
            unmatched.append(location)
    if not is_listed.any():
        raise LemonError(f"{path}: no row names a kept frame of {dataset.path} by its video's id and its time")
    if unmatched:
        notice(f"{path}: {len(unmatched):,} of the rows name no kept frame, such as {row_of_location(unmatched[0])}.")
    return is_listed


def _parse_time(cell: str, location: str) -> float:
    """Read seconds, with a decimal point or comma, or a time as 1:02:03."""
    try:
        parts = [float(part) for part in cell.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    seconds = sum(part * 60**power for power, part in enumerate(reversed(parts[:3])))
    if len(parts) > 3 or not 0 <= seconds < math.inf:
        raise LemonError(f"{location}: the time must be in seconds, or like 1:02:03, not {cell!r}")
    return float(seconds)


def _find_video(prefix: str, sorted_ids: Sequence[str], location: str) -> int | None:
    """Return the number of the video whose id begins so, if there is one."""
    first = bisect.bisect_left(sorted_ids, prefix)
    matches = [video for video in sorted_ids[first : first + 2] if video.startswith(prefix)]
    if len(prefix) < MIN_ID_LENGTH or not matches:
        return None
    if len(matches) > 1:
        raise LemonError(f"{location}: {prefix} may be the video {matches[0]} or {matches[1]}; give more of its id")
    return first
