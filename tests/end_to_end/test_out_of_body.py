"""With the default filters, real footage from outside the body goes, and that of every kind of scope stays."""

import numpy as np
import pytest

import lemonkit
from clips import ffmpeg
from lemonkit._io.hashing import content_key

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("kind", ["bowel-preparation", "fujifilm-screens", "laryngoscopy", "robotic", "scopeguide"])
def test_each_kind_of_scope_is_kept(real_data, tmp_path, kind):
    dataset = lemonkit.curate(real_data / "scopes" / kind, tmp_path / "data")
    assert dataset.counts()["rejected_videos"] == 0
    assert np.mean(dataset.frames["kept"].to_numpy()) >= 0.95
