"""The geometry of a line of text: a rectangle at any angle."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit.plugins import Boxes, as_boxes

STEPS_PER_HEIGHT = 4  # the boxes that cover a tilted rectangle, for each of its heights that it climbs


@dataclass(frozen=True)
class RotatedBox:
    """A rectangle at any angle, in an image's pixels.

    Attributes:
        centre: Its x and y.
        length: Its side along the line of text.
        height: Its side across the line.
        angle: The direction of its length, from -90 to 90 degrees.
    """

    centre: tuple[float, float]
    length: float
    height: float
    angle: float

    @classmethod
    def around(cls, points: NDArray[np.float32], snap_degrees: float) -> Self:
        """Return the smallest box around N x 2 points.

        If that is within `snap_degrees` of horizontal or vertical, return their axis-aligned bounding box instead.
        """
        (x, y), (length, height), angle = cv2.minAreaRect(points)
        tilt = min(angle % 90, -angle % 90)
        if tilt <= snap_degrees:
            x, y = (points.min(axis=0) + points.max(axis=0)) / 2
            length, height = np.ptp(points, axis=0)
            angle = 0
        if length < height:
            length, height = height, length
            angle += 90
        return cls((float(x), float(y)), float(length), float(height), (angle + 90) % 180 - 90)

    @property
    def is_axis_aligned(self) -> bool:
        """Whether it is horizontal or vertical."""
        return self.angle % 90 == 0

    def padded(self, along: float, across: float) -> Self:
        """Return a box with `along` more pixels at each end, and `across` more above and below."""
        return replace(self, length=self.length + 2 * along, height=self.height + 2 * across)

    def covering_boxes(self) -> Boxes:
        """Return a staircase of axis-aligned boxes that covers it. One box around a tilted line covers far more."""
        direction = self._axes[0]
        count = max(1, round(STEPS_PER_HEIGHT * self.length * np.abs(direction).min() / self.height))
        positions = (np.arange(count) + 0.5) / count - 0.5  # from -0.5 to 0.5 along its length
        centres = self.centre + np.outer(positions, self.length * direction)
        half_size = np.array([self.length / count, self.height]) / 2 @ np.abs(self._axes)
        corners = np.hstack([centres - half_size, centres + half_size])
        return as_boxes(corners.round(6))  # or a rounding error could add a whole pixel

    @property
    def _axes(self) -> NDArray[np.float64]:
        """The unit vectors along it and across it, as rows."""
        cosine = np.cos(np.radians(self.angle))
        sine = np.sin(np.radians(self.angle))
        return np.array([[cosine, sine], [-sine, cosine]])
