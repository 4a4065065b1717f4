"""The lettering classifier's backgrounds: real endoscopy with no text, and the patches that look most like text."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from rapidocr import RapidOCR

import lemon_core as lc
from lemonkit._io.images import RGBImage, read_image, resize
from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox
from lemonkit.builtin.filters.deidentify.text import FAINT_THRESHOLD, KERNEL_THRESHOLD, SNAP_DEGREES
from lemonkit.builtin.filters.deidentify.text_detector import TextMap, TextRegion, detect_text, unclip

# How many stills to take from each source. None of them is among the videos of benchmarks/masking.py.
STILL_COUNTS = {
    "m2cai16-tools/*/*.jpg": 420,
    "endoscapes/images/*.jpg": 300,
    "Kvasir-SEG/images/*.jpg": 200,
    "scopes/gastroscopy/*.jpg": 80,
}
SOURCES_WITH_TEXT_AT_THE_SIDES = ("Kvasir-SEG", "gastroscopy")
FRAMES_PER_ROBOTIC_CLIP = 12
FRAME_HEIGHT = 480  # as curation samples frames


@dataclass(frozen=True)
class BackgroundPatch:
    """A rotated box in a background image."""

    image: RGBImage
    box: RotatedBox


def load_backgrounds(data: Path, rng: random.Random) -> list[RGBImage]:
    """Return images of tissue: a fifth of the stills enlarged, and the rest in mosaics of four, which stay sharp."""
    images = []
    for stills in _stills_by_source(data, rng):
        height, width = stills[0].shape[:2]
        for start in range(0, len(stills) - 4, 5):
            single, *tiles = (resize(still, width, height) for still in stills[start : start + 5])
            images.append(resize(single, round(FRAME_HEIGHT * width / height), FRAME_HEIGHT))
            images.append(np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]))
    return images


def _stills_by_source(data: Path, rng: random.Random) -> Iterator[list[RGBImage]]:
    for pattern, count in STILL_COUNTS.items():
        paths = rng.sample(sorted(data.glob(pattern)), count)
        stills = [read_image(path) for path in paths]
        if any(source in pattern for source in SOURCES_WITH_TEXT_AT_THE_SIDES):
            stills = [_crop_sides(still) for still in stills]
        yield stills

    times = np.linspace(0, 24, FRAMES_PER_ROBOTIC_CLIP)
    robotic_frames = []
    for clip in sorted(data.glob("scopes/robotic/*")):
        robotic_frames += [frame.pixels for frame in lc.frames_at(clip, times)]
    yield robotic_frames


def _crop_sides(still: RGBImage) -> RGBImage:
    """Cut off the margins where a video processor writes its dates and settings."""
    height, width = still.shape[:2]
    return still[height // 12 : -height // 12, width // 3 : -width // 12]


def false_positive_patches(image: RGBImage) -> list[BackgroundPatch]:
    """Return what the text detector proposes in an image. Real text in the image is erased, in place."""
    [text_map] = detect_text([image], "cpu")
    _erase_brand_names(image, text_map)
    regions = [*text_map.regions(KERNEL_THRESHOLD), *text_map.regions(FAINT_THRESHOLD)]
    return [BackgroundPatch(image, _line_around(region)) for region in regions]


def _erase_brand_names(image: RGBImage, text_map: TextMap) -> None:
    """Blur out the detections that OCR can read, which are brand names on instruments."""
    for region in text_map.regions(KERNEL_THRESHOLD):
        line = _line_around(region)
        may_be_text = region.probability > 0.3 and line.length > 1.5 * line.height
        if may_be_text and _is_readable(line.crop(image)):
            blurred = cv2.medianBlur(image, 2 * round(min(line.height, 100)) + 1)
            for left, top, right, bottom in line.padded(2 * line.height, 0).covering_boxes():
                image[top:bottom, left:right] = blurred[top:bottom, left:right]


def _line_around(region: TextRegion) -> RotatedBox:
    return unclip(RotatedBox.around(region.contour, SNAP_DEGREES))


def _is_readable(line: RGBImage) -> bool:
    """Tell whether OCR reads two characters or more, either way up."""
    upside_down = np.rot90(line, 2).copy()
    for view in (line, upside_down):
        result = _text_recogniser()(view)
        if result.txts and len(result.txts[0]) >= 2 and result.scores[0] > 0.7:
            return True
    return False


@cache
def _text_recogniser() -> RapidOCR:
    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.use_det": False,
            "Global.use_cls": False,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        }
    )


def textured_patches(image: RGBImage, count: int, rng: random.Random) -> list[BackgroundPatch]:
    """Return patches of any size and angle, most of them on glints, vessels and edges."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    detail = cv2.absdiff(grey, cv2.medianBlur(grey, 9))
    half_size_detail = detail[::2, ::2].astype(np.float64)
    weights = (half_size_detail**2 + 2).ravel()
    numpy_rng = np.random.default_rng(rng.getrandbits(32))
    pixels = numpy_rng.choice(weights.size, count, p=weights / weights.sum())
    rows, columns = np.unravel_index(pixels, half_size_detail.shape)

    patches = []
    for row, column in zip(rows, columns, strict=True):
        height = 12 * 12 ** (rng.random() ** 1.6)  # from 12 to 144 pixels, and most often small
        angle = rng.choice([0, 0, 90, rng.uniform(-90, 90)])
        box = RotatedBox((2.0 * column, 2.0 * row), 3 * height, height, angle)
        patches.append(BackgroundPatch(image, box))
    return patches
