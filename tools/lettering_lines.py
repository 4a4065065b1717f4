"""Draws the lettering network's synthetic lines of text: random characters, in many scripts, fonts and sizes."""

import math
import random
import re
import string
import subprocess
import unicodedata
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

MIN_FONT_SIZE = 6.5
MAX_FONT_SIZE = 56
LINES_PER_FONT = 5  # that are drawn each time a font is opened
MAX_LINE_LENGTH = 320  # pixels
BORDER = 3  # blank pixels around a line's ink, which leave room for an outline

# The fonts of benchmarks/masking.py, and their clones, are not among these.
LATIN_FAMILIES = (
    *("Noto Sans", "Noto Serif", "Noto Sans Display", "Noto Serif Display", "Roboto", "Roboto", "Roboto Condensed"),
    *("Lato", "Inconsolata", "Terminus", "Unifont", "OCRA", "OCR B", "Cantarell", "JetBrains Mono", "IPAGothic"),
    *("IPAMincho", "Comic Neue", "EB Garamond", "B612", "B612 Mono", "IBM 3270", "Dancing Script", "League Spartan"),
    *("Latin Modern Roman", "Latin Modern Mono", "Latin Modern Mono Light", "Latin Modern Sans", "Charis SIL", "Play"),
)
CJK_FAMILIES = ("Noto Sans CJK SC", "Noto Serif CJK SC")
JAPANESE_FAMILIES = (*CJK_FAMILIES, "IPAGothic", "IPAMincho")
ARABIC_FAMILIES = ("Noto Sans Arabic", "Noto Naskh Arabic", "Noto Kufi Arabic", "Amiri", "Scheherazade")


@dataclass(frozen=True)
class Script:
    """A range of code points, the font families that have them, and its share of the lines."""

    first: int
    last: int
    families: tuple[str, ...]
    weight: float = 1


def _noto(script: str) -> tuple[str, ...]:
    return f"Noto Sans {script}", f"Noto Serif {script}"


LATIN = Script(0x61, 0x7A, LATIN_FAMILIES, 36)
# Greek and Tamil are left out, so that the benchmark can show what happens in a script never seen.
SCRIPTS = [
    LATIN,
    Script(0x30, 0x3A, ("DSEG7 Classic", "DSEG14 Classic"), 0.5),
    Script(0x410, 0x44F, ("Noto Sans", "Noto Serif", "Roboto", "JetBrains Mono", "Charis SIL", "Terminus"), 4),
    Script(0x5D0, 0x5EA, _noto("Hebrew"), 3),
    Script(0x627, 0x64A, ARABIC_FAMILIES, 7),
    Script(0x915, 0x94D, (*_noto("Devanagari"), "Lohit Devanagari"), 3),
    Script(0x995, 0x9CD, _noto("Bengali"), 2),
    Script(0xE01, 0xE39, (*_noto("Thai"), "Noto Looped Thai"), 2),
    Script(0x561, 0x586, _noto("Armenian"), 0.5),
    Script(0xA95, 0xACD, _noto("Gujarati"), 0.5),
    Script(0xC15, 0xC4D, _noto("Telugu"), 0.5),
    Script(0xD15, 0xD4D, _noto("Malayalam")),
    Script(0x1000, 0x1030, _noto("Myanmar"), 0.5),
    Script(0x10D0, 0x10F0, _noto("Georgian"), 0.5),
    Script(0x1200, 0x1357, _noto("Ethiopic"), 0.5),
    Script(0x3041, 0x30FA, JAPANESE_FAMILIES, 3),
    Script(0x4E00, 0x4FFF, CJK_FAMILIES, 3),
    Script(0x4E00, 0x9FA5, CJK_FAMILIES, 2),
    Script(0xAC00, 0xD7A3, (*CJK_FAMILIES, "NanumGothic", "NanumMyeongjo"), 3),
]
FIRST_CJK_CODE_POINT = 0x3000
BITMAP_FONT_SIZES = (12, 14, 16)


@dataclass(frozen=True)
class Line:
    """A line of text in white on black, with a blank border."""

    ink: NDArray[np.uint8]
    font_size: float


def draw_lines(count: int, rng: random.Random) -> list[Line]:
    """Draw about so many lines, whose font sizes are log-uniform, with more of the smallest."""
    lines = []
    for script in rng.choices(SCRIPTS, [script.weight for script in SCRIPTS], k=count // LINES_PER_FONT):
        path = rng.choice(_font_files(rng.choice(_installed(script.families))))
        size = round(MIN_FONT_SIZE * (MAX_FONT_SIZE / MIN_FONT_SIZE) ** (rng.random() ** 1.15))
        is_bitmap = path.endswith(".otb")
        has_large_pixels = size >= 12 and (is_bitmap or rng.random() < 0.06)
        drawn_size = rng.choice(BITMAP_FONT_SIZES) if is_bitmap or has_large_pixels else size
        font = ImageFont.truetype(path, drawn_size)
        for _ in range(LINES_PER_FONT):
            ink = _draw(_random_text(script, rng), font, has_large_pixels, rng)
            if len(ink) < 0.4 * drawn_size:  # only dots and dashes
                continue
            ink = _resized(ink, size / drawn_size, rng)[:, :MAX_LINE_LENGTH]
            lines.append(Line(np.pad(ink, BORDER), size))
    return lines


def _installed(families: tuple[str, ...]) -> list[str]:
    missing = [family for family in families if not _font_files(family)]
    if missing:
        raise SystemExit(f"These fonts are not installed: {', '.join(missing)}. docs/lettering.md lists the packages.")
    return list(families)


@cache
def _font_files(family: str) -> list[str]:
    """Return the files of a family's styles. The upright ones come three times, since recorders prefer them."""
    listing = subprocess.run(["fc-list", "-f", "%{file}\n", family], capture_output=True, text=True, check=True)
    files = sorted({file for file in listing.stdout.splitlines() if not re.search("Hairline|Initials|sample", file)})
    upright = [file for file in files if not re.search("italic|oblique|slant|thin", file, re.IGNORECASE)]
    return files + 2 * upright


def _random_text(script: Script, rng: random.Random) -> str:
    if script is LATIN:
        return rng.choice([" ", " ", ", ", ": "]).join(_latin_word(rng) for _ in range(rng.choice([1, 1, 2, 3])))
    lengths = (2, 3, 3, 4) if script.first >= FIRST_CJK_CODE_POINT else (3, 4, 5, 6, 8)
    return " ".join(_word(script, rng.choice(lengths), rng) for _ in range(rng.choice([1, 2, 2, 3])))


def _latin_word(rng: random.Random) -> str:
    """Make up a word, a number, a date, a time or a code."""
    word = "".join(rng.choices(string.ascii_lowercase + "aeiou" * 2 + "éüñ", k=rng.randint(3, 9)))
    number = "".join(rng.choices(string.digits + "01", k=rng.randint(2, 8)))
    date = rng.choice("/.-:").join(f"{rng.randrange(32):02}" for _ in range(3))
    code = "".join(rng.choices(string.ascii_uppercase + string.digits + "-#/()", k=rng.randint(2, 7)))
    return rng.choice([word, word.title(), word.title(), word.upper(), word.upper(), number, date, code])


def _word(script: Script, length: int, rng: random.Random) -> str:
    """Pick letters and digits from a script. A vowel sign comes only after one of those."""
    characters: list[str] = []
    while len(characters) < length:
        character = chr(rng.randint(script.first, script.last))
        category = unicodedata.category(character)
        if category.startswith("M") and characters:
            characters[-1] = characters[-1][0] + character
        elif category.startswith(("L", "N")):
            characters.append(character)
    return "".join(characters)


def _draw(text: str, font: ImageFont.FreeTypeFont, has_large_pixels: bool, rng: random.Random) -> NDArray[np.uint8]:
    """Draw text, sometimes with wide spacing or no anti-aliasing, and crop it to its ink."""
    if text.isascii() and rng.random() < 0.06:
        text = " ".join(text)
    size = math.ceil(font.size)
    canvas = Image.new("L", (min(len(text) + 2, 24) * size, 3 * size))
    pen = ImageDraw.Draw(canvas)
    if has_large_pixels or (size >= 10 and rng.random() < 0.06):
        pen.fontmode = "1"
    pen.text((size // 2, size // 2), text, 255, font)
    return np.array(canvas.crop(canvas.getbbox() or (0, 0, 1, 1)))


def _resized(ink: NDArray[np.uint8], scale: float, rng: random.Random) -> NDArray[np.uint8]:
    """Scale a line, and sometimes stretch it, as a video with oblong pixels does."""
    stretch = rng.choice([1, 1, rng.uniform(0.7, 1.4)])
    size = max(1, round(ink.shape[1] * scale * stretch)), max(1, round(len(ink) * scale))
    return cv2.resize(ink, size, interpolation=cv2.INTER_AREA)
