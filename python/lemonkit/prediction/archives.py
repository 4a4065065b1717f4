"""Reads the inputs that only `embed` takes: an archive of videos, or a curated data set."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import natsort

from lemonkit._io.files import UnusableFileError
from lemonkit._io.folder_search import report_other_files
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import notice
from lemonkit._io.video_decoding import notice_damage
from lemonkit.dataset import Dataset, is_dataset_output, open_dataset
from lemonkit.errors import LemonError
from lemonkit.plugins.media import Readers, open_media
from lemonkit.prediction.frames import (
    FrameSource,
    ImageFrames,
    PredictedFrame,
    check_fps,
    frames_to_predict,
    key_of_files,
    sort_files,
)


class StoredFrames(FrameSource):
    """A data set's kept frames, as they are stored. `row` is a frame's row in its frames table."""

    columns = ("video", "case", "time", "row")

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._rows = dataset.rows("kept")
        self.planned = len(self._rows)
        self.key = key_of(dataset.tables_version)

    def read(self) -> Iterator[PredictedFrame]:
        """Decode the frames in the order of their rows."""
        videos = self._dataset.videos.select(["video", "case"]).to_pylist()
        times = self._dataset.column("time").to_numpy()
        images = self._dataset.images(self._rows)
        for index, row in enumerate(self._rows.tolist()):
            video = videos[self._dataset.video_numbers[row]]
            yield PredictedFrame((video["video"], video["case"], round(float(times[row]), 3), row), images[index])


class ArchiveFrames(FrameSource):
    """The sampled frames of all videos under a folder, and its images, which have no time."""

    columns = ("file", "time")

    def __init__(self, folder: Path, files: Sequence[Path], fps: float, readers: Readers) -> None:
        self._folder = folder
        self._files = files
        self._fps = fps
        self._readers = readers
        self.planned = sum(map(self._expected_frames, files))
        self.key = key_of_files(files, fps, readers)

    def read(self) -> Iterator[PredictedFrame]:
        """Decode one file after the other. One that cannot be read is named and skipped."""
        for file in self._files:
            name = str(file.relative_to(self._folder))
            try:
                media = open_media(file, self._readers)
                frames = media.sample(self._fps)
                for frame in frames:
                    yield PredictedFrame((name, "" if media.is_still else round(frame.time, 3)), frame.pixels)
                notice_damage(file, frames.damage)
            except UnusableFileError as error:
                notice(f"Skipped {error}")

    def _expected_frames(self, file: Path) -> int:
        try:
            media = open_media(file, self._readers)
            return 1 if media.is_still else math.ceil(media.info.duration * self._fps)
        except UnusableFileError:
            return 0  # it is reported when its turn comes


def frames_to_embed(source: Path, fps: float, readers: Readers) -> FrameSource:
    """Return the frames of a data set, an archive, a folder of images, or one file."""
    if not source.is_dir():
        return frames_to_predict(source, fps, readers)
    if is_dataset_output(source):
        return StoredFrames(open_dataset(source))
    check_fps(fps)
    images, videos, other_files = sort_files(source, readers)
    if not images and not videos:
        raise LemonError(f"{source}: holds no videos or images")
    report_other_files(other_files, "neither video nor image")
    if not videos:
        return ImageFrames(source, images, readers)
    return ArchiveFrames(source, natsort.natsorted([*images, *videos]), fps, readers)
