"""The lettering network's backgrounds: crops of real endoscopy that has no burned-in text."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import lemon_core as lc
from demo_tissue import demo_tissue_views
from lemonkit._io.images import RGBImage, read_image

CROP_SIZE = 160
# Each source's share of the crops. None of them is among the videos of benchmarks/masking.py.
SOURCE_WEIGHTS = {
    "m2cai16-tools/*/*.jpg": 34,
    "endoscapes/images/*.jpg": 22,
    "Kvasir-SEG/images/*.jpg": 11,
    "scopes/gastroscopy/*.jpg": 9,
    "frames/inside/web/*": 17,
    "scopes/robotic/*": 5,
    "scopes/laryngoscopy/*": 2,
}
DEMO_WEIGHT = 4
SOURCE_WITH_TEXT_AT_THE_SIDES = "Kvasir-SEG"
VIDEO_SUFFIXES = (".avi", ".mp4")
FRAMES_PER_CLIP = 16
# Enlarged twice, the stills have the scale of 480p video. At less, they have its sharpness.
ZOOM_RANGES = [(0.6, 1.0), (1.0, 1.4), (1.0, 1.4), (1.4, 2.2), (1.4, 2.2)]


@dataclass(frozen=True)
class Place:
    """A point (x, y) of one of the backgrounds, and how much it is enlarged."""

    image_number: int
    x: float
    y: float
    zoom: float


@dataclass(frozen=True)
class Crop:
    """A square cut out around a place, and the affine map from its pixels to those of the background."""

    pixels: RGBImage
    place: Place
    to_background: np.ndarray

    def place_of(self, column: float, row: float) -> Place:
        """Return the place that one of its pixels shows."""
        x, y = self.to_background @ (column, row, 1)
        return Place(self.place.image_number, float(x), float(y), self.place.zoom)


class Backgrounds:
    """The images of all sources, in memory."""

    def __init__(self, data: Path) -> None:
        self.images: list[RGBImage] = []
        weights: list[float] = []
        for pattern, weight in SOURCE_WEIGHTS.items():
            images = [image for path in sorted(data.glob(pattern)) for image in _read_frames(path)]
            if not images:
                raise SystemExit(f"{data} has no {pattern}")
            self.images += images
            weights += [weight / len(images)] * len(images)
        synthetic = demo_tissue_views()
        self.images += synthetic
        weights += [DEMO_WEIGHT / len(synthetic)] * len(synthetic)
        self.probabilities = np.array(weights) / sum(weights)
        self._cumulative_weights = np.cumsum(weights).tolist()

    def add(self, images: list[RGBImage], share: float) -> None:
        """Add images that get this share of `probabilities`. No crop is taken of them."""
        self.images += images
        self.probabilities = np.append((1 - share) * self.probabilities, np.full(len(images), share / len(images)))

    def random_place(self, rng: random.Random) -> Place:
        """Pick a place, most often within the field of view."""
        [number] = rng.choices(range(len(self.images)), cum_weights=self._cumulative_weights)
        height, width = self.images[number].shape[:2]
        x = width * rng.betavariate(2.5, 2.5)
        y = height * rng.uniform(0.1, 0.9)
        return Place(number, x, y, rng.uniform(*rng.choice(ZOOM_RANGES)))

    def crop(self, place: Place, rng: random.Random) -> Crop:
        """Cut out a square that holds a place, at any angle and in other light."""
        angle = rng.choice([rng.uniform(0, 2 * math.pi), rng.randrange(4) * math.pi / 2])
        cosine, sine = math.cos(angle), math.sin(angle)
        mirror = rng.choice([-1, 1])
        axes = np.array([[mirror * cosine, -sine], [mirror * sine, cosine]]) / (place.zoom * rng.uniform(0.9, 1.1))
        place_in_crop = [CROP_SIZE * rng.uniform(0.25, 0.75) for _ in range(2)]
        to_background = np.column_stack([axes, (place.x, place.y) - axes @ place_in_crop])
        # Mirroring at the edges would make symmetrical shapes that look like letters.
        border = rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(self.images[place.image_number], to_background, (CROP_SIZE,) * 2, None, flags, border)
        if rng.random() < 0.5:
            pixels = sharpened(pixels, rng.uniform(0.4, 2))
        return Crop(_relit(pixels, rng), place, to_background)


def _read_frames(path: Path) -> list[RGBImage]:
    if path.suffix in VIDEO_SUFFIXES:
        times = np.linspace(0, lc.probe(path).duration, FRAMES_PER_CLIP, endpoint=False)
        return [frame.pixels for frame in lc.frames_at(path, times)]
    image = read_image(path)
    if SOURCE_WITH_TEXT_AT_THE_SIDES in path.parts:
        height, width = image.shape[:2]
        return [image[height // 12 : -height // 12, 2 * width // 5 : -width // 12].copy()]
    return [image]


def sharpened(image: RGBImage, amount: float) -> RGBImage:
    """Apply an unsharp mask, as video processors do."""
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (3, 3), 0), -amount, 0)


def _relit(image: RGBImage, rng: random.Random) -> RGBImage:
    """Vary the exposure, white balance and saturation. A few images get the hues of dyes and narrow-band light."""
    saturation = min(1.7 * rng.random() ** 0.4, rng.uniform(1, 1.25))
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < 0.06:
        mixing = mixing[rng.sample(range(3), 3)]
    exposure = rng.uniform(0.7, 1.35)
    gains = np.array([[exposure * rng.uniform(0.9, 1.1)] for _ in range(3)])
    return cv2.transform(image, np.column_stack([gains * mixing, np.full(3, rng.uniform(-10, 15))]))
