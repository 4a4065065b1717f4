"""A field of view that changes in mid-video. The scene is real, and the rim around it is synthetic."""

import cv2
import numpy as np
import pytest

import lemon_core as lc
import lemonkit
from clips import encode, reference_frames
from lemonkit.curation.video.view_changes import ViewWatcher
from lemonkit.dataset import Verdict
from small_data_sets import curate

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 320, 180
RADII = [60] * 8 + [400] * 7 + [60] * 7 + [85] * 8  # for each second; the largest fills the frame
SETTINGS = {"curate.filters": ["picture"], "curate.fps": 1, "curate.tolerance": 0}


def views_of(frames):
    watcher = ViewWatcher()
    list(watcher.watch(frames))
    return watcher.view_numbers()


@pytest.fixture
def zooming(real_data, tmp_path):
    """Return a clip at 2 fps whose field of view follows RADII, with a logo beside the smaller ones."""
    frames = []
    scene = lc.sample_frames(real_data / "videos/endoscopic/robotic_ui.mp4", 1, (2 * WIDTH, 2 * HEIGHT))
    for radius, frame in zip(np.repeat(RADII, 2).tolist(), scene, strict=False):
        tissue = np.maximum(frame.pixels[90:270, 160:480], 70)
        image = cv2.copyTo(tissue, cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (160, 90), radius, 1, -1))
        if radius < 100:
            image[10:30, 10:50] = (0, 255, 0)
        frames.append(image)
    return encode(tmp_path / "zooming.mp4", np.array(frames), "-crf 12 -pix_fmt yuv420p", fps=2)


def test_no_real_video_changes_its_field_of_view(real_data):
    paths = sorted(real_data.glob("videos/endoscopic/*"))
    assert paths
    for path in paths:
        assert len(set(views_of(lc.sample_frames(path, 1, (WIDTH, HEIGHT), 0.5)))) == 1, path


def test_each_frame_is_cropped_to_its_field_of_view(zooming, tmp_path, request):
    data = curate(zooming, tmp_path / "data", SETTINGS)
    images = data.images(data.rows("kept"))
    assert data.videos["fields_of_view"].to_pylist() == [3]
    for second, radius in enumerate(RADII):
        expected = (min(2 * radius, HEIGHT), min(2 * radius, WIDTH))
        assert images[second].shape[:2] == pytest.approx(expected, abs=8)
        assert data.mask(0, second)[20, 30] == (radius > 100)

    lemonkit.export(data.path, videos=tmp_path / "videos")
    frames = reference_frames(next(tmp_path.glob("videos/*.mp4")), WIDTH, HEIGHT)
    assert len(frames) == 2 * len(RADII)
    assert not ((frames[:, 20, 30, 1] > 200) & (frames[:, 20, 30, 0] < 60)).any()  # the logo

    request.getfixturevalue("no_models")
    with data.review.edit(data.videos["video"][0].as_py()) as verdicts:
        verdicts.append(Verdict(action="box", box=(0.45, 0.4, 0.55, 0.6)))
    reviewed = curate([], data.path, SETTINGS)
    images = reviewed.images(reviewed.rows("kept"))
    for image in map(images.__getitem__, [0, 10, 25]):
        assert image[image.shape[0] // 2, image.shape[1] // 2].max() < 20
