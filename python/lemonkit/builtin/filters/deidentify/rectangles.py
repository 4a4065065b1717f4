"""Finds axis-aligned rectangles from their edges, for the `inset` and `panel` filters.

Tissue and instruments have no edges that run exactly along a row or a column and meet at a corner.

The code is written for horizontal edges. Vertical ones are found in the same way, in the transposed image.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit.plugins import Boxes, Mask, RGBImage, as_boxes

RIM = 4  # pixels along the outline of the field of view, whose edges do not count
MIN_SIDE_FRACTION = 0.06  # of the frame's short side, for a straight edge
MIN_SIDE_LIMITS = (8, 255)  # pixels that bound that length; the upper one keeps the counts within a byte
MIN_RUN_DENSITY = 0.85  # the fraction of that length that must be edge pixels
MAX_LINES = 8  # candidate lines in each direction
MIN_LINE_SPACING = 3  # pixels
MIN_SUPPORT = 0.65  # the fraction of a rectangle's side that must show an edge
MAX_AREA = 0.45  # of the field of view, for a rectangle with a corner in it
MAX_BAR_THICKNESS = 0.2  # of the field of view, for a bar right across it
PADDING = 2  # pixels around a rectangle that its box also covers


class EdgeMaps(NamedTuple):
    """The pixels of an image that lie on a horizontal edge (H x W), and on a vertical one (transposed, W x H)."""

    horizontal: Mask
    vertical: Mask


def sharp_edges(image: RGBImage, contrast: float) -> EdgeMaps:
    """Return the sharp edges of an image that step by at least `contrast` grey levels in some colour channel."""
    channels = cv2.split(image)
    transposed_channels = [cv2.transpose(channel) for channel in channels]
    return EdgeMaps(_horizontal_edges(channels, contrast), _horizontal_edges(transposed_channels, contrast))


def _horizontal_edges(channels: Sequence[np.ndarray], contrast: float) -> Mask:
    """Return the steps that are over twice those three rows away on one side, and no smaller than on the other."""
    edges = np.zeros(channels[0].shape, bool)
    if len(edges) <= 8:
        return edges
    channel_steps = [cv2.absdiff(channel[2:], channel[:-2]) for channel in channels]
    steps = functools.reduce(np.maximum, channel_steps)
    above = steps[:-6]
    centre = steps[3:-3]
    below = steps[6:]
    is_peak = centre >= np.maximum(np.maximum(above, below), np.uint8(contrast))
    is_sharp = centre // 2 > np.minimum(above, below)
    edges[4:-4] = is_peak & is_sharp
    return edges


class _Sides(NamedTuple):
    """What an image shows along candidate sides. A side that is out of view, and so cannot tell, has neither flag."""

    has_edge: Mask
    lacks_edge: Mask


class _CandidateLines:
    """The rows on which a rectangle's side may lie: those with the longest straight edges, and the view's two ends.

    Attributes:
        rows: Those rows, in ascending order.
        extent: The distance from the first to the last row of the field of view.
    """

    def __init__(self, edges: Mask, interior: Mask, min_side: int) -> None:
        edges = edges & interior
        interior_rows = np.flatnonzero(interior.any(axis=1))
        first_row = max(int(interior_rows[0]) - RIM, 0)
        last_row = min(int(interior_rows[-1]) + RIM, len(interior) - 1)
        self.rows = np.unique([first_row, last_row, *_rows_with_longest_edges(edges, min_side)])
        self.extent = last_row - first_row
        self._interior_counts = _cumulative_counts(interior[self.rows])
        self._edge_counts = _cumulative_counts(edges[self.rows])
        self._min_side = min_side

    def pairs(self) -> NDArray[np.intp]:
        """Return the 2 x N indices of each two of the rows."""
        return np.array(np.triu_indices(len(self.rows), 1))

    def opposite_sides(self, starts: NDArray[np.intp], ends: NDArray[np.intp]) -> _Sides:
        """Say, for each pair of rows and each span of columns, whether either row has an edge there, or lacks one."""
        interior_lengths = self._interior_counts[:, ends] - self._interior_counts[:, starts]
        edge_lengths = self._edge_counts[:, ends] - self._edge_counts[:, starts]
        is_in_view = interior_lengths >= self._min_side / 2
        is_supported = edge_lengths >= MIN_SUPPORT * interior_lengths
        has_edge = is_in_view & is_supported
        lacks_edge = is_in_view & ~is_supported
        first, second = self.pairs()
        return _Sides(has_edge[first] | has_edge[second], lacks_edge[first] | lacks_edge[second])


def _rows_with_longest_edges(edges: Mask, min_side: int) -> list[int]:
    """Return the rows with the most straight edge, after non-maximum suppression."""
    window_counts = cv2.boxFilter(edges.view(np.uint8), -1, (min_side, 1), normalize=False)
    is_in_run = window_counts > int(MIN_RUN_DENSITY * min_side)
    lengths = cv2.reduce(is_in_run.view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
    longest_first = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    rows: list[int] = []
    for row in longest_first.tolist():
        if all(abs(row - other) >= MIN_LINE_SPACING for other in rows):
            rows.append(row)
        if len(rows) == MAX_LINES:
            break
    return rows


def _cumulative_counts(rows: Mask) -> NDArray[np.int64]:
    return np.pad(np.cumsum(rows, axis=1), ((0, 0), (1, 0)))


class RectangleFinder:
    """Finds the rectangles within one field of view, which is given as a mask."""

    def __init__(self, mask: Mask) -> None:
        square = np.ones((2 * RIM + 1, 2 * RIM + 1), np.uint8)
        eroded = cv2.erode(mask.astype(np.uint8), square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
        self._interior = eroded > 0
        self._transposed_interior = np.ascontiguousarray(self._interior.T)
        self._min_side = int(np.clip(round(MIN_SIDE_FRACTION * min(mask.shape)), *MIN_SIDE_LIMITS))

    def find(self, edges: EdgeMaps) -> Boxes:
        """Return a box around each rectangle that has an edge along every side that is in view."""
        if not self._interior.any():
            return as_boxes([])
        horizontal = _CandidateLines(edges.horizontal, self._interior, self._min_side)
        vertical = _CandidateLines(edges.vertical, self._transposed_interior, self._min_side)
        tops, bottoms = horizontal.rows[horizontal.pairs()]
        lefts, rights = vertical.rows[vertical.pairs()]
        # These arrays have a row for each pair of horizontal lines, and a column for each pair of vertical ones.
        horizontal_sides = horizontal.opposite_sides(lefts, rights)
        vertical_sides = _Sides(*(flags.T for flags in vertical.opposite_sides(tops, bottoms)))
        widths = (rights - lefts)[None, :] / vertical.extent
        heights = (bottoms - tops)[:, None] / horizontal.extent
        rows, columns = np.nonzero(_is_overlay(horizontal_sides, vertical_sides, widths, heights))
        corners = np.column_stack([lefts[columns], tops[rows], rights[columns] + 1, bottoms[rows] + 1])
        return as_boxes(corners + PADDING * np.array([-1, -1, 1, 1]))


def _is_overlay(
    horizontal: _Sides, vertical: _Sides, widths: NDArray[np.floating], heights: NDArray[np.floating]
) -> Mask:
    """Tell which candidates are insets or bars. Their widths and heights are fractions of the field of view's."""
    is_inset = horizontal.has_edge & vertical.has_edge & (heights * widths <= MAX_AREA)
    is_horizontal_bar = horizontal.has_edge & (widths == 1) & (heights <= MAX_BAR_THICKNESS)
    is_vertical_bar = vertical.has_edge & (heights == 1) & (widths <= MAX_BAR_THICKNESS)
    lacks_edge = horizontal.lacks_edge | vertical.lacks_edge
    return np.asarray((is_inset | is_horizontal_bar | is_vertical_bar) & ~lacks_edge)
