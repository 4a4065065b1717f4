"""Stereo footage, made from real frames by shifting them. The disparity is synthetic."""

import json

import cv2
import numpy as np
import pytest

import lemonkit
from clips import ffmpeg
from commands import lemon
from lemon_core import probe
from lemonkit.curation.video.stereo import find_stereo_layout
from lemonkit.plugins import open_media
from small_data_sets import curate

pytestmark = pytest.mark.slow

JOINS = {
    "side-by-side": "hstack",
    "half-side-by-side": "hstack,scale=320:256",
    "stacked": "vstack",
    "half-stacked": "vstack,scale=320:256",
}


def right_eye(left):
    """Shift each pixel by more the brighter, and so nearer, its surroundings are. The eyes are a little misaligned."""
    height, width, _ = left.shape
    nearness = cv2.GaussianBlur(left.max(axis=2).astype(np.float32), (0, 0), width / 25) / 255
    columns, rows = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    return cv2.remap(left, columns + width * (0.01 + 0.08 * nearness), rows + 0.01 * height, cv2.INTER_LINEAR)


def test_no_real_video_is_stereo_until_it_gets_a_second_eye(real_data):
    paths = sorted(real_data.glob("videos/*/*"))
    assert paths
    for path in paths:
        frames = open_media(path, short_side=240).storyboard
        assert find_stereo_layout(frames) is None, path
        assert find_stereo_layout([np.hstack([frame, right_eye(frame)]) for frame in frames]) == "side-by-side", path


@pytest.mark.parametrize("layout", JOINS)
def test_one_eye_is_stored_and_exported_at_its_true_shape(real_data, tmp_path, layout):
    source = ["-i", real_data / "videos/endoscopic/hysterectomy_a.mp4", "-t", 1, "-an", "-crf", 12]
    eyes = "scale=340:256,split[a][b];[a]crop=320:256:0:0[left];[b]crop=320:256:20:0[right];[left][right]"
    ffmpeg(*source, "-lavfi", f"{eyes}{JOINS[layout]},setsar=1", tmp_path / "stereo.mp4")
    ffmpeg(*source, "-vf", "scale=340:256,crop=320:256:0:0,setsar=1", tmp_path / "left.mp4")

    data = curate(tmp_path / "stereo.mp4", tmp_path / "data", {"curate.tolerance": 0})
    [row] = data.videos.to_pylist()
    assert (row["stereo"], row["width"], row["height"]) == (layout, 320, 256)
    assert np.abs(data.images([0])[0] - open_media(tmp_path / "left.mp4").first_frame.astype(int)).mean() < 6
    lemonkit.export(data.path, videos=tmp_path / "videos")
    exported = probe(tmp_path / f"videos/{row['video']}.mp4")
    assert (exported.width, exported.height) == (320, 256)

    [file] = json.loads(lemon("inspect", tmp_path / "stereo.mp4", "--json").stdout)["files"]
    assert file["stereo"] == layout
    both = curate([], data.path, {"curate.both_eyes": True})
    assert both.videos["stereo"].to_pylist() == [None]
