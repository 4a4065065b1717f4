"""The inset network's examples: real endoscopy, with photographs of other things pasted over it in many shapes."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import lemon_core as lc
from demo_tissue import demo_tissue_views
from inset_portraits import portrait
from lemonkit._io.images import RGBImage, read_image
from lettering_backgrounds import Backgrounds
from out_of_body_examples import SLIDES_WITH_SURGERY
from out_of_body_synthetic import drape_view, skin_view, trocar_view

# The two videos with a face, `person.mkv` and `talking_head.mp4`, are kept for benchmarks/insets.py.
PHOTOGRAPH_WEIGHTS = {
    "frames/outside/web/*.jpg": 12,
    "frames/outside/flowers/*.jpg": 1,
    "frames/outside/grocery/*.jpg": 2,
    "videos/other/street.mp4": 2,
    "videos/other/bottles.mp4": 0.5,
}
# Its pale tissue is unlike all the lettering network's backgrounds.
ROBOTIC_VIDEO = "videos/endoscopic/robotic_ui.mp4"
ROBOTIC_VIEW = np.s_[50:400, 160:690]  # without the robot's status bars
ROBOTIC_SHARE = 0.06
DEMO_BOWEL_SHARE = 0.08  # its lumen is a soft disc, much like an inset
SLIDE_WEIGHT = 0.08  # of a mostly white image, against one of people or a room
FRAMES_PER_VIDEO = 20
OUTSIDE_VIEW_COUNT = 150
PORTRAIT_SHARE = 0.35
HARD_WEIGHT = 25  # of a tissue image that the network takes for an inset, such as one with a specimen bag
INSET_SIDES = (22, 170)  # pixels, of an input whose short side is about 200

Size = tuple[int, int]
Alpha = NDArray[np.float32]


class Example(NamedTuple):
    """An image, the pixels that insets cover, and the number of the tissue image under them, if there is one."""

    pixels: RGBImage
    covered: Alpha
    tissue: int | None = None


class InsetExamples:
    """Makes new examples without end."""

    def __init__(self, data: Path, rng: Generator) -> None:
        self._rng = rng
        self._tissue = Backgrounds(data)
        robotic = lc.frames_at(data / ROBOTIC_VIDEO, range(0, 60, 2), (854, 480))
        self._tissue.add([frame.pixels[ROBOTIC_VIEW] for frame in robotic], ROBOTIC_SHARE)
        self._tissue.add(demo_tissue_views(["bowel"]), DEMO_BOWEL_SHARE)
        self._false_alarms = np.zeros(len(self._tissue.images))
        self._photographs: list[RGBImage] = []
        weights = []
        for pattern, weight in PHOTOGRAPH_WEIGHTS.items():
            images = [image for path in sorted(data.glob(pattern)) for image in _read_photographs(path)]
            shares = np.array([SLIDE_WEIGHT if np.mean(image > 235) > 0.4 else 1 for image in images])
            self._photographs += images
            weights += list(weight * shares / shares.sum())
        self._probabilities = np.array(weights) / sum(weights)
        self._outside_views = []
        for _ in range(OUTSIDE_VIEW_COUNT):
            tissue = self._tissue.images[self._pick_tissue()]
            self._outside_views += [drape_view(rng), skin_view(rng), trocar_view(tissue, rng)]

    def make(self, size: Size) -> Example:
        """Return tissue with up to two insets. A view that is all outside has none: the gate must see it whole."""
        rng = self._rng
        covered = np.zeros(size[::-1], np.float32)
        kind = rng.random()
        if kind < 0.04:
            return Example(_recoloured(_random_crop(self._pick_photograph(), size, 0.4, rng), 1, rng), covered)
        if kind < 0.07:
            view = self._outside_views[rng.integers(len(self._outside_views))]
            return Example(_random_crop(view, size, 0.8, rng), covered)

        tissue = self._pick_tissue()
        turned = np.rot90(self._tissue.images[tissue], rng.choice([0, 0, 0, 1, 2, 2, 3]))
        image = _recoloured(_random_crop(turned, size, 0.4, rng), 0.9, rng)
        _black_out_border(image, rng)
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2])):
            self._paste_inset(image, covered)
        if rng.random() < 0.2:  # a box that another filter has painted
            corner = rng.integers(size)
            extent = rng.integers(5, (120, 40))
            for layer in image, covered:
                cv2.rectangle(layer, corner.tolist(), (corner + extent).tolist(), (0, 0, 0), cv2.FILLED)
        return Example(image, covered, tissue)

    def note_false_alarm(self, example: Example, probability: float) -> None:
        """Remember the highest probability that the network gave an example's tissue, to show hard ones more often."""
        if example.tissue is not None:
            self._false_alarms[example.tissue] = (self._false_alarms[example.tissue] + probability**2) / 2

    def _pick_tissue(self) -> int:
        weights = self._tissue.probabilities * (1 + HARD_WEIGHT * self._false_alarms)
        return int(self._rng.choice(len(weights), p=weights / weights.sum()))

    def _pick_photograph(self) -> RGBImage:
        return self._photographs[self._rng.choice(len(self._photographs), p=self._probabilities)]

    def _paste_inset(self, image: RGBImage, covered: Alpha) -> None:
        rng = self._rng
        side = np.exp(rng.uniform(*np.log(INSET_SIDES)))
        stretch = rng.choice([1, rng.uniform(0.8, 1.4)])
        width = min(round(side * stretch), image.shape[1] - 1)
        height = min(round(side / stretch), image.shape[0] - 1)
        if rng.random() < PORTRAIT_SHARE:
            inset = cv2.resize(portrait(rng), (width, height), interpolation=cv2.INTER_AREA)
        else:
            inset = _with_new_tones(_random_crop(self._pick_photograph(), (width, height), 0.18, rng), rng)
        inset = _recoloured(inset, 1, rng)
        alpha = _random_outline((width, height), rng)
        left, top = (_random_offset(room, rng) for room in (image.shape[1] - width, image.shape[0] - height))
        window = np.s_[top : top + height, left : left + width]
        opacity = alpha * np.float32(rng.choice([1, 1, 1, rng.uniform(0.65, 1)]))
        image[window] = cv2.blendLinear(inset, image[window], opacity, 1 - opacity)
        covered[window] = np.maximum(covered[window], alpha > 0.25)


def _read_photographs(path: Path) -> list[RGBImage]:
    if path.suffix == ".jpg":
        return [] if path.stem.endswith(SLIDES_WITH_SURGERY) else [read_image(path)]
    times = np.linspace(0, lc.probe(path).duration, FRAMES_PER_VIDEO, endpoint=False)
    return [frame.pixels for frame in lc.frames_at(path, times)]


def _random_offset(room: int, rng: Generator) -> int:
    """Place an inset along one axis: at an edge, near one, or anywhere."""
    margin = min(room, rng.integers(16))
    return int(rng.choice([0, room, margin, room - margin, *rng.integers(room + 1, size=4)]))


def _random_crop(image: RGBImage, size: Size, min_scale: float, rng: Generator) -> RGBImage:
    """Resize a part of an image. A small part is most often from the upper middle, where faces are."""
    height, width = image.shape[:2]
    scale = np.exp(rng.uniform(np.log(min_scale), 0))
    crop_width = max(2, int(width * scale * rng.uniform(0.6, 1)))
    crop_height = max(2, int(height * scale * rng.uniform(0.85, 1)))
    left = int((width - crop_width) * rng.beta(3, 3))
    top = int((height - crop_height) * rng.beta(1.5, 2.5))
    crop = image[top : top + crop_height, left : left + crop_width]
    halved = crop[::2, ::2] if crop_width > 4 * size[0] else crop
    resized = cv2.resize(halved, size, interpolation=rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR]))
    return cv2.flip(resized, 1) if rng.random() < 0.5 else resized


def _recoloured(image: RGBImage, strength: float, rng: Generator) -> RGBImage:
    """Vary the exposure, the white balance and the saturation, down to grey."""
    saturation = 0 if rng.random() < 0.06 else 1 + strength * rng.uniform(-0.5, 0.5)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    gains = np.exp(strength * (rng.uniform(-0.8, 0.35) + rng.uniform(-0.15, 0.15, (3, 1))))
    if rng.random() < 0.25:  # warm light brings skin and tissue close together
        gains *= np.array([[1.15], [0.9], [0.8]]) ** strength
    return cv2.transform(image, np.column_stack([gains * mixing, np.full(3, rng.uniform(-10, 20))]))


def _with_new_tones(image: RGBImage, rng: Generator) -> RGBImage:
    """Give each channel a random tone curve, so that the few photographs cannot be learnt by heart."""
    knots = np.linspace(0, 255, 5)
    faded = knots * rng.uniform(0.55, 1) + rng.normal(0, 18, 5) + rng.uniform(0, 45)
    curves = [np.interp(np.arange(256), knots, faded + rng.normal(0, 9, 5)) for _ in range(3)]
    return cv2.LUT(image, np.stack(curves, axis=1).clip(0, 255).astype(np.uint8)[None])


def _black_out_border(image: RGBImage, rng: Generator) -> None:
    """Sometimes black out what lies outside a scope's circle, in place."""
    if rng.random() < 0.3:
        height, width = image.shape[:2]
        radius = int(rng.uniform(min(height, width) / 2, np.hypot(height, width) / 2))
        cv2.circle(image, (width // 2, height // 2), radius + 150, (0, 0, 0), 300)


def _random_outline(size: Size, rng: Generator) -> Alpha:
    """Return the opacity of an inset that is round, square, in between or ragged, with a hard or a soft edge."""
    x = np.linspace(-1, 1, size[0], dtype=np.float32)[None]
    y = np.linspace(-1, 1, size[1], dtype=np.float32)[:, None]
    power = rng.choice([1.3, 2, 2, 2, 4, 30, 30])
    radius = (abs(x) ** power + abs(y) ** power) ** (1 / power)
    if rng.random() < 0.25:
        radius = radius * cv2.resize(rng.uniform(1, 1.5, (4, 4)), size, interpolation=cv2.INTER_CUBIC)
    softness = rng.choice([2 / min(size), rng.uniform(0.1, 0.45)])
    return ((1.02 - radius) / softness).clip(0, 1).astype(np.float32)
