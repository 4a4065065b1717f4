"""Works out what the report shows of a data set: the frames left at each stage, timelines, and cluster balance."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.stats import entropy

from lemonkit._io.pages import image_url
from lemonkit.dataset import Dataset, SourceStatus, score_column
from lemonkit.dataset.results import RejectedBy, SelectionReason

# These keep the file small for any archive.
MAX_TIMELINES = 200
TIMELINE_CELLS = 500
MAX_BARS = 120
MAX_CLUSTERS_WITH_THUMBNAILS = 24
THUMBNAILS_PER_CLUSTER = 5
THUMBNAIL_SIZE = (160, 120)

KEPT_STATES = tuple(reason.value for reason in SelectionReason)
STATES = (*KEPT_STATES, "rejected")
REJECTED = STATES.index("rejected")
# What rejects frames besides the filters, by its name in the column `rejected_by`.
OTHER_STAGE_TITLES = {
    RejectedBy.REVIEW: "After review",
    RejectedBy.SOURCE: "Still readable",
    RejectedBy.EXPORT: "Handed over",
}


@dataclass(frozen=True)
class FunnelStage:
    """A stage of curation, with the number of frames that are `left` after it."""

    name: str
    left: int
    detail: str


@dataclass(frozen=True)
class VideoTimeline:
    """What became of one video's frames. Its `spans` are (state, start, width), in percent of the video."""

    video: str
    duration: float
    reason: str | None
    damaged: bool
    sampled: int
    kept: int
    spans: list[tuple[str, float, float]]


@dataclass(frozen=True)
class ClusterSummary:
    """One cluster's counts of frames. Its `number` is its rank by size, and its thumbnails are data URLs."""

    number: int
    kept: int
    selected: int
    thumbnails: list[str]


@dataclass(frozen=True)
class ClusterBalance:
    """The clusters from the largest down. Evenness is the entropy of their sizes, as a fraction of its maximum."""

    total: int
    bars: list[ClusterSummary]
    with_thumbnails: list[ClusterSummary]
    evenness_before: float
    evenness_after: float


def count_unreadable_files(dataset: Dataset) -> int:
    """Count the input files that have an error, and whose video no other file has given."""
    videos = set(dataset.videos["video"].to_pylist())
    sources = dataset.sources.select(["video", "error"]).to_pylist()
    failed = [source for source in sources if source["error"] not in (None, SourceStatus.WITHDRAWN)]
    return len([source for source in failed if source["video"] not in videos])


def funnel(dataset: Dataset) -> list[FunnelStage]:
    """Return the number of frames that are left after sampling, each filter, near-duplicates and selection."""
    counts = dataset.counts()
    left = counts["sampled"]
    stages = [FunnelStage("Sampled", left, f"{dataset.recipe['fps']:g} a second")]

    rejections = dataset.frames.group_by(["rejected_by", "reason"]).aggregate([("time", "count")]).to_pylist()
    filter_titles = {record["name"]: f"After the {record['name']} filter" for record in dataset.recipe["filters"]}
    for name, title in (filter_titles | OTHER_STAGE_TITLES).items():
        by_reason = {row["reason"]: row["time_count"] for row in rejections if row["rejected_by"] == name}
        if by_reason or score_column(name) in dataset.frames.column_names:
            left -= sum(by_reason.values())
            detail = ", ".join(f"{count:,} {reason}" for reason, count in sorted(by_reason.items()))
            stages.append(FunnelStage(title, left, detail or "none rejected"))

    duplicates = counts["near_duplicates"]
    stages.append(FunnelStage("After near-duplicates", counts["kept"] - duplicates, f"{duplicates:,} removed"))
    stages.append(FunnelStage("Selected", counts["selected"], "used for training"))
    return stages


def timelines(dataset: Dataset) -> list[VideoTimeline]:
    """Return the timelines of the first videos, the longest first, and last those that were rejected whole."""
    all_states = pc.index_in(dataset.frames["reason"], pa.array(KEPT_STATES)).fill_null(REJECTED).to_numpy()
    all_times = dataset.frames["time"].to_numpy()
    videos = []
    for number, video in enumerate(dataset.videos.slice(0, MAX_TIMELINES).to_pylist()):
        rows = dataset.rows_of(number)
        states = all_states[rows]
        times = all_times[rows]
        duration = max(video["duration"], times.max(initial=0)) or 1
        timeline = VideoTimeline(
            video=video["video"][:8],
            duration=duration,
            reason=video["reason"],
            damaged=bool(video["damage"]),
            sampled=len(states),
            kept=int(np.count_nonzero(states != REJECTED)),
            spans=_spans(states, 100 * times / duration),
        )
        videos.append(timeline)
    return sorted(videos, key=lambda timeline: (timeline.reason is not None, -timeline.duration))


def balance(dataset: Dataset) -> ClusterBalance | None:
    """Compare the clusters' sizes before and after selection. Return None if the strategy gave no clusters."""
    if dataset.frames["cluster"].null_count == len(dataset.frames):
        return None
    clusters = dataset.frames["cluster"].fill_null(-1).to_numpy()
    selected = dataset.rows("selected")
    kept_counts = np.bincount(clusters[dataset.rows("kept")])
    selected_counts = np.bincount(clusters[selected], minlength=len(kept_counts))
    cluster_count = int(np.count_nonzero(kept_counts))
    largest_first = np.argsort(-kept_counts, kind="stable")

    def summarise(max_clusters: int, max_thumbnails: int) -> list[ClusterSummary]:
        summaries = []
        for rank in _evenly_spaced(cluster_count, max_clusters).tolist():
            cluster = largest_first[rank]
            members = selected[clusters[selected] == cluster]
            images = dataset.images(members[_evenly_spaced(len(members), max_thumbnails)])
            thumbnails = [image_url(images[index], *THUMBNAIL_SIZE) for index in range(len(images))]
            kept_count = int(kept_counts[cluster])
            summaries.append(ClusterSummary(rank + 1, kept_count, int(selected_counts[cluster]), thumbnails))
        return summaries

    return ClusterBalance(
        total=cluster_count,
        bars=summarise(MAX_BARS, 0),
        with_thumbnails=summarise(MAX_CLUSTERS_WITH_THUMBNAILS, THUMBNAILS_PER_CLUSTER),
        evenness_before=_evenness(kept_counts, cluster_count),
        evenness_after=_evenness(selected_counts, cluster_count),
    )


def _spans(states: NDArray[np.int32], positions: NDArray[np.float64]) -> list[tuple[str, float, float]]:
    """Join frames into spans of one state. A cell shows its commonest state, but one rejected frame is enough."""
    if not len(states):
        return []
    cells = (positions * TIMELINE_CELLS // 100).astype(int)
    _, first_in_cell = np.unique(cells, return_index=True)
    one_hot = np.eye(len(STATES), dtype=int)[states]
    votes = np.add.reduceat(one_hot, first_in_cell)
    cell_states = np.where(votes[:, REJECTED] > 0, REJECTED, votes.argmax(axis=1))
    span_starts = np.flatnonzero(np.diff(cell_states, prepend=-1))
    edges = itertools.pairwise([0, *positions[first_in_cell][span_starts[1:]], 100])
    span_states = cell_states[span_starts]
    return [(STATES[state], start, end - start) for state, (start, end) in zip(span_states, edges, strict=True)]


def _evenness(sizes: NDArray[np.intp], cluster_count: int) -> float:
    return float(entropy(sizes, base=cluster_count)) if cluster_count > 1 else 1.0


def _evenly_spaced(count: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` indices below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)
