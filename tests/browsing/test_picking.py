"""Picking frames to label, and bringing their labels back."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

import lemon_core as lc
import lemonkit
from commands import error_of, evaluate, files_of, lemon, pretrain
from lemonkit._io.images import read_image
from lemonkit.browsing.picking import choosing
from lemonkit.browsing.picking.usability import MIN_DETAIL, detail
from lemonkit.browsing.picking.variance import LABEL_NOISE, covariance_given, reduce_variance
from lemonkit.dataset import Verdict
from user_data import load


def rows_of(folder):
    with (folder / "labels.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def label_by_case(folder, heading="label", separator=","):
    """Fill in the table as a user would, with two classes in each case, and a column of notes."""
    lines = [separator.join(["path", heading, "case", "video", "time", "notes"])]
    for number, row in enumerate(rows_of(folder)):
        lines.append(separator.join([row["path"], "ab"[number // 3 % 2], row["case"], row["video"], row["time"], "é"]))
    (folder / "labels.csv").write_text("\r\n".join(lines), "utf-8-sig")


def test_picks_are_spread_usable_new_and_as_export_writes_them(patients, tmp_path):
    before = files_of(patients)
    picked = json.loads(lemon("pick", patients, "-n", 12, "-o", tmp_path / "first", "--json").stdout)
    rows = rows_of(tmp_path / "first")
    assert [row["path"] for row in rows] == [frame["path"] for frame in picked["frames"]]
    assert min(Counter(row["case"] for row in rows).values()) >= 3
    assert {row["label"] for row in rows} == {""}
    assert not any(b"SMITH" in content for content in files_of(tmp_path / "first").values())
    assert {path.name for path, _ in files_of(patients).items() - before.items()} == {"picks.json"}

    lemonkit.export(patients, images=tmp_path / "all", frames=tmp_path / "first/labels.csv")
    exported = {path.name: path.read_bytes() for path in (tmp_path / "all").glob("*/*.jpg")}
    assert exported == {path.name: path.read_bytes() for path in (tmp_path / "first/images").iterdir()}

    rest = lemon("pick", patients, "-n", 100, "-o", tmp_path / "second")
    assert "Only 48 of the 100" in rest.stderr, "the ten frames of the red-out are left"
    assert {row["path"] for row in rows}.isdisjoint(row["path"] for row in rows_of(tmp_path / "second"))
    assert "no frame left" in error_of("pick", patients, "-n", 1, "-o", tmp_path / "third")


def test_rounds_and_pools_of_a_large_data_set_repeat_no_frame(patients, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "POOL_SIZE", 12)
    monkeypatch.setattr(choosing, "PICKS_PER_ROUND", 5)
    frames = lemonkit.pick(patients, 100, tmp_path / "picks").frames
    assert len(frames) == len({frame["path"] for frame in frames}) == 60


@pytest.mark.parametrize(("heading", "separator"), [("label", ","), ("labels", ";")])
def test_picking_again_keeps_the_labels_and_new_rows_count_as_unlabelled(patients, tmp_path, heading, separator):
    folder = tmp_path / "picks"
    lemonkit.pick(patients, 18, folder)
    label_by_case(folder, heading, separator)
    labelled = load("table", folder)
    (patients / "picks.json").unlink()  # as after a kill
    lemonkit.pick(patients, 3, folder)
    rows = rows_of(folder)
    assert len({row["path"] for row in rows}) == 21
    assert [row["notes"] for row in rows] == ["é"] * 18 + [""] * 3
    again = load("table", folder)
    assert again.paths == labelled.paths
    assert (again.tasks[0].truth == labelled.tasks[0].truth).all()
    assert len(again.group_names) == 3


def test_a_head_decides_what_is_picked(patients, tmp_path):
    lemonkit.pick(patients, 18, tmp_path / "picks")
    label_by_case(tmp_path / "picks")
    pretrain(patients, patients.parent, steps=1)
    backbone = patients.parent / "backbone"
    evaluate("table", tmp_path / "picks", backbone=backbone, output=tmp_path / "trained")
    head = tmp_path / "trained/refitted-heads/table/label-linear"
    assert len(lemonkit.pick(patients, 3, tmp_path / "picks", head=head).frames) == 3, "the run has its backbone"
    other = ["--backbone", "random:test_vit"]
    assert "other weights" in error_of("pick", patients, "-n", 3, "-o", tmp_path / "picks", "--head", head, *other)

    data = lemonkit.open_dataset(patients)
    doubted = data.video_numbers[np.bincount(data.video_numbers)[data.video_numbers] == 20][0]

    def uncertainty(images):
        return np.where(images.locations[:, 0] == doubted, 1, 0.001).astype(np.float32)

    allowed = data.column("kept").to_numpy()
    rows = choosing.choose_rows(data, allowed, np.arange(0), 3, np.random.default_rng(0), uncertainty)
    assert (data.video_numbers[rows] == doubted).sum() >= 2


def test_withdrawn_and_rejected_frames_leave_the_folder(patients, tmp_path):
    folder = tmp_path / "picks"
    frames = lemonkit.pick(patients, 9, folder).frames
    withdrawn = lemonkit.withdraw(patients, "JONES").videos
    rejected = next(frame for frame in frames if frame["video"] not in withdrawn)
    with lemonkit.open_dataset(patients).review.edit(rejected["video"]) as verdicts:
        verdicts.append(Verdict(action="reject", span=(rejected["time"] - 0.01, rejected["time"] + 0.01)))
    lemonkit.apply_verdicts(patients)
    [new] = lemonkit.pick(patients, 1, folder).frames
    expected = {frame["path"] for frame in [*frames, new] if frame["video"] not in withdrawn and frame != rejected}
    assert {row["path"] for row in rows_of(folder)} == expected
    assert {f"images/{path.name}" for path in (folder / "images").iterdir()} == expected


def test_consent_and_other_peoples_folders_are_respected(patients, stored_patients, tmp_path):
    (tmp_path / "cases.csv").write_text("folder,patient,consent\nSMITH,SMITH,yes\nJONES,JONES,no\nBROWN,BROWN,no\n")
    data = lemonkit.curate(stored_patients / "in", patients, table=tmp_path / "cases.csv")
    assert "looks like consent" in error_of("pick", patients, "-n", 5, "-o", tmp_path / "picks")
    frames = lemonkit.pick(patients, 5, tmp_path / "picks", where={"consent": "yes"}).frames
    consenting = {source["video"] for source in data.sources.to_pylist() if source["case"] == "SMITH"}
    assert {frame["video"] for frame in frames} <= consenting
    assert "not from `lemon pick`" in error_of("pick", patients, "-n", 5, "-o", tmp_path, "--waive-consent")


@pytest.mark.parametrize("seed", range(5))
def test_the_variance_falls_as_by_solving_for_every_frame(seed):
    rng = np.random.default_rng(seed)
    embeddings = rng.standard_normal((40, 4), np.float32)
    weights = rng.random(40, np.float32)
    prior = covariance_given(embeddings, embeddings[:0]).astype(np.float64)

    def posterior(labelled):
        noisy = prior[np.ix_(labelled, labelled)] + LABEL_NOISE * np.eye(len(labelled))
        return prior - prior[:, labelled] @ np.linalg.solve(noisy, prior[labelled])

    expected = []
    for _ in range(6):
        others = sorted(set(range(40)) - set(expected))
        expected.append(min(others, key=lambda index: weights @ posterior([*expected, index]).diagonal()))
    assert reduce_variance(np.float32(prior), weights, np.arange(40), np.zeros(40, int), 6, rng).tolist() == expected
    assert np.allclose(covariance_given(embeddings, embeddings[expected]), posterior(expected), atol=1e-4)


@pytest.mark.slow
def test_real_red_outs_are_unusable_and_real_polyps_are_usable(real_data):
    red_outs = lc.frames_at(real_data / "videos/endoscopic/colonoscopy_watermark.mp4", [16, 17, 18, 19])
    assert max(detail(frame.pixels) for frame in red_outs) < MIN_DETAIL
    polyps = sorted(real_data.glob("Kvasir-SEG/images/*.jpg"))[::10]
    assert np.mean([detail(read_image(path)) >= MIN_DETAIL for path in polyps]) >= 0.95
