"""The `inset` and `panel` filters, which mask what is laid over the scene: a room camera, a pop-up, a status bar."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.filters.deidentify.probability_maps import ProbabilityMap, confident_regions
from lemonkit.builtin.filters.deidentify.rectangles import EdgeMaps, RectangleFinder, sharp_edges
from lemonkit.plugins import (
    Boxes,
    Mask,
    MaskFilter,
    RegionFilter,
    RGBImage,
    as_boxes,
    bounding_slices,
    paint_boxes_black,
)

MIN_EXAMPLES = 4  # in fewer frames, nothing can be said to stay in place
MIN_PERSISTENCE = 0.5  # the fraction of the examples that must have a panel's edge
# More rectangles than this, over more of the field of view than this, are a tiled wall or a chart.
MAX_INSETS = 12
MAX_COVERED_FRACTION = 0.75
# Of the inset network's regions:
OUTLINE_PROBABILITIES = (0.3, 0.8)
MIN_CORE_CELLS = 2
SMALL_CELLS = 12  # the doubt that a larger one may leave falls with its size
MIN_DOUBT_SHARE = 0.04  # down to this share
MARGIN_CELLS = 0.6


class Inset(RegionFilter):
    """Blacks out pop-ups and picture-in-picture insets, frame by frame.

    Rectangles are found by their edges, whatever they show. A small network finds faces and rooms in other shapes.

    `linger` is the radius of temporal dilation: an inset that stays in place is also masked in this many frames on each
    side.
    `contrast` is the minimum difference in grey level across a rectangle's edge.
    `threshold` is the probability that the network must give a small inset. At 1, only rectangles are found.
    """

    lingers_only_in_place = True
    linger: int = Field(2, ge=0, le=30)
    contrast: float = Field(14.0, gt=0, le=255)
    threshold: float = Field(0.6, ge=0, le=1)

    def find(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Boxes]:
        """Return the insets in each image."""
        return [np.concatenate(list(by_kind.values())) for by_kind in self.find_by_kind(pictures, mask)]

    def find_by_kind(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Mapping[str, Boxes]]:
        """Return each image's rectangles, and what the network takes for a face or a room."""
        finder = RectangleFinder(mask)
        found = []
        for image, any_shape in zip(pictures, self._find_any_shape(pictures, mask), strict=True):
            rectangles = finder.find(sharp_edges(image, self.contrast))
            # The out-of-body classifier must see a room that fills the frame, to reject it.
            if len(rectangles) > MAX_INSETS and _is_whole_scene(rectangles, mask):
                rectangles = as_boxes([])
                any_shape = as_boxes([])
            elif _is_whole_scene(any_shape, mask):
                any_shape = as_boxes([])
            found.append({"inset": rectangles, "face-or-room": any_shape})
        return found

    def _find_any_shape(self, pictures: Sequence[RGBImage], mask: Mask) -> list[Boxes]:
        """Return a box around each region of each image that the inset network marks."""
        from lemonkit.builtin.filters.deidentify.inset_network import inset_maps

        if not pictures:
            return []
        rows, columns = bounding_slices(mask)
        origin = np.array([columns.start, rows.start])
        crop_size = np.array([columns.stop, rows.stop]) - origin
        crops = [image[rows, columns] for image in pictures]
        boxes_by_image = []
        for probabilities in inset_maps(crops, mask[rows, columns], self.device):
            cell_size = crop_size / probabilities.shape[::-1]
            boxes = []
            for cells in self._sure_regions(probabilities):
                first = origin + cell_size * (cells.min(axis=0) - MARGIN_CELLS)
                past_last = origin + cell_size * (cells.max(axis=0) + 1 + MARGIN_CELLS)
                boxes.append([*first, *past_last])
            boxes_by_image.append(as_boxes(boxes))
        return boxes_by_image

    def _sure_regions(self, probabilities: ProbabilityMap) -> Iterator[NDArray[np.float32]]:
        """Yield the cells of each inset. A large one is plain to see, so a large and doubtful region is tissue."""
        remaining = probabilities.copy()
        # An inset may lie within such a region, where a higher outline parts it from the tissue.
        for outline in OUTLINE_PROBABILITIES:
            for cells in list(confident_regions(remaining, outline, max(outline, self.threshold), MIN_CORE_CELLS)):
                columns, rows = cells.astype(int).T
                allowed_doubt = (1 - self.threshold) * np.clip(SMALL_CELLS / len(cells), MIN_DOUBT_SHARE, 1)
                if 1 - remaining[rows, columns].max() < allowed_doubt:
                    remaining[rows, columns] = 0
                    yield cells


class Panel(MaskFilter):
    """Blacks out rectangles that stay in place throughout a video, such as insets and status bars.

    `contrast` is the minimum difference in grey level across a rectangle's edge. It is lower than for `inset`, because
    the edge must also be present in half of the frames that are examined.
    """

    contrast: float = Field(6.0, gt=0, le=255)

    def narrow(self, examples: Sequence[RGBImage], mask: Mask) -> Mask:
        """Return the mask without the rectangles whose edges persist across the examples."""
        if len(examples) < MIN_EXAMPLES:
            return mask
        edges = [sharp_edges(example, self.contrast) for example in examples]
        persistent_edges = EdgeMaps(
            horizontal=np.mean([each.horizontal for each in edges], axis=0) >= MIN_PERSISTENCE,
            vertical=np.mean([each.vertical for each in edges], axis=0) >= MIN_PERSISTENCE,
        )
        return _without_boxes(mask, RectangleFinder(mask).find(persistent_edges))


def _is_whole_scene(boxes: Boxes, mask: Mask) -> bool:
    """Tell whether boxes cover so much that they hold the scene, and not something laid over it."""
    if not len(boxes):
        return False
    return bool(_without_boxes(mask, boxes).sum() < (1 - MAX_COVERED_FRACTION) * mask.sum())


def _without_boxes(mask: Mask, boxes: Boxes) -> Mask:
    return paint_boxes_black(mask.astype(np.uint8), boxes) > 0
