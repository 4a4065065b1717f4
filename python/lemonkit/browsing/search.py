"""Finds the frames of a data set that look like an image, or like one of its moments."""

import bisect
import csv
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import AnyPath, atomic
from lemonkit._io.timestamps import parse_seconds
from lemonkit.dataset import Dataset, has_sources, open_dataset, stored_settings
from lemonkit.dataset.search_index import SearchIndex
from lemonkit.errors import LemonError

MAX_MATCHES = 10_000
MIN_CASES = 5  # a list comes from at least so many, if there are so many
MIN_SECONDS_APART = 5.0
# The frames to choose among. They must outnumber the frames of the query's operation, which are often the nearest.
MIN_CANDIDATES = 20_000
CANDIDATES_PER_MATCH = 50
TABLE_HEADER = ("video", "time", "similarity")


@dataclass(frozen=True)
class Match:
    """A frame that `search` has found.

    Attributes:
        video: The id of the frame's video.
        time: The frame's time in that video, in seconds.
        similarity: The cosine similarity between the embeddings of the frame and of the example.
    """

    video: str
    time: float
    similarity: float


def search(
    dataset: Dataset | AnyPath,
    like: AnyPath,
    n: int = 20,
    *,
    output: AnyPath | None = None,
    device: str = "auto",
) -> list[Match]:
    """Find a data set's frames that look most like an example, the most similar first.

    The results are kept frames (those that passed the filters), and are spread over cases (patients).

    Args:
        dataset: A curated data set, or its folder.
        like: The example: an image file, or a frame of the data set as "VIDEO@SECONDS", where VIDEO is a video's id or
            its file.
        n: How many frames to find.
        output: A CSV file to write the results to. `export` accepts this file as `frames`.
        device: Where the example is embedded, if it is an image file.
    """
    if not 1 <= n <= MAX_MATCHES:
        raise LemonError(f"-n must be from 1 to {MAX_MATCHES:,}")
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(dataset)
    if output:
        _check_table_file(Path(output))

    query = os.fspath(like)
    if os.path.isfile(query):  # noqa: PTH113 (Path raises on a long name)
        embedding = _embed_image(dataset, Path(query), device)
        index = SearchIndex.of(dataset)
    else:
        video, seconds = _parse_moment(dataset, query)
        index = SearchIndex.of(dataset)
        embedding = dataset.video_embeddings(video)[_frame_at(dataset, index, video, seconds)]

    rows, similarities = similar_rows(dataset, index, embedding, n)
    ids = dataset.videos["video"]
    matches = []
    for row, video, similarity in zip(rows, index.video_numbers(rows), similarities.tolist(), strict=True):
        matches.append(Match(ids[video].as_py(), round(float(index.times[row]), 3), round(similarity, 3)))
    if output:
        _write_table(Path(output), matches)
    return matches


def similar_rows(
    dataset: Dataset, index: SearchIndex, embedding: NDArray[np.floating], count: int
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the rows of `count` frames that are like an embedding and spread over cases, with their similarities."""
    rows, similarities = index.nearest(embedding, max(MIN_CANDIDATES, CANDIDATES_PER_MATCH * count))
    videos = index.video_numbers(rows).tolist()
    case_of_video = dataset.videos["case"].to_pylist()
    chosen = spread_over_cases([case_of_video[video] for video in videos], videos, index.times[rows].tolist(), count)
    return rows[chosen], similarities[chosen]


def spread_over_cases(cases: Sequence[str], videos: Sequence[int], times: Sequence[float], count: int) -> list[int]:
    """Choose `count` of some candidates, which come best first, and return their indices in order.

    A case gives at most a fifth of them, and those of one video are some seconds apart. Where that leaves too few, a
    case may give more, and at last the frames may be neighbours.
    """
    quotas = [math.ceil(count / case_count) for case_count in range(MIN_CASES, 0, -1)]
    rules = [(quota, MIN_SECONDS_APART) for quota in quotas] + [(count, 0.0)]
    chosen: set[int] = set()
    count_by_case: dict[str, int] = defaultdict(int)
    times_by_video: dict[int, list[float]] = defaultdict(list)
    for quota, seconds_apart in rules:
        for index, (case, video, time) in enumerate(zip(cases, videos, times, strict=True)):
            if len(chosen) == count:
                return sorted(chosen)
            if index in chosen or count_by_case[case] >= quota:
                continue
            if _distance_to_nearest(times_by_video[video], time) >= seconds_apart:
                chosen.add(index)
                count_by_case[case] += 1
                bisect.insort(times_by_video[video], time)
    return sorted(chosen)


def _distance_to_nearest(sorted_times: Sequence[float], time: float) -> float:
    place = bisect.bisect(sorted_times, time)
    neighbours = sorted_times[max(place - 1, 0) : place + 1]
    return min((abs(neighbour - time) for neighbour in neighbours), default=math.inf)


def _embed_image(dataset: Dataset, path: Path, device: str) -> NDArray[np.float32]:
    """Embed an image as the data set's frames were: without its black borders, and by the same backbone."""
    # A search by a moment needs none of these, and they take seconds to import.
    from lemonkit._io.images import crop_black_borders
    from lemonkit._nn.devices import choose_device
    from lemonkit.curation import Embedder
    from lemonkit.plugins.backbone_components import Backbone
    from lemonkit.plugins.media import installed_readers, open_media

    settings = stored_settings(dataset.path)
    media = open_media(path, installed_readers(settings.get("reader")))
    if not media.is_still:
        raise LemonError(f"{path}: is a video; if it is in the data set, name a moment of it, such as {path}@10")
    backbone = Backbone.named(settings["curate"]["embedder"], settings.get("backbone"))
    [embedding] = Embedder(backbone, choose_device(device))([crop_black_borders(media.first_frame)])
    return np.asarray(embedding)


def _parse_moment(dataset: Dataset, query: str) -> tuple[int, float]:
    """Return the video number and the time that VIDEO@SECONDS names."""
    name, at, time = query.rpartition("@")
    seconds = parse_seconds(time)
    if not (name and at) or seconds is None:
        raise LemonError(f"{query}: no such image; a moment is a video's id, @ and a time, such as 3f2a9c1e@75")
    number = dataset.find_video(name)
    if number is None:
        number = dataset.find_video(_video_of_file(dataset, Path(name)) or "")
    if number is None:
        raise LemonError(f"{dataset.path}: has no video {name!r}; give its file, or 8 or more characters of its id")
    return number, seconds


def _video_of_file(dataset: Dataset, file: Path) -> str | None:
    """Return the id of the video that was read from a file, or from the only file whose path ends so."""
    if not has_sources(dataset.path):
        return None
    videos_by_path = dict(zip(dataset.sources["path"].to_pylist(), dataset.sources["video"].to_pylist(), strict=True))
    video: str | None = videos_by_path.get(os.path.realpath(file))
    if video:
        return video
    paths = {video: path for path, video in videos_by_path.items() if video and path.endswith(f"/{file}")}
    if len(paths) > 1:
        first, second, *_ = paths.values()
        raise LemonError(f"{file} may be {first} or {second}; give more of its path")
    return next(iter(paths), None)


def _frame_at(dataset: Dataset, index: SearchIndex, video: int, seconds: float) -> int:
    """Return the index, within its video, of the kept frame at a time."""
    rows = slice(index.first_rows[video], index.first_rows[video + 1])
    distances = np.where(index.kept[rows], np.abs(index.times[rows] - seconds), np.inf)
    problem = f"{dataset.path}: the video {dataset.videos['video'][video]} has no kept frame"
    if not index.kept[rows].any():
        raise LemonError(problem)
    frame = int(distances.argmin())
    if distances[frame] > 1 / dataset.recipe["fps"]:
        raise LemonError(f"{problem} at {seconds:g} s; the nearest is at {index.times[rows][frame]:g} s")
    return frame


def _check_table_file(path: Path) -> None:
    """Refuse to overwrite anything but the table of an earlier search, to which no column has been added."""
    if not path.exists():
        return
    with path.open("rb") as file:
        first_line = file.readline(1000).strip()
    if first_line not in (b"", ",".join(TABLE_HEADER).encode()):
        raise LemonError(f"{path}: exists, and is not the result of a search; choose another name")


def _write_table(path: Path, matches: Sequence[Match]) -> None:
    with atomic(path) as partial, partial.open("w", newline="") as file:
        table = csv.DictWriter(file, TABLE_HEADER)
        table.writeheader()
        table.writerows(map(vars, matches))
