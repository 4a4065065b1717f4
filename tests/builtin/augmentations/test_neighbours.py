"""LemonFM's pools of neighbours, against a search of every frame."""

import numpy as np
import pytest

from lemonkit.builtin.augmentations import neighbours
from lemonkit.plugins.training import KeptVideo


def synthetic_videos(seed, count=7, frames=30):
    """Return random walks at 1 fps, with rejected frames left out. Some share a case, and some have no procedure."""
    rng = np.random.default_rng(seed)
    videos = []
    first = 0
    for _ in range(count):
        walk = rng.normal(size=(frames, 8)).cumsum(0) + rng.normal(size=8) * 3
        kept = np.flatnonzero(rng.random(frames) < rng.choice([0.3, 0.9]))
        unit = walk / np.linalg.norm(walk, axis=1, keepdims=True)
        embeddings = unit[kept].astype(np.float16).astype(np.float32)
        procedures = [(), ("a",), ("b",), ("a", "b")][rng.integers(4)]
        case = str(rng.integers(count - 2))
        videos.append(KeptVideo(first, kept.astype(float), case, procedures, embeddings.copy))
        first += len(kept)
    return videos


def frames_of(video):
    return range(video.first, video.first + len(video.times))


def pool_by_brute_force(videos, anchor):
    [anchor_video] = [video for video in videos if anchor in frames_of(video)]
    embeddings = np.concatenate([video.embeddings() for video in videos])
    distances = np.square(embeddings - embeddings[anchor]).sum(axis=1) / 2
    offsets = anchor_video.times - anchor_video.times[anchor - anchor_video.first]
    frame_at = dict(zip(offsets, frames_of(anchor_video), strict=True))

    adjacent = [frame_at[offset] for offset in (-1, 1, -2, 2) if offset in frame_at]
    max_distance = 3 * distances[adjacent[0]] if adjacent else 0
    candidates = []
    for video in videos:
        shares_procedure = not anchor_video.procedures or set(anchor_video.procedures) & set(video.procedures)
        if video.case != anchor_video.case and shares_procedure:
            candidates += [frame for frame in frames_of(video) if distances[frame] < max_distance]
    pool = sorted(candidates, key=lambda frame: distances[frame])
    pool += [frame_at[offset] for offset in (-2, -1, 1, 2) if offset in frame_at]
    if not pool:
        pool = [anchor]
    return np.resize(pool, 4).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_pools_equal_a_search_of_every_frame(seed):
    videos = synthetic_videos(seed)
    anchors = np.arange(0, frames_of(videos[-1]).stop, 2)
    assert len(anchors) > 20
    expected = [pool_by_brute_force(videos, anchor) for anchor in anchors]
    assert neighbours.neighbour_pools(videos, anchors, 3).tolist() == expected


def test_temporal_neighbours_are_seconds_apart_at_any_frame_rate():
    video = KeptVideo(0, np.arange(50) / 5, "only", (), np.eye(50, dtype=np.float32).copy)
    assert neighbours.neighbour_pools([video], np.array([0, 20]), 3).tolist() == [[5, 10, 5, 10], [10, 15, 25, 30]]


def test_the_approximate_search_finds_nearly_all_and_never_the_same_case(monkeypatch):
    videos = synthetic_videos(0, count=30, frames=300)
    cases = np.concatenate([[video.case] * len(video.times) for video in videos])
    anchors = np.arange(0, len(cases), 9)
    exact = neighbours.nearest_in_other_cases(videos, anchors).frames
    monkeypatch.setattr(neighbours, "MAX_FRAMES_FOR_EXACT_SEARCH", 100)
    approximate = neighbours.nearest_in_other_cases(videos, anchors).frames
    assert (approximate == exact).mean() > 0.95
    assert (cases[approximate] != cases[anchors, None]).all()


def test_a_pool_reaches_into_the_next_piece_of_its_recording():
    embeddings = np.eye(3, dtype=np.float32).copy
    second = KeptVideo(0, np.arange(3.0), "case", (), embeddings, recording=0, start=3.0)
    first = KeptVideo(3, np.arange(3.0), "case", (), embeddings, recording=0, start=0.0)
    last_of_first = 5
    [pool] = neighbours.neighbour_pools([second, first], np.array([last_of_first]), reach=0)
    assert pool.tolist() == [3, 4, 0, 1]
