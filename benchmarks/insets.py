"""Measures how many planted faces and room cameras get past the `inset` filter, and how much tissue it paints out.

    python benchmarks/insets.py [--tune]

Design with `--tune`, which has another person and other operations. Report without it.
Each planted frame stands alone, with no help from temporal dilation, the mask filters or the out-of-body classifier.
"""

import argparse
import random
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from common import print_header, print_row, real_data
from lemonkit._io.images import RGBImage, decode_image, encode_jpeg, paint_boxes_black, resize
from lemonkit.plugins.filters import Filter, Mask
from masking import CleanVideo, load_clean_videos, load_tuning_videos, painted_fraction

INSETS_PER_ROW = 60
MAX_LEFT = 0.1  # with more of it in view, an inset counts as left
SIDES = [(64, 100), (100, 200), (200, 320)]  # pixels, in a frame whose short side is 480
# Each video's face, as left, top, right and bottom.
FACES = {"person.mkv": (252, 50, 368, 170), "talking_head.mp4": (32, 10, 162, 130)}

Alpha = NDArray[np.float64]
# The opacity at x and y, which run from -1 to 1.
OUTLINES: dict[str, Callable[[Alpha, Alpha], Alpha]] = {
    "Rectangle": lambda x, y: np.ones_like(x * y),
    "Round": lambda x, y: 1.0 * (np.hypot(x, y) < 1),
    "Soft square": lambda x, y: ((1 - np.maximum(abs(x), abs(y))) / 0.2).clip(0, 1),
    "Soft round": lambda x, y: ((1 - np.hypot(x, y)) / 0.3).clip(0, 1),
    "Star": lambda x, y: 1.0 * (np.hypot(x, y) < 0.82 + 0.18 * np.cos(5 * np.arctan2(y, x))),
}


def load_subjects(is_tuning: bool) -> dict[str, list[RGBImage]]:
    """Return frames of a video that the network was not trained on: cropped to the face, and whole."""
    name = "person.mkv" if is_tuning else "talking_head.mp4"
    path = real_data() / "videos/other" / name
    frames = [frame.pixels for frame in lc.frames_at(path, np.linspace(0, 0.9 * lc.probe(path).duration, 12))]
    left, top, right, bottom = FACES[name]
    return {"Face": [frame[top:bottom, left:right] for frame in frames], "Room": frames}


def plant_inset(
    image: RGBImage, mask: Mask, inset: RGBImage, alpha: Alpha, rng: random.Random
) -> tuple[RGBImage, Mask]:
    """Lay an inset at a random place, mostly in the field of view. Return the frame, and where the inset shows."""
    side = len(alpha)
    while True:
        top = rng.randint(0, mask.shape[0] - side)
        left = rng.randint(0, mask.shape[1] - side)
        window = np.s_[top : top + side, left : left + side]
        if mask[window].mean() > 0.9:
            break
    planted = image.copy()
    planted[window] = alpha[..., None] * resize(inset, side, side) + (1 - alpha[..., None]) * image[window]
    shows = np.zeros_like(mask)
    shows[window] = alpha > 0.5
    return decode_image(encode_jpeg(planted, 80), "an inset"), shows & mask


def print_leaks(videos: list[CleanVideo], subjects: dict[str, list[RGBImage]], rng: random.Random) -> None:
    """Print how many insets of each kind and size are left."""
    inset_filter = Filter.create("inset")
    print_header(f"Left of {INSETS_PER_ROW}", *(f"{least} to {most} px" for least, most in SIDES))
    for subject, insets in subjects.items():
        for name, outline in OUTLINES.items():
            counts = []
            for sides in SIDES:
                left = 0
                for video in rng.choices(videos, k=INSETS_PER_ROW):
                    axis = np.linspace(-1, 1, round(rng.uniform(*sides) * min(video.mask.shape) / 480))
                    alpha = outline(axis[None], axis[:, None])
                    image, shows = plant_inset(rng.choice(video.images), video.mask, rng.choice(insets), alpha, rng)
                    [boxes] = inset_filter.find([image], video.mask)
                    left += paint_boxes_black(shows, boxes).sum() > MAX_LEFT * shows.sum()
                counts.append(left)
            print_row([f"{subject}, {name.lower()}", *counts])


def print_clean_frame_cost(videos: list[CleanVideo]) -> None:
    """Print how much of the field of view is painted out in the frames as they are."""
    print_header("Clean frames", "With a box", "Painted out, on average", "Most in a frame")
    fractions = []
    for video in videos:
        boxes_by_frame = Filter.create("inset").find(video.images, video.mask)
        fractions += [painted_fraction(video.mask, boxes) for boxes in boxes_by_frame]
    print_row([len(fractions), np.count_nonzero(fractions), f"{np.mean(fractions):.2%}", f"{max(fractions):.1%}"])


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--tune", action="store_true", help="use the person and the operations that are for tuning")
    is_tuning = parser.parse_args().tune
    rng = random.Random(0)
    videos = load_tuning_videos(rng) if is_tuning else load_clean_videos(rng)
    print_leaks(videos, load_subjects(is_tuning), rng)
    print_clean_frame_cost(videos)


if __name__ == "__main__":
    main()
