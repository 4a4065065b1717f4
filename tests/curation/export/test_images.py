"""The export of images, and the filters that frames go through on their way out. The clips are synthetic."""

import pytest

import lemonkit
from lemonkit._io.images import read_image
from lemonkit.builtin.filters.deidentify.inset import Inset
from lemonkit.curation.export.folder import update_export
from lemonkit.curation.export.images import ImageExporter
from lemonkit.curation.export.subset import choose_subset
from small_data_sets import FRAMES, clips, curate

pytestmark = pytest.mark.slow

SETTINGS = {"curate.filters": ["inset"]}


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Return the path of a data set in which `inset` has found nothing."""
    clips(tmp_path, "a.mp4")
    monkeypatch.setattr(Inset, "find_by_kind", lambda _self, images, _mask: [{} for _ in images])
    return curate(tmp_path / "a.mp4", tmp_path / "data", SETTINGS).path


def upgrade_inset(monkeypatch):
    """Make `inset` a new version, which finds the top left corner."""
    record = Inset.record
    monkeypatch.setattr(
        Inset, "find_by_kind", lambda _self, images, _mask: [{"inset": [[0, 0, 96, 64]]} for _ in images]
    )
    monkeypatch.setattr(Inset, "record", lambda self: record(self) | {"version": "next"})


def exported_corners(folder):
    corners = [read_image(path)[:64, :96] for path in folder.glob("*/*.jpg")]
    assert len(corners) == FRAMES
    return corners


def test_what_only_a_newer_filter_finds_is_masked(data, tmp_path, monkeypatch):
    lemonkit.export(data, images=tmp_path / "images")
    assert all(corner.max() > 100 for corner in exported_corners(tmp_path / "images"))
    upgrade_inset(monkeypatch)
    lemonkit.export(data, images=tmp_path / "images")
    assert all(corner.mean() < 2 for corner in exported_corners(tmp_path / "images"))


def test_a_video_whose_outdated_filter_is_unavailable_is_not_exported(data, tmp_path, monkeypatch):
    (tmp_path / "a.mp4").unlink()
    upgrade_inset(monkeypatch)
    dataset = curate([], data, SETTINGS)
    exporter = ImageExporter(dataset, choose_subset(dataset), [], unavailable_filters=["inset"])

    export = update_export(tmp_path / "images", exporter)
    assert export.videos == 0
    assert list(export.skipped) == dataset.videos["video"].to_pylist()
    assert update_export(tmp_path / "images", exporter, include_unmasked=True).frames == FRAMES
