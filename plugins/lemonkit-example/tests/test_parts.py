import cv2
import numpy as np
import pytest

from lemonkit.plugins import registry
from lemonkit.plugins.contracts import check
from lemonkit.plugins.evaluation import Head
from lemonkit.plugins.filters import Filter, FrameBatch
from lemonkit.plugins.training import Augmentation

TEXTURE = np.random.default_rng(0).integers(40, 120, (120, 160, 3), np.uint8)


@pytest.mark.parametrize("entry", registry().matching("lemonkit-example"), ids=lambda entry: entry.name)
def test_each_part_keeps_its_contract(entry):
    check(entry.kind, entry.name)


def test_only_the_blurred_frame_is_rejected_despite_a_black_box():
    pictures = [TEXTURE.copy(), cv2.GaussianBlur(TEXTURE, (0, 0), 3), TEXTURE.copy()]
    for picture in pictures:
        picture[20:60, 20:100] = 0
    blur = Filter.create("example-blur")
    scores = blur.score(FrameBatch(pictures, embeddings=np.zeros((3, 1)), mask=np.ones((120, 160), bool)))
    assert blur.judge(scores, times=np.arange(3.0)) == [None, "blurred", None]


def test_smoke_lightens_the_views():
    clear, smoky = (Augmentation.create("example-smoke", {"thickness": own}).views(TEXTURE, 0) for own in (0, 1))
    assert np.mean(smoky) > np.mean(clear) + 5


def test_one_example_a_class_is_enough():
    predict = Head.create("example-means").fit(np.eye(3), np.eye(3, dtype=bool), multilabel=False)
    assert predict(np.array([[0.1, 0.2, 0.9], [0.8, 0.3, 0.1]])).argmax(axis=1).tolist() == [2, 0]
