"""Reads an image file, however it was saved, as the upright 8-bit RGB image that it shows."""

import math
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from lemonkit._io.images.arrays import RGBImage
from lemonkit._io.images.headers import ImageHeader, decoding_errors, open_image, read_header

Sample = TypeVar("Sample", bound=np.generic)
MAX_UNIT_FLOAT = 2.0  # floats that run from 0 to 1 can overshoot, after resampling


def read_image(path: Path) -> RGBImage:
    """Read an image file as upright 8-bit RGB. Fully transparent pixels are black.

    Raises UnusableFileError for a file that is damaged, too large, of several pages or of an unknown format.
    """
    data = path.read_bytes()
    with decoding_errors(path):
        header, opened = read_header(BytesIO(data), path)
        if header.sample_bits > 8:
            image = _decode_deep(data, header)
        else:
            image = _decode(data, opened or open_image(BytesIO(data), path))
    # Both libraries turn a TIFF upright themselves, and cannot be told not to.
    if header.format == "TIFF":
        return image
    return apply_orientation(image, header.orientation)


def apply_orientation(stored: NDArray[Sample], orientation: int) -> NDArray[Sample]:
    """Turn an H x W or H x W x C array upright, given the EXIF orientation that it was stored in."""
    upright = stored
    if orientation >= 5:
        upright = upright.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        upright = upright[:, ::-1]
    if orientation in (3, 4, 7, 8):
        upright = upright[::-1]
    return np.ascontiguousarray(upright)


def _decode(data: bytes, image: Image.Image) -> RGBImage:
    """Decode a file that Pillow has opened."""
    if image.format in ("JPEG", "MPO", "JPEG2000") and image.mode != "CMYK":
        # OpenCV is quicker, and Pillow turns the white of a deep JPEG 2000 to black.
        return _decode_with_opencv(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    return as_rgb(_decode_with_pillow(image))


def _decode_deep(data: bytes, header: ImageHeader) -> RGBImage:
    """Decode a PNG or TIFF of more than 8 bits a sample, of which Pillow would keep only the high byte."""
    samples = _decode_with_opencv(data, cv2.IMREAD_UNCHANGED)
    if samples.ndim == 3:
        rgb = samples[..., 2::-1]  # OpenCV gives BGR or BGRA
        alpha = samples[..., 3:]
        samples = np.dstack([rgb, alpha])
    image = as_rgb(samples, header.max_value)
    return 255 - image if header.white_is_zero else image


def _decode_with_opencv(data: bytes, flags: int) -> NDArray[Any]:
    """Call OpenCV, which returns nothing where Pillow raises."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if samples is None:
        raise ValueError("OpenCV cannot decode it")
    return samples


def _decode_with_pillow(image: Image.Image) -> NDArray[Any]:
    """Resolve palettes and colour models other than RGB."""
    if image.mode in ("I", "I;16", "F"):
        return np.array(image)
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile:
        # Inks have no colour without their profile.
        inks = ImageCms.ImageCmsProfile(BytesIO(profile))
        return np.array(ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB"))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return np.array(image)


def as_rgb(samples: NDArray[Any], max_value: int | None = None) -> RGBImage:
    """Bring grey, RGB or RGBA samples of any depth to 8-bit RGB."""
    if samples.ndim == 2:
        return np.dstack([_as_8_bits(samples, max_value)] * 3)
    colours = samples[..., :3]
    alpha = samples[..., 3:]
    # An editor's eraser leaves the colours in place. An alpha of zero throughout is only padding.
    if alpha.any() and not alpha.all():
        colours = np.where(alpha == 0, 0, colours)
    return np.ascontiguousarray(_as_8_bits(colours, max_value))


def _as_8_bits(samples: NDArray[Any], max_value: int | None) -> RGBImage:
    """Keep the 8 highest of the bits that are in use. Floats run from 0 to 1, unless they go well beyond."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0)
        if samples.max() <= MAX_UNIT_FLOAT:
            samples = (samples * 255).clip(max=255)
        samples = samples.round().clip(0, 2**31).astype(np.uint32)
    samples = samples.clip(min=0)
    unused_bits = _bit_depth(samples, max_value) - 8
    return np.asarray(samples >> unused_bits, np.uint8)


def _bit_depth(samples: NDArray[np.integer], max_value: int | None) -> int:
    """Find the smallest of 8, 10, 12, ... bits that holds the samples, and the largest value that the file allows."""
    bits = max(int(samples.max()), max_value or 0, 255).bit_length()
    # 8-bit values that were widened to 16 are multiples of 257, and stay dark if they were dark.
    if 8 < bits < 16 and not (samples % 257).any():
        return 16
    return 2 * math.ceil(bits / 2)
