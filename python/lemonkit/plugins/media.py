"""Opens videos and images through the readers. Every command reads a user's media files this way."""

import functools
import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lemon_core import Frame, VideoContents, VideoInfo
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage, read_image, resize
from lemonkit._io.progress import notice
from lemonkit._io.video_decoding import DecoderSettingError, FrameStream
from lemonkit.errors import LemonError
from lemonkit.plugins.readers import STORYBOARD_SIDE, DecodeSettings, Reader, require_rgb
from lemonkit.plugins.registry import Registry, registry

BUILTIN_PACKAGE = "lemonkit"
MAX_SHRUNK_SIDE = 4096  # only an image like a ribbon reaches this; four must fit across a storyboard

Readers = Sequence[Reader] | None  # None stands for the installed readers, with their default options


class MediaFile:
    """A video or a still image, with the reader that reads it. `open_media` makes one.

    Nothing is read until it is needed. Whatever goes wrong in the reader is raised as UnusableFileError.
    """

    def __init__(self, path: Path, reader: Reader, settings: DecodeSettings, short_side: int | None = None) -> None:
        self.path = path
        self.reader = reader
        self.requested_settings = settings
        self.short_side = short_side
        # Not functools.cached_property, whose lock in Python 3.11 would let only one thread decode at a time.
        self._info: VideoInfo | None = None
        self._is_still: bool | None = None
        self._first_frame: RGBImage | None = None
        self._storyboard: list[RGBImage] | None = None

    @property
    def info(self) -> VideoInfo:
        """What the file's header says."""
        if self._info is None:
            with self._reading():
                self._info = _validated(self.reader.media_info(self.path))
        return self._info

    @property
    def is_still(self) -> bool:
        """Whether the file is a single image, which is read as a video of one frame."""
        if self._is_still is None:
            with self._reading():
                self._is_still = bool(self.reader.is_still(self.path))
        return self._is_still

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the frames that this gives."""
        if self.short_side is not None:
            return shrunk_size(self.info, self.short_side)
        return self.requested_settings.size or (self.info.width, self.info.height)

    @property
    def patient_id(self) -> str | None:
        """The id by which the file names its patient, if its format has one."""
        with self._reading():
            return self.reader.patient_id(self.path)

    @property
    def first_frame(self) -> RGBImage:
        """The image of a still, or the first frame of a video."""
        if self._first_frame is None:
            frame = next(self._stream(self.reader.frames_at, [0.0]), None)
            if frame is None:
                raise UnusableFileError("its first frame cannot be decoded", self.path)
            self._first_frame = frame.pixels
        return self._first_frame

    @property
    def storyboard(self) -> Sequence[RGBImage]:
        """Sixteen evenly spread frames of a video, or the image of a still."""
        if self.is_still:
            return [self.first_frame]
        if self._storyboard is None:
            with self._reading():
                settings = replace(self._settings, size=self._decoded_size)
                tiles = [self._checked(tile) for tile in self.reader.storyboard(self.path, settings)]
                if len(tiles) != STORYBOARD_SIDE**2:
                    raise UnusableFileError(f"its reader gives a storyboard of {len(tiles)} frames")
            self._storyboard = tiles
        return self._storyboard

    def storyboard_image(self) -> RGBImage:
        """Return the storyboard as one image, in a grid."""
        tiles = self.storyboard
        side = math.isqrt(len(tiles))
        rows = [np.hstack(tiles[start : start + side]) for start in range(0, len(tiles), side)]
        return np.vstack(rows)

    def frames_at(self, times: Iterable[float]) -> FrameStream:
        """Return the frames on screen at ascending times, each with the time at which it appears."""
        times = list(times)
        if self.is_still:
            return FrameStream([Frame(self.first_frame, 0.0) for _ in times], len(times))
        return self._stream(self.reader.frames_at, times)

    def sample(self, fps: float, tolerance: float = 0.0) -> FrameStream:
        """Return the frames at 0, 1/fps, 2/fps and so on, or cheaper ones within `tolerance` seconds of those."""
        if self.is_still:
            return self.frames_at([0.0])
        return self._stream(self.reader.sample, fps, tolerance)

    def skim(self, interval: float) -> Iterator[RGBImage]:
        """Yield a frame that is cheap to decode about every `interval` seconds."""
        for frame in self.sample(1 / interval, tolerance=interval / 2):
            yield frame.pixels

    def scan(self) -> VideoContents:
        """Return a video's true duration and its damaged spans, which may take reading all of the file."""
        with self._reading():
            return self.reader.scan(self.path)

    @property
    def _decoded_size(self) -> tuple[int, int]:
        return self.size

    @property
    def _settings(self) -> DecodeSettings:
        if self.short_side is None:
            return self.requested_settings
        return replace(self.requested_settings, size=self.size)

    def _reading(self) -> AbstractContextManager[None]:
        return _reader_errors(self.reader, self.path)

    def _stream(self, method: Callable[..., FrameStream], *arguments: Any) -> FrameStream:
        """Call a method of the reader that returns frames, and check each frame as it comes."""
        with self._reading():
            stream = method(self.path, *arguments, self._settings)
            return FrameStream(self._checked_frames(stream), stream.planned, stream.damage)

    def _checked_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        with self._reading():
            for frame in frames:
                yield Frame(self._checked(frame.pixels), float(frame.time))

    def _checked(self, image: RGBImage) -> RGBImage:
        """Refuse an image of another type or size than was asked for, on which masks would miss their targets."""
        image = require_rgb(image)
        size = (image.shape[1], image.shape[0])
        if self._settings.size not in (None, size):
            raise UnusableFileError(f"its reader gives a frame of size {size}, and not {self._settings.size}")
        return image


def installed_readers(
    options: Mapping[str, Mapping[str, Any]] | None = None, instances: Sequence[Reader] = ()
) -> list[Reader]:
    """Create the readers in the order in which they are offered a file: `instances`, plugins' readers, built-in ones.

    `options` are by reader name. An instance replaces the installed reader of its name. A plugin's reader that cannot
    be created is left out with a notice, unless it was given options.
    """
    options = options or {}
    readers = list(instances)
    replaced = {reader.name for reader in instances}
    entries = [entry for entry in registry().entries if entry.kind == Reader.kind and entry.name not in replaced]
    known = replaced | {entry.name for entry in entries}
    for name in options:
        if name not in known:  # a class that this process has defined, or else a misspelling, which is refused
            readers.append(Reader.create(name, options[name]))
    for entry in sorted(entries, key=lambda entry: (entry.package == BUILTIN_PACKAGE, entry.name)):
        try:
            readers.append(Reader.create(entry.name, options.get(entry.name)))
        except LemonError as error:
            if entry.package == BUILTIN_PACKAGE or entry.name in options:
                raise
            notice(f"The reader {entry.name!r} is not used: {error}")
    return readers


def plugin_reader_records(readers: Readers) -> list[dict[str, Any]]:
    """Return the records of the readers that are not built in, for the keys of results made from frames."""
    records = [reader.record() for reader in _or_installed(readers)]
    return [record for record in records if record["package"] != BUILTIN_PACKAGE]


def find_reader(path: Path, readers: Readers = None) -> Reader | None:
    """Return the first reader that accepts a file, if any does. Raises UnusableFileError if one fails to answer."""
    for reader in _or_installed(readers):
        with _reader_errors(reader, path):
            if reader.accepts(path):
                return reader
    return None


def open_media(
    path: Path,
    readers: Readers = None,
    *,
    short_side: int | None = None,
    size: tuple[int, int] | None = None,
    threads: int | None = None,
    isolated: bool = True,
) -> MediaFile:
    """Open a file with the first reader that accepts it, or else with the fallback reader, which is `video`.

    Frames are shrunk to at most `short_side`, or resized to `size`. The other arguments are as in `DecodeSettings`.
    """
    reader = find_reader(path, readers)
    if reader is None:
        fallbacks = [reader for reader in _or_installed(readers) if reader.is_fallback]
        if not fallbacks:
            raise UnusableFileError("no reader accepts it", path)
        reader = fallbacks[0]
    return MediaFile(path, reader, DecodeSettings(size, threads, isolated), short_side)


def is_still_image(path: Path, readers: Readers = None) -> bool:
    """Tell whether a reader accepts a file as a still image. Only a DICOM file is opened to find out."""
    reader = find_reader(path, readers)
    return reader is not None and MediaFile(path, reader, DecodeSettings()).is_still


def read_still_image(path: Path, readers: Readers = None) -> RGBImage:
    """Read a file that is meant to be an image. One that no reader takes for a still is decoded by its content."""
    reader = find_reader(path, readers)
    if reader is not None:
        media = MediaFile(path, reader, DecodeSettings())
        if media.is_still:
            return media.first_frame
    return read_image(path)


def read_labelled_frames(
    paths: Sequence[Path],
    times: NDArray[np.float64] | None,
    rows: Sequence[int],
    size: int,
    prepare: Callable[[RGBImage], RGBImage] | None = None,
    readers: Readers = None,
) -> list[RGBImage]:
    """Read some rows of a benchmark, each passed through `prepare` and then resized to a square of `size`.

    A row is an image file if its time is NaN or there are no `times`, and otherwise a frame of a video.
    """

    def finish(image: RGBImage) -> RGBImage:
        if prepare:
            image = prepare(image)
        return resize(image, size, size)

    def read_image_row(row: int) -> dict[int, RGBImage]:
        return {row: finish(read_still_image(paths[row], readers))}

    def read_video_rows(path: Path, video_rows: list[int]) -> dict[int, RGBImage]:
        assert times is not None
        distinct_times, indices = np.unique(times[video_rows], return_inverse=True)
        frames = [finish(image) for image in _labelled_video_frames(path, distinct_times.tolist(), readers)]
        return {row: frames[index] for row, index in zip(video_rows, indices, strict=True)}

    image_rows = []
    rows_by_video = defaultdict(list)
    for row in rows:
        if times is None or np.isnan(times[row]):
            image_rows.append(row)
        else:
            rows_by_video[paths[row]].append(row)

    images: dict[int, RGBImage] = {}
    with ThreadPoolExecutor() as pool:
        from_images = pool.map(read_image_row, image_rows)
        from_videos = pool.map(read_video_rows, rows_by_video.keys(), rows_by_video.values())
        for by_row in [*from_images, *from_videos]:
            images.update(by_row)
    return [images[row] for row in rows]


def shrunk_size(info: VideoInfo, short_side: int) -> tuple[int, int]:
    """Return the width and height of a file's frames once they are shrunk to a short side of at most `short_side`."""
    sides = (info.width, info.height)
    scale = min(1, short_side / min(sides), MAX_SHRUNK_SIDE / max(sides))
    return max(1, round(info.width * scale)), max(1, round(info.height * scale))


def _labelled_video_frames(path: Path, times: Sequence[float], readers: Readers) -> Iterator[RGBImage]:
    """Yield a video's frames at ascending times, and refuse the video if any is lost."""
    # A subprocess for each thread of each data loader's worker would take too much memory.
    video = open_media(path, readers, isolated=False)
    count = 0
    for frame in video.frames_at(times):
        count += 1
        yield frame.pixels
    if count != len(times):
        raise UnusableFileError(
            f"is damaged; labelled frames from {times[0]:.0f} s to {times[-1]:.0f} s are lost", path
        )


def _or_installed(readers: Readers) -> Sequence[Reader]:
    if readers is None:
        return _default_readers(registry())
    return readers


@functools.lru_cache(maxsize=1)
def _default_readers(_registry: Registry) -> Sequence[Reader]:
    """Create the installed readers once for each registry."""
    return installed_readers()


@contextmanager
def _reader_errors(reader: Reader, path: Path) -> Iterator[None]:
    """Turn whatever a reader raises on a file into an UnusableFileError that names the file."""
    try:
        yield
    except DecoderSettingError:
        raise
    except UnusableFileError as error:
        error.path = path
        raise
    except LemonError as error:
        raise UnusableFileError(str(error), path) from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnusableFileError(error.strerror, path) from error
        origin = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(origin.filename).name}:{origin.lineno}"
        raise UnusableFileError(f"the reader {reader.name!r} fails on it, at {location}: {error!r}", path) from error


def _validated(info: VideoInfo) -> VideoInfo:
    """Return a reader's media info with plain Python values, which can be stored, and refuse impossible ones."""
    info = VideoInfo(
        width=int(info.width),
        height=int(info.height),
        duration=float(info.duration),
        fps=float(info.fps),
        codec=str(info.codec),
        container=str(info.container),
        interlaced=bool(info.interlaced),
    )
    if min(info.width, info.height) < 1 or not 0 <= info.duration < math.inf or not 0 <= info.fps < math.inf:
        raise UnusableFileError(f"its reader gives impossible media info: {info}")
    return info
