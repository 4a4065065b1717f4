"""The `text` filter, which finds burned-in text in each frame, in any script and at any angle.

Together with the `inset` filter, it does the work of the YOLOv8 region detector in LEMON's data curation (Che et al.,
2025).
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.filters.deidentify.probability_maps import ProbabilityMap, confident_regions
from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox
from lemonkit.plugins import Boxes, Mask, RegionFilter, RGBImage, as_boxes, bounding_slices, paint_boxes_black, resize

CELL_SIZE = 4  # the side, in pixels, of what one value of the network's output describes
# The probability that the network must give the core of a line, and the fewest cells in that core:
CORE = (0.65, 2)
THICK_CORE = (0.9, 4)  # a false alarm there costs much tissue, and large letters are plain to see
COARSE_CORE = (0.98, 12)
COARSE_OUTLINE = 0.5  # the least probability within such a line
MAX_THIN_HEIGHT = 28  # pixels
COARSE_FACTOR = 3  # the network knows letters of up to 56 pixels, so larger ones are sought in a shrunk frame
SNAP_DEGREES = 4  # within which a line is taken to be horizontal or vertical
SIDE_MARGIN = 2  # pixels of the network's input
END_MARGIN = 0.8  # of a line's height, since the network is least sure of the first and the last letter
MAX_END_MARGIN = 20  # pixels; several lines that are found as one are much taller than their letters
TILTED_END_MARGIN = 0.3  # beyond a tilted line there is often an instrument


class Text(RegionFilter):
    """Blacks out burned-in text in any script, which a small network finds frame by frame.

    `linger` is the radius of temporal dilation: a line of text that stays in place is also masked in this many frames
    on each side.
    `threshold` sets the extent of a detected line: it covers the adjoining pixels with at least this probability of
    being text. A lower value masks more.
    """

    lingers_only_in_place = True
    linger: int = Field(2, ge=0, le=30)
    threshold: float = Field(0.25, ge=0, le=1)

    def find(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Boxes]:
        """Return the boxes over the text in each image, within the mask's bounding box."""
        from lemonkit.builtin.filters.deidentify.lettering import lettering_maps

        rows, columns = bounding_slices(mask)
        origin = np.array([columns.start, rows.start, columns.start, rows.start])
        crops = [image[rows, columns] for image in pictures]
        fine_maps = lettering_maps(crops, self.device)
        coarse_maps = lettering_maps([_shrunk(crop) for crop in crops], self.device)
        visible = mask[rows, columns].view(np.uint8)
        boxes_by_image = []
        for fine_map, coarse_map in zip(fine_maps, coarse_maps, strict=True):
            boxes = self._fine_boxes(fine_map, visible)
            boxes = np.concatenate([boxes, self._coarse_boxes(coarse_map, paint_boxes_black(visible, boxes))])
            boxes_by_image.append(as_boxes(boxes + origin))
        return boxes_by_image

    def _fine_boxes(self, probabilities: ProbabilityMap, visible: NDArray[np.uint8]) -> Boxes:
        """Return the boxes over the lines of a frame's map."""
        thin = [line for line in _lines(probabilities, self.threshold, CORE) if line.height <= MAX_THIN_HEIGHT]
        thick_lines = _lines(_without_hidden_cores(probabilities, visible, THICK_CORE), self.threshold, THICK_CORE)
        thick = [line for line in thick_lines if line.height > MAX_THIN_HEIGHT]
        return _covering_boxes(thin + thick, factor=1)

    def _coarse_boxes(self, probabilities: ProbabilityMap, visible: NDArray[np.uint8]) -> Boxes:
        """Return the boxes over the lines of a shrunk frame's map that reach into what is still visible."""
        outline = max(self.threshold, COARSE_OUTLINE)
        lines = _lines(_without_hidden_cores(probabilities, visible, COARSE_CORE), outline, COARSE_CORE)
        return _covering_boxes(lines, COARSE_FACTOR)


def _without_hidden_cores(
    probabilities: ProbabilityMap, visible: NDArray[np.uint8], core: tuple[float, int]
) -> ProbabilityMap:
    """Return a map in which no large line can start where all is black already, as it might on a masked inset."""
    is_visible = cv2.resize(visible, probabilities.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
    core_probability, _ = core
    return np.where(is_visible, probabilities, probabilities.clip(max=core_probability - 0.01))


def _lines(probabilities: ProbabilityMap, outline: float, core: tuple[float, int]) -> list[RotatedBox]:
    """Return the lines of a map that have such a core, in the pixels that the network saw."""
    regions = confident_regions(probabilities, outline, *core)
    around_centres = [RotatedBox.around(CELL_SIZE * (cells + 0.5), SNAP_DEGREES) for cells in regions]
    return [line.padded(CELL_SIZE / 2, CELL_SIZE / 2) for line in around_centres]


def _shrunk(image: RGBImage) -> RGBImage:
    """Shrink an image by exactly COARSE_FACTOR, which is fast, and loses its last few rows and columns."""
    height, width = (max(1, side // COARSE_FACTOR) for side in image.shape[:2])
    return resize(image[: COARSE_FACTOR * height, : COARSE_FACTOR * width], width, height)


def _covering_boxes(lines: Sequence[RotatedBox], factor: int) -> Boxes:
    """Return boxes that cover, with margins, the lines of a frame that was shrunk by a factor."""
    boxes: list[NDArray[np.int32]] = []
    for line in lines:
        share = END_MARGIN if line.is_axis_aligned else TILTED_END_MARGIN
        end_margin = min(share * line.height, MAX_END_MARGIN / factor)
        boxes.extend(factor * line.padded(SIDE_MARGIN + end_margin, SIDE_MARGIN).covering_boxes())
    return as_boxes(boxes)
