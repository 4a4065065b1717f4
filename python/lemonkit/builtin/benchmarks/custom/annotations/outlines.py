"""The ways in which tools store a region's pixels. Polygons are filled by COCO's library, as CVAT fills them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

WRONG_RUNS = "a mask's runs do not add up to its size"
ELLIPSE_CORNERS = 90
MAX_OVERHANG = 10  # a corner may lie outside its image by so many of its sides


@dataclass(frozen=True)
class Polygons:
    """One or more polygons, each as x0, y0, x1, y1, ... in pixels."""

    polygons: tuple[tuple[float, ...], ...]

    @classmethod
    def through(cls, points: ArrayLike) -> Self:
        """Return one polygon through N x 2 points."""
        return cls((tuple(np.asarray(points, np.float64).reshape(-1, 2).ravel().tolist()),))

    @classmethod
    def ellipse(cls, centre: tuple[float, float], radii: tuple[float, float], degrees: float) -> Self:
        """Return an ellipse that is turned clockwise about its centre."""
        angles = np.linspace(0, 2 * math.pi, ELLIPSE_CORNERS, endpoint=False)
        upright = radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)
        points = complex(*centre) + upright * np.exp(1j * math.radians(degrees))
        return cls.through(np.column_stack([points.real, points.imag]))

    def draw(self, width: int, height: int) -> NDArray[np.bool_]:
        """Fill the polygons."""
        polygons = [list(polygon) for polygon in self.polygons if len(polygon) >= 6]
        if not polygons:
            return np.zeros((height, width), bool)
        # The library's memory grows with an edge's length.
        if not all(abs(value) <= MAX_OVERHANG * max(width, height) for polygon in polygons for value in polygon):
            raise ValueError("a polygon lies far outside the image")
        masks = _coco_masks()
        return np.asarray(masks.decode(masks.merge(masks.frPyObjects(polygons, height, width))), bool)


@dataclass(frozen=True)
class CocoRuns:
    """The lengths of runs of background and of object in turn, column by column, as numbers or in COCO's text form."""

    counts: str | tuple[int, ...]

    def draw(self, width: int, height: int) -> NDArray[np.bool_]:
        """Decode the runs."""
        if isinstance(self.counts, str):
            masks = _coco_masks()
            mask = masks.decode({"size": [height, width], "counts": self.counts})
            # The library leaves pixels undefined if the runs end early.
            if masks.encode(mask)["counts"].decode() != self.counts:
                raise ValueError(WRONG_RUNS)
            return np.asarray(mask, bool)
        return _decode_runs(self.counts, width * height).reshape(width, height).T


@dataclass(frozen=True)
class CvatRuns:
    """The lengths of runs of background and of object in turn, row by row within a box."""

    counts: tuple[int, ...]
    left: int
    top: int
    width: int
    height: int

    def draw(self, width: int, height: int) -> NDArray[np.bool_]:
        """Decode the runs into their box."""
        if min(self.left, self.top) < 0 or self.width > width + 1 or self.height > height + 1:
            raise ValueError("a mask lies outside the image")
        in_box = _decode_runs(self.counts, self.width * self.height).reshape(self.height, self.width)
        mask = np.zeros((height, width), bool)
        window = mask[self.top : self.top + self.height, self.left : self.left + self.width]
        window[:] = in_box[: window.shape[0], : window.shape[1]]
        return mask


@dataclass(frozen=True)
class BrushStrokes:
    """Label Studio's brush: an RGBA image as a stream of bits.

    The stream has the number of values in 32 bits, their width less one in 5, and four widths of a run's length, each
    less one in 4. A run then has a bit that says whether it repeats one value, 2 bits that choose the width of its
    length, that length less one, and its value or values.
    """

    stream: bytes

    def draw(self, width: int, height: int) -> NDArray[np.bool_]:
        """Decode the image, and return where it is opaque."""
        bits = f"{int.from_bytes(self.stream):0{8 * len(self.stream)}b}"
        position = 0

        def take(count: int) -> int:
            nonlocal position
            position += count
            return int(bits[position - count : position], 2)

        total = take(32)
        if total != 4 * width * height:
            raise ValueError("a brush mask is not of the image's size")
        value_width = take(5) + 1
        length_widths = [take(4) + 1 for _ in range(4)]
        is_opaque = np.zeros(total, bool)
        filled = 0
        while filled < total:
            repeats = take(1)
            length = take(length_widths[take(2)]) + 1
            values = [take(value_width) for _ in range(1 if repeats else length)]
            is_opaque[filled : filled + length] = np.array(values) > 127
            filled += length
        return is_opaque.reshape(height, width, 4)[..., 3]


def _decode_runs(counts: tuple[int, ...], total: int) -> NDArray[np.bool_]:
    if sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(WRONG_RUNS)
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts)


def _coco_masks() -> Any:
    """Import COCO's library only when it is needed, so that a training server can do without it."""
    from pycocotools import mask

    return mask
