"""Draws synthetic portraits for the inset network, since the real photographs show only a few people."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from lemonkit._io.images import RGBImage

SIDE = 128
LIGHTEST_SKIN = np.array([240, 205, 190])
DARKEST_SKIN = np.array([70, 45, 35])
HAIR_COLOURS = [(20, 18, 18), (55, 40, 30), (110, 85, 60), (190, 160, 110), (170, 170, 170), (80, 130, 170)]
MASK_COLOURS = [(150, 195, 220), (120, 180, 170), (230, 230, 235)]


def portrait(rng: Generator) -> RGBImage:
    """Draw a head and shoulders against a wall, in any skin tone, and at times in a surgical mask or glasses."""
    wall = rng.uniform(40, 235) * rng.uniform(0.85, 1.1, 3)
    image = np.full((SIDE, SIDE, 3), wall, np.float32)
    centre = SIDE * rng.uniform(0.4, 0.6, 2)
    unit = SIDE * rng.uniform(0.17, 0.36)  # half of the face's width

    def draw(
        x: float, y: float, half_width: float, half_height: float, colour: ArrayLike, is_ring: bool = False
    ) -> None:
        box = (centre + unit * np.array([x, y])).tolist(), (2 * unit * half_width, 2 * unit * half_height), 0
        cv2.ellipse(image, box, np.asarray(colour, float).tolist(), 1 if is_ring else cv2.FILLED)

    tone = rng.random() ** 1.5
    skin = (tone * DARKEST_SKIN + (1 - tone) * LIGHTEST_SKIN) * rng.uniform(0.92, 1.05, 3)
    hair = rng.choice(HAIR_COLOURS) * rng.uniform(0.7, 1.2)
    draw(0, 2.7, 2.4, 1.3, rng.uniform(10, 230) * rng.uniform(0.6, 1.1, 3))
    draw(0, rng.uniform(-0.45, 0), rng.uniform(1, 1.25), rng.uniform(1.1, 1.5), hair)
    draw(0, 1.3, 0.55, 0.6, 0.8 * skin)
    draw(0, 0.15, 0.95, 1.25, skin)
    draw(rng.uniform(-0.3, 0.3), -1.05, 0.85, rng.uniform(0.1, 0.5), hair)
    turn = rng.uniform(-0.25, 0.25)
    has_glasses = rng.random() < 0.25
    for x in turn - 0.4, turn + 0.4:
        draw(x, -0.08, 0.28, 0.17, 0.8 * skin)
        draw(x, -0.3, 0.26, 0.05, 0.4 * skin)
        draw(x, -0.05, rng.uniform(0.09, 0.17), 0.07, 0.25 * skin)
        if has_glasses:
            draw(x, -0.05, 0.34, 0.25, (30, 30, 30), is_ring=True)
    draw(1.3 * turn, 0.42, 0.2, 0.07, 0.68 * skin)
    draw(turn, 0.78, rng.uniform(0.25, 0.42), rng.uniform(0.05, 0.14), skin * (0.75, 0.5, 0.55))
    if rng.random() < 0.2:
        draw(turn / 2, 0.75, 0.88, 0.62, rng.choice(MASK_COLOURS))

    for cells, depth in (3, 0.15), (12, 0.05), (48, 0.03):  # light, shade and grain
        gains = cv2.resize(rng.normal(1, depth, (cells, cells)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        image *= gains[..., None]
    rotation = cv2.getRotationMatrix2D(centre.tolist(), rng.normal(0, 9), 1)
    turned = cv2.warpAffine(image, rotation, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    return cv2.GaussianBlur(turned, (0, 0), rng.uniform(0.6, 1.8)).clip(0, 255).astype(np.uint8)
