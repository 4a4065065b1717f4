"""Encodes, resizes and paints RGB images, which are H x W x 3 arrays of bytes."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit.errors import LemonError

#: An image of H x W x 3 RGB bytes.
RGBImage = NDArray[np.uint8]
#: N x 4 boxes, in pixels: left, top, and the first column and row past the box.
Boxes = NDArray[np.int32]

MAX_BORDER_LEVEL = 28
MIN_LIT_FRACTION = 0.1


def decode_image(data: bytes, name: object) -> RGBImage:
    """Decode a JPEG that lemonkit wrote. `name` is for the error message. A user's file goes through `read_image`."""
    image = None
    if data:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise LemonError(f"{name}: not a readable image")
    return np.asarray(image, np.uint8)


def encode_jpeg(image: RGBImage, quality: int, is_compact: bool = False) -> bytes:
    """Encode an image as a JPEG, at a quality from 1 to 100. A compact one saves up to 6%, in twice the time."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(
        ".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(is_compact)]
    )
    return encoded.tobytes()


def resize(image: RGBImage, width: int, height: int) -> RGBImage:
    """Resize an image, by area averaging if it shrinks and by bicubic interpolation otherwise."""
    shrinks = width <= image.shape[1] and height <= image.shape[0]
    interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation), np.uint8)


def as_boxes(corners: Iterable[Sequence[float] | NDArray[np.number]]) -> Boxes:
    """Round boxes (left, top, right, bottom) outwards to whole pixels, and clip them at zero."""
    exact = np.array(list(corners), np.float64).reshape(-1, 4)
    rounded = np.hstack([np.floor(exact[:, :2]), np.ceil(exact[:, 2:])])
    return rounded.clip(0).astype(np.int32)


def paint_boxes_black(image: RGBImage, boxes: Boxes) -> RGBImage:
    """Return a copy of an image with the boxes filled in black."""
    painted = image.copy()
    for left, top, right, bottom in boxes:
        painted[top:bottom, left:right] = 0
    return painted


def bounding_slices(mask: NDArray[np.bool_]) -> tuple[slice, slice]:
    """Return the rows and the columns of a mask's bounding box."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def crop_black_borders(image: RGBImage) -> RGBImage:
    """Return an image without the black rows and columns around it."""
    is_lit = image.max(axis=2) > MAX_BORDER_LEVEL
    # A caption in the border lights too little of its rows and columns to count.
    in_lit_column = is_lit.mean(axis=0) > MIN_LIT_FRACTION
    in_lit_row = is_lit.mean(axis=1, keepdims=True) > MIN_LIT_FRACTION
    field_of_view = is_lit & in_lit_column & in_lit_row
    if not field_of_view.any():
        return image
    return image[bounding_slices(field_of_view)]
