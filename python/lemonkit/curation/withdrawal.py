"""Takes a case out of a data set for good. It needs neither the videos nor a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from lemonkit.curation.cases import case_ids
from lemonkit.curation.config import SelectOptions
from lemonkit.curation.tables import with_selection
from lemonkit.curation.visits import WITHDRAWN
from lemonkit.dataset import Dataset, DatasetWriter, Review, Source, noted_runs, open_as_stored, read_sources
from lemonkit.errors import LemonError
from lemonkit.files import key_of, locked
from lemonkit.tabular import folded
from lemonkit.training import forget_pictures, trainings_on

SHORTEST_ID = 8  # as the commands print it


@dataclass(frozen=True)
class Withdrawal:
    """`runs` have weights that were trained on the case. `unsure_runs` do not record what they were trained on."""

    videos: list[str]
    frames: int
    runs: list[Path]
    unsure_runs: list[Path]


def withdraw_case(path: Path, case: str, other_runs: Sequence[Path]) -> Withdrawal:
    open_as_stored(path)
    with locked(path):
        dataset, (sources, catalogue) = open_as_stored(path), read_sources(path)
        videos = _videos_of(case, dataset, sources)
        review, writer = Review(path), DatasetWriter(path)
        was_current = dataset.is_current
        # From here on the data set refuses to open, until its tables no longer hold the case.
        review.withdraw(videos)
        if sources:
            names = {*catalogue.withdrawn_cases, *(s.case for s in sources if s.video in videos and s.case)}
            marked = [replace(s, error=WITHDRAWN, title=None) if s.video in videos else s for s in sources]
            writer.write_sources(marked, replace(catalogue, withdrawn_cases=sorted(names)))
        for video in videos:
            writer.erase(video)
        frames = _commit_without(videos, dataset, writer, review.key() if was_current else None)

    runs = {run.resolve() for run in [*noted_runs(path), path.resolve().parent, *other_runs]}
    found = {run: trainings_on(run, videos, dataset.fingerprint) for run in sorted(runs)}
    for run, answers in found.items():
        if any(answer is not False for answer in answers):
            forget_pictures(run)
    sure = [run for run, answers in found.items() if True in answers]
    return Withdrawal(videos, frames, sure, [run for run in found if None in found[run] and run not in sure])


def _videos_of(name: str, dataset: Dataset, sources: Sequence[Source]) -> list[str]:
    """A case is named as in the user's table, or by the path or id of one of its videos."""
    columns = (dataset.videos[column].to_pylist() for column in ("video", "case"))
    cases: dict[str, str] = dict(zip(*columns, strict=True)) | case_ids(sources)
    file = Path(name).resolve()
    named = {s.video for s in sources if s.video and (folded(s.case or "") == folded(name) != "" or s.path == file)}
    named = named or {video for video in cases if len(name) >= SHORTEST_ID and video.startswith(name)}
    if not (wanted := {cases[video] for video in named}):
        raise LemonError(f"{dataset.path}: has no case, video id or file {name!r}; sources.parquet lists them")
    return sorted(video for video, case in cases.items() if case in wanted)


def _commit_without(videos: list[str], dataset: Dataset, writer: DatasetWriter, reviewed: str | None) -> int:
    """The rest is selected anew, since a withdrawn frame may have stood for its near-duplicates."""
    rows = dataset.videos.to_pylist()
    staying = [number for number, row in enumerate(rows) if row["video"] not in videos]
    if len(staying) == len(rows):
        writer.describe(review=reviewed)
        return 0
    frames = dataset.frames.filter(~pc.field("video").isin(videos))
    kept = dataset.frames["kept"].to_numpy()
    embeddings = (dataset.video_embeddings(n)[kept[own]] for n in staying if (own := dataset.rows_of(n)))
    options, seed = SelectOptions.parse(dataset.recipe["select"]), dataset.recipe["seed"]
    columns = with_selection(frames, frames["kept"].to_numpy(), embeddings, options, seed, dataset.path)
    fingerprint = key_of(dataset.fingerprint, videos)
    writer.commit([rows[n] for n in staying], columns, fingerprint=fingerprint, review=reviewed)
    return int(kept.sum() - np.sum(columns["kept"]))
