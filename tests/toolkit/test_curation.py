import json
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import lemon_core as lc
import lemonkit
from clips import ffmpeg
from commands import LEMON, error_of, files_of, kill_once, lemon
from lemonkit.files import content_key, locked
from lemonkit.images import decode_image
from lemonkit.plugins.backbones import Encoder


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset.path, tmp_path / "dataset")


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(Encoder, "embed", lambda *_: pytest.fail("a model was run"))


@pytest.fixture
def no_decoding(monkeypatch):
    for name in "sample_frames", "storyboard":
        monkeypatch.setattr(lc, name, lambda *_: pytest.fail("a video was decoded"))


def frames_of(dataset, path):
    return [row for row in dataset.frames.to_pylist() if row["video"] == content_key(path)]


def test_every_sampled_frame_has_a_verdict(dataset, videos):
    frames = frames_of(dataset, videos / "SMITH_a.mp4")
    assert len(frames) == 16
    for frame in frames:
        assert (frame["reason"] == "outside") == (7 <= frame["time"] < 9)
        assert frame["kept"] == (frame["reason"] in ("selected", "not-sampled", "near-duplicate"))
        assert frame["selected"] == (frame["reason"] == "selected")
    assert not any(frame["kept"] for frame in frames if 6 <= frame["time"] <= 10)
    assert frames_of(dataset, videos / "SMITH_talk.mp4") == []


def test_shards_hold_the_kept_frames_and_no_others(dataset):
    stored = []
    for shard in sorted(dataset.path.rglob("*.tar")):
        with tarfile.open(shard) as archive:
            stored += [decode_image(archive.extractfile(member).read(), shard) for member in archive]
    images = dataset.images(dataset.rows("kept"))
    assert len(stored) == len(images)
    assert all(np.array_equal(picture, images[item]) for item, picture in enumerate(stored))
    with pytest.raises(ValueError, match="rejected"):
        dataset.images(range(len(dataset.frames)))


def test_stored_frames_lose_the_border_and_the_burned_in_name(dataset):
    images = dataset.images(dataset.rows("kept"))
    for picture in (images[item] for item in range(len(images))):
        assert picture.shape[1] < 380
        assert picture[279:288, :165].max() < 40


def test_near_duplicates_point_at_a_similar_kept_frame(dataset):
    embeddings, frames = dataset.embeddings().astype(np.float32), dataset.frames.to_pylist()
    pairs = [(row, frame["duplicate_of"]) for row, frame in enumerate(frames) if frame["reason"] == "near-duplicate"]
    assert pairs
    for row, original in pairs:
        assert frames[original]["reason"] in ("selected", "not-sampled")
        assert embeddings[row] @ embeddings[original] > 0.949


def test_file_names_are_only_in_the_sources_table(dataset):
    holders = [path.name for path, content in files_of(dataset.path).items() if b"SMITH" in content + bytes(path)]
    assert holders == ["sources.parquet"]


@pytest.mark.usefixtures("no_models", "no_decoding")
def test_a_second_run_does_no_work(dataset, videos, copy):
    written = (copy / "frames.parquet").stat().st_mtime_ns
    assert "up to date" in lemon("curate", videos, "-o", copy).stderr
    assert (copy / "frames.parquet").stat().st_mtime_ns == written
    assert files_of(copy) == files_of(dataset.path)


def test_a_killed_run_resumes_to_the_same_data_set(dataset, videos, tmp_path):
    output = tmp_path / "dataset"
    kill_once(lambda: any(output.glob("videos/*/analysis-*")), "curate", videos, "-o", output)
    assert "unfinished" in error_of("pretrain", output, "-o", tmp_path / "run")
    lemonkit.curate(videos, output)
    assert files_of(output) == files_of(dataset.path)


@pytest.mark.usefixtures("no_models")
def test_a_new_threshold_runs_no_model_and_removes_rejected_pixels(dataset, videos, copy):
    stricter = lemonkit.curate(videos, copy, lemonkit.load_recipe(settings={"filter.inside.margin": 4}))
    assert stricter.counts()["kept"] < dataset.counts()["kept"]
    stored = 0
    for shard in copy.rglob("*.tar"):
        with tarfile.open(shard) as archive:
            stored += len(archive.getnames())
    assert stored == stricter.counts()["kept"]
    lemonkit.curate(videos, copy)
    assert files_of(copy) == files_of(dataset.path)


@pytest.mark.usefixtures("no_models", "no_decoding")
def test_bad_files_are_named_and_copies_count_once(dataset, videos, copy, tmp_path):
    more = tmp_path / "more"
    more.mkdir()
    (more / "empty.mp4").touch()
    (more / "[bold]text.MP4").write_text("notes")
    (more / "notes.txt").write_text("notes")
    (more / "loop").symlink_to(more)
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", more / "audio.mp4")
    shutil.copy(videos / "SMITH_b.mp4", more / os.fsdecode(b"copy\xff.dat"))

    result = lemon("curate", more, "-o", copy, "--json")
    for name, cause in [("empty.mp4", "the file is empty"), ("[bold]text.MP4", "not a"), ("audio.mp4", "the file has")]:
        assert f"{name}: {cause}" in result.stderr
    assert len(json.loads(result.stdout)["files"]) == 7
    assert lemonkit.open_dataset(copy).frames == dataset.frames


def test_frames_outlive_their_source_and_a_reused_name(videos, tmp_path):
    recording, output = tmp_path / "VID001.mp4", tmp_path / "dataset"
    shutil.copy(videos / "SMITH_b.mp4", recording)
    first = lemonkit.curate(recording, output).frames.to_pylist()
    shutil.copy(videos / "SMITH_a.mp4", recording)
    assert len(lemonkit.curate(recording, output).frames) == len(first) + 16

    # Options that need the lost file leave it out, but destroy nothing.
    assert "changed or deleted" in lemon("curate", recording, "-o", output, "--set", "curate.jpeg_quality=50").stderr
    assert len(lemonkit.curate(recording, output).frames) == len(first) + 16


def test_inputs_with_nothing_to_use(videos, tmp_path):
    output = tmp_path / "out"
    assert "absent: no such file or folder" in error_of("run", tmp_path / "absent", "-o", output)
    (tmp_path / "empty.mp4").touch()
    assert "empty.mp4: the file is empty" in error_of("run", tmp_path, "-o", output)
    assert not output.exists()
    assert "rejected as not-endoscopy" in error_of("run", videos / "SMITH_talk.mp4", "-o", output)


def test_a_folder_of_other_things_is_left_alone(videos, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "not empty" in error_of("curate", videos, "-o", tmp_path)


def test_two_commands_cannot_write_one_data_set(videos, copy):
    with locked(copy):
        second = subprocess.run([*LEMON, "curate", videos, "-o", copy], capture_output=True, text=True)
    assert "another command is writing" in second.stderr


def test_a_newer_format_is_refused(copy):
    (copy / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(lemonkit.LemonError, match="newer lemonkit"):
        lemonkit.open_dataset(copy)
