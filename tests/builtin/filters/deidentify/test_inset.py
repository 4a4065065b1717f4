"""The `inset` and `panel` filters mask rectangles that are laid over the scene."""

import numpy as np
import pytest

from lemonkit._io.images import paint_boxes_black
from lemonkit.plugins.filters import Filter

INSET_WIDTH = 200
INSET_HEIGHT = 150


@pytest.mark.parametrize("bar", [np.s_[-20:, :], np.s_[:, :30]], ids=["bottom", "left"])
def test_a_status_bar_is_masked(bar):
    image = np.full((150, 200, 3), 150, np.uint8)
    image[bar] = 40
    whole_frame = np.ones((150, 200), bool)
    [boxes] = Filter.create("inset").find([image], whole_frame)
    visible = paint_boxes_black(whole_frame, boxes)
    assert not visible[bar].any()
    assert visible.mean() > 0.8


def test_a_tiled_wall_is_left_for_the_out_of_body_classifier_to_see():
    is_light = np.indices((5, 5)).sum(axis=0) % 2 == 0
    wall = np.kron(np.where(is_light, 200, 80)[..., None], np.ones((30, 40, 3))).astype(np.uint8)
    [boxes] = Filter.create("inset").find([wall], np.ones((150, 200), bool))
    assert len(boxes) == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cholec25.mp4", "hysterectomy_a.mp4", "cholec18.mp4"])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (330, 654), (100, 420), (20, 140)])
def test_a_room_camera_inset_is_masked_and_little_else(storyboard_of, name, top, left):
    images = storyboard_of(f"endoscopic/{name}", 8, (854, 480))
    room_images = storyboard_of("other/talking_head.mp4", 8, (INSET_WIDTH, INSET_HEIGHT))
    window = np.s_[top : top + INSET_HEIGHT, left : left + INSET_WIDTH]
    for image, room_image in zip(images, room_images, strict=True):
        image[window] = room_image
    is_inset = np.zeros((480, 854), bool)
    is_inset[window] = True

    field_of_view = Filter.create("picture").narrow(images, np.ones((480, 854), bool))
    visible_after_panel = Filter.create("panel").narrow(images, field_of_view)
    boxes = np.concatenate(Filter.create("inset").find(images[:3], field_of_view))
    visible_after_inset = paint_boxes_black(field_of_view, boxes)
    for visible in (visible_after_panel, visible_after_inset):
        assert visible[is_inset].mean() < 0.01
        assert visible[field_of_view & ~is_inset].mean() > 0.85  # a box may reach on to a near border


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cholec18.mp4", "hysterectomy_a.mp4"])
@pytest.mark.parametrize("outline", ["round", "soft"])
def test_a_face_is_masked_whatever_the_outline_of_its_inset(storyboard_of, name, outline):
    [face] = storyboard_of("other/talking_head.mp4", 1, (220, 180))
    y, x = np.mgrid[:150, :150] - 74.5
    alphas = {"round": np.hypot(y, x) < 74, "soft": np.clip((74 - np.maximum(abs(y), abs(x))) / 14, 0, 1)}
    alpha = alphas[outline][..., None]
    images = storyboard_of(f"endoscopic/{name}", 8, (854, 480))
    window = np.s_[150:300, 330:480]
    for image in images:
        image[window] = alpha * face[12:162, 35:185] + (1 - alpha) * image[window]

    whole_frame = np.ones((480, 854), bool)
    for boxes in Filter.create("inset").find(images, whole_frame):
        visible = paint_boxes_black(whole_frame, boxes)
        assert not visible[window][alpha[..., 0] > 0.5].any()
        assert visible.mean() > 0.85
