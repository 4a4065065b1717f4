"""Finds where a video's field of view changes, by a zoom or another scope, from the outline of each sampled frame.

A frame with a sharp rim shows its field of view. A dark one only shows that the field of view is no smaller than what
is lit. So each frame gets the view that explains the whole video with the fewest misfits and changes.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from lemon_core import Frame
from lemonkit._io.images import RGBImage

GRID_SIZE = (96, 64)  # cells, across and down
BLACK_LEVEL = 28
MIN_RIM_STEP = 30  # grey levels, within a cell of a sharp rim
MIN_SHARP_FRACTION = 0.7  # of a rim
MIN_VIEW_AREA = 0.1  # of the frame
MAX_MISFIT = 0.06  # of a view's area
MIN_STEADY_FRAMES = 3  # in a row with one outline, for that to be a view
MAX_VIEWS = 16
# In misfitting frames. A view in the middle of a video thus lasts at least five.
COST_OF_CHANGE = 2.2
COST_OF_UNKNOWN_VIEW = 0.01

_SQUARE = np.ones((3, 3), np.uint8)


class _Outline(NamedTuple):
    """The cells within the convex hull of a frame's lit region, as packed bits, and whether its rim is sharp."""

    cells: NDArray[np.uint8]
    is_sharp: bool


class ViewWatcher:
    """Notes the outline of each frame that passes through it."""

    def __init__(self) -> None:
        self._outlines: list[_Outline] = []

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield the same frames."""
        for frame in frames:
            self._outlines.append(_outline_of(frame.pixels))
            yield frame

    def view_numbers(self) -> NDArray[np.intp]:
        """Return a number for each frame so far, which the frames of one field of view share."""
        cells = np.stack([outline.cells for outline in self._outlines])
        is_sharp = np.array([outline.is_sharp for outline in self._outlines])
        misfit_costs = []
        shows_known_view = np.zeros(len(cells), bool)
        for view in _steady_views(cells, is_sharp):
            is_same = _is_same(cells, view)
            reaches_beyond = _area(cells & ~view) > MAX_MISFIT * _area(view)
            misfit_costs.append(reaches_beyond | (is_sharp & ~is_same))
            shows_known_view |= is_sharp & is_same
        unknown_view_costs = np.where(shows_known_view, 1, COST_OF_UNKNOWN_VIEW)
        return _cheapest_path(np.column_stack([*misfit_costs, unknown_view_costs]))


def _outline_of(image: RGBImage) -> _Outline:
    # Picking pixels is many times faster than averaging them, and keeps a sharp rim sharp.
    small = cv2.resize(image, GRID_SIZE, interpolation=cv2.INTER_NEAREST)
    brightness = np.maximum(np.maximum(small[..., 0], small[..., 1]), small[..., 2])
    is_lit = (brightness > BLACK_LEVEL).view(np.uint8)
    without_lettering = cv2.morphologyEx(is_lit, cv2.MORPH_OPEN, _SQUARE, iterations=2)
    contours, _ = cv2.findContours(without_lettering, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = np.zeros_like(is_lit)
    if contours:
        cv2.fillConvexPoly(hull, cv2.convexHull(max(contours, key=cv2.contourArea)), (1,))

    # Erosion takes nothing away along the border of the image, so a view that fills the frame has no rim.
    interior = cv2.erode(hull, _SQUARE)
    rim = hull > interior
    steps = cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, _SQUARE)[rim]
    has_sharp_rim = np.count_nonzero(steps >= MIN_RIM_STEP) >= MIN_SHARP_FRACTION * len(steps)
    return _Outline(np.packbits(hull), bool(has_sharp_rim and hull.mean() >= MIN_VIEW_AREA))


def _steady_views(cells: NDArray[np.uint8], is_sharp: NDArray[np.bool_]) -> list[NDArray[np.uint8]]:
    """Return the different outlines that stay sharp and in place for some frames, the commonest first."""
    is_steady = is_sharp.copy()
    for delay in range(1, MIN_STEADY_FRAMES):
        is_steady[:delay] = False
        is_steady[delay:] &= is_sharp[:-delay] & _is_same(cells[delay:], cells[:-delay])
    remaining = cells[is_steady]
    views: list[NDArray[np.uint8]] = []
    while len(remaining) and len(views) < MAX_VIEWS:
        candidates = remaining[:: max(1, len(remaining) // MAX_VIEWS)]
        view = max(candidates, key=lambda candidate: np.count_nonzero(_is_same(remaining, candidate)))
        views.append(view)
        remaining = remaining[~_is_same(remaining, view)]
    return views


def _area(cells: NDArray[np.uint8]) -> NDArray[np.int64]:
    return np.asarray(np.bitwise_count(cells).sum(axis=-1, dtype=np.int64))


def _is_same(cells: NDArray[np.uint8], other: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray(_area(cells ^ other) <= MAX_MISFIT * _area(other))


def _cheapest_path(costs: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return a view for each frame, given what each view costs in it, by the Viterbi algorithm."""
    frame_count, view_count = costs.shape
    views = np.arange(view_count)
    totals = np.zeros(view_count)
    previous_views = np.empty(costs.shape, np.intp)
    for frame in range(frame_count):
        after_change = totals.min() + COST_OF_CHANGE
        previous_views[frame] = np.where(totals <= after_change, views, totals.argmin())
        totals = np.minimum(totals, after_change) + costs[frame]
    path = np.empty(frame_count, np.intp)
    view = totals.argmin()
    for frame in reversed(range(frame_count)):
        path[frame] = view
        view = previous_views[frame, view]
    return path
