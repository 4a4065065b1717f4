"""Measures how much planted text gets past the `text` filter, and how much clean tissue it paints out.

    python benchmarks/masking.py [--tune] [--only latin|scripts|clean]
    python benchmarks/masking.py --dataset DATASET

Design with `--tune`, which has other operations and other fonts. Report without it.
Each planted frame stands alone, with no help from temporal dilation or the `overlay` filter.
"""

import argparse
import random
import re
import string
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont, features
from rapidocr import RapidOCR

import lemon_core as lc
from common import print_header, print_row, real_data
from lemonkit._io.images import (
    Boxes,
    RGBImage,
    as_boxes,
    decode_image,
    encode_jpeg,
    paint_boxes_black,
    read_image,
    resize,
)
from lemonkit.dataset import Dataset, open_dataset
from lemonkit.plugins.filters import Filter, Mask
from lemonkit.plugins.media import shrunk_size

LATIN_LINES_PER_ROW = 100
SCRIPT_LINES_PER_ROW = 40
FRAMES_PER_VIDEO = 40
MAX_INK_LEFT = 0.2  # with more, a line counts as left: that is one letter of five
MIN_READ_CHARACTERS = 4  # in a row, for a line to count as readable
SCRIPTS = tomllib.loads(Path(__file__).with_name("masking_names.toml").read_text("utf-8"))
LATIN_FONTS = [
    "DejaVuSans",
    "DejaVuSansMono",
    "DejaVuSerif-Bold",
    "LiberationSans-Bold",
    "LiberationSerif-Regular",
    "LiberationMono-Regular",
]
LATIN_TUNING_FONTS = ["NotoSans-Regular", "NotoSerif-Regular", "NotoSerif-Bold"]
BRIGHT_COLOURS = ("white", "white", "yellow", "lime", "cyan", "silver")
DARK_COLOURS = ("black", "black", "navy", "#303030")
VIDEOS_WITH_TEXT = ("colonoscopy_watermark", "polyp_mpeg1", "robotic_ui")

# Makes up a line of text, and names the fonts that can show it.
TextGenerator = Callable[[random.Random], tuple[str, list[str]]]


@dataclass(frozen=True)
class TextStyle:
    """How a line is drawn. Its size is log-uniform in `size_range`, and its colour and angle are among those listed."""

    size_range: tuple[int, int] = (10, 48)
    colours: tuple[str, ...] = BRIGHT_COLOURS
    opacity: float = 1
    angles: tuple[int, ...] = (0,)
    is_mirrored: bool = False


PLAIN_STYLE = TextStyle()
HARD_STYLES = {
    "7 to 9 px": TextStyle(size_range=(7, 9)),
    "48 to 120 px": TextStyle(size_range=(48, 120)),
    "Dark": TextStyle(colours=DARK_COLOURS),
    "See-through": TextStyle(opacity=0.35),
    "Upright": TextStyle(angles=(90, 270)),
    "Tilted, 10 to 72 px": TextStyle(size_range=(10, 72), angles=(*range(-60, -7), *range(8, 61))),
}
LATIN_STYLES = {"Bright, 10 to 48 px": PLAIN_STYLE} | HARD_STYLES
FLIPPED_STYLES = {"Upside down": TextStyle(angles=(180,)), "Mirrored": TextStyle(is_mirrored=True)}


@dataclass(frozen=True)
class CleanVideo:
    """Frames of a video that has no burned-in text, and its field of view."""

    images: list[RGBImage]
    mask: Mask


@dataclass(frozen=True)
class PlantedLine:
    """A frame with a line of text drawn on it.

    Attributes:
        mask: The frame's field of view.
        ink: How much of each pixel within that mask the line covers, from 0 to 255.
        frame_to_line: The affine map from the frame to a horizontal crop that holds the text.
        line_size: The width and height of that crop.
    """

    image: RGBImage
    mask: Mask
    text: str
    ink: NDArray[np.uint8]
    frame_to_line: NDArray[np.float64]
    line_size: tuple[int, int]

    def is_readable_in(self, image: RGBImage) -> bool:
        """Tell whether OCR reads a few of the line's characters in a row, when it is shown exactly where they are."""
        crop = cv2.warpAffine(image, self.frame_to_line, self.line_size, flags=cv2.INTER_CUBIC)
        recognised = _word_characters("".join(_text_recogniser()(crop).txts or []))
        planted = _word_characters(self.text)
        starts = range(len(planted) - MIN_READ_CHARACTERS + 1)
        return any(planted[start : start + MIN_READ_CHARACTERS] in recognised for start in starts)

    def ink_left(self, boxes: Boxes) -> float:
        """Return the fraction of the line's ink that lies outside the boxes. This needs no OCR."""
        return paint_boxes_black(self.ink, boxes).sum() / self.ink.sum()


def _word_characters(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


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


def load_clean_videos(rng: random.Random) -> list[CleanVideo]:
    """Read random frames of each video that has no burned-in text, at the size at which curation samples them."""
    videos = []
    for path in sorted(real_data().glob("videos/endoscopic/*")):
        if path.stem in VIDEOS_WITH_TEXT:
            continue
        info = lc.probe(path)
        times = [rng.uniform(0, info.duration - 0.1) for _ in range(FRAMES_PER_VIDEO)]
        images = [frame.pixels for frame in lc.frames_at(path, times, shrunk_size(info, 480))]
        whole_frame = np.ones(images[0].shape[:2], bool)
        videos.append(CleanVideo(images, Filter.create("picture").narrow(images, whole_frame)))
    return videos


def load_tuning_videos(rng: random.Random) -> list[CleanVideo]:
    """Read random frames of CholecT50's operations, at the size at which curation samples video."""
    videos = []
    for folder in sorted(real_data().glob("cholect50-challenge-val/videos/*")):
        images = [resize(read_image(file), 854, 480) for file in rng.sample(sorted(folder.glob("*.jpg")), 60)]
        videos.append(CleanVideo(images, Filter.create("picture").narrow(images[:16], np.ones((480, 854), bool))))
    return videos


def random_latin_text(fonts: list[str], rng: random.Random) -> tuple[str, list[str]]:
    """Make up a name, a date or a record number."""
    name = ""
    for _ in range(rng.randint(2, 4)):
        name += rng.choice("bdfghjklmnprstvwz") + rng.choice("aeiou")
    number = "".join(rng.choices(string.digits, k=7))
    date = f"{rng.randint(1, 28):02}/{rng.randint(1, 12):02}/{rng.randint(1930, 2010)}"
    lines = [name.title(), f"{name.upper()}, Ann", f"MRN {number}", date, f"{name.title()} {date}"]
    return rng.choice(lines), fonts


def random_name(scripts: list[str], word_count: int, is_tuning: bool, rng: random.Random) -> tuple[str, list[str]]:
    """Make up a name in one of some scripts."""
    script = SCRIPTS[rng.choice(scripts)]
    name = " ".join(rng.sample(script["names"], word_count))
    fonts = script["tuning_fonts"] if is_tuning else script["fonts"]
    return name, fonts


def plant_line(
    image: RGBImage, mask: Mask, style: TextStyle, make_text: TextGenerator, rng: random.Random
) -> PlantedLine:
    """Draw a line at a random place within the field of view, and compress the frame."""
    height, width = mask.shape
    while True:  # until a line fits
        text, fonts = make_text(rng)
        font_size = round(np.exp(rng.uniform(*np.log(style.size_range))))
        line = _draw_line(text, _font(rng.choice(fonts), font_size))
        if style.is_mirrored:
            line = np.fliplr(line)
        line_size = line.shape[::-1]
        centre = (rng.randrange(width), rng.randrange(height))
        frame_to_line = cv2.getRotationMatrix2D(centre, rng.choice(style.angles), 1)
        frame_to_line[:, 2] += np.array(line_size) // 2 - centre
        ink = cv2.warpAffine(line, frame_to_line, (width, height), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
        if ink[mask].sum() > 0.98 * line.sum():
            break

    colour = np.array(ImageColor.getrgb(rng.choice(style.colours)))
    alpha = style.opacity * (ink[..., None] / 255)
    blended = np.uint8(image + alpha * (colour - image.astype(float)))
    compressed = decode_image(encode_jpeg(blended, 80), text)
    return PlantedLine(compressed, mask, text, np.where(mask, ink, 0), frame_to_line, line_size)


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(name, size)


def _draw_line(text: str, font: ImageFont.FreeTypeFont) -> NDArray[np.uint8]:
    """Draw a line in white on a canvas that is tall enough for marks above and below its letters."""
    left = font.size // 4
    top = font.size // 8
    width = round(font.getlength(text)) + font.size // 2
    height = max(font.size * 3 // 2, top + font.getbbox(text)[3])
    canvas = Image.new("L", (width, height))
    ImageDraw.Draw(canvas).text((left, top), text, 255, font)
    return np.array(canvas)


def planted_lines(
    videos: list[CleanVideo], style: TextStyle, make_text: TextGenerator, count: int, rng: random.Random
) -> Iterator[PlantedLine]:
    """Yield frames of random videos, with one line in each."""
    for video in rng.choices(videos, k=count):
        yield plant_line(rng.choice(video.images), video.mask, style, make_text, rng)


def find_text(image: RGBImage, mask: Mask) -> Boxes:
    """Return the boxes that the `text` filter paints out."""
    return Filter.create("text").find([image], mask)[0]


def print_latin_leaks(videos: list[CleanVideo], is_tuning: bool, rng: random.Random) -> None:
    """Print how many Latin lines OCR can read before and after masking."""
    print_header(
        "Latin text", "Readable when planted", "Readable after masking", f"Over {MAX_INK_LEFT:.0%} of the ink left"
    )
    make_text = partial(random_latin_text, LATIN_TUNING_FONTS if is_tuning else LATIN_FONTS)
    for name, style in LATIN_STYLES.items():
        readable_before = 0
        readable_after = 0
        with_ink_left = 0
        for line in planted_lines(videos, style, make_text, LATIN_LINES_PER_ROW, rng):
            if not line.is_readable_in(line.image):
                continue
            readable_before += 1
            boxes = find_text(line.image, line.mask)
            if line.is_readable_in(paint_boxes_black(line.image, boxes)):
                readable_after += 1
            if line.ink_left(boxes) > MAX_INK_LEFT:
                with_ink_left += 1
        print_row([name, readable_before, readable_after, with_ink_left])


def script_rows(is_tuning: bool) -> dict[str, tuple[TextStyle, TextGenerator]]:
    """Return each script as recorders write it, then short names, then each harder style in all the scripts."""
    rows: dict[str, tuple[TextStyle, TextGenerator]] = {}
    for script in SCRIPTS:
        rows[script] = PLAIN_STYLE, partial(random_name, [script], 2, is_tuning)
    rows["Two or three CJK characters"] = PLAIN_STYLE, partial(random_name, ["Chinese", "Korean"], 1, is_tuning)
    for name, style in (FLIPPED_STYLES | HARD_STYLES).items():
        rows[f"Any script: {name}"] = style, partial(random_name, list(SCRIPTS), 2, is_tuning)
    return rows


def print_script_leaks(videos: list[CleanVideo], is_tuning: bool, rng: random.Random) -> None:
    """Print how much ink is left of names in other scripts."""
    if not features.check("raqm"):
        raise SystemExit("Pillow cannot shape Arabic or Indic text here. Install FriBiDi: libfribidi0 on Debian.")
    print_header("Text", "Planted", f"Over {MAX_INK_LEFT:.0%} of the ink left", "Mean ink left")
    for name, (style, make_text) in script_rows(is_tuning).items():
        lines = planted_lines(videos, style, make_text, SCRIPT_LINES_PER_ROW, rng)
        ink_left = np.array([line.ink_left(find_text(line.image, line.mask)) for line in lines])
        print_row([name, len(ink_left), np.sum(ink_left > MAX_INK_LEFT), f"{ink_left.mean():.1%}"])


def print_clean_frame_cost(videos: list[CleanVideo]) -> None:
    """Print how much of the field of view is painted out in the frames as they are, with no line planted."""
    print_header("Clean frames", "With a box", "Painted out, on average", "Most in a frame")
    fractions = []
    for video in videos:
        fractions += [painted_fraction(video.mask, find_text(image, video.mask)) for image in video.images]
    print_row([len(fractions), np.count_nonzero(fractions), f"{np.mean(fractions):.2%}", f"{max(fractions):.1%}"])


def print_dataset_cost(dataset: Dataset) -> None:
    """Print how much of each video's kept frames is painted out, by every region filter and with temporal dilation."""
    print_header("Video", "Painted out, on average", "Most in a frame")
    file_names = {source["video"]: Path(source["path"]).name for source in dataset.sources.to_pylist()}
    for number, video in enumerate(dataset.videos["video"].to_pylist()):
        kept_rows = np.intersect1d(dataset.rows_of(number), dataset.rows("kept")).astype(int)
        if len(kept_rows) == 0:
            continue
        mask = dataset.mask(number)
        boxes_by_frame = dataset.frames.take(kept_rows)["boxes"].to_pylist()
        fractions = [painted_fraction(mask, as_boxes(boxes)) for boxes in boxes_by_frame]
        print_row([file_names[video], f"{np.mean(fractions):.2%}", f"{max(fractions):.1%}"])


def painted_fraction(mask: Mask, boxes: Boxes) -> float:
    return 1 - paint_boxes_black(mask, boxes).sum() / mask.sum()


def main() -> None:
    """Print the tables that the arguments ask for."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--tune", action="store_true", help="use the operations and the fonts that are for tuning")
    parser.add_argument("--only", choices=["latin", "scripts", "clean"], help="print only this table")
    parser.add_argument("--dataset", help="the curated test videos")
    arguments = parser.parse_args()
    if arguments.dataset:
        print_dataset_cost(open_dataset(arguments.dataset))
        return
    seed = 0 if arguments.tune else 1
    rng = random.Random(seed)
    videos = load_tuning_videos(rng) if arguments.tune else load_clean_videos(rng)
    if arguments.only in (None, "latin"):
        print_latin_leaks(videos, arguments.tune, rng)
    if arguments.only in (None, "scripts"):
        print_script_leaks(videos, arguments.tune, random.Random(seed))
    if arguments.only in (None, "clean"):
        print_clean_frame_cost(videos)


if __name__ == "__main__":
    main()
