"""What the default recipe, with the real embedder and filters, makes of synthetic videos."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lemonkit
from clips import ffmpeg
from commands import error_of, files_of, lemon
from lemonkit._io.hashing import content_key
from lemonkit._io.images import decode_image
from lemonkit.dataset import DatasetWriter, previous_settings
from lemonkit.demo.footage import inside, theatre
from lemonkit.plugins import Filter, FrameBatch

pytestmark = pytest.mark.slow


def frames_of(dataset, path):
    video = content_key(path)
    return [frame for frame in dataset.frames.to_pylist() if frame["video"] == video]


def images_in_shards(dataset_path):
    """Decode every member of every shard, without the help of the data set's tables."""
    images = []
    for shard in sorted(dataset_path.rglob("*.tar")):
        with tarfile.open(shard) as archive:
            images += [decode_image(archive.extractfile(member).read(), shard) for member in archive]
    return images


def test_every_sampled_frame_has_a_verdict(dataset, videos):
    frames = frames_of(dataset, videos / "SMITH_a.mp4")
    assert len(frames) == 16
    for frame in frames:
        assert (frame["reason"] in ("outside", "blank")) == (7 <= frame["time"] < 9)
        assert frame["kept"] == (frame["reason"] in ("selected", "not-sampled", "near-duplicate"))
        assert frame["selected"] == (frame["reason"] == "selected")
    assert {frame["kept"] for frame in frames if 6 <= frame["time"] <= 10} == {False}
    assert frames_of(dataset, videos / "SMITH_talk.mp4") == []


def test_shards_hold_the_kept_frames_and_no_others(dataset):
    stored = images_in_shards(dataset.path)
    images = dataset.images(dataset.rows("kept"))
    assert len(stored) == len(images) > 0
    for index, image in enumerate(stored):
        assert np.array_equal(image, images[index])
    with pytest.raises(ValueError, match="rejected"):
        dataset.images(range(len(dataset.frames)))


def test_stored_frames_lose_the_border_and_the_burned_in_name(dataset):
    images = images_in_shards(dataset.path)
    assert images
    for image in images:
        assert image.shape[1] < 380
        assert image[279:288, :165].max() < 40


def test_near_duplicates_point_at_a_similar_kept_frame(dataset):
    embeddings = dataset.embeddings().astype(np.float32)
    frames = dataset.frames.to_pylist()
    duplicates = [row for row, frame in enumerate(frames) if frame["reason"] == "near-duplicate"]
    assert duplicates
    for row in duplicates:
        original = frames[row]["duplicate_of"]
        assert frames[original]["reason"] in ("selected", "not-sampled")
        assert embeddings[row] @ embeddings[original] > dataset.recipe["select"]["duplicate_threshold"] - 0.001


@pytest.mark.usefixtures("no_models", "no_decoding")
def test_a_second_command_does_no_work(dataset, videos, copy):
    written = (copy / "frames.parquet").stat().st_mtime_ns
    assert "up to date" in lemon("curate", videos, "-o", copy).stderr
    assert (copy / "frames.parquet").stat().st_mtime_ns == written
    assert files_of(copy) == files_of(dataset.path)


@pytest.mark.usefixtures("no_models")
def test_a_stricter_threshold_runs_no_model_and_removes_rejected_pixels(dataset, videos, copy):
    stricter = lemonkit.curate(videos, copy, lemonkit.load_recipe(settings={"filter.inside.margin": 4}))
    assert stricter.counts()["kept"] < dataset.counts()["kept"]
    assert len(images_in_shards(copy)) == stricter.counts()["kept"]
    lemonkit.curate(videos, copy, lemonkit.load_recipe())
    assert files_of(copy) == files_of(dataset.path)


@pytest.mark.usefixtures("no_models")
def test_a_looser_threshold_decodes_only_frames_that_were_not_stored(dataset, videos, copy, decoded):
    looser = lemonkit.curate(videos, copy, lemonkit.load_recipe(settings={"filter.inside.margin": 0.5}))
    gained = np.setdiff1d(looser.rows("kept"), dataset.rows("kept"))
    assert decoded == [looser.frames["time"].take(gained).to_pylist()]
    lemonkit.curate(videos, copy)
    assert len(decoded) == 1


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
    assert "empty.mp4: the file is empty" in result.stderr
    assert "[bold]text.MP4: not a" in result.stderr
    assert "audio.mp4: the file has" in result.stderr
    assert len(json.loads(result.stdout)["files"]) == 7
    assert lemonkit.open_dataset(copy).frames == dataset.frames


def test_an_archive_without_endoscopy_is_refused(videos, tmp_path):
    assert "rejected as not-endoscopy" in error_of("run", videos / "SMITH_talk.mp4", "-o", tmp_path / "out")


@pytest.mark.usefixtures("no_models")
def test_only_lemonfm_drops_a_video_for_its_out_of_body_frames(videos, copy):
    strict = lemonkit.curate(videos, copy, lemonkit.load_recipe(filters=["surgical-share"]))
    assert "too-much-non-surgical" in strict.videos["reason"].to_pylist()
    assert strict.videos_with_kept_frames() == [content_key(videos / "SMITH_b.mp4")]
    assert "surgical-share" in lemonkit.load_recipe("lemonfm").curate.filters
    assert "surgical-share" not in lemonkit.load_recipe("adapt").curate.filters


def test_a_folder_of_images_is_curated_frame_by_frame(tmp_path):
    folder = tmp_path / "stills"
    folder.mkdir()
    for name, image in {"a.jpg": inside("fat", 1)(0), "b.PNG": inside("bowel", 2)(0), "room.jpg": theatre(0)}.items():
        Image.fromarray(image).save(folder / name, comment="SMITH")
    (folder / "broken.jpg").write_text("not an image")

    result = lemon("curate", folder, "-o", tmp_path / "dataset", "--json")
    kept = {Path(file["path"]).name: file["kept"] for file in json.loads(result.stdout)["files"]}
    assert kept == {"a.jpg": 1, "b.PNG": 1, "room.jpg": 0, "broken.jpg": 0}
    assert "broken.jpg: not a readable image" in result.stderr
    assert not any(b"SMITH" in content for content in files_of(tmp_path / "dataset").values())
    assert "4 files" in lemon("inspect", folder).stdout


@pytest.mark.usefixtures("no_models")
def test_a_data_set_keeps_its_settings_until_a_recipe_is_named(dataset, videos, copy):
    def curate(*options):
        return lemon("curate", videos, "-o", copy, *options).stderr

    def counts():
        return lemonkit.open_dataset(copy).counts()

    printed = curate("--set", "filter.inside.margin=4", "--set", "curate.select.count=2")
    assert "filter.inside.margin from its default to 4" in printed
    strict = counts()
    assert strict["kept"] < dataset.counts()["kept"]
    assert strict["selected"] == 2

    assert curate() == "The data set is up to date.\n"
    assert curate("--filter", "trim") == "The data set is up to date.\n"
    assert lemonkit.curate(videos, copy).counts() == strict
    assert [stage.done for stage in lemonkit.plan_curation(videos, copy)] == [True, True]

    curate("--set", "curate.select.share=1")
    assert counts() == strict | {"selected": strict["kept"] - strict["near_duplicates"]}
    assert "is off" in curate("--set", "filter.surgical-share.most_other=0.2")
    curate("--recipe", "adapt")
    assert counts() == dataset.counts()


def test_a_kept_setting_that_no_longer_works_is_blamed_on_the_data_set(videos, copy):
    settings = previous_settings(copy)
    settings["curate"]["filters"].append("uninstalled")
    DatasetWriter(copy).update_manifest(settings=settings)
    assert "keeps its settings, unless --recipe" in error_of("curate", videos, "-o", copy)
    assert "keeps" not in error_of("curate", videos, "-o", copy, "--set", "curate.fsp=2")


def test_the_blank_filter_scores_the_spread_between_percentiles():
    rng = np.random.default_rng(0)
    images = [rng.integers(0, top, (30, 41, 3), np.uint8) for top in (1, 9, 256)]
    scores = Filter.create("blank").score(FrameBatch(images, np.zeros((3, 1)), np.ones((30, 41), bool)))
    percentiles = [np.percentile(image.reshape(-1, 3)[::7], [5, 95], axis=0) for image in images]
    assert scores == pytest.approx([(high - low).max() for low, high in percentiles])
