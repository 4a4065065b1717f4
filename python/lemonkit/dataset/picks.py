"""Remembers which of a data set's frames have been picked for labelling, by video and time."""

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.progress import notice
from lemonkit.dataset.integrity import read_checked_json, write_checked_json
from lemonkit.dataset.reader import Dataset
from lemonkit.dataset.schema import PICKS_FILE

REMEDY = "delete it, and the frames that it lists may be picked again"


def read_picks(dataset: Dataset) -> NDArray[np.intp]:
    """Return the rows of the frames that were picked, or of the nearest ones if the sampling rate has changed."""
    times = dataset.column("time").to_numpy()
    rows: list[int] = []
    for video, picked_times in _read_times(dataset).items():
        number = dataset.find_video(video)
        video_rows = range(0) if number is None else dataset.rows_of(number)
        if video_rows:
            video_times = times[video_rows.start : video_rows.stop]
            rows += [video_rows[np.abs(video_times - time).argmin()] for time in picked_times]
    return np.unique(np.array(rows, np.intp))


def record_picks(dataset: Dataset, rows: NDArray[np.intp]) -> None:
    """Add some rows to the record of picked frames."""
    times = dataset.column("time").to_numpy()
    times_by_video = {video: set(picked_times) for video, picked_times in _read_times(dataset).items()}
    for row in rows:
        video = dataset.videos["video"][dataset.video_numbers[row]].as_py()
        times_by_video.setdefault(video, set()).add(float(times[row]))
    content = {video: sorted(picked_times) for video, picked_times in times_by_video.items()}
    try:
        write_checked_json(dataset.path / PICKS_FILE, {"times": content})
    except OSError as error:
        notice(f"{dataset.path}: {error.strerror}, so only a later pick into the same folder will skip these frames.")


def _read_times(dataset: Dataset) -> dict[str, list[float]]:
    file = dataset.path / PICKS_FILE
    return dict(read_checked_json(file, REMEDY)["times"]) if file.exists() else {}
