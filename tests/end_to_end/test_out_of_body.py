"""With the default filters, real footage from outside the body goes, and that of every kind of scope stays."""

import numpy as np
import pytest

import lemonkit
from clips import ffmpeg
from lemonkit._io.hashing import content_key

pytestmark = pytest.mark.slow

LEAVES_AT = 317.4
RETURNS_AT = 329.3  # seconds into cholec01_part2.mp4, after drapes, skin and a trocar
STARTS = [317.5, 321, 325.7, 327.3, 328.1, 328.4]


@pytest.mark.parametrize("embedder", ["dinov2-fast", "dinov2-small"])
def test_a_file_that_begins_outside_the_body_keeps_none_of_that(real_data, tmp_path, embedder):
    source = real_data / "videos/endoscopic/cholec01_part2.mp4"
    starts = {}
    for start in STARTS:
        ffmpeg(
            "-ss",
            start,
            "-to",
            338,
            "-i",
            source,
            "-s",
            "640x360",
            "-r",
            10,
            "-preset",
            "veryfast",
            tmp_path / f"{start}.mp4",
        )
        starts[content_key(tmp_path / f"{start}.mp4")] = start
    recipe = lemonkit.load_recipe(settings={"curate.embedder": embedder})
    dataset = lemonkit.curate(list(tmp_path.glob("*.mp4")), tmp_path / "data", recipe)
    kept = dataset.frames.take(dataset.rows("kept")).to_pylist()
    assert {frame["video"] for frame in kept} == starts.keys()
    assert min(starts[frame["video"]] + frame["time"] for frame in kept) > RETURNS_AT


@pytest.mark.parametrize("embedder", ["dinov2-fast", "dinov2-small"])
def test_a_file_that_ends_as_the_scope_comes_out_keeps_no_glove(real_data, tmp_path, embedder):
    source = real_data / "videos/endoscopic/cholec01_part2.mp4"
    last_times = {}
    for last_time in LEAVES_AT, LEAVES_AT + 0.04, LEAVES_AT + 0.08:
        clip = tmp_path / f"{last_time:.2f}.mp4"
        ffmpeg("-ss", f"{last_time - 12:.2f}", "-t", 12.2, "-i", source, "-crf", 12, "-preset", "veryfast", clip)
        last_times[content_key(clip)] = last_time
    recipe = lemonkit.load_recipe(settings={"curate.embedder": embedder, "curate.tolerance": 0})
    dataset = lemonkit.curate(list(tmp_path.glob("*.mp4")), tmp_path / "data", recipe)
    assert max(dataset.frames["time"].to_pylist()) == pytest.approx(12, abs=0.1)
    kept = dataset.frames.take(dataset.rows("kept")).to_pylist()
    assert {frame["video"] for frame in kept} == last_times.keys()
    assert max(frame["time"] for frame in kept) < 11.5


@pytest.mark.parametrize("kind", ["bowel-preparation", "fujifilm-screens", "laryngoscopy", "robotic", "scopeguide"])
def test_each_kind_of_scope_is_kept(real_data, tmp_path, kind):
    dataset = lemonkit.curate(real_data / "scopes" / kind, tmp_path / "data")
    assert dataset.counts()["rejected_videos"] == 0
    assert np.mean(dataset.frames["kept"].to_numpy()) >= 0.95
