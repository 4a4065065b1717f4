"""Each archive in tests/formats was written by a release, from synthetic footage."""

import tarfile
from pathlib import Path

import pytest

import lemonkit
from commands import TINY_TRAINING, files_of


@pytest.fixture
def run(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/format-1.tar.gz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return next(tmp_path.rglob("dataset.json")).parents[1]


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
