"""The `text` filter masks lettering whatever its script and angle, and leaves clean tissue alone."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, features

from lemonkit._io.images import decode_image, encode_jpeg, paint_boxes_black
from lemonkit.plugins.filters import Filter

pytestmark = pytest.mark.slow

WIDTH = 854
HEIGHT = 480
# The network was trained on none of these fonts, and on no Greek.
NAMES = [
    ("Иванов Сергей", "DejaVuSans"),
    ("Ελένη Νικολάου", "DejaVuSans"),
    ("محمد عبد الله الحسن", "DejaVuSans"),
    ("שרה אברמוביץ", "DejaVuSans"),
    ("सुनीता शर्मा", "FreeSans"),
    ("สมชาย ศรีสุข", "FreeSerif"),
    ("김민준", "wqy-microhei"),
    ("李娜", "wqy-microhei"),
    ("佐藤 さくら", "wqy-microhei"),
    ("Maria Lindqvist", "DejaVuSans"),
]


def name_layers(font_size):
    """Return an image of each name, in white on black. The names lie in two columns."""
    assert features.check("raqm"), "Pillow needs FriBiDi to shape these scripts"
    layers = []
    for number, (name, font) in enumerate(NAMES):
        row, column = divmod(number, 2)
        layer = Image.new("L", (WIDTH, HEIGHT))
        ImageDraw.Draw(layer).text((170 + 320 * column, 60 + 75 * row), name, 255, ImageFont.truetype(font, font_size))
        layers.append(np.array(layer))
    return layers


def visible_pixels(image):
    """Return the pixels that the filter does not paint out."""
    whole_frame = np.ones(image.shape[:2], bool)
    [boxes] = Filter.create("text").find([image], whole_frame)
    return paint_boxes_black(whole_frame, boxes)


def leaked_names(image, layers):
    """Write the names on an image in white, and return those of which the filter leaves any ink."""
    alpha = np.max(layers, axis=0)[..., None] / 255
    planted = np.uint8(image + alpha * (255 - image))
    visible = visible_pixels(decode_image(encode_jpeg(planted, 90), "planted"))
    assert visible.mean() > 0.6
    return [name for (name, _), layer in zip(NAMES, layers, strict=True) if visible[layer > 127].max()]


@pytest.mark.parametrize(("name", "font_size"), [("cholec18.mp4", 24), ("cholec43_a.mp4", 28), ("cholec25.mp4", 14)])
def test_no_name_stays_in_any_script(frames_at, name, font_size):
    [image] = frames_at(name, [5])
    assert leaked_names(image, name_layers(font_size)) == []


@pytest.mark.parametrize("axes", [(1,), (0, 1)], ids=["mirrored", "upside-down"])
def test_no_flipped_name_stays(frames_at, axes):
    [image] = frames_at("cholec25.mp4", [5])
    layers = [np.flip(layer, axes) for layer in name_layers(22)]
    assert leaked_names(image, layers) == []


@pytest.mark.parametrize(("angle", "scale"), [(0, 3.2), (90, 0.8), (270, 0.8), (25, 1.6), (-40, 0.8)])
def test_a_name_is_masked_at_any_angle_and_little_else_is(frames_at, angle, scale):
    [image] = frames_at("cholec43_a.mp4", [3])
    layer = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.putText(layer, "Okafor 71", (300, 250), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 2)
    rotation = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), angle, 1)
    ink = cv2.warpAffine(layer, rotation, (WIDTH, HEIGHT)) > 127
    image[ink] = 255

    visible = visible_pixels(image)
    assert not visible[ink].any()
    _, (length, height), _ = cv2.minAreaRect(cv2.findNonZero(ink.view(np.uint8)))
    assert (~visible).sum() < 0.02 * visible.size + 3 * length * height


def test_a_batch_gets_the_boxes_that_its_frames_get_alone(frames_at):
    images = frames_at("cholec25.mp4", [1, 5, 9])
    layers = name_layers(14)
    images[0][np.max(layers[:4], axis=0) > 127] = 255
    images[2][np.max(layers[4:], axis=0) > 127] = 200
    whole_frame = np.ones((HEIGHT, WIDTH), bool)
    text_filter = Filter.create("text")
    alone = [text_filter.find([image], whole_frame)[0].tolist() for image in images]
    assert min(len(alone[0]), len(alone[2])) >= 4
    assert [boxes.tolist() for boxes in text_filter.find(images, whole_frame)] == alone


def test_a_small_green_name_is_masked(frames_at):
    [image] = frames_at("cholec18.mp4", [5])
    ink = name_layers(14)[3] > 127
    image[ink] = 0, 255, 0
    assert visible_pixels(image)[ink].mean() == 0


@pytest.mark.parametrize("name", ["cholec01_part1.mp4", "cholec25.mp4", "cholec43_b.mp4", "hysterectomy_b.mp4"])
def test_clean_tissue_stays(frames_at, name):
    [image] = frames_at(name, [3])
    assert visible_pixels(image).mean() > 0.98


@pytest.mark.parametrize("shape", [(1, 1), (3, 5)])
def test_a_tiny_image_has_no_text(shape):
    assert visible_pixels(np.full((*shape, 3), 90, np.uint8)).all()


@pytest.mark.parametrize("time", [2, 3, 5])
def test_an_instrument_with_a_brand_name_stays(frames_at, time):
    [image] = frames_at("hysterectomy_a.mp4", [time])
    assert visible_pixels(image).mean() > 0.98
