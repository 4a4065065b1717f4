"""Draws wet tissue, as a moving scope with its own lamp would see it."""

from dataclasses import dataclass

import cv2
import numpy as np

from lemonkit.demo.canvas import FloatImage, X, Y
from lemonkit.demo.instruments import draw_instrument, draw_shaft

SIDE = 768  # of the tissue's map


@dataclass(frozen=True)
class Organ:
    """The look of a kind of tissue. One with a `lumen` is a tube, and shows no instrument."""

    colour: tuple[int, int, int]
    patches: tuple[int, int, int]
    lobes: int  # across the map
    vessels: int
    lumen: bool = False


ORGANS = {
    "liver": Organ((135, 52, 55), (200, 125, 105), lobes=4, vessels=25),
    "fat": Organ((225, 160, 75), (190, 80, 60), lobes=9, vessels=70),
    "bowel": Organ((235, 140, 110), (225, 115, 95), lobes=3, vessels=90, lumen=True),
    "gallbladder": Organ((175, 165, 150), (215, 170, 130), lobes=3, vessels=60),
    "peritoneum": Organ((225, 175, 170), (235, 205, 150), lobes=2, vessels=120),
    "omentum": Organ((235, 195, 95), (225, 150, 90), lobes=14, vessels=30),
}


def noise(rng: np.random.Generator, cells: int, octaves: int = 1) -> FloatImage:
    """Return smooth noise over the map, with a standard deviation of about one."""
    field = np.zeros((SIDE, SIDE), np.float32)
    for octave in range(octaves):
        coarse = rng.standard_normal((cells << octave,) * 2, np.float32)
        field += cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) * 0.5**octave
    return field


class Tissue:
    """One patient's organ, and the way the scope wanders over it."""

    def __init__(self, organ: Organ, seed: int) -> None:
        self._organ = organ
        rng = np.random.default_rng(seed)
        self._phases = rng.uniform(0, 2 * np.pi, 8)
        lobes = np.sqrt(np.abs(noise(rng, organ.lobes + 2, 2)) + (0.6 if organ.lumen else 0.03))
        patches = np.clip(noise(rng, 5, 5) * 1.5 - 0.3, 0, 1)[..., None]
        colour = (1 - patches) * organ.colour + patches * organ.patches
        colour *= rng.uniform(0.92, 1.08, 3) * (1 + 0.035 * noise(rng, 24, 4))[..., None]
        colour *= np.clip(lobes * 1.7, 0.3, 1)[..., None] ** np.array([0.5, 1.1, 1.1])  # creases are dark and red
        blood = _vessels(rng, organ.vessels)[..., None]
        colour += blood * (np.array([140, 25, 30]) - colour)
        relief = 130 / organ.lobes * lobes + 0.32 * noise(rng, 100 if organ.lumen else 60, 2)
        self._map = np.dstack([colour, relief]).astype(np.float32)

    def view(self, time: float, instrument: str | None = None) -> FloatImage:
        """Return what the scope sees at a time, in RGB, not yet clipped to 255. By default the instrument is plain."""
        sway = np.sin(time * np.array([0.31, 0.23, 0.17, 0.13, 0.5, 0.9, 0.37, 0.7]) + self._phases).tolist()
        scale = 330 + 70 * sway[2]
        turn = 1.2 * sway[3]
        x, y = X, Y
        depth = 1 + 0.9 * (X**2 + Y**2)
        folds = np.zeros_like(X)
        if self._organ.lumen:
            right, below = X - 0.15 - 0.1 * sway[4], Y + 0.1 - 0.1 * sway[6]
            radius = np.hypot(right, below) * (1 + 0.12 * np.sin(3 * np.arctan2(below, right) + sway[0])) + 0.02
            fold = np.tanh((0.3 + 0.05 * sway[5] + 0.3 * right - radius) * 60)
            x, y = X * (1.2 + 0.1 * fold), Y * (1.2 + 0.1 * fold)
            folds = -3 * fold
            depth = 1.15 + 0.15 * fold + 0.01 / (radius + 0.02) ** 2
        across = SIDE / 2 + 150 * sway[0] + scale * (x * float(np.cos(turn)) - y * float(np.sin(turn)))
        down = SIDE / 2 + 150 * sway[1] + scale * (x * float(np.sin(turn)) + y * float(np.cos(turn)))
        seen = cv2.remap(self._map, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)

        slope_y, slope_x = np.gradient(cv2.GaussianBlur(seen[..., 3] + folds, (0, 0), 1.0))
        facing = 1 / np.sqrt(1 + (slope_x + 0.5 * X) ** 2 + (slope_y + 0.5 * Y) ** 2)
        glints = 260 * np.clip((facing - 0.9993) * 2500, 0, 1) + 22 * facing**40
        image = (seen[..., :3] * (0.35 + 0.8 * facing[..., None]) + glints[..., None]) / depth[..., None]
        if not self._organ.lumen:
            tip = 0.2 * sway[4], 0.15 * sway[5]
            angle = -0.5 + 0.4 * sway[6] + self._phases[7] // 3 * 3.6
            if instrument is None:
                draw_shaft(image, tip, angle)
            else:
                draw_instrument(image, instrument, tip, angle, opening=abs(sway[7]))
        return np.asarray(cv2.GaussianBlur(image, (0, 0), 0.8), np.float32)


def _vessels(rng: np.random.Generator, count: int) -> FloatImage:
    """Return a map, from 0 to 1, of vessels that branch as they narrow."""
    canvas = np.zeros((SIDE, SIDE), np.uint8)
    growing = [(rng.uniform(0, SIDE, 2), rng.uniform(0, 2 * np.pi), rng.uniform(1, 3)) for _ in range(count)]
    while growing:
        start, heading, width = growing.pop()
        headings = heading + np.cumsum(rng.normal(0, 0.35, 10))
        path = start + np.cumsum(np.c_[np.cos(headings), np.sin(headings)] * (1.5 + width), axis=0)
        cv2.polylines(canvas, [path.astype(np.int32)], False, (60 + 35 * width,), max(1, round(width)), cv2.LINE_AA)
        if width > 0.9:
            growing += [(path[-1], headings[-1] + turn, width * 0.7) for turn in (-0.5, 0.5)]
    return np.asarray(cv2.GaussianBlur(canvas, (0, 0), 1.1) / 255, np.float32)
