"""Reads a user's list of frames, which has a video's id and a time in each row."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.progress import notice
from lemonkit._io.tables import read_records, row_of_location
from lemonkit._io.timestamps import parse_seconds
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError

HEADINGS = {"video": ("video", "videoid", "id"), "time": ("time", "seconds", "times", "timestamp")}


def read_frame_list(path: Path, dataset: Dataset) -> NDArray[np.bool_]:
    """Return, for each row of the frames table, whether it is the sampled frame nearest to a listed time."""
    times = dataset.column("time").to_numpy()
    is_kept = dataset.column("kept").to_numpy()
    max_distance = 1 / dataset.recipe["fps"]
    is_listed = np.zeros(len(times), bool)
    unmatched = []
    for location, cells in read_records(path, HEADINGS):
        time = parse_seconds(cells["time"])
        if time is None:
            raise LemonError(f"{location}: the time must be in seconds, or like 1:02:03, not {cells['time']!r}")
        number = dataset.find_video(cells["video"])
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
