"""The step cache: what each key depends on, and what is reused, reported and deleted."""

import tarfile
from dataclasses import replace

import numpy as np
import pytest

from lemonkit._io.images import as_boxes
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import FrameSpec
from lemonkit.dataset.step_keys import StepKeys
from lemonkit.dataset.steps import StepCache

VIDEO = "0123456789abcdef"
MASK = VideoMasks([np.ones((4, 6), bool)])
FRAME = FrameSpec(0, 0.0, as_boxes([]), as_boxes([]))
RECORD = {"name": "new", "package": "a plugin", "version": "1", "options": {}}
KEYS = StepKeys(
    recipe={"fps": 1.0, "select": {"share": 0.5}, "seed": 0},
    fps=1.0,
    tolerance=0.5,
    short_side=480,
    jpeg_quality=90,
    embedder={"name": "embedder"},
    screening_filters=[],
    region_filters=[],
    pixel_scorers=[],
)


def all_keys(keys):
    return {
        "screening": keys.screening_step(overruled=False),
        "analysis": keys.analysis_step(MASK),
        "pixels": keys.pixel_hashes(MASK, [FRAME]),
        "rules": keys.rules([]),
    }


@pytest.mark.parametrize(
    ("change", "affected"),
    [
        ({"short_side": 240}, {"screening", "analysis", "pixels"}),
        ({"keeps_both_eyes": True}, {"screening", "analysis", "pixels"}),
        ({"video_readers": [RECORD]}, {"screening", "analysis", "pixels"}),
        ({"embedder": RECORD}, {"screening", "analysis"}),
        ({"screening_filters": [RECORD]}, {"screening"}),
        ({"fps": 2.0}, {"analysis"}),
        ({"tolerance": 0.0}, {"analysis"}),
        ({"region_filters": [RECORD]}, {"analysis"}),
        ({"pixel_scorers": [RECORD]}, {"analysis"}),
        ({"jpeg_quality": 50}, {"pixels"}),
        ({"plugin_readers": [RECORD]}, {"rules"}),
        ({"recipe": KEYS.recipe | {"fps": 2.0}}, {"rules"}),
        ({"recipe": KEYS.recipe | {"select": {"share": 1}, "seed": 1}}, set()),
    ],
)
def test_a_setting_changes_only_the_keys_of_what_it_affects(change, affected):
    before = all_keys(KEYS)
    after = all_keys(replace(KEYS, **change))
    assert {name for name in before if before[name] != after[name]} == affected


def test_a_repainted_frame_never_passes_for_one_rendered_from_the_file():
    boxes = as_boxes([(0, 0, 2, 2)])
    [plain] = KEYS.pixel_hashes(MASK, [FRAME]).values()
    [from_file] = KEYS.pixel_hashes(MASK, [replace(FRAME, reviewer_boxes=boxes)]).values()
    repainted = KEYS.repainted_pixel_hash(plain, boxes)
    assert len({plain, from_file, repainted}) == 3
    assert KEYS.repainted_pixel_hash(repainted, boxes) == repainted
    assert KEYS.repainted_pixel_hash(from_file, boxes) == from_file


@pytest.fixture
def cache(tmp_path):
    """Return a cache with one shard, which holds frames 0 and 2 of three."""
    cache = StepCache(tmp_path / "data", VIDEO)
    cache.write_shard("frames-a", {0: "first", 2: "third"}, [b"one", b"three"], np.ones((3, 2), np.float16))
    return cache


def test_a_shard_is_a_tar_file_with_the_embeddings_of_its_frames_alone(cache):
    frames = cache.read_shard("frames-a")
    assert [(frame.number, frame.read()) for frame in frames] == [(0, b"one"), (2, b"three")]
    with tarfile.open(frames[0].shard) as shard:
        assert shard.getnames() == [f"{VIDEO}_0000000.jpg", f"{VIDEO}_0000002.jpg"]
    assert cache.embeddings("frames-a").tolist() == [[1, 1], [0, 0], [1, 1]]


def test_a_damaged_shard_is_reported_once_and_its_intact_frames_are_reused(cache):
    shard = cache.read_shard("frames-a")[0].shard
    shard.write_bytes(shard.read_bytes().replace(b"one", b"eno"))
    assert cache.read_shard("frames-a") is None
    assert not cache.is_intact("frames-a")
    assert [error.fault for error in cache.damaged_files] == [f"{shard}: damaged"]

    reusable = cache.find_reusable_frames({5: "first", 6: "third", 7: "another"})
    assert {number: frame.read() for number, frame in reusable.items()} == {6: b"three"}


def test_a_shard_that_is_made_private_can_still_be_reused_and_is_erased(cache):
    cache.make_shards_private()
    assert list(cache.folder.iterdir()) == []
    assert list(cache.find_reusable_frames({0: "first"})) == [0]
    cache.erase()
    assert not cache.folder.exists()
    assert not cache.private_folder.exists()
