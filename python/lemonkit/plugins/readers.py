"""The contract of readers, which turn one kind of file into frames."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from lemon_core import Frame, VideoContents, VideoInfo
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage, resize
from lemonkit._io.video_decoding import FrameStream
from lemonkit.plugins.base import BaseComponent

#: A storyboard is a grid of this many frames across and down.
STORYBOARD_SIDE = 4
FRAME_EPSILON = 1e-6  # of a frame; without it, 29 / 25 * 25 would round down to frame 28
INSIDE_FRAME = 0.25  # of a frame; both int() and round() then find the same frame
MAX_SAMPLED_FRAMES = 10_000_000  # a damaged header must not fill the memory


@dataclass(frozen=True)
class MediaInfo(VideoInfo):
    """What a file's header says: the size in pixels, the duration in seconds, and the frames a second.

    A still image has no `duration` and no `fps`. All of this is stored in the data set, so it must identify nobody.
    """

    width: int
    height: int
    duration: float = 0.0
    fps: float = 0.0
    codec: str = "unknown"
    container: str = "unknown"
    interlaced: bool = False


@dataclass(frozen=True)
class DecodeSettings:
    """How frames are to be decoded. `size` is (width, height), or None for the full size.

    `threads` is the number of cores that the reader may use. `isolated` is False where many files are read at once,
    so that a reader which protects itself with a subprocess should do without.
    """

    size: tuple[int, int] | None = None
    threads: int | None = None
    isolated: bool = True


class Reader(BaseComponent):
    """Reads one kind of file as a video or as a still image.

    A reader must define `accepts`, `media_info` and `read_frames`. The other methods are built on those, for a
    constant frame rate, and can be overridden for speed. All may be called from several threads at once.

    An exception sets only that file aside. Raise `UnusableFileError("why")` to choose the message.
    """

    kind = "reader"
    # Whether to try this reader on files that no reader accepts. Those that it fails on are then ignored.
    is_fallback: ClassVar[bool] = False

    @abstractmethod
    def accepts(self, path: Path) -> bool:
        """Tell whether a file is of this reader's kind, by its name or its first bytes.

        Every input file is offered, so this must be quick. An accepted file that cannot be read is reported.
        """

    @abstractmethod
    def media_info(self, path: Path) -> VideoInfo:
        """Return a file's `MediaInfo`, without decoding its frames."""

    @abstractmethod
    def read_frames(self, path: Path, times: Sequence[float]) -> Iterable[RGBImage]:
        """Yield the frame on screen at each time, as an upright H x W x 3 array of RGB bytes.

        The times are seconds from the first frame. They ascend, may repeat, and lie just inside a frame, so that
        `int(time * fps)` is its index. The time of a still image is 0.
        """

    def is_still(self, path: Path) -> bool:
        """Tell whether a file is a single image, to which the filters on whole videos do not apply."""
        return not self.media_info(path).fps

    def patient_id(self, path: Path) -> str | None:
        """Return the id by which a file names its patient, if it does. It becomes the file's case."""
        return None

    def frames_at(self, path: Path, times: Sequence[float], settings: DecodeSettings) -> FrameStream:
        """Return the frames on screen at ascending times, each with the time at which it appears."""
        if self.is_still(path):
            frame_times = [0.0] * len(times)
            times_inside = frame_times
        else:
            info = self.media_info(path)
            indices = [_frame_index(info, time) for time in times]
            frame_times = [index / info.fps for index in indices]
            times_inside = [(index + INSIDE_FRAME) / info.fps for index in indices]
        frames = _timed_frames(self.read_frames(path, times_inside), frame_times, settings.size)
        return FrameStream(frames, len(times))

    def sample(self, path: Path, fps: float, tolerance: float, settings: DecodeSettings) -> FrameStream:
        """Return a video's frames at 0, 1/fps, 2/fps and so on.

        With a `tolerance`, each may be a cheaper frame within that many seconds, and none comes twice.
        """
        info = self.media_info(path)
        count = max(1, math.ceil(info.duration * fps - FRAME_EPSILON))
        if count > MAX_SAMPLED_FRAMES:
            raise UnusableFileError(f"{info.duration:.0f} s at {fps:g} fps is more than {MAX_SAMPLED_FRAMES:,} frames")
        indices = [_frame_index(info, number / fps) for number in range(count)]
        if tolerance:
            indices = sorted(set(indices))
        return self.frames_at(path, [index / info.fps for index in indices], settings)

    def storyboard(self, path: Path, settings: DecodeSettings) -> Sequence[RGBImage]:
        """Return 16 evenly spread frames of a video, from its first to its last."""
        times = np.linspace(0, self.media_info(path).duration, STORYBOARD_SIDE**2).tolist()
        return [frame.pixels for frame in self.frames_at(path, times, settings)]

    def scan(self, path: Path) -> VideoContents:
        """Return a video's true duration and its damaged spans. This default believes the header."""
        info = self.media_info(path)
        frames = _frame_count(info)
        return VideoContents(frames=frames, keyframes=frames, duration=info.duration, damage=[])


def require_rgb(image: object) -> RGBImage:
    """Return what a reader gave as a contiguous array, if it is an RGB image. Raises UnusableFileError otherwise."""
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise UnusableFileError(f"its reader gives {array.dtype} of shape {array.shape}, and not H x W x 3 uint8")
    if array.flags.c_contiguous and array.flags.writeable:
        return array
    return array.copy()


def _frame_count(info: VideoInfo) -> int:
    return max(1, round(info.duration * info.fps))


def _frame_index(info: VideoInfo, time: float) -> int:
    """Return the index of the frame on screen at a time. The last frame stays on screen."""
    index = math.floor(time * info.fps + FRAME_EPSILON)
    return min(max(index, 0), _frame_count(info) - 1)


def _timed_frames(images: Iterable[RGBImage], times: Sequence[float], size: tuple[int, int] | None) -> Iterator[Frame]:
    """Give each image its time, and bring it to `size`."""
    remaining = iter(images)
    for number, time in enumerate(times):
        image = next(remaining, None)
        if image is None:
            raise UnusableFileError(f"its reader gives only {number} of the {len(times)} frames that were asked for")
        image = require_rgb(image)
        if size:
            image = resize(image, *size)
        yield Frame(image, time)
