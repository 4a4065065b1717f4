"""Reads the input of `predict` and `embed`: the frames of one video, or the images in a folder."""

import math
from collections.abc import Iterator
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
from lemonkit.plugins.media import Readers, is_still_image, open_media, plugin_reader_records

MAX_FPS = 120
HeadOutput = NDArray[Any]  # the probability of each class, or a mask


@dataclass
class PredictedFrame:
    """A frame, with what the stages of prediction fill in. One that is outside the body gets no features or outputs.

    Attributes:
        label: Its time, or its file.
        inside_score: The probability that it shows a body's inside, or NaN if that is not checked.
        outputs: Each head's output, by the head's name.
    """

    label: float | str
    image: RGBImage
    inside_score: float = math.nan
    is_outside: bool = False
    features: NDArray[Any] | None = None
    outputs: dict[str, HeadOutput] = field(default_factory=dict)

    @property
    def time(self) -> float | None:
        """Its time in a video, or None for an image."""
        return None if isinstance(self.label, str) else self.label


class InputFrames:
    """The frames of a video or of a folder of images, which can be iterated once.

    Each is labelled by its time or by its file, and `column` is the heading for those labels. Images go in natural
    order. `planned` is the number of frames to expect, and `count` the number given so far.
    """

    def __init__(self, source: Path, fps: float, readers: Readers = None) -> None:
        if not 0 < fps <= MAX_FPS:
            raise LemonError(f"--fps must be above 0 and at most {MAX_FPS}")
        if not source.exists():
            raise LemonError(f"{source}: no such file or folder")
        self._source = source
        self._fps = fps
        self._readers = readers
        self.count = 0
        self.is_video = source.is_file() and not is_still_image(source, readers)
        if self.is_video:
            self.column = "time"
            self._files = [source]
            self._video_frames = open_media(source, readers).sample(fps)
            self.planned = self._video_frames.planned
        else:
            self.column = "file"
            self._files = _find_images(source, readers)
            self.planned = len(self._files)

    @property
    def key(self) -> str:
        """A key that changes with the rate, with any of the files, and with a plugin that may read them."""
        sources = [source_at(file) for file in self._files]
        versions = [(str(source.path.absolute()), source.size, source.modified_ns) for source in sources]
        return key_of(self._fps, versions, *plugin_reader_records(self._readers))

    def __iter__(self) -> Iterator[PredictedFrame]:
        frames = self._read_video() if self.is_video else self._read_images()
        for frame in frames:
            self.count += 1
            yield frame

    def _read_video(self) -> Iterator[PredictedFrame]:
        for frame in self._video_frames:
            yield PredictedFrame(round(frame.time, 3), frame.pixels)
        notice_damage(self._source, self._video_frames.damage)

    def _read_images(self) -> Iterator[PredictedFrame]:
        for file in self._files:
            try:
                image = open_media(file, self._readers).first_frame
            except UnusableFileError as error:
                notice(f"Skipped {error}")
                continue
            label = file.name if file == self._source else str(file.relative_to(self._source))
            yield PredictedFrame(label, image)


def _find_images(source: Path, readers: Readers) -> list[Path]:
    """Return the still images under a path in natural order, and report the other files."""
    images = []
    other_files = []
    for file in find_files({source}):
        try:
            if is_still_image(file, readers):
                images.append(file)
            else:
                other_files.append(file)
        except UnusableFileError as error:
            notice(f"Skipped {error}")
    if not images:
        raise LemonError(f"{source}: holds no images; for a video, name its file")
    report_other_files(other_files, "not an image")
    return natsort.natsorted(images)
