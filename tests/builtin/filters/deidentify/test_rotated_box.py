"""A rotated box fits a line, and its staircase of boxes covers little else."""

import cv2
import numpy as np
import pytest

from lemonkit._io.images import paint_boxes_black
from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox


@pytest.mark.parametrize("seed", range(10))
def test_a_box_around_a_rectangle_fits_it_and_covers_it(seed):
    rng = np.random.default_rng(seed)
    size = (rng.uniform(60, 200), rng.uniform(10, 50))
    corners = cv2.boxPoints(((150, 150), size, rng.uniform(-180, 180)))
    drawn = cv2.fillConvexPoly(np.zeros((300, 300), np.uint8), corners.round().astype(np.int32), 255)

    box = RotatedBox.around(corners, snap_degrees=0)
    assert (box.length, box.height) == pytest.approx(size, abs=0.01)
    covered = ~paint_boxes_black(np.ones(drawn.shape, bool), box.padded(2, 2).covering_boxes())
    assert covered[drawn > 0].all()
    assert covered.sum() < 2.2 * np.count_nonzero(drawn)
