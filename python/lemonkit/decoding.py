"""Calls the decoder in a process of its own, so that a file which crashes or hangs it is just one more bad file."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import lemon_core as lc
from lemonkit.children import Child, Children, LostError
from lemonkit.errors import LemonError

Result = TypeVar("Result")
Damage = list[tuple[float, float]]
PATIENCE, DEFAULT_PATIENCE = "LEMON_DECODER_PATIENCE", 120
SLOWEST_READING = 5e6  # bytes a second; some containers are read whole before their first frame

_decoders = Children({"PYTHONWARNINGS": "ignore", "OPENBLAS_NUM_THREADS": "1"})
_frames: list[lc.FrameIterator] = []  # in a decoder: the stream that it has open


class DecoderCrashError(lc.VideoError):
    """The file may be innocent: the system also kills processes for memory."""


def decode(function: Callable[..., Result], path: Path, *arguments: Any) -> Result:
    """Call one of lemon_core's functions of a video."""
    with _decoder(path) as (decoder, patience):
        return decoder.call(function, path.absolute(), *arguments, patience=patience)


def stream(function: Callable[..., lc.FrameIterator], path: Path, *arguments: Any) -> Generator[lc.Frame, None, Damage]:
    """The same for one that gives frames. The generator returns the damaged spans."""
    with _decoder(path) as (decoder, patience):
        decoder.call(_open, function, path.absolute(), *arguments, patience=patience)
        while isinstance(answer := decoder.call(_next, patience=patience), lc.Frame):
            yield answer
        return answer


@contextmanager
def _decoder(path: Path) -> Iterator[tuple[Child, float]]:
    patience = _patience()
    with suppress(OSError):
        patience += path.stat().st_size / SLOWEST_READING
    try:
        with _decoders.borrowed() as decoder:
            yield decoder, patience
    except LostError as how:
        raise _explained(DecoderCrashError, path, f"it crashes the decoder ({how})") from None
    except TimeoutError:
        raise _explained(lc.VideoError, path, f"it hangs the decoder (no answer in {patience:.0f} s)") from None


def _patience() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(os.environ.get(PATIENCE, DEFAULT_PATIENCE))) < math.inf:
            return min(seconds, 1e6)
    raise LemonError(f"{PATIENCE} must be a number of seconds, not {os.environ[PATIENCE]!r}")


def _explained(kind: type[lc.VideoError], path: Path, cause: str) -> lc.VideoError:
    error = kind(f"{path}: {cause}")
    error.cause = cause
    return error


def _open(function: Callable[..., lc.FrameIterator], *arguments: Any) -> None:
    _frames.clear()
    _frames.append(function(*arguments))


def _next() -> lc.Frame | Damage:
    return next(_frames[0], None) or _frames.pop().damage
