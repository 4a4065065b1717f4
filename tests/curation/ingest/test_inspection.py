"""`lemon inspect` describes an archive, and estimates what curating it costs."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lemonkit
from clips import X264, number_of, numbered
from commands import error_of, lemon
from lemonkit._io.images import read_image
from lemonkit.curation.executors import local
from lemonkit.curation.ingest import cost

pytestmark = pytest.mark.slow
# Timing the region filters loads their models, which only the test of the estimate needs.
WITHOUT_MODELS = ("--set", 'curate.filters=["blank"]')


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Return a folder with a video, its copy, a damaged one, an interlaced one, an empty one and a text file."""
    folder = tmp_path_factory.mktemp("archive")
    whole = numbered(folder / "a.mkv", f"{X264} -g 25", count=250)
    shutil.copy(whole, folder / "b copy.MKV")
    data = bytearray(whole.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    (folder / "holed.mkv").write_bytes(data)  # as large as the two copies
    numbered(folder / "fields.ts", "-c:v mpeg2video -vf setfield=tff -flags +ildct+ilme -s 320x192")
    (folder / "empty.mp4").touch()
    (folder / "notes.txt").write_text("not a video")
    return folder


def test_json_tells_each_kind_of_file_apart(archive):
    result = json.loads(lemon("inspect", archive, *WITHOUT_MODELS, "--json").stdout)
    files = {Path(file["path"]).name: file for file in result["files"]}
    assert {name: file["error"] for name, file in files.items() if file["error"]} == {"empty.mp4": "the file is empty"}
    assert {name: file["copy_of"] for name, file in files.items() if file["copy_of"]} == {
        "b copy.MKV": str(archive / "a.mkv")
    }
    assert [name for name, file in files.items() if file["damage"]] == ["holed.mkv"]
    assert [name for name, file in files.items() if file["info"] and file["info"]["interlaced"]] == ["fields.ts"]
    assert "notes.txt" not in files
    assert result["hours"] * 3600 == pytest.approx(24)
    assert result["estimate"]["frames"] == 24


def test_the_table_sums_up_and_names_what_needs_attention(archive):
    lines = [" ".join(line.split()) for line in lemon("inspect", archive, *WITHOUT_MODELS).stdout.splitlines()]
    assert {"Codec h264 2 0:00:20", "320x192 1 0:00:04", "interlaced 1 0:00:04"} <= set(lines)
    assert any(line.startswith(f"{archive}/holed.mkv damaged at") for line in lines)
    assert lines[-2].endswith("1 copied, 1 unreadable, 1 damaged.")
    assert "damage not looked for" in lemon("inspect", archive, *WITHOUT_MODELS, "--quick").stdout


def test_storyboards_are_written_once_for_each_different_video(archive, tmp_path):
    recipe = lemonkit.load_recipe(settings={"curate.filters": ["blank"]})
    files = lemonkit.inspect(archive, recipe=recipe, storyboards=tmp_path).files
    assert len(list(tmp_path.iterdir())) == 3
    board = read_image(files[0].storyboard)
    numbers = [number_of(tile) for row in np.vsplit(board, 4) for tile in np.hsplit(row, 4)]
    assert np.abs(numbers - np.linspace(0, 249, 16)).max() < 8


def test_the_disk_estimate_is_near_what_curation_writes(videos, dataset):
    estimate = lemonkit.inspect(videos).estimate
    written = sum(path.stat().st_size for path in dataset.path.rglob("*.tar"))
    estimated_per_frame = estimate.bytes / estimate.frames
    written_per_frame = written / len(dataset.rows("kept"))
    assert 0.7 < estimated_per_frame / written_per_frame < 1.5


def test_the_time_estimate_is_shared_among_the_cores_that_the_workers_can_use(archive, monkeypatch):
    # On this clock, every trial takes one second.
    monkeypatch.setattr(cost, "time", SimpleNamespace(perf_counter=itertools.count().__next__))

    def estimate(cores, settings):
        monkeypatch.setattr(local, "thread_count", lambda: cores)
        recipe = lemonkit.load_recipe(settings={"curate.filters": ["blank"], **settings}, device="cpu")
        return lemonkit.inspect(archive, recipe=recipe, quick=True).estimate

    on_one_core = estimate(1, {})
    # The archive has three different videos, and a worker takes one at a time.
    for cores, settings, busy in [(2, {}, 2), (8, {}, 8), (64, {}, 12), (64, {"execution.workers": 1}, 4)]:
        shared = estimate(cores, settings)
        assert shared.cores == busy
        assert shared.seconds == pytest.approx(on_one_core.seconds / busy)


def test_the_table_sums_up_the_rarest_of_many_sizes(tmp_path):
    for number in range(14):
        numbered(tmp_path / f"{number}.mkv", f"{X264} -s {64 + 2 * number}x64", count=25 * (20 - number))
    lines = [" ".join(line.split()) for line in lemon("inspect", tmp_path, *WITHOUT_MODELS).stdout.splitlines()]
    assert {"Size 64x64 1 0:00:20", "84x64 1 0:00:10", "3 others 3 0:00:24"} <= set(lines)
    assert not any("86x64" in line for line in lines)


def test_an_archive_of_bad_files_is_still_described_but_an_empty_one_is_an_error(tmp_path):
    assert "no usable video" in error_of("inspect", tmp_path)
    (tmp_path / "text.mp4").write_text("not a video")
    assert "unreadable: not a video" in lemon("inspect", tmp_path).stdout
