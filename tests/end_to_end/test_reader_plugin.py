"""An installed reader is used by every command, with no option."""

import csv
import json
import shutil

import numpy as np
import pytest

import lemon_core as lc
import lemonkit
from clips import HEIGHT, WIDTH, number_of, numbered, numbered_frames
from commands import error_of, lemon
from lemonkit._io.images import decode_image, read_image
from lemonkit.browsing.previews import Previews
from lemonkit.plugins import registry
from lemonkit.plugins.media import installed_readers
from npy_reader import NpyReader
from small_data_sets import LIGHT, SETTINGS, jpegs

pytestmark = pytest.mark.slow
TINY_BACKBONE = "random:test_vit"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Install tests/npy_reader.py, by writing the metadata that pip would."""
    metadata = tmp_path / "site" / "npy_reader-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: npy-reader\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[lemonkit]\nnpy = npy_reader\n")
    monkeypatch.syspath_prepend(metadata.parent)
    registry.cache_clear()
    yield
    shutil.rmtree(metadata)
    registry.cache_clear()


@pytest.fixture
def archive(tmp_path):
    """Return a folder with a stack of 2 s that has no extension, a still, a broken array, and an ordinary video."""
    folder = tmp_path / "archive"
    folder.mkdir()
    with (folder / "IM0001").open("wb") as file:
        np.save(file, numbered_frames(20, first=100))
    np.save(folder / "still.npy", numbered_frames(1, first=200)[0])
    np.save(folder / "vector.npy", np.zeros(5))
    numbered(folder / "clip.mp4", count=10)
    return folder


def kept_numbers(dataset):
    """Return the sorted numbers of a data set's kept frames."""
    images = dataset.images(dataset.rows("kept"))
    return sorted(number_of(images[index]) for index in range(len(images)))


def read_column(table, heading):
    with table.open() as file:
        return [row[heading] for row in csv.DictReader(file)]


@pytest.mark.usefixtures("installed")
def test_plugins_are_offered_a_file_before_the_built_in_readers():
    assert [reader.name for reader in installed_readers()] == ["npy", "dicom-frames", "dicom-video", "image", "video"]


@pytest.mark.usefixtures("installed")
def test_a_reader_that_cannot_be_created_is_left_out_with_a_notice(monkeypatch, capsys):
    monkeypatch.delattr("npy_reader.NpyReader")
    assert [reader.name for reader in installed_readers()] == ["dicom-frames", "dicom-video", "image", "video"]
    assert "The reader 'npy' is not used: " in capsys.readouterr().err


@pytest.mark.usefixtures("installed")
def test_inspect_describes_its_files(archive, tmp_path):
    result = json.loads(lemon("inspect", archive, "--json", "--storyboards", tmp_path / "boards", *LIGHT).stdout)
    stack, _, still, vector = result["files"]
    assert (stack["info"]["codec"], stack["info"]["duration"]) == ("npy", 2.0)
    assert stack["storyboard"].endswith(".storyboard.jpg")
    assert (still["info"]["fps"], still["storyboard"]) == (0, None)
    assert vector["error"].startswith("the reader 'npy' fails on it, at npy_reader.py:")
    assert result["estimate"]["frames"] == 10 + 2 + 1


@pytest.mark.usefixtures("installed")
def test_curate_review_and_export_read_its_files_with_its_options(archive, tmp_path):
    output = tmp_path / "dataset"
    (archive / "clip.mp4").unlink()
    notices = lemon("curate", archive, "-o", output, *LIGHT).stderr
    assert "vector.npy: the reader 'npy' fails on it" in notices
    assert kept_numbers(lemonkit.open_dataset(output)) == [*range(100, 120, 2), 200]

    lemon("curate", archive, "-o", output, "--set", "reader.npy.fps=20")
    assert kept_numbers(lemonkit.open_dataset(output)) == [*range(100, 120, 4), 200]

    dataset = lemonkit.open_dataset(output)
    stack = dataset.videos["fps"].to_pylist().index(20)
    preview = Previews(dataset).storyboard(stack)
    assert decode_image(preview, "storyboard").shape == (4 * HEIGHT, 4 * WIDTH, 3)

    lemon("export", output, "--videos", tmp_path / "videos")
    [video] = (tmp_path / "videos").glob("*.mp4")
    assert lc.probe(video).fps == 20
    assert [number_of(frame.pixels) for frame in lc.sample_frames(video, 20)] == list(range(100, 120))

    lemon("export", output, "--images", tmp_path / "images")
    exported = sorted(number_of(read_image(file)) for file in (tmp_path / "images").rglob("*.jpg"))
    assert exported == [*range(100, 120, 4), 200]


@pytest.mark.usefixtures("installed")
def test_embed_reads_its_videos_and_its_stills(archive, tmp_path):
    lemon("embed", TINY_BACKBONE, archive / "IM0001", "-o", tmp_path / "video", "--set", "reader.npy.fps=5")
    assert len(np.load(tmp_path / "video/features.npy")) == 4

    notices = lemon("embed", TINY_BACKBONE, archive, "-o", tmp_path / "stills").stderr
    [table] = (tmp_path / "stills").glob("*.csv")
    assert read_column(table, "file") == ["IM0001", "IM0001", "clip.mp4", "still.npy"]
    assert f"Skipped {archive / 'vector.npy'}: the reader 'npy' fails on it" in notices


@pytest.mark.usefixtures("installed")
def test_it_passes_the_contract_check(archive):
    (archive / "vector.npy").unlink()
    assert lemon("plugins", "check", "npy", "--data", archive).exit_code == 0


@pytest.mark.usefixtures("installed")
def test_a_misspelt_reader_or_option_is_refused(archive):
    assert "did you mean 'npy'" in error_of("inspect", archive, "--set", "reader.npyy.fps=5")
    assert "did you mean 'fps'" in error_of("inspect", archive, "--set", "reader.npy.fsp=5")


def test_an_instance_works_uninstalled_in_worker_processes_and_changes_no_other_video(archive, tmp_path):
    without = lemonkit.curate(archive, tmp_path / "without", lemonkit.load_recipe(settings=SETTINGS))
    recipe = lemonkit.load_recipe(settings=SETTINGS | {"run.readers": [NpyReader(fps=20)], "execution.workers": 2})
    dataset = lemonkit.curate(archive, tmp_path / "with", recipe)
    assert kept_numbers(dataset) == [*kept_numbers(without), *range(100, 120, 4), 200]
    assert jpegs(without.path).items() < jpegs(dataset.path).items()
