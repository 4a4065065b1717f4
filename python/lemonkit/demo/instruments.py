"""Draws surgical instruments. They share a dark shaft, and differ only in their tips, as real ones do."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lemonkit.demo.canvas import HEIGHT, WIDTH, FloatImage, X, Y

STEEL = (190, 180, 178)
CERAMIC = (235, 232, 220)
TIP_LENGTH = 0.16  # in image heights; a larger tip would leave no room for a better backbone
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Stroke:
    """A rounded bar of a tip. Its points are (along, across), in tip lengths from the point towards the shaft."""

    points: Sequence[tuple[float, float]]
    width: float
    colour: tuple[int, int, int] = STEEL


def _tip_strokes(instrument: str, opening: float) -> list[Stroke]:
    """Return the bars of an instrument's tip, whose jaws are open by a fraction."""
    gap = 0.08 + 0.22 * opening
    if instrument == "hook":
        return [Stroke([(0.5, 0), (0.1, 0), (0.05, 0.22)], 0.05), Stroke([(1, 0), (0.5, 0)], 0.19, CERAMIC)]
    strokes = []
    for side in -1, 1:
        if instrument == "grasper":  # its jaws are loops
            end = side * gap
            strokes.append(Stroke([(0.7, 0), (0.05, end - 0.05), (0.05, end + 0.05), (0.7, side * 0.08)], 0.045))
        elif instrument == "scissors":
            strokes.append(Stroke([(0.7, 0), (0.35, side * gap / 2)], 0.11))
            strokes.append(Stroke([(0.35, side * gap / 2), (0, side * gap + 0.06)], 0.05))
        else:
            strokes.append(Stroke([(0.7, side * 0.08), (0.5, side * 0.16), (0.1, side * 0.16)], 0.1))
    return [*strokes, Stroke([(1, 0), (0.7, 0)], 0.22)]


INSTRUMENTS = ("grasper", "hook", "scissors", "clipper")


def draw_instrument(image: FloatImage, instrument: str, tip: tuple[float, float], angle: float, opening: float) -> None:
    """Draw in place one of INSTRUMENTS, with its point at `tip`, and its shaft leaving in the direction `angle`."""
    along = np.array([np.cos(angle), np.sin(angle)])
    across = np.array([-along[1], along[0]])
    shaft_start = np.array(tip) + 0.9 * TIP_LENGTH * along
    draw_shaft(image, (shaft_start[0], shaft_start[1]), angle, point_radius=0.025, steel_length=0)

    for stroke in _tip_strokes(instrument, opening):
        positions = np.array(tip) + TIP_LENGTH * np.array(stroke.points) @ np.array([along, across])
        pixels = positions * HEIGHT + (WIDTH / 2, HEIGHT / 2)
        thickness = round(stroke.width * TIP_LENGTH * HEIGHT)
        canvas = np.zeros((HEIGHT, WIDTH), np.uint8)
        fixed_point = (pixels * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [fixed_point], False, (255,), thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        cover = canvas.astype(np.float32) / 255
        roundness = cv2.GaussianBlur(cover, (0, 0), thickness / 4)
        shade = 0.15 + 0.8 * roundness**3 + 0.25 * roundness**30
        image += cover[..., None] * (shade[..., None] * np.array(stroke.colour, np.float32) - image)


def draw_shaft(
    image: FloatImage, tip: tuple[float, float], angle: float, point_radius: float = 0.012, steel_length: float = 0.22
) -> None:
    """Draw in place a dark shaft with a steel point, wider where it is nearer the scope."""
    along = (X - tip[0]) * np.cos(angle) + (Y - tip[1]) * np.sin(angle)
    across = (Y - tip[1]) * np.cos(angle) - (X - tip[0]) * np.sin(angle)
    widening = 0.13 if steel_length else 0.05
    offset = across / (point_radius + widening * np.sqrt(np.clip(along, 0, None)) * np.clip(along * 6, 0, 1))
    cover = np.clip((1 - abs(offset)) * 8, 0, 1) * np.clip(along * 200, 0, 1)
    shadow = np.exp(-((offset - 1) ** 2)) * np.clip(along * 20, 0, 1)
    shade = np.sqrt(np.clip(1 - offset**2, 0, 1))
    metal = np.where(along < steel_length, 150 * shade + 120 * shade**40, 20 + 45 * shade + 60 * shade**30)
    image *= (1 - 0.3 * shadow)[..., None]
    image += cover[..., None] * (metal[..., None] * np.array([1.0, 0.9, 0.88]) - image)
