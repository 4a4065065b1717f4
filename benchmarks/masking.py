"""How much planted text gets past the `text` filter, and how much clean tissue it paints out.

python benchmarks/masking.py [--seed N]
python benchmarks/masking.py --dataset DATASET

Tune on seed 0, and report seed 1. Each planted frame stands alone, with no help from neighbours or `overlay`.
"""

import argparse
import random
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

import lemon_core as lc
from common import print_header, print_row, real_data
from lemonkit.curation.footage import shrunk_size
from lemonkit.dataset import Dataset, open_dataset
from lemonkit.images import Picture, as_boxes, black_out, decode_image, encode_jpeg
from lemonkit.plugins.filters import Filter, Mask

LINES, BACKGROUNDS = 100, 40  # of each kind, and of each video
FONTS = "DejaVuSans DejaVuSansMono DejaVuSerif-Bold LiberationSans-Bold LiberationSerif-Regular LiberationMono-Regular"
BRIGHT, DARK = ("white", "white", "yellow", "lime", "cyan", "silver"), ("black", "black", "navy", "#303030")
WITH_OVERLAYS = ("colonoscopy_watermark", "polyp_mpeg1", "robotic_ui")


@dataclass(frozen=True)
class Kind:
    sizes: tuple[int, int] = (10, 48)
    colours: tuple[str, ...] = BRIGHT
    opacity: float = 1
    angles: tuple[int, ...] = (0,)


KINDS = {
    "Bright, 10 to 48 px": Kind(),
    "7 to 9 px": Kind(sizes=(7, 9)),
    "48 to 120 px": Kind(sizes=(48, 120)),
    "Dark": Kind(colours=DARK),
    "See-through": Kind(opacity=0.35),
    "Upright": Kind(angles=(90, 270)),
    "Tilted, 10 to 72 px": Kind(sizes=(10, 72), angles=(*range(-60, -7), *range(8, 61))),
}


@dataclass(frozen=True)
class Planted:
    """`levelling` maps the picture onto a level strip of the size `strip`, which holds the text."""

    picture: Picture
    text: str
    levelling: np.ndarray
    strip: tuple[int, int]

    def is_readable_in(self, picture: Picture) -> bool:
        """Whether OCR gets four characters in a row, when it is shown exactly where to look."""
        line = cv2.warpAffine(picture, self.levelling, self.strip, flags=cv2.INTER_CUBIC)
        seen, text = (re.sub(r"\W", "", own.lower()) for own in ("".join(_reader()(line).txts or []), self.text))
        return any(text[start : start + 4] in seen for start in range(len(text) - 3))


@cache
def _reader() -> RapidOCR:
    params = {"Global.log_level": "error", "Global.use_det": False, "Global.use_cls": False}
    return RapidOCR(params=params | {"EngineConfig.onnxruntime.intra_op_num_threads": 1})


def footage(chance: random.Random) -> Iterator[tuple[list[Picture], Mask]]:
    """Frames of each video that has no text of its own, at the size at which curation samples them."""
    for path in sorted(real_data().glob("videos/endoscopic/*")):
        if path.stem not in WITH_OVERLAYS:
            info = lc.probe(path)
            times = [chance.uniform(0, info.duration - 0.1) for _ in range(BACKGROUNDS)]
            pictures = [frame.pixels for frame in lc.frames_at(path, times, shrunk_size(info, 480))]
            yield pictures, Filter.create("picture").narrow(pictures, np.ones(pictures[0].shape[:2], bool))


def made_up(chance: random.Random) -> str:
    name = "".join(chance.choice("bdfghjklmnprstvwz") + chance.choice("aeiou") for _ in range(chance.randint(2, 4)))
    number = "".join(chance.choices(string.digits, k=7))
    date = f"{chance.randint(1, 28):02}/{chance.randint(1, 12):02}/{chance.randint(1930, 2010)}"
    return chance.choice([name.title(), f"{name.upper()}, Ann", f"MRN {number}", date, f"{name.title()} {date}"])


def plant(picture: Picture, mask: Mask, kind: Kind, chance: random.Random) -> Planted:
    height, width = mask.shape
    while True:
        text, size = made_up(chance), round(np.exp(chance.uniform(*np.log(kind.sizes))))
        font = ImageFont.truetype(chance.choice(FONTS.split()), size)
        strip = round(font.getlength(text)) + size // 2, size * 3 // 2
        ImageDraw.Draw(ink := Image.new("L", strip)).text((size // 4, size // 8), text, 255, font)
        centre = chance.randrange(width), chance.randrange(height)
        levelling = cv2.getRotationMatrix2D(centre, chance.choice(kind.angles), 1)
        levelling[:, 2] += np.array(strip) // 2 - centre
        cover = cv2.warpAffine(np.array(ink), levelling, (width, height), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
        if cover[mask].sum() > 0.98 * np.sum(ink):
            break
    colour, share = np.array(Image.new("RGB", (1, 1), chance.choice(kind.colours))), cover[..., None] / 255
    drawn = np.uint8(picture + kind.opacity * share * (colour - picture.astype(float)))
    return Planted(decode_image(encode_jpeg(drawn, 80), text), text, levelling, strip)


def leaks(seed: int) -> None:
    chance, part = random.Random(seed), Filter.create("text")
    videos = list(footage(chance))
    print_header("Text", "Readable when planted", "Readable after masking")
    for name, kind in KINDS.items():
        readable = leaked = 0
        for pictures, mask in chance.choices(videos, k=LINES):
            line = plant(chance.choice(pictures), mask, kind, chance)
            if line.is_readable_in(line.picture):
                readable += 1
                leaked += line.is_readable_in(black_out(line.picture, part.find([line.picture], mask)[0]))
        print_row([name, readable, leaked])


def cost(dataset: Dataset) -> None:
    """In a curated data set, with every filter and with the boxes that linger."""
    print_header("Video", "Painted out, on average", "Most in a frame")
    names = {source["video"]: Path(source["path"]).name for source in dataset.sources.to_pylist()}
    for number, video in enumerate(dataset.videos["video"].to_pylist()):
        frames = dataset.frames.take(np.intersect1d(dataset.rows_of(number), dataset.rows("kept")).astype(int))
        if len(frames):
            mask = dataset.mask(number)
            shares = [1 - black_out(mask, as_boxes(own)).sum() / mask.sum() for own in frames["boxes"].to_pylist()]
            print_row([names[video], f"{np.mean(shares):.2%}", f"{max(shares):.1%}"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dataset", help="the curated test videos")
    arguments = parser.parse_args()
    if arguments.dataset:
        cost(open_dataset(arguments.dataset))
    else:
        leaks(arguments.seed)
