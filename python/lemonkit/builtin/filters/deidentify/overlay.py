"""The `overlay` filter, which masks what a recorder draws over the scene and leaves there: names, dates and logos."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import Field

from lemonkit.builtin.filters.deidentify.distinct_views import distinct_views
from lemonkit.plugins import Mask, MaskFilter, RGBImage

MIN_PERSISTENCE = 0.7  # the fraction of the views that must have an edge
MIN_VIEWS = 4  # that must have it; in fewer, glints can coincide
MIN_EDGE_PIXELS = 16  # in a line of text


class StaticOverlay(MaskFilter):
    """Blacks out text and logos that stay in place throughout a video.

    It finds the sharp strokes that stay on the same pixels while the view changes. A still image, or a video whose view
    hardly changes, is left to the `text` and `inset` filters.

    `contrast` is the minimum difference in grey level across a stroke's edge.
    """

    contrast: float = Field(48.0, gt=0, le=255)

    def narrow(self, examples: Sequence[RGBImage], mask: Mask) -> Mask:
        """Return the pixels that lie outside every static line of text and logo."""
        views = distinct_views(examples, mask) if len(examples) >= MIN_VIEWS else []
        if len(views) < MIN_VIEWS:
            return mask
        unit = max(3, min(mask.shape) // 80)  # pixels, so that the distances below follow the frame's size
        lines = _join_into_lines(self._static_strokes(views, unit), unit)
        # Dilating the lines, and then what is left around them, fills the hollows of large letters.
        background = ~_dilate(lines, 3 * unit, 3 * unit)
        return _dilate(background, 3 * unit, 3 * unit)

    def _static_strokes(self, views: Sequence[RGBImage], unit: int) -> Mask:
        """Return the persistent edges that belong to letters."""
        edges_by_direction = [*self._persistent_edges(views, axis=0), *self._persistent_edges(views, axis=1)]
        # A letter has edges that face all four ways. An outline, such as the rim of the field of view, has not.
        is_near_direction = [_dilate(edges, 2 * unit, 2 * unit) for edges in edges_by_direction]
        strokes: Mask = np.logical_or.reduce(edges_by_direction) & np.logical_and.reduce(is_near_direction)
        return strokes

    def _persistent_edges(self, views: Sequence[RGBImage], axis: int) -> list[Mask]:
        """Return where a colour channel rises along an axis in most views, and where one falls."""
        rising_counts = np.zeros(views[0].shape, np.uint16)
        falling_counts = np.zeros(views[0].shape, np.uint16)
        for view in views:
            step = cv2.Sobel(view, cv2.CV_16S, dx=axis, dy=1 - axis, ksize=1, borderType=cv2.BORDER_REPLICATE)
            rising_counts += step > self.contrast
            falling_counts += step < -self.contrast
        min_count = max(MIN_PERSISTENCE * len(views), MIN_VIEWS)
        return [np.asarray((counts >= min_count).any(axis=2)) for counts in (rising_counts, falling_counts)]


def _join_into_lines(strokes: Mask, unit: int) -> Mask:
    """Join strokes sideways, which covers a word's weak letters and a clock's changing digits, and drop specks."""
    joined = _dilate(strokes, 4 * unit, unit)
    region_count, region_ids = cv2.connectedComponents(joined.astype(np.uint8))
    is_line = np.bincount(region_ids[strokes], minlength=region_count) >= MIN_EDGE_PIXELS
    return is_line[region_ids.astype(np.intp)]


def _dilate(mask: Mask, radius_x: int, radius_y: int) -> Mask:
    kernel = np.ones((2 * radius_y + 1, 2 * radius_x + 1), np.uint8)
    return cv2.dilate(mask.astype(np.uint8), kernel) > 0
