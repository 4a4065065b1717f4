"""Takes a case out of a data set for good. It needs neither the videos nor a model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from lemonkit.curation.cases import case_ids
from lemonkit.curation.config import SelectOptions
from lemonkit.curation.tables import with_selection
from lemonkit.curation.visits import WITHDRAWN
from lemonkit.dataset import Catalogue, Dataset, DatasetWriter, Review, Source, noted_runs, open_as_stored, read_sources
from lemonkit.errors import LemonError
from lemonkit.files import key_of, locked
from lemonkit.tabular import case_key
from lemonkit.training import continuations_of, forget_pictures, trainings_on

SHORTEST_ID = 8  # as the commands print it


@dataclass(frozen=True)
class Withdrawal:
    """`runs` have weights that were trained on the case.

    `unsure_runs` went on from such weights, do not record what they were trained on, or have moved.
    """

    videos: list[str]
    frames: int
    runs: list[Path]
    unsure_runs: list[Path]
    files: list[Path]


def withdraw_case(path: Path, case: str, other_runs: Sequence[Path], dry_run: bool) -> Withdrawal:
    open_as_stored(path)
    with nullcontext() if dry_run else locked(path):
        dataset, (sources, catalogue) = open_as_stored(path), read_sources(path)
        videos = _videos_of(case, dataset, sources)
        frames = sum(counts["kept"] for video, counts in dataset.counts_by_video().items() if video in videos)
        if not dry_run:
            _remove(videos, dataset, sources, catalogue)

    runs = {run.resolve() for run in [*noted_runs(path), path.resolve().parent, *other_runs]}
    found = {run: trainings_on(run, videos, dataset.fingerprint) for run in sorted(runs)}
    suspects = {run: [own for own, saw in answers.items() if saw is not False] for run, answers in found.items()}
    touched = {run for run, trainings in suspects.items() if trainings}
    for run in () if dry_run else touched:
        forget_pictures(run)
    sure = [run for run, answers in found.items() if True in answers.values()]
    unsure = touched | {run for run in runs if not run.exists()}
    unsure |= continuations_of(own for trainings in suspects.values() for own in trainings)
    files = [source.path for source in sources if source.video in videos]
    return Withdrawal(videos, frames, sure, sorted(unsure - set(sure)), files)


def _videos_of(name: str, dataset: Dataset, sources: Sequence[Source]) -> list[str]:
    """A case is named as in the user's table, or by the path or id of one of its videos."""
    columns = (dataset.videos[column].to_pylist() for column in ("video", "case"))
    cases: dict[str, str] = dict(zip(*columns, strict=True)) | case_ids(sources)
    file, key = Path(name).resolve(), case_key(name)
    named = {s.video for s in sources if s.video and (case_key(s.case or "") == key != "" or s.path == file)}
    named = named or {video for video in cases if len(name) >= SHORTEST_ID and video.startswith(name)}
    if not (wanted := {cases[video] for video in named}):
        alike = [str(source.path) for source in sources if source.path.name == file.name]
        hint = f"did you mean {' or '.join(alike[:2])}?" if alike else "sources.parquet lists them"
        hint = hint if sources else "with no sources.parquet, give the id of one of its videos"
        raise LemonError(f"{dataset.path}: has no case, video id or file {name!r}; {hint}")
    return sorted(video for video, case in cases.items() if case in wanted)


def _remove(videos: list[str], dataset: Dataset, sources: Sequence[Source], catalogue: Catalogue) -> None:
    review, writer = Review(dataset.path), DatasetWriter(dataset.path)
    was_current = dataset.is_current
    # From here on the data set refuses to open, until its tables no longer hold the case.
    review.withdraw(videos)
    if sources:
        names = {*catalogue.withdrawn_cases, *(s.case for s in sources if s.video in videos and s.case)}
        marked = [replace(s, error=WITHDRAWN, title=None) if s.video in videos else s for s in sources]
        writer.write_sources(marked, replace(catalogue, withdrawn_cases=sorted(names)))
    for video in videos:
        writer.erase(video)
    _commit_without(videos, dataset, writer, review.key() if was_current else None)


def _commit_without(videos: list[str], dataset: Dataset, writer: DatasetWriter, reviewed: str | None) -> None:
    """The rest is selected anew, since a withdrawn frame may have stood for its near-duplicates."""
    rows = dataset.videos.to_pylist()
    staying = [number for number, row in enumerate(rows) if row["video"] not in videos]
    if len(staying) == len(rows):
        writer.describe(review=reviewed)
        return
    frames = dataset.frames.filter(~pc.field("video").isin(videos))
    kept = dataset.frames["kept"].to_numpy()
    embeddings = (dataset.video_embeddings(n)[kept[own]] for n in staying if (own := dataset.rows_of(n)))
    options, seed = SelectOptions.parse(dataset.recipe["select"]), dataset.recipe["seed"]
    columns = with_selection(frames, frames["kept"].to_numpy(), embeddings, options, seed, dataset.path)
    fingerprint = key_of(dataset.fingerprint, videos)
    writer.commit([rows[n] for n in staying], columns, fingerprint=fingerprint, review=reviewed)
