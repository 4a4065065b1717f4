"""The stages of curation, on synthetic clips and with a tiny embedder: what is redone, and what a failure stops."""

import errno
import itertools
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock

import lemonkit
from commands import error_of, files_of, lemon
from lemonkit._io.files import LOCK_FILE
from lemonkit._io.hashing import content_key
from lemonkit.builtin.filters.deidentify.text import Text
from lemonkit.curation import attempts
from lemonkit.curation import curate as stages
from lemonkit.curation.executors import checks
from lemonkit.curation.executors.base import TaskAbandonedError
from lemonkit.curation.video.process import VideoSkippedError
from lemonkit.dataset import Verdict
from small_data_sets import FRAMES, LIGHT, clips, curate


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Return the paths of three different clips."""
    folder = tmp_path_factory.mktemp("clips")
    clips(folder, "a.mp4", "b.mp4", "c.mp4")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def expected_files(inputs, tmp_path_factory):
    """Return the files of the data set that an undisturbed command makes of the clips."""
    dataset = curate(inputs, tmp_path_factory.mktemp("expected") / "dataset")
    assert dataset.counts()["kept"] == 3 * FRAMES
    return files_of(dataset.path)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "dataset"


def errors_by_name(dataset_path):
    sources = lemonkit.open_dataset(dataset_path).sources.to_pylist()
    return {Path(source["path"]).name: source["error"] for source in sources}


def test_inputs_with_nothing_to_use_leave_no_output(tmp_path, output):
    assert "absent: no such file or folder" in error_of("run", tmp_path / "absent", "-o", output)
    (tmp_path / "empty.mp4").touch()
    assert "empty.mp4: the file is empty" in error_of("run", tmp_path, "-o", output)
    assert "not a data set; to make one" in error_of("curate", "-o", output)
    assert not output.exists()


def test_a_folder_of_other_things_is_left_alone(inputs, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "not empty" in error_of("curate", *inputs, "-o", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_two_commands_cannot_write_one_data_set(small_copy):
    with FileLock(small_copy / LOCK_FILE):
        assert "another command is writing" in error_of("curate", "-o", small_copy)


def test_a_newer_format_is_refused(small_copy):
    (small_copy / "dataset.json").write_text('{"format": 99}')
    with pytest.raises(lemonkit.LemonError, match="newer lemonkit"):
        lemonkit.open_dataset(small_copy)


@pytest.mark.slow
def test_adding_one_video_decodes_one_video(inputs, expected_files, output, decoded):
    curate(inputs[:2], output)
    decoded.clear()
    curate(inputs, output)
    assert decoded == ["c.mp4"]
    assert files_of(output) == expected_files


@pytest.mark.slow
def test_a_video_goes_through_its_steps_again_only_after_a_change(inputs, expected_files, output, monkeypatch):
    arguments = ["curate", *inputs, "-o", output, *LIGHT]
    lemon(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(attempts, "process_video", lambda *_, **__: pytest.fail("a video was processed"))
        assert "up to date" in lemon(*arguments).stderr

    shutil.rmtree(next(output.glob("videos/*/frames-*")))
    lemon(*arguments)
    assert files_of(output) == expected_files

    os.truncate(next(output.glob("videos/*/frames-*/frames.tar")), 600)
    lemon(*arguments)
    assert files_of(output) == expected_files

    lemon(*arguments, "--case-pattern", r"(mp4)$")
    assert len(set(lemonkit.open_dataset(output).videos["case"].to_pylist())) == 1


@pytest.mark.slow
def test_frames_outlive_their_file_and_a_reused_name(inputs, tmp_path, output):
    recording = tmp_path / "VID001.mp4"
    shutil.copy(inputs[0], recording)
    curate(recording, output)
    shutil.copy(inputs[1], recording)
    assert len(curate(recording, output).frames) == 2 * FRAMES

    # An option that needs the lost file leaves its video as it is.
    assert "Kept without a file" in lemon("curate", recording, "-o", output, "--set", "curate.jpeg_quality=50").stderr
    assert len(lemonkit.open_dataset(output).frames) == 2 * FRAMES


@pytest.mark.slow
def test_a_newer_filter_masks_a_video_again_once_its_file_is_back(inputs, tmp_path, output, monkeypatch):
    recording = Path(shutil.copy(inputs[0], tmp_path))
    export = tmp_path / "export"
    old_box = [0, 0, 30, 30]
    with monkeypatch.context() as earlier_release:
        record = Text.record
        earlier_release.setattr(Text, "record", lambda text: record(text) | {"version": "1"})
        earlier_release.setattr(Text, "find", lambda _, images, __: [np.array([old_box])] * len(images))
        old_frames = curate(recording, output, {"curate.filters": ["text"]}).frames
        lemonkit.export(output, videos=export, every=50)
    assert old_box in old_frames["boxes"][0].as_py()
    first_export = files_of(export)

    recording.rename(tmp_path / "away")
    assert "masks stay on 1 video" in lemon("curate", "-o", output).stderr
    assert lemonkit.open_dataset(output).frames == old_frames
    lemonkit.export(output, videos=export, every=50)
    second_export = files_of(export)
    assert b'"outdated_filters": [\n        "text"' in second_export.pop(Path("export.json"))
    assert b"Earlier masks from: text" in second_export.pop(Path("report.html"))
    del second_export[Path("report.json")], second_export[Path("SHA256SUMS")]
    assert len(second_export) == 3
    assert second_export.items() < first_export.items()

    (tmp_path / "away").rename(recording)
    assert old_box not in lemonkit.curate([], output).frames["boxes"][0].as_py()


@pytest.mark.slow
@pytest.mark.parametrize("writes_that_fit", [0, 3, 4])
def test_a_full_disk_is_named_and_curation_resumes(inputs, expected_files, output, monkeypatch, writes_that_fit):
    save = np.save
    writes = itertools.count()

    def save_until_full(path, array):
        if next(writes) >= writes_that_fit:
            path.write_bytes(b"\x93NUM")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(path, array)

    with monkeypatch.context() as patch:
        patch.setattr(np, "save", save_until_full)
        error = error_of("curate", *inputs, "-o", output, *LIGHT)
    assert str(output) in error
    assert "the disk is full" in error
    lemon("curate", *inputs, "-o", output, *LIGHT)
    assert files_of(output) == expected_files


def test_a_worker_that_cannot_see_a_file_does_not_take_it_for_deleted(inputs, output, monkeypatch):
    # The command sees the file, and then the worker does not.
    monkeypatch.setattr(checks, "is_unchanged", lambda _: False)
    assert "a.mp4: the worker on" in error_of("curate", inputs[0], "-o", output, *LIGHT)


@pytest.mark.slow
def test_a_file_whose_hashing_is_abandoned_is_set_aside(inputs, output, monkeypatch):
    failure = TaskAbandonedError("3 workers died on it (Killed)")
    monkeypatch.setattr(stages, "content_key", mock.Mock(side_effect=[failure, content_key(inputs[1])]))
    curate(inputs[:2], output)
    assert errors_by_name(output) == {"a.mp4": "3 workers died on it (Killed)", "b.mp4": None}


@pytest.mark.slow
def test_a_video_is_curated_from_its_copy_if_its_first_file_fails(inputs, tmp_path, output, monkeypatch):
    copies = [shutil.copy(inputs[0], tmp_path / name) for name in ("first.mp4", "second.mp4")]
    process_video = attempts.process_video

    def fail_on_the_first(source, *arguments, **options):
        if source.path.name == "first.mp4":
            raise VideoSkippedError("it cannot be read")
        return process_video(source, *arguments, **options)

    monkeypatch.setattr(attempts, "process_video", fail_on_the_first)
    assert curate(copies, output).counts()["kept"] == FRAMES
    assert errors_by_name(output) == {"first.mp4": "it cannot be read", "second.mp4": None}


@pytest.mark.slow
def test_a_rejected_video_that_fails_moves_to_the_private_folder(inputs, tmp_path, output, monkeypatch):
    rejected = content_key(inputs[0])
    with curate(inputs[:2], output).review.edit(rejected) as verdicts:
        verdicts.append(Verdict(action="reject"))
    monkeypatch.setattr(attempts, "process_video", mock.Mock(side_effect=VideoSkippedError("it cannot be read")))
    lemonkit.apply_verdicts(output)
    assert [shard.parts[-3] for shard in output.rglob("*.tar")] == [content_key(inputs[1])]
    assert [shard.parts[-3] for shard in tmp_path.glob("dataset.private/**/*.tar")] == [rejected]


def test_an_archive_in_which_every_video_fails_is_refused(inputs, output, monkeypatch):
    monkeypatch.setattr(attempts, "process_video", mock.Mock(side_effect=VideoSkippedError("it cannot be read")))
    assert "no video could be read" in error_of("curate", inputs[0], "-o", output, *LIGHT)
