"""Finds the scope's picture: a circle, an octagon or a rectangle between bars and panels."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import Field

from lemonkit.images import Picture
from lemonkit.plugins.filters import Mask, MaskFilter

LEAST_CHANGE = 6  # grey levels; codecs move still pixels by less
LEAST_MOVING_AREA = 0.15  # of the frame; with less, the scope is taken to be parked


class PictureArea(MaskFilter):
    """The picture is the convex outline of the largest region that is lit and changes over time."""

    black_level: int = Field(28, ge=0, le=255)

    def narrow(self, examples: Sequence[Picture], mask: Mask) -> Mask:
        brightness = np.stack([cv2.blur(example, (3, 3)).max(axis=2) for example in examples])
        lit = (brightness > self.black_level).mean(axis=0) >= 0.2
        moving = _outline_of_largest(lit & (np.ptp(brightness, axis=0) > LEAST_CHANGE))
        return moving if moving.mean() >= LEAST_MOVING_AREA else _outline_of_largest(lit)


def _outline_of_largest(region: Mask) -> Mask:
    # Opening wipes out lettering, which would otherwise tie the border to the picture.
    side = max(3, min(region.shape) // 16) | 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    solid = cv2.morphologyEx(region.astype(np.uint8), cv2.MORPH_OPEN, disc)
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = np.zeros(region.shape, np.uint8)
    if contours:
        cv2.fillConvexPoly(outline, cv2.convexHull(max(contours, key=cv2.contourArea)), (1,))
    return outline > 0
