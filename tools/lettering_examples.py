"""The lettering network's examples: synthetic lines on crops of real tissue, damaged as video is."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.images import RGBImage
from lemonkit.builtin.filters.deidentify.text import CELL_SIZE
from lettering_backgrounds import CROP_SIZE, sharpened
from lettering_lines import BORDER, Line

CELLS = CROP_SIZE // CELL_SIZE
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
COLOURS = [WHITE] * 6 + [BLACK] * 2 + [(255, 255, 0), (0, 255, 0), (0, 255, 255), (190, 190, 190)]
MIN_CONTRAST = 13  # grey levels between the strokes and what lies under them
TYPICAL_LINE_AREA = 900  # pixels; a line of this area has a weight of 1
FRACTION_BITS = 4  # of the coordinates with which OpenCV draws polygons


@dataclass
class Example:
    """An image, and for each of its cells, whether it lies in a line of text and its weight in the loss."""

    pixels: RGBImage
    labels: NDArray[np.float32]
    weights: NDArray[np.float32]


def make_example(background: RGBImage, lines: Sequence[Line], rng: random.Random) -> Example:
    """Draw up to three lines, or a block of them, on a background."""
    example = Example(background, np.zeros((CELLS, CELLS), np.float32), np.ones((CELLS, CELLS), np.float32))
    if rng.random() < 0.15:
        _draw_graphics(example.pixels, rng)
    if rng.random() < 0.07:
        _draw_block(example, lines, rng)
    else:
        for _ in range(rng.choice([0, 1, 1, 2, 2, 3])):
            centre = rng.uniform(0, CROP_SIZE), rng.uniform(0, CROP_SIZE)
            _draw_line(example, rng.choice(lines), centre, _random_angle(rng), rng)
    example.pixels = _damaged(example.pixels, rng)
    return example


def _random_angle(rng: random.Random) -> float:
    return rng.choice([0, 0, 0, 90 * rng.randrange(4), rng.uniform(0, 360), rng.uniform(0, 360), rng.uniform(0, 360)])


def _random_colour(rng: random.Random) -> Sequence[int]:
    any_colour = rng.choices(range(256), k=3)
    dark_colour = rng.choices(range(110), k=3)
    grey = [rng.randrange(256)] * 3
    return rng.choice([*COLOURS, any_colour, any_colour, dark_colour, dark_colour, grey])


def _draw_graphics(image: RGBImage, rng: random.Random) -> None:
    """Draw a panel, a frame or a circle, so that sharp edges and pure colours alone do not count as text."""
    corner, opposite = ([rng.randint(-60, CROP_SIZE + 60) for _ in range(2)] for _ in range(2))
    colour = rng.choice([BLACK, _random_colour(rng)])
    shape = rng.random()
    if shape < 0.2:
        image[:] = colour
    elif shape < 0.8:
        cv2.rectangle(image, corner, opposite, colour, rng.choice([cv2.FILLED, cv2.FILLED, 1, 2]))
    else:
        cv2.circle(image, corner, rng.randint(30, 150), colour, rng.randint(1, 3), cv2.LINE_AA)


def _draw_block(example: Example, lines: Sequence[Line], rng: random.Random) -> None:
    """Draw lines of one font and style under each other, as on a processor's screen."""
    first = rng.randrange(len(lines))
    left = rng.uniform(-20, CROP_SIZE / 2)
    top = rng.uniform(-10, CROP_SIZE / 2)
    spacing = rng.uniform(1.05, 1.8)
    style_seed = rng.random()
    for line in lines[first : first + rng.randint(2, 6)]:
        top += spacing * line.font_size / 2
        _draw_line(example, line, (left + line.ink.shape[1] / 2, top), 0, random.Random(style_seed))
        top += spacing * line.font_size / 2


def _draw_line(example: Example, line: Line, centre: tuple[float, float], angle: float, rng: random.Random) -> None:
    """Draw a line that is solid or see-through, and label it. A line that could not be seen is not drawn."""
    height, width = line.ink.shape
    line_to_crop = cv2.getRotationMatrix2D((width // 2, height // 2), angle, 1)
    line_to_crop[:, 2] += centre[0] - width // 2, centre[1] - height // 2
    if rng.random() < 0.6:  # on whole pixels, level text stays crisp
        line_to_crop[:, 2] = line_to_crop[:, 2].round()
    ink = line.ink[:, ::-1] if rng.random() < 0.08 else line.ink
    ink = cv2.warpAffine(ink, line_to_crop, (CROP_SIZE, CROP_SIZE))
    left, top, box_width, box_height = cv2.boundingRect(ink)
    if min(box_width, box_height) < 3:
        return
    window = np.s_[max(0, top - BORDER) : top + box_height + BORDER, max(0, left - BORDER) : left + box_width + BORDER]
    if not _paint(example.pixels[window], ink[window], rng):
        return
    is_fragment = max(box_width, box_height) < min(1.3 * line.font_size, width - 3 * BORDER)
    is_fragment |= cv2.sumElems(ink[window])[0] * width < 0.6 * line.font_size * cv2.sumElems(line.ink)[0]
    _label(example, line, line_to_crop, is_fragment)


def _paint(pixels: RGBImage, ink: NDArray[np.uint8], rng: random.Random) -> bool:
    """Paint ink in a colour that shows, sometimes with an outline, shadow or banner. Tell whether there was one."""
    peak = int(ink.max())
    background = cv2.mean(pixels, ink)[:3]
    for _ in range(5):
        opacity = rng.choice([1, 1, 1, rng.uniform(0.5, 1), rng.uniform(0.22, 0.5), rng.uniform(0.22, 0.5)])
        colour = _random_colour(rng)
        if opacity * peak / 255 * _contrast(colour, background) > MIN_CONTRAST:
            break
    else:
        return False

    opposite = BLACK if sum(colour) > 330 else WHITE
    style = rng.random()
    if style < 0.07:
        _blend(pixels, cv2.dilate(ink, np.ones((rng.choice([3, 3, 5]),) * 2, np.uint8)), opposite, opacity)
    elif style < 0.12:
        _blend(pixels, np.roll(ink, rng.randint(1, 2), axis=(0, 1)), opposite, opacity)
    elif style < 0.15:
        _blend(pixels, np.full_like(ink, 255), opposite, rng.uniform(0.4, 1))
    _blend(pixels, ink, colour, opacity)
    return True


def _contrast(colour: Sequence[float], background: Sequence[float]) -> float:
    """Return the difference in luma, or a part of that in colour, which compression blurs."""
    red, green, blue = (ours - theirs for ours, theirs in zip(colour, background, strict=True))
    return max(abs(0.3 * red + 0.59 * green + 0.11 * blue), 0.2 * max(abs(red), abs(green), abs(blue)))


def _blend(pixels: RGBImage, ink: NDArray[np.uint8], colour: Sequence[int], opacity: float) -> None:
    alpha = ink * np.float32(opacity / 255)
    paint = cv2.rectangle(np.empty_like(pixels), (0, 0), ink.shape[::-1], colour, cv2.FILLED)
    pixels[:] = cv2.blendLinear(paint, pixels, alpha, 1 - alpha)


def _label(example: Example, line: Line, line_to_crop: NDArray[np.float64], is_fragment: bool) -> None:
    """Mark the rectangle around a line's ink. Its edge is ignored, and so is a fragment of a line."""
    surroundings = _cells_of(line, line_to_crop, 3 + 0.08 * line.font_size)
    example.weights[surroundings & (example.labels == 0)] = 0
    if not is_fragment:
        inside = _cells_of(line, line_to_crop, -1)
        example.labels[inside] = 1
        # A small line can hold a whole name, so its cells count for more.
        example.weights[inside] = math.sqrt(TYPICAL_LINE_AREA / (5 * line.font_size**2))


def _cells_of(line: Line, line_to_crop: NDArray[np.float64], margin: float) -> NDArray[np.bool_]:
    height, width = line.ink.shape
    near, right, bottom = BORDER - margin, width - 1 - BORDER + margin, height - 1 - BORDER + margin
    corners = np.array([[near, near, 1], [right, near, 1], [right, bottom, 1], [near, bottom, 1]]) @ line_to_crop.T
    in_cells = (corners + 0.5) / CELL_SIZE - 0.5
    cells = np.zeros((CELLS, CELLS), np.uint8)
    cv2.fillConvexPoly(cells, (in_cells * 2**FRACTION_BITS).round().astype(np.int32), 1, shift=FRACTION_BITS)
    return cells.view(bool)


def _damaged(image: RGBImage, rng: random.Random) -> RGBImage:
    """Blur or sharpen an image, and compress it with subsampled chroma."""
    treatment = rng.random()
    if treatment < 0.2:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 0.9))
    elif treatment < 0.3:
        image = sharpened(image, rng.uniform(0.3, 1.2))
    if rng.random() < 0.85:
        quality = rng.choice([rng.randint(30, 70), rng.randint(70, 95), rng.randint(70, 95)])
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
    if treatment > 0.88:  # as a deblocking filter, or scaling, does
        image = cv2.GaussianBlur(image, (3, 3), rng.uniform(0.4, 0.7))
    return image
