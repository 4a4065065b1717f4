"""What earlier releases wrote opens unchanged, and can still be used."""

import pytest

import lemonkit
import miniatures
from commands import files_of, pretrain
from small_data_sets import jpegs
from stored_formats import unpack_dataset, unpack_run


def main_counts(dataset):
    """Return the numbers of videos, and of sampled, kept and selected frames."""
    counts = dataset.counts()
    return [counts[name] for name in ("videos", "sampled", "kept", "selected")]


def test_format_1_opens_whole_and_unchanged(tmp_path):
    run = unpack_run(1, tmp_path / "run")
    before = files_of(run)
    dataset = lemonkit.open_dataset(run / "dataset")
    assert main_counts(dataset) == [2, 12, 10, 4]
    assert dataset.embeddings().shape == (12, 384)
    assert dataset.images(dataset.rows("kept"))[9].ndim == 3
    assert dataset.mask(0).shape[0] == 150
    assert files_of(run) == before


@pytest.mark.slow
def test_format_1_exports_its_images_and_stays_unchanged(tmp_path):
    run = unpack_run(1, tmp_path / "run")
    before = files_of(run)
    [export] = lemonkit.export(run / "dataset", images=tmp_path / "images")
    assert export.frames == 10
    assert files_of(run) == before


@pytest.mark.slow
def test_format_1_can_be_withdrawn_from_and_trained_on(tmp_path):
    run = unpack_run(1, tmp_path / "run")
    dataset = lemonkit.open_dataset(run / "dataset")
    [old_training] = run.glob("training/*")
    before = files_of(old_training)
    assert lemonkit.withdraw(dataset.path, dataset.videos["video"][0].as_py()).runs == [run]
    assert len(pretrain(dataset.path, run, steps=2).metrics()) == 2
    assert files_of(old_training) == before


@pytest.mark.slow
@pytest.mark.usefixtures("no_decoding")
@pytest.mark.parametrize(("format_number", "kept"), [(2, 10), (3, 12)])
def test_later_formats_open_whole_and_their_steps_verdicts_and_head_still_serve(tmp_path, format_number, kept):
    run = unpack_run(format_number, tmp_path / "run")
    before = files_of(run)
    dataset = lemonkit.open_dataset(run / "dataset")
    assert main_counts(dataset) == [2, 13, kept, 5]
    assert dataset.images(dataset.rows("kept"))[9].ndim == 3
    assert "review" in dataset.frames["reason"].to_pylist()

    miniatures.save(tmp_path / "images/0.png", miniatures.image_of(1))
    head = next(run.glob("heads/folder/*"))
    assert lemonkit.predict(run / "backbone", tmp_path / "images", [head], tmp_path / "predicted").frames == 1
    assert files_of(run) == before

    stored_jpegs = jpegs(dataset.path)
    recomputed = ["checksum", "score_inside", "doubt"]
    frames = dataset.frames.drop_columns(recomputed)
    assert lemonkit.apply_verdicts(dataset.path).frames.drop_columns(recomputed) == frames
    assert jpegs(dataset.path) == stored_jpegs


@pytest.mark.parametrize("format_number", [1, 2, 3])
def test_every_format_is_searched_picked_from_and_summarised(tmp_path, format_number):
    dataset = lemonkit.open_dataset(unpack_dataset(format_number, tmp_path))
    [frame] = lemonkit.pick(dataset, 1, tmp_path / "picks").frames
    [match] = lemonkit.search(dataset, f"{frame['video']}@{frame['time']}", 1)
    assert (match.video, match.time) == (frame["video"], frame["time"])
    assert "2 videos" in dataset._repr_html_()
    assert len(dataset.to_torch("kept")) == dataset.counts()["kept"]
