"""One video's way through its steps: what is cached, and what a failure costs. The clips are synthetic."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import lemonkit
from clips import number_of
from commands import error_of, lemon
from lemonkit._io.images import encode_jpeg
from lemonkit.builtin.filters.content.blank import Blank
from lemonkit.curation.video import render
from lemonkit.plugins.readers import MediaInfo, Reader
from small_data_sets import FRAMES, LIGHT, clips, curate

pytestmark = pytest.mark.slow


class StripesReader(Reader):
    """Reads any file that ends in .stripes as two seconds of stripes."""

    brightness: int = 200

    def accepts(self, path):
        return path.suffix == ".stripes"

    def media_info(self, path):
        return MediaInfo(width=96, height=64, duration=2, fps=1)

    def read_frames(self, path, times):
        image = np.zeros((64, 96, 3), np.uint8)
        image[:, 48:] = self.brightness
        return [image for _ in times]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Return a folder with a.mp4 and b.mp4."""
    folder = tmp_path_factory.mktemp("archive")
    clips(folder, "a.mp4", "b.mp4")
    return folder


def shards_by_codec(dataset):
    return {row["codec"]: row["shard"] for row in dataset.videos.to_pylist()}


def test_a_filter_that_fails_on_one_video_stops_no_other(archive, tmp_path, monkeypatch):
    score = Blank.score
    failures = [ZeroDivisionError()]

    def fail_once(self, frames):
        if failures:
            raise failures.pop()
        return score(self, frames)

    monkeypatch.setattr(Blank, "score", fail_once)
    printed = lemon("curate", archive, "-o", tmp_path / "data", *LIGHT).stderr
    assert ".mp4: a filter or model fails on it, at test_process.py" in printed
    assert lemonkit.open_dataset(tmp_path / "data").counts()["videos"] == 1


def test_a_filter_that_gives_too_few_scores_fails_as_a_filter(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(Blank, "score", lambda *_: [9.0])
    printed = lemon("curate", archive / "a.mp4", "-o", tmp_path / "data", *LIGHT, exit_code=1).stderr
    assert "a filter or model fails on it" in printed


def test_a_bug_in_curation_itself_stops_the_command(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(render, "encode_jpeg", Mock(side_effect=KeyError("a bug")))
    with pytest.raises(KeyError, match="a bug"):
        curate(archive, tmp_path / "data")


def test_a_gpu_out_of_memory_stops_the_command(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(Blank, "score", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory")))
    assert "fewer --workers" in error_of("curate", archive, "-o", tmp_path / "data", *LIGHT)


def test_the_tables_follow_a_shard_that_is_made_again_in_other_bytes(archive, tmp_path, monkeypatch):
    before = curate(archive / "a.mp4", tmp_path / "data")
    old_lengths = before.frames["length"]
    shutil.rmtree(next(before.path.glob("videos/*/frames-*")))
    monkeypatch.setattr(render, "encode_jpeg", lambda image, *_, **__: encode_jpeg(image, 20))
    after = curate(archive / "a.mp4", before.path)
    assert after.frames["length"] != old_lengths
    last_image = after.images(after.rows("kept"))[FRAMES - 1]
    assert number_of(last_image) == round(25 * after.frames["time"][FRAMES - 1].as_py())


def test_a_changed_plugin_reader_changes_the_steps_of_its_videos_alone(archive, tmp_path):
    without_plugin = shards_by_codec(curate(archive / "a.mp4", tmp_path / "data"))
    stripes = tmp_path / "b.stripes"
    stripes.write_text("stripes")
    bright = shards_by_codec(curate(stripes, tmp_path / "data", {"run.readers": [StripesReader()]}))
    dataset = curate([], tmp_path / "data", {"run.readers": [StripesReader(brightness=100)]})
    dim = shards_by_codec(dataset)

    assert without_plugin["h264"] == bright["h264"] == dim["h264"]
    assert bright["unknown"] != dim["unknown"]
    rows = dataset.rows_of(list(dim).index("unknown"))
    assert dataset.images([rows.start])[0][:, 64:].mean() == pytest.approx(100, abs=2)
