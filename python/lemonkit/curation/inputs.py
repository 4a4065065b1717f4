"""Finds the videos and images among the user's files."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import ExifTags, Image

import lemon_core as lc
from lemonkit.dataset import Source
from lemonkit.decoding import decode
from lemonkit.errors import LemonError
from lemonkit.images import IMAGE_SUFFIXES
from lemonkit.progress import notice, progress_bar

# These must be videos, and are reported if they are not. Other files are tried quietly.
VIDEO_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|dv|flv|h26[45]|hevc|m2ts?|m[24]v|mkv|mov|mp4|mpe?g|m?ts|mxf|ogv|vob|webm|wmv)", re.IGNORECASE
)
GONE = "the file has been moved, changed or deleted"
MOST_PIXELS = 100_000_000  # in an image


class UnusableSourceError(Exception):
    """The file cannot give the frames that are needed."""

    @property
    def cause(self) -> str:
        return str(self)


UNREADABLE = (lc.VideoError, UnusableSourceError)


def gather_sources(
    inputs: Sequence[Path], known: Sequence[Source], output: Path | None, *, must_be_usable: bool = True
) -> list[Source]:
    """The videos and images under `inputs`, readable or not, and those that the data set already has."""
    for path in inputs:
        if not path.exists():
            raise LemonError(f"{path}: no such file or folder")
    named = {path.resolve() for path in inputs}
    files = sorted({file for path in named for file in _files_under(path, output and output.resolve(), set())})

    earlier = {(source.path, source.size, source.modified_ns): source for source in known if source.video}
    sources = []
    with progress_bar("Looking at files", len(files)) as bar:
        for file in files:
            source = _stat(file)
            seen = earlier.pop((file, source.size, source.modified_ns), None)
            source = replace(seen, error=None) if seen else _probe(source)
            expected = VIDEO_SUFFIX.fullmatch(file.suffix) or is_image(file) or file in named or file.is_dir()
            if expected or not source.error:
                sources.append(source)
            bar.advance()
    if inputs and (not sources or (must_be_usable and all(source.error for source in sources))):
        raise LemonError(f"no usable video or image in {', '.join(map(str, inputs))}{_first_causes(sources)}")
    if ignored := len(files) - len(sources):
        notice(f"Ignored {ignored} other file{'s' * (ignored > 1)}: neither video nor image.")
    for source in earlier.values():
        sources.append(replace(source, error=None if is_unchanged(source) else GONE))
    return sources


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def probe(path: Path) -> lc.VideoInfo:
    """A file's header. Raises one of UNREADABLE."""
    if not is_image(path):
        if not lc.HAS_VIDEO:
            raise UnusableSourceError("this build of lemonkit has no video support")
        return decode(lc.probe, path)
    too_large = UnusableSourceError(f"an image may have at most {MOST_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) in range(5, 9)
            width, height = image.size[:: -1 if on_its_side else 1]
            return lc.VideoInfo(width, height, 0.0, 0.0, str(image.format).lower(), "image", False)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnusableSourceError(getattr(error, "strerror", None) or "not a readable image") from None


def is_unchanged(source: Source) -> bool:
    now = _stat(source.path)
    return (now.size, now.modified_ns) == (source.size, source.modified_ns)


def _files_under(path: Path, output: Path | None, visited: set[Path]) -> Iterator[Path]:
    """Follows links, once each. A folder that cannot be listed comes out as a file, to be reported."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) != output and real not in visited:
        visited.add(real)
        try:
            names = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
        except OSError:
            yield path
            return
        for entry in names:
            yield from _files_under(entry, output, visited)


def _stat(path: Path) -> Source:
    try:
        status = path.stat()
    except OSError as error:
        return Source(path, error=error.strerror)
    return Source(path, status.st_size, status.st_mtime_ns)


def _probe(source: Source) -> Source:
    if source.path.is_dir():
        return replace(source, error="the folder cannot be listed")
    try:
        return replace(source, duration=probe(source.path).duration)
    except UNREADABLE as error:
        return replace(source, error=error.cause)


def _first_causes(sources: Sequence[Source]) -> str:
    causes = [f"{source.path.name}: {source.error}" for source in sources[:3]]
    more = [f"and {len(sources) - 3} more"] if len(sources) > 3 else []
    return f" ({'; '.join(causes + more)})" if causes else ""
