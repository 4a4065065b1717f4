"""What one input file is, whether it has changed, and why it may be unusable."""

import warnings
from pathlib import Path

from PIL import ExifTags, Image

import lemon_core as lc
from lemonkit.dataset import Source
from lemonkit.decoding import decode
from lemonkit.images import IMAGE_SUFFIXES

GONE = "the file has been moved, changed or deleted"
MOST_PIXELS = 100_000_000  # in an image


class UnusableSourceError(Exception):
    """The file cannot give the frames that are needed."""

    @property
    def cause(self) -> str:
        return str(self)


UNREADABLE = (lc.VideoError, UnusableSourceError)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def probe(path: Path) -> lc.VideoInfo:
    """A file's header. Raises one of UNREADABLE."""
    if not is_image(path):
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
    now = source_at(source.path)
    return (now.size, now.modified_ns) == (source.size, source.modified_ns)


def source_at(path: Path) -> Source:
    try:
        status = path.stat()
    except OSError as error:
        return Source(path, error=error.strerror)
    return Source(path, status.st_size, status.st_mtime_ns)
