"""What an update of an export leaves out, and what it refuses to delete. The clips are synthetic."""

import json
import shutil
from pathlib import Path

import pytest

import lemonkit
from commands import error_of, files_of, lemon
from lemonkit.dataset import Verdict
from small_data_sets import clips, curate


@pytest.mark.slow
def test_a_video_that_a_new_filter_cannot_see_stays_and_is_not_exported(tmp_path):
    unseen, _ = clips(tmp_path, "old.mp4", "new.mp4")
    data = curate(tmp_path / "old.mp4", tmp_path / "data").path
    (tmp_path / "old.mp4").unlink()
    assert "never seen by: inset" in lemon("curate", tmp_path / "new.mp4", "-o", data, "--filter", "inset").stderr

    [export] = lemonkit.export(data, images=tmp_path / "images")
    assert export.videos == 1
    assert list(export.skipped) == [unseen]

    lemon("export", data, "--images", tmp_path / "images", "--include-unmasked")
    manifest = json.loads((tmp_path / "images/export.json").read_text())
    assert manifest["videos"][unseen]["missing_filters"] == ["inset"]


@pytest.mark.slow
def test_a_clip_that_cannot_be_exported_again_is_not_deleted(tmp_path):
    [video] = clips(tmp_path, "in/a.mp4")
    data = curate(tmp_path / "in", tmp_path / "data")
    lemonkit.export(data.path, videos=tmp_path / "clips")
    before = files_of(tmp_path / "clips")
    shutil.rmtree(tmp_path / "in")
    with data.review.edit(video) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0, 0.1)))
    lemonkit.apply_verdicts(data.path)

    assert f"bring those back, or delete: {video}.mp4" in error_of("export", data.path, "--videos", tmp_path / "clips")
    changed = {path for path, _ in files_of(tmp_path / "clips").items() ^ before.items()}
    assert changed <= set(map(Path, ["export.json", "report.html", "report.json", "videos.csv"]))


@pytest.mark.parametrize(
    ("name", "message"), [("notes.txt", "not an export of images and not empty"), ("export.json", "damaged")]
)
def test_a_folder_that_is_no_export_is_left_alone(small_dataset, tmp_path, name, message):
    (tmp_path / name).write_text("someone's work")
    assert message in error_of("export", small_dataset.path, "--images", tmp_path)
    assert files_of(tmp_path) == {Path(name): b"someone's work"}
