"""Runs lemon_core's decoder in a subprocess, so that a file which crashes or hangs it is only one more bad file."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import lemon_core as lc
from lemonkit._io.files import UnusableFileError
from lemonkit._io.progress import notice
from lemonkit._io.subprocesses import ProcessLostError, Subprocess, SubprocessPool
from lemonkit.errors import LemonError

Result = TypeVar("Result")
Damage = list[tuple[float, float]]  # spans, in seconds, that are lost or may be garbled
VideoFile = Path | lc.FileParts
FrameFunction = Callable[..., lc.FrameIterator]

DECODER_TIMEOUT_VARIABLE = "LEMON_DECODER_PATIENCE"
DEFAULT_TIMEOUT = 120  # seconds
MAX_TIMEOUT = 1e6
MIN_BYTES_PER_SECOND = 5e6  # some containers are read whole before their first frame, which adds to the timeout
MAX_SPANS_SHOWN = 3

_decoders = SubprocessPool({"PYTHONWARNINGS": "ignore", "OPENBLAS_NUM_THREADS": "1"})
_open_iterators: list[lc.FrameIterator] = []  # in a decoder's process: the one that it is reading


class DecoderCrashError(UnusableFileError):
    """The decoder's process died. The file may be sound, since the system also kills processes for memory."""


class DecoderSettingError(LemonError):
    """The decoder's environment variable is invalid, which is no fault of any file."""


class FrameStream(Iterator[lc.Frame]):
    """An iterator over frames that also tells how many to expect, and what was damaged.

    `planned` is the number of frames to come if none is lost. `damage` is a list that the producer of the frames
    has filled by the time that they end.
    """

    def __init__(self, frames: Iterable[lc.Frame], planned: int, damage: Damage | None = None) -> None:
        self._frames = iter(frames)
        self.planned = planned
        self.damage: Damage = [] if damage is None else damage

    def __next__(self) -> lc.Frame:
        return next(self._frames)


def call_decoder(function: Callable[..., Result], path: VideoFile, *arguments: Any) -> Result:
    """Call one of lemon_core's functions of a video file in a subprocess. Raises UnusableFileError."""
    with _borrow_decoder(Path(path)) as (decoder, timeout):
        return decoder.call(function, _absolute(path), *arguments, timeout=timeout)


def stream_from_decoder(function: FrameFunction, path: VideoFile, *arguments: Any) -> FrameStream:
    """Do as `call_decoder`, for a function that returns frames. Dropping the stream frees the subprocess."""
    damage: Damage = []

    def planned_count_then_frames() -> Iterator[Any]:
        with _borrow_decoder(Path(path)) as (decoder, timeout):
            yield decoder.call(_open_iterator, function, _absolute(path), *arguments, timeout=timeout)
            while frame := decoder.call(_next_frame, timeout=timeout):
                yield frame
            damage.extend(decoder.call(_close_iterator, timeout=timeout))

    responses = planned_count_then_frames()
    planned = next(responses)
    return FrameStream(responses, planned, damage)


def stream_in_process(function: FrameFunction, path: VideoFile, *arguments: Any) -> FrameStream:
    """Do as `stream_from_decoder` in this process, which saves memory and does not survive a crash."""
    damage: Damage = []
    with _video_errors(Path(path)):
        iterator = function(path, *arguments)

    def frames() -> Iterator[lc.Frame]:
        with _video_errors(Path(path)):
            yield from iterator
        damage.extend(iterator.damage)

    return FrameStream(frames(), iterator.planned, damage)


def notice_damage(path: Path, damage: Damage) -> None:
    """Tell the user where a video is damaged, if it is."""
    if damage:
        notice(f"{path}: {describe_damage(damage)}; what could be saved is used")


def describe_damage(damage: Damage) -> str:
    """Put the first few damaged spans into words."""
    spans = ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in damage[:MAX_SPANS_SHOWN])
    if len(damage) > MAX_SPANS_SHOWN:
        return f"damaged at {spans}, and {len(damage) - MAX_SPANS_SHOWN} more"
    return f"damaged at {spans}"


def _absolute(file: VideoFile) -> VideoFile:
    """Return a file under a path that holds in the decoder's process, whose working folder may be another."""
    if isinstance(file, lc.FileParts):
        return lc.FileParts(Path(file).absolute(), file.parts)
    return file.absolute()


@contextmanager
def _borrow_decoder(path: Path) -> Iterator[tuple[Subprocess, float]]:
    """Yield a decoder and the timeout for this file, and turn each way in which it can fail into UnusableFileError."""
    if not lc.HAS_VIDEO:
        raise UnusableFileError("this build of lemonkit has no video support", path)
    timeout = _base_timeout()
    with suppress(OSError):
        timeout += path.stat().st_size / MIN_BYTES_PER_SECOND
    try:
        with _video_errors(path), _decoders.borrow() as decoder:
            yield decoder, timeout
    except ProcessLostError as error:
        raise DecoderCrashError(f"it crashes the decoder ({error})", path) from None
    except TimeoutError:
        raise UnusableFileError(f"it hangs the decoder (no answer in {timeout:.0f} s)", path) from None


@contextmanager
def _video_errors(path: Path) -> Iterator[None]:
    """Turn lemon_core's errors into UnusableFileError."""
    try:
        yield
    except lc.VideoError as error:
        raise UnusableFileError(error.cause, path) from None
    except ValueError as error:  # such as a request for more frames than one call may give
        raise UnusableFileError(str(error), path) from None


def _base_timeout() -> float:
    """Return the seconds that the decoder may take to answer, before the allowance for a file's size."""
    text = os.environ.get(DECODER_TIMEOUT_VARIABLE, DEFAULT_TIMEOUT)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise DecoderSettingError(f"{DECODER_TIMEOUT_VARIABLE} must be a number of seconds, not {text!r}")
    return min(seconds, MAX_TIMEOUT)


# These three run in the decoder's process.


def _open_iterator(function: FrameFunction, *arguments: Any) -> int:
    """Start on a video in place of any earlier one, and return the number of frames planned."""
    _open_iterators.clear()
    _open_iterators.append(function(*arguments))
    return _open_iterators[0].planned


def _next_frame() -> lc.Frame | None:
    return next(_open_iterators[0], None)


def _close_iterator() -> Damage:
    return _open_iterators.pop().damage
