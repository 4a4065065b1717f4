"""Still images share packs, and each can still be reviewed, withdrawn, repaired and kept without its file."""

import shutil
import tarfile

import numpy as np
import pytest

import lemonkit
from commands import lemon
from killing import each_kill
from lemonkit._io.hashing import content_key
from lemonkit._io.images import decode_image, encode_jpeg, resize
from lemonkit.curation import packing
from lemonkit.dataset import Verdict
from small_data_sets import LIGHT, curate, jpegs, lose_private_folder

COUNT = 7  # images with content; one more is blank


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(packing, "MAX_STILLS_PER_PACK", 4)


@pytest.fixture
def work(tmp_path):
    """Return a folder with images under `in`. The later ones have more contrast."""
    folder = tmp_path / "work"
    (folder / "in").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        coarse = rng.integers(100, 130 + 15 * number, (6, 8, 3), np.uint8)
        (folder / f"in/{number}.jpg").write_bytes(encode_jpeg(resize(coarse, 96, 72), 95))
    (folder / "in/blank.jpg").write_bytes(encode_jpeg(np.full((72, 96, 3), 90, np.uint8), 95))
    return folder


def id_of(work, name):
    return content_key(work / f"in/{name}.jpg")


def files_with(content, folder):
    """Return the files under a folder that hold the end of some bytes."""
    return [file for file in folder.rglob("*") if file.is_file() and content[-200:] in file.read_bytes()]


def without(stored, video):
    return {key: jpeg for key, jpeg in stored.items() if key[0] != video}


def test_packed_images_are_stored_as_they_would_be_one_by_one(work, monkeypatch):
    packed = curate(work / "in", work / "packed")
    monkeypatch.setattr(packing, "is_still_image", lambda *_: False)
    alone = curate(work / "in", work / "alone")

    assert len(list((packed.path / "stills").glob("*/*"))) == 4
    assert not (packed.path / "videos").exists()
    assert not (alone.path / "stills").exists()
    assert len(jpegs(packed.path)) == COUNT
    assert jpegs(packed.path) == jpegs(alone.path)
    assert packed.frames.drop_columns("offset").equals(alone.frames.drop_columns("offset"))
    np.testing.assert_allclose(packed.embeddings(), alone.embeddings(), atol=0.01)
    for number in range(COUNT + 1):
        np.testing.assert_array_equal(packed.mask(number), alone.mask(number))


def test_only_the_private_folder_has_a_rejected_images_embedding(work):
    data = curate(work / "in", work / "data")
    assert data.embeddings().any(axis=1).all()
    lose_private_folder(data.path)
    data = lemonkit.open_dataset(data.path)
    assert data.embeddings().any(axis=1).tolist() == data.frames["kept"].to_pylist()


def test_an_image_that_cannot_be_decoded_is_named_and_costs_no_other(work):
    content = (work / "in/0.jpg").read_bytes()
    (work / "in/cut.jpg").write_bytes(content[: len(content) // 2])
    assert "cut.jpg" in lemon("curate", work / "in", "-o", work / "data", *LIGHT).stderr
    assert len(jpegs(work / "data")) == COUNT


def test_one_more_image_leaves_the_packs_as_they_are(work):
    (work / "in/0.jpg").rename(work / "later.jpg")
    data = curate(work / "in", work / "data")
    before = {file: file.stat().st_ctime_ns for file in data.path.glob("stills/*/*")}
    curate(work / "later.jpg", data.path)
    assert len(jpegs(data.path)) == COUNT
    assert {file: file.stat().st_ctime_ns for file in before} == before


@pytest.mark.parametrize("has_files", [True, False])
def test_a_threshold_runs_no_model_and_can_be_taken_back(work, request, has_files):
    data = curate(work / "in", work / "data")
    before = jpegs(data.path)
    if not has_files:
        shutil.rmtree(work / "in")
    request.getfixturevalue("no_models")

    curate([], data.path, {"filter.blank.least_spread": 60})
    stricter = jpegs(data.path)
    assert 0 < len(stricter) < COUNT
    for key in before.keys() - stricter.keys():
        assert files_with(before[key], data.path) == []
    curate([], data.path)
    assert jpegs(data.path) == before


@pytest.mark.parametrize("has_files", [True, False])
def test_verdicts_reach_packed_images(work, has_files):
    data = curate(work / "in", work / "data")
    before = jpegs(data.path)
    rejected, painted = id_of(work, 1), id_of(work, 2)
    if not has_files:
        shutil.rmtree(work / "in")
    with data.review.edit(rejected) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0, 0)))
    with data.review.edit(painted) as verdicts:
        verdicts.append(Verdict(action="box", span=(0, 0), box=(0, 0, 0.5, 0.5)))
    curate([], data.path)

    after = jpegs(data.path)
    assert without(after, painted) == without(without(before, painted), rejected)
    assert decode_image(after[painted, 0], "the image")[:32, :48].mean() < 2
    for video in rejected, painted:
        assert files_with(before[video, 0], work / "data") == []
        assert files_with(before[video, 0], work / "data.private") == []


def test_a_withdrawn_image_leaves_its_pack_even_if_that_is_killed_anywhere(work):
    data = curate(work / "in", work / "data")
    before = jpegs(data.path)
    video = id_of(work, 3)

    def withdraw():
        lemonkit.withdraw(data.path, video)

    for _ in each_kill(work, withdraw):
        withdraw()
        assert jpegs(data.path) == without(before, video)
        assert files_with(before[video, 0], data.path) == []
        assert files_with(video.encode(), data.path / "stills") == []
    names = [name for shard in data.path.glob("stills/*/frames.tar") for name in tarfile.open(shard).getnames()]  # noqa: SIM115
    assert len(set(names) - {"erased"}) == COUNT - 1
    assert len(curate(work / "in", data.path).embeddings()) == COUNT


def test_a_change_of_settings_that_is_killed_anywhere_resumes(work):
    data = curate(work / "in", work / "data")
    before = jpegs(data.path)
    changes = {"curate.jpeg_quality": 50}
    expected = jpegs(curate(work / "in", work.parent / "expected", changes).path)

    for _ in each_kill(work, lambda: curate([], data.path, changes)):
        assert jpegs(data.path) in (before, expected)
        curate([], data.path, changes)
        assert jpegs(data.path) == expected
        assert [file for jpeg in before.values() for file in files_with(jpeg, data.path)] == []


@pytest.mark.parametrize("has_files", [True, False])
@pytest.mark.parametrize("name", ["index.parquet", "frames.tar"])
def test_a_damaged_pack_is_named_and_loses_only_what_nothing_else_has(work, name, has_files):
    data = curate(work / "in", work / "data")
    before = jpegs(data.path)
    file = min(data.path.glob(f"stills/*/{name}"))
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    if not has_files:
        shutil.rmtree(work / "in")

    assert f"{name}: damaged" in lemon("curate", "-o", data.path).stderr
    after = jpegs(data.path)
    assert after.items() <= before.items()
    assert len(after) == COUNT - (name == "frames.tar" and not has_files)
    repaired = lemonkit.open_dataset(data.path)
    assert repaired.embeddings()[repaired.rows("kept")].any(axis=1).all()
