"""A migration keeps all frames and verdicts, and leaves nothing private in the data set's folder."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import lemonkit
from commands import as_options, error_of, files_of, lemon
from killing import each_kill
from lemonkit.dataset import verdict_span
from lemonkit.demo.footage import inside
from small_data_sets import jpegs
from stored_formats import unpack_dataset


@pytest.fixture
def format_2(tmp_path):
    return unpack_dataset(2, tmp_path / "stored")


@pytest.mark.slow
@pytest.mark.usefixtures("no_models", "no_decoding")
@pytest.mark.parametrize("format_number", [1, 2])
def test_a_migration_keeps_all_and_leaves_nothing_private_wherever_it_is_killed(tmp_path, format_number):
    path = unpack_dataset(format_number, tmp_path / "stored")
    old = lemonkit.open_dataset(path)
    old_jpegs = jpegs(path)
    old_embeddings = old.embeddings()
    old_sources = old.sources
    old_frames = old.frames.drop_columns("checksum")

    def check_content():
        new = lemonkit.open_dataset(path)
        assert new.fingerprint == old.fingerprint
        assert new.sources == old_sources
        assert new.frames.select(old_frames.column_names) == old_frames
        assert np.array_equal(new.embeddings(), old_embeddings)
        assert jpegs(path) == old_jpegs

    resumed = []
    for _ in each_kill(path.parent, lambda: lemon("migrate", path)):
        check_content()
        lemonkit.migrate(path)
        resumed.append(files_of(path))
    check_content()
    uninterrupted = files_of(path)
    assert [number for number, files in enumerate(resumed) if files != uninterrupted] == []

    rejected_embeddings = old_embeddings[~old_frames["kept"].to_numpy()]
    assert len(rejected_embeddings) > 1
    traces = [b".mp4", *(embedding.tobytes() for embedding in rejected_embeddings)]
    assert [file for file, content in uninterrupted.items() if any(trace in content for trace in traces)] == []


@pytest.mark.slow
@pytest.mark.parametrize("has_sources", [True, False])
def test_format_1_keeps_its_videos_as_it_grows_and_does_not_export_them_as_masked(tmp_path, has_sources):
    path = unpack_dataset(1, tmp_path / "stored")
    old_jpegs = jpegs(path)
    if not has_sources:
        (path / "sources.parquet").unlink()
    Image.fromarray(inside("fat", 1)(0)).save(tmp_path / "new.jpg")
    assert "never seen by: inset, panel, text" in lemon("curate", tmp_path / "new.jpg", "-o", path).stderr
    assert jpegs(path).items() > old_jpegs.items()

    [export] = lemonkit.export(path, images=tmp_path / "images")
    assert export.frames == 1
    assert export.skipped.keys() == {video for video, _ in old_jpegs}


@pytest.mark.slow
def test_videos_that_an_earlier_release_left_out_of_its_tables_come_back(format_2, tmp_path):
    format_1 = unpack_dataset(1, tmp_path / "earlier")
    old_jpegs = jpegs(format_2) | jpegs(format_1)
    shutil.copytree(format_1 / "videos", format_2 / "videos", dirs_exist_ok=True)
    lenient = {"filter.inside.margin": 0, "filter.inside.threshold": 0.5, "filter.inside.sure_at_ends": 0}
    lemon("curate", "-o", format_2, *as_options(lenient))
    assert jpegs(format_2) == old_jpegs


@pytest.mark.parametrize("restored", ["the whole data set", "its sources"])
def test_an_old_copy_that_comes_back_loses_its_names_and_undoes_no_withdrawal(format_2, tmp_path, restored):
    backup = shutil.copytree(format_2, tmp_path / "backup")
    [withdrawn] = lemonkit.withdraw(format_2, "a").videos
    if restored == "the whole data set":
        shutil.rmtree(format_2)
        shutil.copytree(backup, format_2)
    else:
        shutil.copy(backup / "sources.parquet", format_2)
    lemon("curate", "-o", format_2)
    [staying] = lemonkit.open_dataset(format_2).videos["video"].to_pylist()
    assert [folder.name for folder in format_2.glob("videos/*")] == [staying]
    assert [file for file in files_of(format_2) if withdrawn in str(file) or file.name == "sources.parquet"] == []


@pytest.mark.slow
def test_an_old_curation_that_was_killed_between_its_tables_loses_no_frame(format_2):
    old_jpegs = jpegs(format_2)
    frames = pq.read_table(format_2 / "frames.parquet")
    pq.write_table(frames.slice(0, 5), format_2 / "frames.parquet")
    manifest = json.loads((format_2 / "dataset.json").read_text())
    (format_2 / "dataset.json").write_text(json.dumps(manifest | {"fingerprint": None}))
    lemon("curate", "-o", format_2)
    assert jpegs(format_2) == old_jpegs


def zero_a_block(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(1024))


@pytest.mark.slow
def test_damage_from_before_a_migration_gets_no_valid_checksum(format_2, tmp_path):
    old_jpegs = jpegs(format_2)
    video = lemonkit.open_dataset(format_2).videos.to_pylist()[1]
    zero_a_block(format_2 / video["shard"], 1500)
    zero_a_block(format_2 / video["embeddings"], 1000)
    assert "damaged in the frame" in lemon("export", format_2, "--images", tmp_path / "images", exit_code=1).stderr

    lemon("curate", "-o", format_2)
    new_jpegs = jpegs(format_2)
    assert new_jpegs.items() < old_jpegs.items()
    assert len(new_jpegs) == len(old_jpegs) - 1


def test_a_stored_keep_covers_only_the_frames_that_were_shown(format_2, tmp_path):
    old = lemonkit.open_dataset(format_2)
    video = old.videos["video"][1].as_py()
    times = old.frames["time"].to_numpy()[old.rows_of(1)]
    at_this_rate = {"action": "keep", "span": verdict_span(times, 1, 2, "keep")}
    at_another_rate = {"action": "keep", "span": verdict_span(times[::3], 2, 2, "keep")}
    (format_2 / f"review/verdicts-{video}.json").write_text(json.dumps([at_this_rate, at_another_rate]))
    assert "no longer keep any frame" in lemon("migrate", format_2).stderr

    dense_times = np.union1d(times, np.arange(0, 8, 0.03))
    is_kept = old.review.verdicts(video).frame_actions(dense_times) > 0
    assert dense_times[is_kept] == pytest.approx(times[1:3])
    assert "not applied" in error_of("export", format_2, "--images", tmp_path / "images")
