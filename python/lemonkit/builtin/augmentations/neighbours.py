"""The nearest-neighbour search behind LemonFM's augmented distillation (Che et al., the LEMON paper).

Each anchor gets a pool of four frames: near ones from other cases first, and then those adjacent in time. Distances
are cosine distances between the curation embeddings.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit.plugins import Frames, KeptVideo, ProgressBar, notice, progress_bar

POOL_SIZE = 4
MAX_FRAMES_FOR_EXACT_SEARCH = 20_000
_MISSING = -1  # in place of a frame, as faiss has it
_TEMPORAL_OFFSETS = (-2, -1, 1, 2)  # seconds, in the order in which they fill a pool
_ADJACENT_OFFSETS = (-1, 1, -2, 2)  # seconds; the first that exists is the adjacent frame
_LISTS_TO_SEARCH = 32
_TRAINING_FRAMES_PER_LIST = 40

_Distances = NDArray[np.float32]


class NearestFrames(NamedTuple):
    """For each query, a row of frames from the nearest on, and their distances. A missing frame is infinitely far."""

    frames: Frames
    distances: _Distances


class _Timeline(NamedTuple):
    """The kept frames of a video, or of all pieces of a recording, and their ascending times."""

    frames: Frames
    times: NDArray[np.float64]


def neighbour_pools(videos: Sequence[KeptVideo], anchors: Frames, reach: float) -> Frames:
    """Return four kept frames for each anchor. A pool that cannot be filled repeats its frames, or else the anchor.

    A frame of another case qualifies if its distance is below `reach` times that of the anchor's adjacent frame.
    """
    nearest = nearest_in_other_cases(videos, anchors) if reach else _nothing_found(len(anchors))
    pools = np.empty_like(nearest.frames)
    for video, timeline in _with_timelines(videos):
        rows = _anchor_rows(video, anchors)
        in_video = anchors[rows] - video.first
        max_distances = reach * _distances_to_adjacent(video, in_video)
        qualifies = nearest.distances[rows] < max_distances[:, None]
        from_other_cases = np.where(qualifies, nearest.frames[rows], _MISSING)
        from_same_video = _frames_at_offsets(timeline, video, in_video, _TEMPORAL_OFFSETS)
        pools[rows] = _fill_pools(np.hstack([from_other_cases, from_same_video]), anchors[rows])
    return pools


def nearest_in_other_cases(videos: Sequence[KeptVideo], anchors: Frames) -> NearestFrames:
    """Find each anchor's four nearest frames among the other cases that share a procedure with its video."""
    searches = _plan_searches(videos)
    nearest = _nothing_found(len(anchors))
    total = sum(_frame_count(queried) + _frame_count(indexed) for queried, indexed in searches)
    with progress_bar("Finding neighbours", total) as bar:
        for queried, indexed in searches:
            index = _CaseIndex(indexed, bar)
            for video in queried:
                rows = _anchor_rows(video, anchors)
                found = index.search(video.embeddings()[anchors[rows] - video.first], video.case)
                merged = _merge(NearestFrames(nearest.frames[rows], nearest.distances[rows]), found)
                nearest.frames[rows] = merged.frames
                nearest.distances[rows] = merged.distances
                bar.advance(len(video.times))
    return nearest


def _plan_searches(videos: Sequence[KeptVideo]) -> list[tuple[list[KeptVideo], list[KeptVideo]]]:
    """Return, for each search, the videos whose anchors are the queries and the videos that are searched."""
    procedures: set[str] = set()
    for video in videos:
        procedures.update(video.procedures)
    searches = []
    for procedure in sorted(procedures):
        group = [video for video in videos if procedure in video.procedures]
        searches.append((group, group))
    unlabelled = [video for video in videos if not video.procedures]
    if unlabelled:
        count = f"{len(unlabelled)} of {len(videos)} videos have no procedure label"
        notice(f"{count}; their neighbours are searched in all other cases.")
        searches.append((unlabelled, list(videos)))
    return searches


class _CaseIndex:
    """A faiss index in which each case's frames have consecutive ids, so that one range leaves them out of a search."""

    def __init__(self, videos: Sequence[KeptVideo], bar: ProgressBar) -> None:
        self._index = _trained_index(videos)
        self._id_range_of_case: dict[str, tuple[int, int]] = {}
        frames = []
        by_case = sorted(videos, key=lambda video: video.case)
        for case, case_videos in itertools.groupby(by_case, key=lambda video: video.case):
            first_id = self._index.ntotal
            for video in case_videos:
                self._index.add(video.embeddings())
                frames.append(video.first + np.arange(len(video.times)))
                bar.advance(len(video.times))
            self._id_range_of_case[case] = (first_id, self._index.ntotal)
        # faiss gives the id -1 where it finds nothing, which picks the last entry.
        self._frame_of_id = np.concatenate([*frames, [_MISSING]])

    def search(self, embeddings: NDArray[np.float32], case: str) -> NearestFrames:
        """Find the nearest frames outside a case."""
        # faiss does not keep its selectors alive, so each needs a variable.
        same_case = faiss.IDSelectorRange(*self._id_range_of_case[case])
        other_cases = faiss.IDSelectorNot(same_case)
        parameters = faiss.SearchParametersIVF()
        parameters.sel = other_cases
        parameters.nprobe = _LISTS_TO_SEARCH
        squared_distances, ids = self._index.search(embeddings, POOL_SIZE, params=parameters)
        # Between unit vectors, the cosine distance is half the squared Euclidean one.
        return NearestFrames(self._frame_of_id[ids], np.where(ids == _MISSING, np.inf, squared_distances / 2))


def _trained_index(videos: Sequence[KeptVideo]) -> faiss.Index:
    """Return an empty inverted-file index of fp16 vectors, which is how the data set stores them."""
    frame_count = _frame_count(videos)
    list_count = 1 if frame_count <= MAX_FRAMES_FOR_EXACT_SEARCH else int(2 * math.sqrt(frame_count))
    stride = max(1, frame_count // (_TRAINING_FRAMES_PER_LIST * list_count))
    sample = np.concatenate([video.embeddings()[::stride].copy() for video in videos])
    centroids = faiss.IndexFlatL2(sample.shape[1])
    centroids.add(lc.kmeans(sample, list_count).centroids)
    index = faiss.IndexIVFScalarQuantizer(
        centroids, centroids.d, list_count, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2, False
    )
    index.train(sample)
    return index


def _frame_count(videos: Sequence[KeptVideo]) -> int:
    return sum(len(video.times) for video in videos)


def _nothing_found(anchor_count: int) -> NearestFrames:
    shape = (anchor_count, POOL_SIZE)
    return NearestFrames(np.full(shape, _MISSING), np.full(shape, np.inf, np.float32))


def _anchor_rows(video: KeptVideo, anchors: Frames) -> slice:
    """Return the slice of the ascending anchors that lie in a video."""
    start, end = np.searchsorted(anchors, [video.first, video.first + len(video.times)])
    return slice(start, end)


def _merge(old: NearestFrames, new: NearestFrames) -> NearestFrames:
    """Keep the nearest of two searches, each frame once. Videos that share two procedures find each other twice."""
    is_repeat = (new.frames[:, :, None] == old.frames[:, None]).any(axis=2)
    frames = np.hstack([old.frames, np.where(is_repeat, _MISSING, new.frames)])
    distances = np.hstack([old.distances, np.where(is_repeat, np.inf, new.distances)])
    best = distances.argsort(axis=1, kind="stable")[:, :POOL_SIZE]
    return NearestFrames(np.take_along_axis(frames, best, 1), np.take_along_axis(distances, best, 1))


def _with_timelines(videos: Sequence[KeptVideo]) -> Iterator[tuple[KeptVideo, _Timeline]]:
    """Yield each video with its timeline, which for a piece is that of its whole recording."""
    pieces_by_recording = defaultdict(list)
    for video in videos:
        if video.recording is None:
            yield video, _timeline_of([video])
        else:
            pieces_by_recording[video.recording].append(video)
    for pieces in pieces_by_recording.values():
        timeline = _timeline_of(sorted(pieces, key=lambda piece: piece.start))
        for piece in pieces:
            yield piece, timeline


def _timeline_of(pieces: Sequence[KeptVideo]) -> _Timeline:
    frames = np.concatenate([piece.first + np.arange(len(piece.times)) for piece in pieces])
    return _Timeline(frames, np.concatenate([piece.start + piece.times for piece in pieces]))


def _frames_at_offsets(timeline: _Timeline, video: KeptVideo, in_video: Frames, offsets: Sequence[int]) -> Frames:
    """Return, for some of a video's frames, the other frames of a timeline within half a second of each offset."""
    target_times = video.start + video.times[in_video, None] + np.array(offsets)
    midpoints = (timeline.times[1:] + timeline.times[:-1]) / 2
    nearest = np.searchsorted(midpoints, target_times)
    is_on_time = abs(timeline.times[nearest] - target_times) <= 0.5
    is_another_frame = timeline.frames[nearest] != video.first + in_video[:, None]
    return np.where(is_on_time & is_another_frame, timeline.frames[nearest], _MISSING)


def _distances_to_adjacent(video: KeptVideo, in_video: Frames) -> _Distances:
    """Return each frame's distance to the one a second earlier, or else to the next closest in time, or else 0."""
    candidates = _frames_at_offsets(_timeline_of([video]), video, in_video, _ADJACENT_OFFSETS)
    adjacent = _fill_pools(candidates, video.first + in_video)[:, 0] - video.first
    embeddings = video.embeddings()
    squared_distances = np.square(embeddings[in_video] - embeddings[adjacent]).sum(axis=1)
    return np.asarray(squared_distances / 2, np.float32)


def _fill_pools(candidates: Frames, anchors: Frames) -> Frames:
    """Take the first four candidates of each row that exist, and repeat them if too few. With none, take the anchor."""
    exists = candidates != _MISSING
    existing_first = np.take_along_axis(candidates, np.argsort(~exists, axis=1, kind="stable"), 1)
    counts = exists.sum(axis=1, keepdims=True)
    cycled = np.take_along_axis(existing_first, np.arange(POOL_SIZE) % counts.clip(1), 1)
    return np.where(counts > 0, cycled, anchors[:, None])
