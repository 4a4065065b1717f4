"""The `text` filter, which finds burned-in text in each frame, in any script.

A text detector and a search for rows of strokes propose lines, and the lettering classifier verifies them. Together
with the `inset` filter, it does the work of the YOLOv8 region detector in LEMON's data curation (Che et al., 2025).
Each step works on all frames of a batch, so that a network is called a few times for the batch, and not for each line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from lemonkit.builtin.filters.deidentify.lettering import MIN_CROP_HEIGHT, WINDOW_ASPECT_RATIO, lettering_probabilities
from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox
from lemonkit.builtin.filters.deidentify.strokes import propose_stroke_rows
from lemonkit.builtin.filters.deidentify.text_detector import TextMap, detect_text, unclip
from lemonkit.plugins import Boxes, Mask, RegionFilter, RGBImage, as_boxes, bounding_slices, paint_boxes_black

# The detector's probabilities at which its map is binarised:
KERNEL_THRESHOLD = 0.15  # for the kernel of a clear line
FAINT_THRESHOLD = 0.03  # tiny and faint lines reach only this, and then only in part

# The probability that the lettering classifier must give each kind of proposal:
MIN_PROBABILITY_AXIS_ALIGNED = 0.5  # a clear line that is horizontal or vertical
MIN_PROBABILITY_CONTINUATION = 0.6  # the stretch past a line's end
MIN_PROBABILITY_FAINT = 0.9  # a faint line
MIN_PROBABILITY_STROKE_ROW = 0.98  # a row of strokes that the detector did not see
MIN_PROBABILITY_TILTED_OR_THICK = 0.995  # most of these are brand names on instruments

# A horizontal line that is this small and this elongated is masked whatever the classifier says.
MAX_SMALL_AREA = 0.012  # of the image's area
MIN_SMALL_ASPECT_RATIO = 2.5

MAX_THIN_KERNEL = 0.2  # of the image's short side; the letters are about twice as tall as their kernel
SNAP_DEGREES = 5  # within which a clear line is taken to be horizontal or vertical
FAINT_SNAP_DEGREES = 15  # and a faint one
MIN_FAINT_LENGTH = 6  # pixels, of a faint line's kernel
MIN_FAINT_HEIGHT = 14  # pixels that are covered across a faint line
STROKE_ROW_MARGIN = 1 / 6  # of its height, above and below a row of strokes, which is not fitted to its letters
MAX_EXTENSIONS = 8  # steps by which a line is followed past each end


@dataclass(frozen=True)
class _Proposal:
    """A line that may be lettering.

    Attributes:
        frame: The number of its frame in the batch.
        image: What the classifier sees of that frame.
        min_probability: What the classifier must give the line.
        anchor: A point (x, y) of the line. If an earlier line covers it, this one is not needed.
        margin: The pixels to cover above and below the line.
    """

    frame: int
    image: RGBImage
    line: RotatedBox
    min_probability: float
    anchor: ArrayLike | None = None
    margin: float = 0

    def is_covered(self, boxes: Boxes) -> bool:
        """Tell whether its anchor lies in one of the boxes."""
        if self.anchor is None:
            return False
        point = np.asarray(self.anchor)
        is_between = (boxes[:, :2] <= point) & (point < boxes[:, 2:])
        return bool(is_between.all(axis=1).any())


class Text(RegionFilter):
    """Blacks out burned-in text in any script, frame by frame.

    PaddleOCR's text detector proposes lines, and a lettering classifier verifies them. The detector also fires on folds
    and glints, so the less a proposal is like a recorder's line, the higher the classifier must score it.

    Options:
        linger: The radius of temporal dilation. A box also covers so many frames on each side.
        threshold: The mean probability that the detector must give a clear line.
    """

    linger: int = Field(2, ge=0, le=30)
    threshold: float = Field(0.25, ge=0, le=1)

    def find(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Boxes]:
        """Return the boxes over the text in each image, within the mask's bounding box."""
        rows, columns = bounding_slices(mask)
        origin = np.array([columns.start, rows.start, columns.start, rows.start])
        return [as_boxes(boxes + origin) for boxes in self._find_in_crops([image[rows, columns] for image in pictures])]

    def _find_in_crops(self, images: Sequence[RGBImage]) -> list[Boxes]:
        """Cover the lines that the detector sees clearly, then those that it sees faintly, then those it misses."""
        clear_lines: list[_Proposal] = []
        faint_lines: list[_Proposal] = []
        for frame, text_map in enumerate(detect_text(images, self.device)):
            clear_lines += _propose_clear_lines(frame, images[frame], text_map, self.threshold)
            faint_lines += _propose_faint_lines(frame, images[frame], text_map)
        boxes = [as_boxes([]) for _ in images]
        boxes = _add_lettering(boxes, clear_lines, self.device)
        boxes = _add_lettering(boxes, faint_lines, self.device)

        stroke_rows: list[_Proposal] = []
        for frame, image in enumerate(images):
            stroke_rows += _propose_stroke_rows(frame, image, boxes[frame])
        return _add_lettering(boxes, stroke_rows, self.device)


def _propose_clear_lines(frame: int, image: RGBImage, text_map: TextMap, threshold: float) -> Iterator[_Proposal]:
    """Yield the line around each region that the detector sees clearly."""
    for region in text_map.regions(KERNEL_THRESHOLD):
        if region.probability < threshold:
            continue
        kernel = RotatedBox.around(region.contour, SNAP_DEGREES)
        if _is_thick(kernel, image) and not kernel.is_axis_aligned:
            continue  # it is close to the lens; painting it out would hide the scene from the out-of-body classifier
        line = unclip(kernel)
        yield _Proposal(frame, image, line, _min_probability_of_clear_line(kernel, line, image))


def _min_probability_of_clear_line(kernel: RotatedBox, line: RotatedBox, image: RGBImage) -> float:
    is_small = line.length * line.height <= MAX_SMALL_AREA * image.shape[0] * image.shape[1]
    is_elongated = kernel.length >= MIN_SMALL_ASPECT_RATIO * kernel.height
    if is_small and is_elongated and kernel.angle == 0:
        return 0
    # Recorders write horizontally or vertically. The marks on an instrument lie at any angle.
    if _is_thick(kernel, image) or not kernel.is_axis_aligned:
        return MIN_PROBABILITY_TILTED_OR_THICK
    return MIN_PROBABILITY_AXIS_ALIGNED


def _propose_faint_lines(frame: int, image: RGBImage, text_map: TextMap) -> Iterator[_Proposal]:
    """Yield the line around each region to which the detector responds at least faintly."""
    for region in text_map.regions(FAINT_THRESHOLD):
        kernel = RotatedBox.around(region.contour, FAINT_SNAP_DEGREES)
        if kernel.length < 3 * kernel.height:  # too short to show a direction
            kernel = RotatedBox.around(region.contour, snap_degrees=45)
        if kernel.length < MIN_FAINT_LENGTH or _is_thick(kernel, image):
            continue
        line = unclip(kernel)
        missing_height = max(0, MIN_FAINT_HEIGHT - line.height)
        line = line.padded(0, missing_height / 2)
        yield _Proposal(frame, image, line, MIN_PROBABILITY_FAINT, anchor=region.contour.mean(axis=0))


def _propose_stroke_rows(frame: int, image: RGBImage, boxes: Boxes) -> Iterator[_Proposal]:
    """Yield the rows of strokes that lie outside the boxes."""
    remainder = paint_boxes_black(image, boxes)  # or the lines found so far would use up the proposals
    for row in propose_stroke_rows(remainder):
        margin = STROKE_ROW_MARGIN * row.height
        yield _Proposal(frame, remainder, row, MIN_PROBABILITY_STROKE_ROW, anchor=row.centre, margin=margin)


def _add_lettering(boxes: Sequence[Boxes], proposals: Sequence[_Proposal], device: str) -> list[Boxes]:
    """Return each frame's boxes, and more over the proposals that are lettering, from end to end."""
    uncovered = [proposal for proposal in proposals if not proposal.is_covered(boxes[proposal.frame])]
    probabilities = lettering_probabilities([(proposal.image, proposal.line) for proposal in uncovered], device)
    verified = []
    for proposal, probability in zip(uncovered, probabilities, strict=True):
        if probability >= proposal.min_probability:
            verified.append(proposal)

    more_boxes = list(boxes)
    for proposal, line in zip(verified, _extend_to_ends(verified, device), strict=True):
        if not proposal.is_covered(more_boxes[proposal.frame]):
            padded = _with_end_margins(line, proposal.image).padded(0, proposal.margin)
            more_boxes[proposal.frame] = np.vstack([more_boxes[proposal.frame], padded.covering_boxes()])
    return more_boxes


def _extend_to_ends(proposals: Sequence[_Proposal], device: str) -> list[RotatedBox]:
    """Follow each line for as long as there is lettering past its ends, which the detector loses first."""
    lines = [proposal.line for proposal in proposals]
    for direction in (-1, 1):
        steps = [direction * WINDOW_ASPECT_RATIO * max(line.height, MIN_CROP_HEIGHT) for line in lines]
        growing = list(range(len(lines)))
        for _ in range(MAX_EXTENSIONS):
            next_windows = [(proposals[number].image, lines[number].past_end(steps[number])) for number in growing]
            probabilities = zip(growing, lettering_probabilities(next_windows, device), strict=True)
            growing = [number for number, probability in probabilities if probability >= MIN_PROBABILITY_CONTINUATION]
            for number in growing:
                lines[number] = lines[number].extended(steps[number] / 2)
    return lines


def _with_end_margins(line: RotatedBox, image: RGBImage) -> RotatedBox:
    if not line.is_axis_aligned:
        return line  # beyond a tilted line there is often an instrument
    end_margin = 1.5 * min(line.height, len(image) // 12)
    return line.padded(end_margin, 0)


def _is_thick(kernel: RotatedBox, image: RGBImage) -> bool:
    return bool(kernel.height > MAX_THIN_KERNEL * min(image.shape[:2]))
