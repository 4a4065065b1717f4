"""Reading frames from video files."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lemon_core import _native
from lemon_core._arguments import thread_count, whole

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Size = tuple[int, int]
Span = tuple[float, float]


class DamagedVideoWarning(UserWarning):
    """Some spans of a video are missing or garbled. The frames that could be saved were given."""


@dataclass(frozen=True)
class VideoInfo:
    """What a file's header says. The size is as displayed; `duration` is 0 if the header has none."""

    width: int
    height: int
    duration: float
    fps: float
    codec: str
    container: str
    interlaced: bool


@dataclass(frozen=True)
class VideoContents:
    """What a file's packets show, which holds even where its header is wrong."""

    frames: int
    keyframes: int
    duration: float
    damage: list[Span]


@dataclass(frozen=True, eq=False)
class Frame:
    """An H x W x 3 RGB picture, and the time at which it appears."""

    pixels: NDArray[np.uint8]
    time: float


class FrameIterator(Iterator[Frame]):
    """Frames that are decoded a little ahead, in the background.

    `planned` is the number to come if none is lost. At the end, `damage` lists the damaged spans.
    """

    def __init__(self, path: str, sampler: "_native.Sampler") -> None:
        self._path = path
        self._sampler: _native.Sampler | None = sampler
        self.planned = sampler.planned
        self.damage: list[Span] = []

    def __next__(self) -> Frame:
        if self._sampler is not None:
            if (frame := self._sampler.next_frame()) is not None:
                return Frame(*frame)
            self.damage, self._sampler = self._sampler.damage(), None
            _warn_of(self._path, self.damage)
        raise StopIteration


def probe(path: AnyPath) -> VideoInfo:
    """Read a video's header. Raises VideoError, with the cause, if the file is no readable video."""
    name = _name(path)
    return VideoInfo(*_native.probe(name))


def scan(path: AnyPath) -> VideoContents:
    """Read every packet, and decode none. It finds cuts and holes, but not every error that a decoder would."""
    name = _name(path)
    return VideoContents(*_native.scan(name))


def sample_frames(
    path: AnyPath,
    fps: float = 1.0,
    size: Size | None = None,
    tolerance: float = 0.0,
    threads: int | None = None,
) -> FrameIterator:
    """Iterate over the frames on screen at 0, 1/fps, 2/fps and so on.

    With a `tolerance`, each is the cheapest frame within that many seconds, and none comes twice.
    """
    name = _name(path)
    sampler = _native.Sampler(name, fps, size and _pair("size", size), tolerance, thread_count(threads))
    return FrameIterator(name, sampler)


def stream_frames(
    path: AnyPath, times: Iterable[float], size: Size | None = None, threads: int | None = None
) -> FrameIterator:
    """Iterate over the frames on screen at ascending `times`, without holding them all."""
    name = _name(path)
    sampler = _native.Sampler.at(name, list(times), size and _pair("size", size), thread_count(threads))
    return FrameIterator(name, sampler)


def frames_at(
    path: AnyPath,
    times: Iterable[float],
    size: Size | None = None,
    tolerance: float = 0.0,
    threads: int | None = None,
) -> list[Frame]:
    """The frames on screen at `times`, in the order asked. `tolerance` is as for `sample_frames`."""
    name = _name(path)
    frames, damage = _native.frames_at(
        name, list(times), size and _pair("size", size), tolerance, thread_count(threads)
    )
    _warn_of(name, damage)
    return [Frame(*frame) for frame in frames]


def storyboard(
    path: AnyPath,
    grid: Size = (4, 4),
    size: Size = (1920, 1080),
    exact: bool = False,
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """One RGB picture of evenly spread frames, first to last, in a grid of (columns, rows).

    Unless `exact`, a tile may move by under half the spacing to a frame that is cheaper to decode.
    """
    name = _name(path)
    board, damage = _native.storyboard(name, _pair("grid", grid), _pair("size", size), exact, thread_count(threads))
    _warn_of(name, damage)
    return board


def _name(path: AnyPath) -> str:
    if not _native.HAS_VIDEO:
        raise RuntimeError("this build of lemonkit has no video support; rebuild it with the default features")
    return os.fsdecode(path)


def _pair(name: str, pair: Size) -> Size:
    across, down = pair
    return whole(name, across, 1), whole(name, down, 1)


def _warn_of(path: str, damage: list[Span]) -> None:
    if damage:
        spans = ", ".join(f"{start:.2f}-{end:.2f} s" for start, end in damage)
        warnings.warn(f"{path}: damaged at {spans}", DamagedVideoWarning, stacklevel=3)
