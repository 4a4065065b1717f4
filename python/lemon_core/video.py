"""Reads frames from video files, and decodes only what those frames depend on."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lemon_core import _native
from lemon_core._arguments import checked_int, checked_threads

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size = tuple[int, int]
Span = tuple[float, float]


class DamagedVideoWarning(UserWarning):
    """A warning that some spans of a video are missing or garbled. The frames that survive are still returned."""


@dataclass(frozen=True)
class FileParts:
    """A video that lies within another file, as in DICOM. Every function takes one in place of a path.

    `parts` has the offset and the length of each of its parts, in bytes. They are read where they lie.
    """

    path: AnyPath
    parts: Sequence[tuple[int, int]]

    def __fspath__(self) -> str:
        return os.fsdecode(self.path)


@dataclass(frozen=True)
class VideoInfo:
    """The media info in a video's header. The size is as displayed; `duration` is 0 if the header has none."""

    width: int
    height: int
    duration: float
    fps: float
    codec: str
    container: str
    interlaced: bool


@dataclass(frozen=True)
class VideoContents:
    """The counts, duration and damaged spans that a video's packets show, even where its header is wrong."""

    frames: int
    keyframes: int
    duration: float
    damage: list[Span]


@dataclass(frozen=True, eq=False)
class Frame:
    """An H x W x 3 RGB image, and the time at which it is displayed."""

    pixels: NDArray[np.uint8]
    time: float


class FrameIterator(Iterator[Frame]):
    """An iterator over frames that are decoded a little ahead, in the background.

    `planned` is the number of frames to come if none is lost. At the end, `damage` lists the damaged spans.
    """

    def __init__(self, path: AnyPath, sampler: "_native.Sampler") -> None:
        """Wrap a native read of `path` that has been started."""
        self._path = path
        self._sampler: _native.Sampler | None = sampler
        self.planned = sampler.planned
        self.damage: list[Span] = []

    def __next__(self) -> Frame:
        """Return the next frame. After the last one, release the file and warn of any damage."""
        if self._sampler is None:
            raise StopIteration
        frame = self._sampler.next_frame()
        if frame is not None:
            return Frame(*frame)
        self.damage = self._sampler.damage()
        self._sampler = None
        _warn_of_damage(self._path, self.damage)
        raise StopIteration


def probe(path: AnyPath) -> VideoInfo:
    """Read the media info in a video's header, as ffprobe does.

    It raises VideoError, with the cause, if the file is not a readable video.
    """
    _require_video_support()
    return VideoInfo(*_native.probe(_native_file(path)))


def scan(path: AnyPath) -> VideoContents:
    """Count a video's frames and find its damage, by reading every packet and decoding none.

    It finds truncation and zeroed regions, but not every error that a decoder would.
    """
    _require_video_support()
    return VideoContents(*_native.scan(_native_file(path)))


def sample_frames(
    path: AnyPath,
    fps: float = 1.0,
    size: Size | None = None,
    tolerance: float = 0.0,
    threads: int | None = None,
    skip_deblocking: bool = False,
) -> FrameIterator:
    """Iterate over the frames on screen at 0, 1/fps, 2/fps and so on.

    With a `tolerance`, each is the cheapest frame to decode within that many seconds, and none comes twice.
    `skip_deblocking` decodes H.264 with short GOPs faster, with an error that shrinking mostly hides.
    """
    _require_video_support()
    size = _checked_size(size)
    sampler = _native.Sampler(_native_file(path), fps, size, tolerance, checked_threads(threads), skip_deblocking)
    return FrameIterator(path, sampler)


def stream_frames(
    path: AnyPath,
    times: Iterable[float],
    size: Size | None = None,
    threads: int | None = None,
    skip_deblocking: bool = False,
) -> FrameIterator:
    """Iterate over the frames on screen at ascending `times`, without holding them all in memory."""
    _require_video_support()
    size = _checked_size(size)
    sampler = _native.Sampler.at(_native_file(path), list(times), size, checked_threads(threads), skip_deblocking)
    return FrameIterator(path, sampler)


def frames_at(
    path: AnyPath,
    times: Iterable[float],
    size: Size | None = None,
    tolerance: float = 0.0,
    threads: int | None = None,
) -> list[Frame]:
    """Return the frames on screen at `times`, in the order given. `tolerance` is as for `sample_frames`."""
    _require_video_support()
    size = _checked_size(size)
    frames, damage = _native.frames_at(_native_file(path), list(times), size, tolerance, checked_threads(threads))
    _warn_of_damage(path, damage)
    return [Frame(*frame) for frame in frames]


def storyboard(
    path: AnyPath,
    grid: Size = (4, 4),
    size: Size = (1920, 1080),
    exact: bool = False,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """Return one RGB image of evenly spaced frames, from first to last, in a grid of (columns, rows).

    The defaults give the storyboard by which LEMON screens its videos. Unless `exact`, a tile may move by under half
    the spacing to a frame that is cheaper to decode.
    """
    _require_video_support()
    grid = _checked_pair("grid", grid)
    size = _checked_pair("size", size)
    image, damage = _native.storyboard(_native_file(path), grid, size, exact, checked_threads(threads))
    _warn_of_damage(path, damage)
    return image


def _require_video_support() -> None:
    if not _native.HAS_VIDEO:
        raise RuntimeError("this build of lemonkit has no video support; rebuild it with the default features")


def _native_file(path: AnyPath) -> tuple[str, Sequence[tuple[int, int]] | None]:
    return os.fsdecode(path), path.parts if isinstance(path, FileParts) else None


def _checked_size(size: Size | None) -> Size | None:
    if size is None:
        return None
    return _checked_pair("size", size)


def _checked_pair(name: str, pair: Size) -> Size:
    """Return two positive integers as a tuple. `name` is for the error message."""
    horizontal, vertical = pair
    return checked_int(name, horizontal, 1), checked_int(name, vertical, 1)


def _warn_of_damage(path: AnyPath, damage: list[Span]) -> None:
    """Issue a DamagedVideoWarning if there is damage, at the line that called the public function."""
    if damage:
        spans = ", ".join(f"{start:.2f}-{end:.2f} s" for start, end in damage)
        warnings.warn(f"{os.fsdecode(path)}: damaged at {spans}", DamagedVideoWarning, stacklevel=3)
