import cv2
import numpy as np
import pytest

import lemon_core as lc
from lemonkit.curation.footage import Embedder, Footage
from lemonkit.demo.footage import inside, slide, write_video
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Filter, FrameBatch


def examples(path):
    return [frame.pixels for frame in lc.sample_frames(path, fps=16 / lc.probe(path).duration)]


def everything(picture):
    return np.ones(picture.shape[:2], bool)


@pytest.mark.parametrize("name", ["cholec25.mp4", "colonoscopy_watermark.mp4", "cholec01_part1.mp4"])
@pytest.mark.parametrize(("size", "thickness", "colour"), [(0.4, 1, (255, 255, 255)), (1.2, 2, (255, 255, 0))])
def test_a_name_over_real_tissue_is_masked(real_data, name, size, thickness, colour):
    pictures = examples(real_data / "videos/endoscopic" / name)
    ink = np.zeros_like(pictures[0])
    for picture in [ink, *pictures]:
        cv2.putText(picture, "DOE, Jill 1971", (110, 150), cv2.FONT_HERSHEY_SIMPLEX, size, colour, thickness)
    mask = Filter.create("overlay").narrow(pictures, everything(ink))
    assert not mask[ink[..., 0] > 64].any()
    assert mask.mean() > 0.75


@pytest.mark.parametrize(("name", "area"), [("cholec25.mp4", 0.66), ("robotic_pillarbox.mp4", 0.62)])
def test_the_picture_is_found_and_clean_tissue_is_not_masked(real_data, name, area):
    pictures = [cv2.resize(picture, (854, 480)) for picture in examples(real_data / "videos/endoscopic" / name)]
    picture_area = Filter.create("picture").narrow(pictures, everything(pictures[0]))
    assert picture_area.mean() == pytest.approx(area, abs=0.02)
    assert Filter.create("overlay").narrow(pictures, picture_area)[picture_area].mean() > 0.98


def test_black_and_flat_frames_are_blank_but_a_red_out_is_not():
    shading = np.linspace(0.8, 1, 64)[:, None, None] * np.ones((64, 64, 3))
    pictures = [np.uint8(shading * 0), np.full((64, 64, 3), 128, np.uint8), np.uint8(shading * (200, 40, 30))]
    blank = Filter.create("blank")
    scores = blank.score(FrameBatch(pictures, np.zeros((3, 1)), everything(pictures[0])))
    assert blank.judge(scores, np.arange(3.0)) == ["blank", "blank", None]


def test_an_outside_span_grows_over_doubt_and_then_by_the_margin():
    scores = np.array([0.8, 1, 1, 1, 1, 0.8, 0.1, 1, 1, 1], np.float32)
    verdicts = Filter.create("inside").judge(scores, np.arange(10.0))
    assert verdicts == [None] * 3 + ["near-outside"] * 3 + ["outside"] + ["near-outside"] * 2 + [None]


def test_surgery_between_two_storyboard_tiles_is_found(tmp_path):
    idle = slide(0)
    write_video(
        tmp_path / "idle.mp4", [(24, lambda _: idle.copy()), (12, inside("bowel", 4)), (860, lambda _: idle.copy())]
    )
    footage = Footage(tmp_path / "idle.mp4", 480, Embedder(Backbone.create("dinov2-small"), "cpu"))
    assert Filter.create("storyboard", {"skim_interval": 1000}).screen(footage).reason == "not-endoscopy"
    assert Filter.create("storyboard").screen(footage).reason is None
