"""Reads image files, and works on RGB images as H x W x 3 arrays."""

from lemonkit._io.images.arrays import (
    Boxes,
    RGBImage,
    as_boxes,
    bounding_slices,
    crop_black_borders,
    decode_image,
    encode_jpeg,
    paint_boxes_black,
    resize,
)
from lemonkit._io.images.headers import IMAGE_SUFFIXES, ImageHeader, image_header
from lemonkit._io.images.reading import apply_orientation, as_rgb, read_image

__all__ = [
    "IMAGE_SUFFIXES",
    "Boxes",
    "ImageHeader",
    "RGBImage",
    "apply_orientation",
    "as_boxes",
    "as_rgb",
    "bounding_slices",
    "crop_black_borders",
    "decode_image",
    "encode_jpeg",
    "image_header",
    "paint_boxes_black",
    "read_image",
    "resize",
]
