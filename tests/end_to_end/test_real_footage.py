"""The main job with the default recipe but fewer steps, on the real videos. Of the long one, only the end is used."""

import json
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch

import lemonkit
from clips import ffmpeg
from commands import LEMON, as_options, kill_once
from lemonkit._io.images import paint_boxes_black

pytestmark = pytest.mark.slow

CUT_AT = 280  # seconds


def clips_of(real_data, folder):
    return [path for path in real_data.glob(f"videos/{folder}/*") if not path.name.startswith("cholec01")]


@pytest.fixture(scope="module")
def job(real_data, tmp_path_factory):
    """Killed part of the way through curation, then run to its end."""
    bad, output = tmp_path_factory.mktemp("bad"), tmp_path_factory.mktemp("out")
    (bad / "empty.mp4").touch()
    (bad / "text.mp4").write_text("not a video")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", bad / "audio.mp4")
    ending = tmp_path_factory.mktemp("cut") / "cholec01_part2.mp4"
    ffmpeg("-ss", CUT_AT, "-i", real_data / "videos/endoscopic" / ending.name, "-crf", 10, "-preset", "fast", ending)
    settings = {"pretrain.steps": 6, "pretrain.probes": 1, "evaluate.frame_pairs": 24}
    arguments = ["run", *clips_of(real_data, "*"), ending, bad, "-o", output, *as_options(settings)]
    kill_once(lambda: len(list(output.glob("dataset/videos/*/frames-*"))) >= 3, *arguments)
    return arguments, output, subprocess.run([*LEMON, *arguments, "--json"], capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def frames(job):
    """The frames table, with each row's file name."""
    dataset = lemonkit.open_dataset(job[1] / "dataset")
    names = {row["video"]: Path(row["path"]).name for row in dataset.sources.to_pylist()}
    return [row | {"name": names[row["video"]]} for row in dataset.frames.to_pylist()]


def test_every_endoscopic_video_gives_frames_and_no_other_does(real_data, frames):
    expected = {path.name for path in clips_of(real_data, "endoscopic")} | {"cholec01_part2.mp4"}
    assert {frame["name"] for frame in frames if frame["kept"]} == expected
    assert np.mean([frame["kept"] for frame in frames if frame["name"] != "cholec01_part2.mp4"]) > 0.93


def test_nothing_from_outside_the_body_is_kept(frames):
    ending = [frame for frame in frames if frame["name"] == "cholec01_part2.mp4"]
    span = [frame for frame in ending if 317.4 <= CUT_AT + frame["time"] <= 329.3]
    assert len(span) >= 11
    assert not any(frame["kept"] for frame in span)


def test_the_overlap_of_two_cuts_is_found(frames):
    cuts = {"cholec43_a.mp4", "cholec43_b.mp4"}
    twins = [(frame, frames[frame["duplicate_of"]]) for frame in frames if frame["reason"] == "near-duplicate"]
    across = [pair for pair in twins if {frame["name"] for frame in pair} == cuts]
    assert len(across) >= 18  # of the 24 seconds that they have in common
    assert np.median([abs(one["time"] - other["time"]) for one, other in across]) == pytest.approx(8, abs=0.5)


def test_bad_files_are_reported_by_name(job):
    for name in "empty.mp4", "text.mp4", "audio.mp4":
        assert f"{name}: " in job[2].stderr
    assert sum(file["error"] is not None for file in json.loads(job[2].stdout)["dataset"]["files"]) == 3


def test_timm_loads_a_backbone_that_has_not_collapsed(job):
    model = timm.create_model(f"local-dir:{job[1] / 'backbone'}", pretrained=True)
    assert model(torch.zeros(1, 3, 224, 224)).shape == (1, 384)
    ranks = json.loads(job[2].stdout)["label_free"]["effective_rank"]
    assert ranks["trained"] != ranks["starting"]
    assert ranks["trained"] > 0.9 * ranks["starting"]


def test_a_second_run_stores_nothing_new(job):
    arguments, output, first = job

    def written():
        summaries = {"sources.parquet", "report.html", "results.json", ".lock"}
        files = (path for path in output.rglob("*") if path.is_file() and path.name not in summaries)
        return {path: path.stat().st_mtime_ns for path in files}

    before = written()
    assert subprocess.check_output([*LEMON, *arguments, "--json"], text=True) == first.stdout
    assert written() == before


def test_under_two_percent_of_a_clean_clip_is_masked(job):
    dataset = lemonkit.open_dataset(job[1] / "dataset")
    paths = {row["video"]: Path(row["path"]) for row in dataset.sources.to_pylist()}
    checked = 0
    for number, video in enumerate(dataset.videos["video"].to_pylist()):
        if paths[video].name.startswith(("cholec", "hysterectomy", "robotic_pillarbox")):
            checked += 1
            mask = dataset.mask(number)
            rows = np.intersect1d(dataset.rows_of(number), dataset.rows("kept"))  # a trocar has real lettering
            tissue = cv2.fillConvexPoly(
                np.zeros(mask.shape, np.uint8), cv2.convexHull(cv2.findNonZero(np.uint8(mask))), 1
            )
            left = [
                paint_boxes_black(mask, boxes).sum() for boxes in dataset.frames["boxes"].take(list(rows)).to_pylist()
            ]
            assert np.mean(left) > 0.98 * tissue.sum(), paths[video].name
    assert checked >= 6
