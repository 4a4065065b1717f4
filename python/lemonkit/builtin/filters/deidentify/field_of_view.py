"""The `picture` filter, which finds the scope's field of view: a circle, an octagon or a rectangle between bars."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.plugins import Mask, MaskFilter, RGBImage

MIN_LIT_FRACTION = 0.2  # of the examples, in which a lit pixel is above the black level
MIN_CHANGE = 6  # grey levels; codecs move still pixels by less
MIN_MOVING_AREA = 0.15  # of the frame; with less, the scope is taken to be parked
RIM_WIDTH = 9  # pixels on each side of an outline, whose colours are compared
MIN_RIM_STEP = 16  # grey levels, across the rim of a real field of view
MAX_OPEN_RIM = 0.25  # the fraction of such a rim that may show no step
# A square of FLAT_SIDE pixels whose values lie within MAX_FLAT_RANGE grey levels was drawn by the recorder.
FLAT_SIDE = 15
MAX_FLAT_RANGE = 1


class FieldOfView(MaskFilter):
    """Crops frames to the scope's field of view, and blacks out the border around it.

    The field of view is the convex hull of the largest region that is lit and changes over time. If the scene extends
    beyond that hull, as it does when the scope is held still, the motionless part of the scene is included too.

    `black_level` is the grey level up to which a pixel counts as unlit.
    """

    black_level: int = Field(28, ge=0, le=255)

    def narrow(self, examples: Sequence[RGBImage], mask: Mask) -> Mask:
        """Return the field of view."""
        brightness = np.stack([_brightness(example) for example in examples])
        is_lit = (brightness > self.black_level).sum(axis=0, dtype=np.uint16) >= MIN_LIT_FRACTION * len(examples)
        is_changing = np.ptp(brightness, axis=0) > MIN_CHANGE
        moving_hull = _hull_of_largest_region(is_lit & is_changing)
        if moving_hull.mean() < MIN_MOVING_AREA:
            return _hull_of_largest_region(is_lit)
        if _open_rim_fraction(examples, moving_hull, is_lit) > MAX_OPEN_RIM:
            is_scene = is_changing | ~_is_flat(brightness[0])
            return moving_hull | _hull_of_largest_region(is_lit & is_scene)
        return moving_hull


def _brightness(image: RGBImage) -> NDArray[np.uint8]:
    """Return the brightest channel of each pixel, smoothed."""
    red, green, blue = cv2.split(cv2.blur(image, (3, 3)))
    return np.asarray(np.maximum(np.maximum(red, green), blue), np.uint8)


def _hull_of_largest_region(pixels: Mask) -> Mask:
    """Return the filled convex hull of the largest connected region of a mask."""
    if not pixels.any():
        return pixels
    # Opening wipes out lettering, which would otherwise tie the border to the field of view.
    diameter = max(3, min(pixels.shape) // 16)
    if diameter % 2 == 0:
        diameter += 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    opened = cv2.morphologyEx(pixels.astype(np.uint8), cv2.MORPH_OPEN, disc)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = np.zeros(pixels.shape, np.uint8)
    if contours:
        largest = max(contours, key=cv2.contourArea)
        cv2.fillConvexPoly(hull, cv2.convexHull(largest), (1,))
    return hull > 0


def _open_rim_fraction(examples: Sequence[RGBImage], hull: Mask, is_lit: Mask) -> float:
    """Return the fraction of a hull's rim across which a lit scene goes on, with no step in its colour."""
    rim = cv2.morphologyEx(hull.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    square = np.ones((RIM_WIDTH, RIM_WIDTH), np.uint8)
    is_lit_on_both_sides = cv2.erode(is_lit.astype(np.uint8), square)[rim] > 0
    if not is_lit_on_both_sides.any():
        return 0.0
    steps = []
    for example in examples:
        inner_colours = _mean_colours(example, hull, rim)
        outer_colours = _mean_colours(example, ~hull, rim)
        steps.append(np.abs(inner_colours - outer_colours).max(axis=1))
    has_no_step = np.median(steps, axis=0) < MIN_RIM_STEP
    return float(np.mean(is_lit_on_both_sides & has_no_step))


def _mean_colours(image: RGBImage, side: Mask, rim: Mask) -> NDArray[np.float32]:
    """Return, for each pixel of a rim, the image's mean colour nearby on one side of it."""
    window = (2 * RIM_WIDTH + 1, 2 * RIM_WIDTH + 1)
    side_pixels = side.astype(np.uint8)
    sums = cv2.boxFilter(cv2.copyTo(image, side_pixels), cv2.CV_32F, window)[rim]
    counts = cv2.boxFilter(side_pixels, cv2.CV_32F, window)[rim]
    return np.asarray(sums / counts[:, None], np.float32)


def _is_flat(brightness: NDArray[np.uint8]) -> Mask:
    """Return the pixels that lie in a square of one grey level, as in the panels that a recorder draws."""
    square = np.ones((FLAT_SIDE, FLAT_SIDE), np.uint8)
    centres = cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, square) <= MAX_FLAT_RANGE
    return cv2.dilate(centres.astype(np.uint8), square) > 0
