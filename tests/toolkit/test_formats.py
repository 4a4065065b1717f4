"""Each archive in tests/formats was written by a release, from synthetic footage."""

import tarfile
from pathlib import Path

import pytest

import lemonkit
import miniatures
from commands import TINY_TRAINING, files_of


def unpacked(name, folder):
    with tarfile.open(Path(__file__).parents[1] / "formats" / name) as archive:
        archive.extractall(folder / "stored", filter="data")
    return folder / "stored"


@pytest.fixture
def run(tmp_path):
    return unpacked("format-1.tar.gz", tmp_path)


def test_format_1_opens_whole_and_unchanged(run, tmp_path):
    before, dataset = files_of(run), lemonkit.open_dataset(run / "dataset")
    assert [dataset.counts()[name] for name in ("videos", "sampled", "kept", "selected")] == [2, 12, 10, 4]
    assert dataset.embeddings().shape == (12, 384)
    assert dataset.images(dataset.rows("kept"))[9].ndim == 3
    assert dataset.mask(0).shape[0] == 150
    assert lemonkit.export(run / "dataset", images=tmp_path / "images")[0].frames == 10
    assert files_of(run) == before


def test_format_1_can_be_trained_on_and_withdrawn_from(run):
    dataset = lemonkit.open_dataset(run / "dataset")
    earlier = files_of(next(run.glob("training/*")))
    folder = next(run.glob("training/*"))
    assert lemonkit.withdraw(dataset.path, dataset.videos["video"][0].as_py()).runs == [run]
    assert len(lemonkit.pretrain(dataset.path, run, lemonkit.load_recipe(settings=TINY_TRAINING)).metrics()) == 6
    assert files_of(folder) == earlier


@pytest.mark.usefixtures("no_decoding")
def test_format_2_opens_whole_and_its_steps_verdicts_and_head_still_serve(tmp_path):
    run = unpacked("format-2.tar.xz", tmp_path)
    before, dataset = files_of(run), lemonkit.open_dataset(run / "dataset")
    assert [dataset.counts()[name] for name in ("videos", "sampled", "kept", "selected")] == [2, 13, 10, 5]
    assert dataset.images(dataset.rows("kept"))[9].ndim == 3
    assert "review" in dataset.frames["reason"].to_pylist()
    miniatures.save(tmp_path / "images/0.png", miniatures.picture(1))
    head = next(run.glob("heads/folder/*"))
    assert lemonkit.predict(run / "backbone", tmp_path / "images", [head], tmp_path / "predicted").frames == 1
    assert files_of(run) == before
    assert len(dataset.videos) == 2  # read before it is curated again
    again = lemonkit.apply_verdicts(dataset.path)
    assert (again.videos, again.frames) == (dataset.videos, dataset.frames)
