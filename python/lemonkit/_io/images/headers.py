"""Reads the headers of image files, and refuses those that cannot be decoded correctly."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cv2
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as TiffTags

from lemonkit._io.files import UnusableFileError

MAX_PIXELS = 100_000_000

# Pillow is held to these: it would run Ghostscript on a PostScript file, whatever its name.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jfi", ".jif", ".pjpeg", ".pjp"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
    "TGA": (".tga",),
}
# These count as images so that they are refused by name. FFmpeg 7 would take one tile of a HEIC file for a video.
_UNSUPPORTED_FORMATS = {".heic": "HEIC", ".heif": "HEIF", ".hif": "HEIF", ".jxl": "JPEG XL"}
#: The extensions of image files, also of those that are refused by name.
IMAGE_SUFFIXES = frozenset(_UNSUPPORTED_FORMATS).union(*_FORMATS.values())

_TOO_LARGE = f"an image may have at most {MAX_PIXELS:,} pixels"
# Pillow has no one error for a damaged file.
_DECODING_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    EOFError,
    OverflowError,
    struct.error,
    cv2.error,
)
_Tag = ExifTags.Base
# Values of a TIFF's PhotometricInterpretation.
_WHITE_IS_ZERO = 0
_GREY = 1
_RGB = 2
_INTERLEAVED = 1  # a value of a TIFF's PlanarConfiguration
_BIG_TIFF_VERSION = 43
_PNG_BIT_DEPTH_OFFSET = 24
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF's NewSubfileType

# Pillow warns of odd metadata, and of sizes within our limit. catch_warnings is not safe on the threads that read.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg|Png)ImagePlugin")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class ImageHeader:
    """An image's size when upright, Pillow's name for its format, and its EXIF orientation (1 to 8).

    `sample_bits` is above 8 only for PNG and TIFF, which may keep fewer bits in a wider sample.
    `max_value` is the largest value that a sample can have, where the file says so.
    """

    width: int
    height: int
    format: str
    orientation: int
    sample_bits: int = 8
    max_value: int | None = None
    white_is_zero: bool = False


def image_header(path: Path) -> ImageHeader:
    """Read an image file's header. Raises UnusableFileError if `read_image` would refuse what it describes."""
    with path.open("rb") as file, decoding_errors(path):
        header, _ = read_header(file, path)
    return header


def read_header(file: BinaryIO, path: Path) -> tuple[ImageHeader, Image.Image | None]:
    """Return an open file's header, and Pillow's image if Pillow read it, since a PNG has been decoded by then."""
    start = file.read(32)
    file.seek(0)
    if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
        return _tiff_header(file, path), None
    image = open_image(file, path)
    _check_size(*image.size, path)
    # A JPEG's further images are previews and gain maps.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise UnusableFileError("is an animation; save it as a video, or each frame as an image", path)
    if image.format == "PNG":
        image.load()  # its EXIF may follow the pixels
    orientation = 1
    with suppress(*_DECODING_ERRORS):  # broken EXIF leaves the image itself whole
        orientation = _valid_orientation(image.getexif().get(_Tag.Orientation))
    sample_bits = start[_PNG_BIT_DEPTH_OFFSET] if image.format == "PNG" else 8
    width, height = _upright_size(image.width, image.height, orientation)
    return ImageHeader(width, height, str(image.format), orientation, sample_bits), image


def open_image(file: BinaryIO, path: Path) -> Image.Image:
    """Open a file with Pillow, as one of the formats that lemonkit reads."""
    try:
        return Image.open(file, formats=list(_FORMATS))
    except UnidentifiedImageError:
        name = _UNSUPPORTED_FORMATS.get(path.suffix.lower())
        if name:
            raise UnusableFileError(f"{name} images cannot be read; convert it to PNG or JPEG", path) from None
        raise


@contextmanager
def decoding_errors(path: Path) -> Iterator[None]:
    """Turn what the libraries raise on a damaged file into an UnusableFileError."""
    try:
        yield
    except Image.DecompressionBombError:
        raise UnusableFileError(_TOO_LARGE, path) from None
    except _DECODING_ERRORS as error:
        raise UnusableFileError(getattr(error, "strerror", None) or "not a readable image", path) from None


def _tiff_header(file: BinaryIO, path: Path) -> ImageHeader:
    """Describe a TIFF by its tags, since Pillow opens only some of the layouts that OpenCV decodes."""
    tags, *later_pages = _tiff_pages(file)
    width = int(tags[_Tag.ImageWidth])
    height = int(tags[_Tag.ImageLength])
    _check_size(width, height, path)
    further_images = [page for page in later_pages if not page.get(_Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK]
    if further_images:
        raise UnusableFileError(f"has {len(further_images) + 1:,} pages; save each as a separate image", path)
    sample_bits = max(tags.get(_Tag.BitsPerSample, [1]))
    colour_model = tags.get(_Tag.PhotometricInterpretation)
    is_grey = tags.get(_Tag.SamplesPerPixel, 1) <= 2 and colour_model in (_WHITE_IS_ZERO, _GREY)
    is_interleaved_rgb = colour_model == _RGB and tags.get(_Tag.PlanarConfiguration, _INTERLEAVED) == _INTERLEAVED
    if sample_bits > 8 and not (is_grey or is_interleaved_rgb):
        # OpenCV would garble it, or drop its colour.
        raise UnusableFileError(f"a {sample_bits}-bit TIFF must be grey or interleaved RGB; convert it to PNG", path)
    max_value = max(tags.get(_Tag.MaxSampleValue, [0]))
    if sample_bits in (10, 12, 14):
        max_value = 2**16 - 1  # OpenCV widens packed samples
    elif max_value in (0, 2**sample_bits - 1):
        max_value = None  # the tag's default says nothing
    orientation = _valid_orientation(tags.get(_Tag.Orientation))
    width, height = _upright_size(width, height, orientation)
    white_is_zero = colour_model == _WHITE_IS_ZERO
    return ImageHeader(width, height, "TIFF", orientation, sample_bits, max_value, white_is_zero)


def _tiff_pages(file: BinaryIO) -> list[TiffTags]:
    """Read the tags of each page of a TIFF."""
    start = file.read(16)
    is_big_tiff = start[2] == _BIG_TIFF_VERSION
    signature = start if is_big_tiff else start[:8]
    pages: dict[int, TiffTags] = {}
    offset = TiffTags(signature).next
    while offset and offset not in pages:
        page = TiffTags(signature)
        file.seek(offset)
        page.load(file)
        if _Tag.ImageWidth not in page:
            break
        pages[offset] = page
        offset = page.next
    return list(pages.values())


def _check_size(width: int, height: int, path: Path) -> None:
    """Refuse an image that is empty, or too large to decode."""
    if min(width, height) < 1:
        raise UnusableFileError("not a readable image", path)
    if width * height > MAX_PIXELS:
        raise UnusableFileError(_TOO_LARGE, path)


def _valid_orientation(orientation: object) -> int:
    """Take an absent or meaningless orientation as upright, as viewers do."""
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Swap the sides of an image that is stored on its side."""
    return (height, width) if orientation >= 5 else (width, height)


def _register_colour_tagged_grey() -> None:
    """Teach Pillow that a TIFF with three or four samples a pixel is in colour, though it is tagged as grey."""
    layouts = [(3, (), "RGB"), (3, (0, 0), "RGB"), (4, (), "RGBX"), (4, (0, 0, 0), "RGBX")]
    for byte_order in TiffImagePlugin.II, TiffImagePlugin.MM:
        for samples, extra_samples, raw_mode in layouts:
            layout = (byte_order, _GREY, (1,), 1, (8,) * samples, extra_samples)
            TiffImagePlugin.OPEN_INFO.setdefault(layout, ("RGB", raw_mode))


_register_colour_tagged_grey()
