"""The augmentations and synthetic images that the out-of-body classifier is fitted on.

Both classes get the same scope circles, bars and boxes, so that the framing says nothing about the class. The shipped
weights depend on the order of the random draws, including those whose values go unused.
"""

from enum import IntEnum

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lemonkit._io.images import RGBImage

WIDTH = 400
HEIGHT = 300
FONT = cv2.FONT_HERSHEY_SIMPLEX
DRAPE_COLOURS = [(90, 140, 190), (70, 150, 140), (135, 165, 185), (140, 175, 175), (150, 190, 230)]
IODINE_COLOURS = [(170, 120, 50), (150, 95, 35), (200, 150, 80), (120, 85, 40)]

FloatImage = NDArray[np.float32]


class _CardStyle(IntEnum):
    COLOUR_BARS = 0
    NOISE = 1
    FLAT_COLOUR = 2
    MESSAGE = 3


class _CompositeStyle(IntEnum):
    WHITE_SLIDE = 0
    COLOURED_SLIDE = 1
    SPLIT_SCREEN = 2


def scope_view(image: RGBImage, area_range: tuple[float, float], rng: Generator, may_be_grey: bool = True) -> RGBImage:
    """Return a random crop, of a fraction of the image's area, as an endoscope's recorder might show it."""
    view = _random_resized_crop(image, area_range, rng).astype(np.float32)
    _degrade(view, rng)
    if may_be_grey and rng.random() < 0.2:  # a monochrome camera, as in high-speed laryngoscopy
        grey = view.clip(0, 255) @ rng.dirichlet([3, 3, 1]) / 255
        view[:] = 255 * grey[..., None] ** rng.uniform(0.8, 2)
    _apply_scope_outline(view, rng)
    if rng.random() < 0.2:  # a box that a filter has painted black
        left = rng.integers(WIDTH - 60)
        top = rng.integers(HEIGHT - 20)
        bottom = top + rng.integers(10, 30)
        right = left + rng.integers(40, 200)
        view[top:bottom, left:right] = 0
    if rng.random() < 0.25:  # black bars at the sides
        bar_width = int(rng.integers(20, 120))
        view = np.pad(view, ((0, 0), (bar_width, bar_width), (0, 0)))
    return view.clip(0, 255).astype(np.uint8)


def _random_resized_crop(image: RGBImage, area_range: tuple[float, float], rng: Generator) -> RGBImage:
    height, width = image.shape[:2]
    scale = np.sqrt(rng.uniform(*area_range))
    crop_width = int(width * scale)
    crop_height = int(height * scale)
    left = rng.integers(width - crop_width + 1)
    top = rng.integers(height - crop_height + 1)
    crop = np.rot90(image[top : top + crop_height, left : left + crop_width], rng.choice([0, 0, 1, 2, 3]))
    if rng.random() < 0.5:
        crop = np.fliplr(crop)
    return cv2.resize(crop, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def _degrade(view: FloatImage, rng: Generator) -> None:
    """Add blur, smoke and a change of exposure and colour, in place."""
    if rng.random() < 0.35:
        view[:] = cv2.GaussianBlur(view, (0, 0), rng.uniform(1, 5))
    if rng.random() < 0.3:
        coarse_density = rng.uniform(0.1, 0.55, (3, 4))
        density = cv2.resize(coarse_density, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        smoke_level = rng.uniform(130, 200)
        view += density[..., None] * (smoke_level - view)
    exposure = rng.uniform(0.6, 1.25)
    channel_gains = rng.uniform(0.9, 1.1, 3)
    view *= exposure * channel_gains


def _apply_scope_outline(view: FloatImage, rng: Generator) -> None:
    """Add a vignette, and most often black out what lies outside an ellipse or an octagon, in place."""
    y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]  # each runs from -1 to 1
    vignette = 1 - rng.uniform(0, 0.35) * (x**2 + y**2)
    view *= vignette[..., None]
    outline = rng.random()
    if outline < 0.6:
        view[x**2 + (y * rng.uniform(0.6, 1)) ** 2 > 1] = 0
    elif outline < 0.75:
        view[abs(x) + abs(y) > rng.uniform(1.5, 1.8)] = 0


def no_signal_card(rng: Generator) -> RGBImage:
    """Draw what a recorder shows with no camera attached: colour bars, noise, a flat colour or a message."""
    card = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    style = _CardStyle(rng.integers(len(_CardStyle)))
    if style is _CardStyle.COLOUR_BARS:
        hues = np.array([(1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1), (0, 0, 0)])
        colours = hues * rng.integers(170, 256)
        bar_count = rng.integers(7, 9)
        card[:] = colours[np.arange(WIDTH) * bar_count // WIDTH]
    elif style is _CardStyle.NOISE:
        mean = rng.uniform(0, 128)
        deviation = rng.uniform(2, 60)
        card[:] = rng.normal(mean, deviation, (HEIGHT, WIDTH, 1)).clip(0, 255)
    else:
        red, green, blue = _colour_or_black(256, 0.7, rng)
        card[:] = min(red, green), green, blue  # never red: that is how a lens against tissue looks
    if style is _CardStyle.MESSAGE:
        for line in range(rng.integers(1, 5)):
            text = _random_text("ABCDEFGHIKLMNOPRSTU 0123456789", (6, 18), rng)
            cv2.putText(card, text, (30, 70 + 55 * line), FONT, rng.uniform(0.4, 1), (255, 255, 255), 2)
    return card


def red_out(tissue: RGBImage, rng: Generator) -> RGBImage:
    """Imitate a lens against tissue: a few of the image's colours, reddened, and no detail."""
    height, width = tissue.shape[:2]
    top = int(height * rng.uniform(0.3, 0.6))
    left = int(width * rng.uniform(0.3, 0.6))
    patch = tissue[top : top + height // 8, left : left + width // 8]
    colours = cv2.resize(patch, (3, 3), interpolation=cv2.INTER_AREA)
    channel_gains = np.array([1.3, rng.uniform(0.6, 1), rng.uniform(0.3, 0.9)])
    reddened = (colours * channel_gains).clip(0, 255).astype(np.uint8)
    smooth = cv2.resize(reddened, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    return scope_view(smooth, (0.5, 1.0), rng)


def trocar_view(tissue: RGBImage, rng: Generator) -> RGBImage:
    """Draw the inside of a trocar: rings of plastic or steel, which narrow to a small opening on tissue or the dark."""
    y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    centre_x, centre_y = rng.uniform(-0.35, 0.35, 2)
    radius = np.hypot((x - centre_x) * rng.uniform(1, 1.35), y - centre_y)
    opening = rng.uniform(0.05, 0.3)
    shading = ((radius - opening) / rng.uniform(0.05, 0.8)).clip(0.15, 1)
    view = shading[..., None] * _plastic_colour(rng)
    for ring in np.sort(rng.uniform(opening, 1.2, rng.integers(3))):
        view[radius > ring] = shading[radius > ring, None] * _plastic_colour(rng)
    beyond = cv2.resize(tissue, (WIDTH, HEIGHT)) * rng.uniform(0, 0.8)
    view[radius < opening] = beyond[radius < opening]
    blurred = cv2.GaussianBlur(view, (0, 0), rng.uniform(1, 6))
    return scope_view(blurred.clip(0, 255).astype(np.uint8), (0.8, 1.0), rng)


def _plastic_colour(rng: Generator) -> NDArray[np.float64]:
    colours = [(255, 255, 255), (225, 230, 255), (190, 190, 200), (120, 125, 135), (60, 80, 220), (70, 170, 150)]
    return np.asarray(rng.choice(colours) * rng.uniform(0.9, 1.1, 3))


def drape_view(rng: Generator) -> RGBImage:
    """Draw a sterile drape under a scope's light: blue or green cloth or foil, with creases."""
    relief = np.zeros((HEIGHT, WIDTH), np.float32)
    for cells in 3, 6, 12, 24:
        noise = rng.normal(size=(cells, max(2, cells // rng.integers(1, 5)))).astype(np.float32)
        relief += abs(cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)) * 150 / cells**1.2
    slope = np.gradient(relief, axis=0)
    shading = 0.7 + 0.3 * np.tanh(slope) + rng.normal(0, rng.uniform(0, 0.03), slope.shape)
    glints = rng.choice([0, 150]) * np.exp(-(((slope - 1.5) / 0.2) ** 2))
    view = (shading[..., None] * rng.choice(DRAPE_COLOURS) + glints[..., None]).clip(0, 255).astype(np.uint8)
    rotation = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), rng.uniform(0, 180), 1.3)
    rotated = cv2.warpAffine(view, rotation, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
    return scope_view(rotated, (0.5, 1.0), rng, may_be_grey=False)


def wet_foil_view(tissue: RGBImage, rng: Generator) -> RGBImage:
    """Imitate wet foil over a drape, with the folds and glints of tissue in a drape's colour."""
    grey = cv2.cvtColor(_random_resized_crop(tissue, (0.3, 0.8), rng), cv2.COLOR_RGB2GRAY)[..., None] / 255
    glints = ((grey - 0.75) * 4).clip(0, 1)
    view = (1 - glints) * 1.6 * grey * rng.choice(DRAPE_COLOURS) + glints * 255
    return scope_view(view.clip(0, 255).astype(np.uint8), (0.8, 1.0), rng, may_be_grey=False)


def in_colours_of(tissue: RGBImage, image: RGBImage, rng: Generator) -> RGBImage:
    """Return a view of something else in the colours of tissue, so that colour alone lets nothing pass."""
    view = cv2.cvtColor(_random_resized_crop(image, (0.3, 1.0), rng), cv2.COLOR_RGB2LAB).astype(np.float32)
    target = cv2.cvtColor(_random_resized_crop(tissue, (0.3, 0.5), rng), cv2.COLOR_RGB2LAB)
    deviations = target.std(axis=(0, 1)) / (view.std(axis=(0, 1)) + 1)
    view = (view - view.mean(axis=(0, 1))) * deviations.clip(max=2) + target.mean(axis=(0, 1))
    recoloured = cv2.cvtColor(view.clip(0, 255).astype(np.uint8), cv2.COLOR_LAB2RGB)
    return scope_view(recoloured, (0.9, 1.0), rng, may_be_grey=False) if rng.random() < 0.4 else recoloured


def skin_view(rng: Generator) -> RGBImage:
    """Draw an inflated abdomen that is painted with iodine: a smooth dome, which reaches out of the scope's light."""
    y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    centre_x, centre_y = rng.uniform(-0.8, 0.8, 2)
    distance = np.hypot(x - centre_x, y - centre_y)
    mottling = cv2.resize(rng.normal(1, 0.06, (12, 16)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    shading = rng.uniform(0.3, 1.1) * mottling * np.exp(-((distance / rng.uniform(0.5, 1.4)) ** 2))
    glint = rng.choice([0, 200]) * np.exp(-((distance / rng.uniform(0.03, 0.15)) ** 2))
    view = shading[..., None] * rng.choice(IODINE_COLOURS) + glint[..., None]
    if rng.random() < 0.6:  # the rim of a trocar, or a glove
        centre = int(rng.integers(WIDTH)), int(rng.choice([0, HEIGHT]))
        axes = rng.integers(30, 120, 2).tolist()
        colour = _plastic_colour(rng) * rng.uniform(0.3, 1)
        cv2.ellipse(view, (centre, axes, rng.uniform(0, 180)), colour.tolist(), cv2.FILLED)
    return scope_view(view.clip(0, 255).astype(np.uint8), (0.7, 1.0), rng, may_be_grey=False)


def composite(tissue: RGBImage, inset: RGBImage, rng: Generator) -> RGBImage:
    """Draw a slide or a split screen: surgery, among words and insets of something else."""
    style = _CompositeStyle(rng.integers(len(_CompositeStyle)))
    backgrounds = {
        _CompositeStyle.WHITE_SLIDE: (250, 250, 250),
        _CompositeStyle.COLOURED_SLIDE: rng.integers(0, 256, 3),
        _CompositeStyle.SPLIT_SCREEN: (0, 0, 0),
    }
    page = np.full((HEIGHT, WIDTH, 3), backgrounds[style], np.uint8)

    text_colour = (20, 20, 20) if page.mean() > 128 else (240, 240, 240)
    for line in range(rng.integers(2, 8)):
        text = _random_text("abcdefghiklmnoprstu  ACDMS", (8, 30), rng)
        font = int(rng.integers(5))
        cv2.putText(page, text, (15, 35 + 36 * line), font, rng.uniform(0.4, 0.9), text_colour, 1, cv2.LINE_AA)

    if style is _CompositeStyle.SPLIT_SCREEN:
        _paste(tissue, page, (0.6, 1), rng)
        inset_count = rng.integers(1, 3)
    else:
        _paste(tissue, page, (0.25, 0.7), rng)
        inset_count = rng.integers(0, 3)
    for _ in range(inset_count):
        _paste(inset, page, (0.22, 0.4), rng)
    return page


def _paste(image: RGBImage, page: RGBImage, scale_range: tuple[float, float], rng: Generator) -> None:
    """Paste an image at a corner, an edge or the middle of a page. Its sides are random fractions of the page's."""
    width = int(WIDTH * rng.uniform(*scale_range))
    height = int(HEIGHT * rng.uniform(*scale_range))
    left = rng.choice([0, (WIDTH - width) // 2, WIDTH - width])
    top = rng.choice([0, (HEIGHT - height) // 2, HEIGHT - height])
    page[top : top + height, left : left + width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def with_recorder_graphics(tissue: RGBImage, rng: Generator) -> RGBImage:
    """Return surgery under a recorder's words, icons and status bar, or under the black boxes that hide them."""
    view = cv2.resize(tissue, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.5:
        bar_level = rng.integers(0, 70)
        bar_height = int(rng.integers(12, 32))
        view[-bar_height:] = bar_level
    for _ in range(rng.integers(4)):  # boxes in the corners
        width = int(rng.integers(20, 130))
        height = int(rng.integers(12, 90))
        left = rng.choice([0, WIDTH - width])
        top = rng.choice([0, HEIGHT - height])
        view[top : top + height, left : left + width] = _colour_or_black(160, 0.35, rng)
    for _ in range(rng.integers(1, 8)):
        text = _random_text("ABCDEILMNORST /:0123456789", (3, 12), rng)
        x = int(rng.choice([4, 4, 150, 310]))
        y = int(rng.choice([HEIGHT - 6, rng.integers(12, HEIGHT)]))
        cv2.putText(view, text, (x, y), FONT, rng.uniform(0.25, 0.45), (235, 235, 235), 1, cv2.LINE_AA)
    return view


def with_inset(tissue: RGBImage, inset: RGBImage, rng: Generator) -> RGBImage:
    """Return surgery with a small picture and a line of text anywhere on it."""
    view = cv2.resize(tissue, (WIDTH, HEIGHT))
    width, height = (rng.uniform(0.15, 0.35) * np.array([WIDTH, HEIGHT]) * rng.uniform(0.85, 1.15, 2)).astype(int)
    left, top = rng.integers([WIDTH - width, HEIGHT - height])
    view[top : top + height, left : left + width] = cv2.resize(inset, (width, height), interpolation=cv2.INTER_AREA)
    text = _random_text("ABCDEJMORaeilno ,0123456789", (6, 16), rng)
    origin = rng.integers([0, 20], [WIDTH // 2, HEIGHT]).tolist()
    cv2.putText(view, text, origin, FONT, rng.uniform(0.35, 0.7), (255, 255, 255), int(rng.integers(1, 3)), cv2.LINE_AA)
    return view


def processor_screen(image: RGBImage, rng: Generator) -> RGBImage:
    """Return an image as a whole, uncropped screen might show it: among black borders and words, and at times grey."""
    view = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)
    if rng.random() < 0.2:
        view[:] = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)[..., None]
    screen = np.zeros_like(view)
    _paste(view, screen, (0.55, 1), rng)
    if rng.random() < 0.6:
        return with_recorder_graphics(screen, rng)
    return screen


def _colour_or_black(max_level: int, colour_probability: float, rng: Generator) -> NDArray[np.int64]:
    colour = rng.integers(0, max_level, 3)
    if rng.random() < colour_probability:
        return colour
    return np.zeros_like(colour)


def _random_text(alphabet: str, length_range: tuple[int, int], rng: Generator) -> str:
    length = rng.integers(*length_range)
    return "".join(rng.choice(list(alphabet), length))
