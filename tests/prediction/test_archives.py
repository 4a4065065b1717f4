"""`lemon embed` on a data set and on an archive, of synthetic clips."""

import csv

import numpy as np

import lemonkit
from clips import numbered_frames
from commands import QUICK_EVALUATION
from lemonkit._io.images import encode_jpeg
from lemonkit.evaluation import load_encoder
from small_data_sets import clips

BACKBONE = "random:test_vit"


def embed(source, output):
    lemonkit.embed(BACKBONE, source, output, lemonkit.load_recipe(settings=QUICK_EVALUATION), fps=5)
    with (output / "frames.csv").open(newline="") as file:
        return list(csv.DictReader(file)), np.load(output / "features.npy")


def test_a_data_set_gives_its_kept_frames_as_they_are_stored(small_dataset, tmp_path):
    table, features = embed(small_dataset.path, tmp_path / "out")
    rows = small_dataset.rows("kept")
    assert [int(line["row"]) for line in table] == rows.tolist()
    assert [line["video"] for line in table] == small_dataset.frames["video"].take(rows).to_pylist()
    recipe = lemonkit.load_recipe(settings=QUICK_EVALUATION)
    images = small_dataset.images(rows)
    expected = load_encoder(recipe.backbone_named(BACKBONE), "cpu", 0).embed([images[0], images[-1]])
    assert np.allclose(features[[0, -1]], expected, atol=1e-4)


def test_an_archive_gives_each_files_features_and_skips_a_bad_one(tmp_path, capsys):
    clips(tmp_path / "in", "p10/a.mp4", "p9/a.mp4")
    (tmp_path / "in/p9/b.mp4").write_bytes(b"no video")
    (tmp_path / "in/still.jpg").write_bytes(encode_jpeg(numbered_frames(1)[0], 95))
    table, features = embed(tmp_path / "in", tmp_path / "all")
    assert "b.mp4" in capsys.readouterr().err
    assert [line["file"] for line in table] == ["p9/a.mp4"] * 6 + ["p10/a.mp4"] * 6 + ["still.jpg"]
    alone, expected = embed(tmp_path / "in/p10/a.mp4", tmp_path / "one")
    assert [line["time"] for line in table[6:]] == [*(line["time"] for line in alone), ""]
    assert np.allclose(features[6:12], expected, atol=1e-4)
