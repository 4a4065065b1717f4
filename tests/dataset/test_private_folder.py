"""A data set's folder can be copied as it is, since all that identifies someone lies beside it."""

import re
import shutil
import stat

import numpy as np
import pyarrow.parquet as pq
import pytest

import lemonkit
from commands import TINY_TRAINING, as_options, error_of, lemon, pretrain, tiny
from lemonkit._io.folders import private_folder
from lemonkit.browsing.session import ReviewSession, VerdictRequest
from lemonkit.builtin.filters.content.inside import Inside
from lemonkit.dataset import Verdict
from small_data_sets import SETTINGS, clips, curate, jpegs, lose_private_folder

pytestmark = pytest.mark.slow

TABLE_WITH_NAMES = """path,case,title,procedure,Surgeon
SMITH_a,SMITH,Mrs SMITH,Cholecystectomy of SMITH,SMITH
SMITH_b,SMITH2,SMITH's hernia,SMITH,
"""


def public_files_with(folder, trace):
    """Return the files outside private folders that have some bytes in their name, their content or their table."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    public_files = [path for path in files if not any(name.endswith(".private") for name in path.parts)]
    assert public_files
    found = []
    for path in public_files:
        content = bytes(path.relative_to(folder)) + path.read_bytes()
        if path.suffix == ".parquet":
            content += str(pq.read_table(path).to_pydict()).encode()
        if trace.lower() in content.lower():
            found.append(path)
    return found


def test_no_command_writes_a_name_outside_the_private_folder(videos, copy, tmp_path_factory, tmp_path):
    inputs = tmp_path_factory.mktemp("SMITH")
    table = inputs / "SMITH.csv"
    table.write_text(TABLE_WITH_NAMES)
    weights = shutil.copy(Inside.shipped_file("dinov2-fast"), inputs / "SMITH.json")
    settings = tiny({"filter.inside.weights": str(weights), "evaluate.frame_pairs": 4}, steps=1)
    lemon("run", videos, "-o", tmp_path, "--table", table, "--ignore-column", "Surgeon", *as_options(settings))
    pretrain(copy, inputs / "run", steps=1)
    session = ReviewSession(lemonkit.open_dataset(copy), "SMITH")
    session.add_verdict(0, VerdictRequest(action="label", procedures="Colonoscopy of SMITH"))
    lemon("review", copy, "--apply")
    lemon("export", copy, "--images", tmp_path / "images", "--videos", tmp_path / "clips", "--every", 50)
    assert len(list(tmp_path.glob("clips/*.mp4"))) == 2
    assert public_files_with(tmp_path, b"SMITH") == []
    assert "Mrs SMITH" in lemonkit.open_dataset(copy).sources["title"].to_pylist()

    lemon("withdraw", copy, "SMITH2")
    lemon("curate", videos, "-o", copy)
    assert public_files_with(tmp_path, b"SMITH") == []
    lose_private_folder(copy)
    assert "--set filter.inside.weights=PATH" in error_of("curate", "-o", copy)


def test_embeddings_of_rejected_frames_are_private(dataset, copy, tmp_path):
    embeddings = dataset.embeddings()
    kept = dataset.frames["kept"].to_numpy()
    assert stat.S_IMODE(private_folder(dataset.path).stat().st_mode) == 0o700
    assert 0 < kept.sum() < len(kept)
    assert embeddings.any(axis=1).all()
    assert [bool(public_files_with(copy, embedding.tobytes())) for embedding in embeddings] == kept.tolist()

    lose_private_folder(copy)
    assert np.array_equal(lemonkit.open_dataset(copy).embeddings(), np.where(kept[:, None], embeddings, 0))
    [export] = lemonkit.export(copy, images=tmp_path / "images")
    assert export.frames == kept.sum()
    assert pretrain(copy, tmp_path / "run", steps=1).finished


def test_a_run_stops_showing_a_video_once_a_reviewer_has_masked_it(tmp_path):
    [video] = clips(tmp_path / "in", "a.mp4")
    outcome = lemonkit.run(tmp_path / "in", tmp_path / "out", lemonkit.load_recipe(settings=TINY_TRAINING | SETTINGS))
    report = outcome.report.read_text()
    assert "data:image" in report
    assert len(list(tmp_path.rglob("views.jpg"))) == 1

    with outcome.dataset.review.edit(video) as verdicts:
        verdicts.append(Verdict(action="box", box=(0, 0, 0.5, 0.5)))
    lemonkit.apply_verdicts(outcome.dataset.path)
    assert outcome.report.read_text() == re.sub("<img .*?>", "", report)
    assert list(tmp_path.rglob("views.jpg")) == []


def test_a_private_folder_serves_only_one_data_set(tmp_path):
    ids = clips(tmp_path, "a.mp4", "b.mp4", "c.mp4")
    data = curate(tmp_path / "a.mp4", tmp_path / "data").path
    data.rename(tmp_path / "moved")
    curate(tmp_path / "b.mp4", data)
    assert {video for video, _ in jpegs(data)} == {ids[1]}
    assert (tmp_path / "data-earlier-1.private/sources.parquet").exists()

    shutil.rmtree(data)
    (tmp_path / "moved").rename(data)
    assert "belongs to another data set" in error_of("curate", tmp_path / "c.mp4", "-o", data)

    (tmp_path / "mine.private").mkdir()
    (tmp_path / "mine.private/notes.json").write_text("[]")
    with pytest.raises(lemonkit.LemonError, match="holds other files"):
        curate(tmp_path / "c.mp4", tmp_path / "mine")
