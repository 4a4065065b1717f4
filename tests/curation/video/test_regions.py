"""A filter's boxes linger on the frames around them, and some only if they stay in place."""

import numpy as np
import pytest

import lemon_core as lc
from lemonkit.curation.video.regions import find_boxes
from lemonkit.plugins import RegionFilter, as_boxes

IN_PLACE = [10, 10, 50, 20]
ALMOST_IN_PLACE = [12, 10, 52, 20]
ELSEWHERE = [10, 40, 50, 50]
BOXES = {2: [IN_PLACE], 3: [ALMOST_IN_PLACE], 8: [IN_PLACE], 9: [ELSEWHERE]}


class Listed(RegionFilter):
    """Finds the listed boxes in each frame, whose pixels are its number."""

    def find(self, pictures, mask):
        return [as_boxes(BOXES.get(picture[0, 0, 0], [])) for picture in pictures]


class ListedInPlace(Listed):
    lingers_only_in_place = True


@pytest.mark.parametrize(
    ("filter_class", "covered"),
    [(Listed, list(range(12))), (ListedInPlace, [1, 2, 3, 4, 8, 9])],
    ids=["any", "in-place"],
)
def test_which_frames_get_a_box(filter_class, covered):
    frames = [lc.Frame(np.full((60, 60, 3), number, np.uint8), float(number)) for number in range(12)]
    found = find_boxes(frames, np.ones((60, 60), bool), [filter_class(linger=2)], batch_size=4)
    assert [frame.time for frame, boxes, _ in found if len(boxes)] == covered
