"""Works out from a data set's tables what was removed from each video, and why."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lemonkit.dataset import Dataset

VIDEO_COLUMNS = [
    "video",
    "case",
    "recording",
    "piece",
    "duration",
    "reason",
    "damage",
    "stereo",
    "fields_of_view",
    "visible_fraction",
    "missing_filters",
    "outdated_filters",
]

Description = dict[str, Any]


def describe_cases(dataset: Dataset, videos: Collection[str], is_included: NDArray[np.bool_]) -> list[Description]:
    """Describe each case that has some of these videos. Masks are counted in the frames that are included."""
    descriptions = dataset.videos.select(VIDEO_COLUMNS).to_pylist()
    _add_counts(descriptions, dataset, is_included)
    _add_removed_spans(descriptions, dataset)
    _add_findings(descriptions, dataset, is_included)
    by_case = defaultdict(list)
    for video in sorted(descriptions, key=lambda video: (video["recording"] or video["video"], video["piece"] or 0)):
        case = video.pop("case") or video["video"]
        if video["video"] in videos:
            by_case[case].append(video)
    return [{"case": case, "videos": by_case[case]} for case in sorted(by_case)]


def total_of(cases: Sequence[Description]) -> Description:
    """Add up the descriptions of some cases."""
    videos = [video for case in cases for video in case["videos"]]
    removed: Counter[str] = Counter()
    found: Counter[str] = Counter()
    for video in videos:
        for span in video["removed"]:
            removed[span["reason"]] += span["frames"]
        found.update(video["found"] or {})
    return {
        "cases": len(cases),
        "videos": len(videos),
        **{name: sum(video[name] for video in videos) for name in ("duration", "sampled", "kept", "included")},
        "removed": dict(removed.most_common()),
        "found": dict(sorted(found.items())),
        "rejected_videos": sum(bool(video["reason"]) for video in videos),
        "videos_with_missing_filters": sum(bool(video["missing_filters"]) for video in videos),
        "videos_with_outdated_filters": sum(bool(video["outdated_filters"]) for video in videos),
    }


def _add_counts(videos: Sequence[Description], dataset: Dataset, is_included: NDArray[np.bool_]) -> None:
    included = np.bincount(dataset.video_numbers[is_included], minlength=len(videos)).tolist()
    for video, counts, count in zip(videos, dataset.counts_by_video().values(), included, strict=True):
        video.update(sampled=counts["sampled"], kept=counts["kept"], included=count)


def _add_removed_spans(videos: Sequence[Description], dataset: Dataset) -> None:
    """Give each video its runs of frames with one reason for their rejection, from the first frame to the last."""
    for video in videos:
        video["removed"] = []
    rows = np.flatnonzero(~dataset.column("kept").to_numpy())
    if not len(rows):
        return
    numbers = dataset.video_numbers[rows]
    reasons = np.array(dataset.column("reason").take(rows), object)
    times = dataset.column("time").to_numpy()[rows]
    continues = (np.diff(rows) == 1) & (np.diff(numbers) == 0) & (reasons[1:] == reasons[:-1])
    firsts = np.flatnonzero(np.append(True, ~continues)).tolist()
    for first, stop in zip(firsts, [*firsts[1:], len(rows)], strict=True):
        span = {"start": times[first], "end": times[stop - 1], "frames": stop - first, "reason": reasons[first]}
        videos[numbers[first]]["removed"].append(span)


def _add_findings(videos: Sequence[Description], dataset: Dataset, is_included: NDArray[np.bool_]) -> None:
    """Give each video its masked area, and its frames with each kind of finding. Earlier releases kept neither."""
    columns = {name: dataset.column(name) for name in ("found", "masked_fraction")}
    frames = pa.table({"video": dataset.video_numbers, **columns}).filter(is_included)
    for video in videos:
        video.update(found=None, mean_masked=None, max_masked=None)
    areas = frames.group_by("video").aggregate([("masked_fraction", "mean"), ("masked_fraction", "max")])
    for area in areas.drop_null().to_pylist():
        mean, most = (round(area[f"masked_fraction_{name}"], 5) for name in ("mean", "max"))
        videos[area["video"]].update(found={}, mean_masked=mean, max_masked=most)

    found = frames["found"].combine_chunks()
    findings = pa.table({"video": frames["video"].take(pc.list_parent_indices(found)), "kind": pc.list_flatten(found)})
    counts = findings.group_by(["video", "kind"]).aggregate([([], "count_all")]).sort_by("kind")
    for count in counts.to_pylist():
        videos[count["video"]]["found"][count["kind"]] = count["count_all"]
