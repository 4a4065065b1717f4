"""Reads the input of `predict` and `embed`: the frames of one video, or the images in a folder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import natsort
from numpy.typing import NDArray

from lemonkit._io.files import UnusableFileError
from lemonkit._io.folder_search import report_other_files
from lemonkit._io.hashing import key_of
from lemonkit._io.images import RGBImage
from lemonkit._io.progress import notice
from lemonkit._io.video_decoding import notice_damage
from lemonkit.curation import find_files, source_at
from lemonkit.errors import LemonError
from lemonkit.plugins.media import Readers, find_reader, is_still_image, open_media, plugin_reader_records

MAX_FPS = 120
HeadOutput = NDArray[Any]  # the probability of each class, or a mask


@dataclass
class PredictedFrame:
    """A frame, with what the stages of prediction fill in. One that is outside the body gets no features or outputs.

    Attributes:
        origin: The cells that say where it is from, such as its time or its file.
        time: Its time, if it follows the frame before it in one video.
        inside_score: The probability that it shows a body's inside, or NaN if that is not checked.
        outputs: Each head's output, by the head's name.
    """

    origin: tuple[object, ...]
    image: RGBImage
    time: float | None = None
    inside_score: float = math.nan
    is_outside: bool = False
    features: NDArray[Any] | None = None
    outputs: dict[str, HeadOutput] = field(default_factory=dict)


class FrameSource(ABC):
    """Frames that can be iterated once.

    Attributes:
        columns: The headings of the cells that say where a frame is from.
        planned: The number of frames to expect.
        count: The number given so far.
        key: A key that changes whenever the frames may.
    """

    columns: tuple[str, ...]
    planned: int
    key: str
    count = 0

    @abstractmethod
    def read(self) -> Iterator[PredictedFrame]:
        """Yield the frames."""

    def __iter__(self) -> Iterator[PredictedFrame]:
        for frame in self.read():
            self.count += 1
            yield frame


class VideoFrames(FrameSource):
    """The frames of one video, sampled at a rate."""

    columns = ("time",)

    def __init__(self, path: Path, fps: float, readers: Readers) -> None:
        self._path = path
        self._frames = open_media(path, readers).sample(fps)
        self.planned = self._frames.planned
        self.key = key_of_files([path], fps, readers)

    def read(self) -> Iterator[PredictedFrame]:
        """Decode the frames, and at the end say where the video is damaged."""
        for frame in self._frames:
            time = round(frame.time, 3)
            yield PredictedFrame((time,), frame.pixels, time)
        notice_damage(self._path, self._frames.damage)


class ImageFrames(FrameSource):
    """The images at or under a path, in natural order."""

    columns = ("file",)

    def __init__(self, source: Path, files: Sequence[Path], readers: Readers) -> None:
        self._source = source
        self._files = natsort.natsorted(files)
        self._readers = readers
        self.planned = len(files)
        self.key = key_of_files(self._files, None, readers)

    def read(self) -> Iterator[PredictedFrame]:
        """Decode the images. One that cannot be read is named and skipped."""
        for file in self._files:
            try:
                image = open_media(file, self._readers).first_frame
            except UnusableFileError as error:
                notice(f"Skipped {error}")
                continue
            name = file.name if file == self._source else str(file.relative_to(self._source))
            yield PredictedFrame((name,), image)


def frames_to_predict(source: Path, fps: float, readers: Readers) -> FrameSource:
    """Return the frames of a video, or the images at or under a path."""
    check_fps(fps)
    if not source.exists():
        raise LemonError(f"{source}: no such file or folder")
    if source.is_file() and not is_still_image(source, readers):
        return VideoFrames(source, fps, readers)
    images, videos, other_files = sort_files(source, readers)
    if not images:
        raise LemonError(f"{source}: holds no images; for a video, name its file")
    report_other_files(sorted([*videos, *other_files]), "not an image")
    return ImageFrames(source, images, readers)


def check_fps(fps: float) -> None:
    """Refuse a sampling rate that no video has."""
    if not 0 < fps <= MAX_FPS:
        raise LemonError(f"--fps must be above 0 and at most {MAX_FPS}")


def key_of_files(files: Sequence[Path], fps: float | None, readers: Readers) -> str:
    """Return a key that changes with the rate, with any of the files, and with a plugin that may read them."""
    versions = [(str(source.path.absolute()), source.size, source.modified_ns) for source in map(source_at, files)]
    return key_of(fps, versions, *plugin_reader_records(readers))


def sort_files(source: Path, readers: Readers) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the still images, the videos and the other files under a path."""
    images = []
    videos = []
    other_files = []
    for file in find_files({source}):
        try:
            if is_still_image(file, readers):
                images.append(file)
            elif find_reader(file, readers):
                videos.append(file)
            else:
                other_files.append(file)
        except UnusableFileError as error:
            notice(f"Skipped {error}")
    return images, videos, other_files
