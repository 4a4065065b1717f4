"""Takes cases out of a data set for good. It needs neither the videos nor a model, and a killed one resumes."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lemonkit._io.files import locked
from lemonkit._io.progress import notice
from lemonkit.curation.case_lookup import CaseLookup
from lemonkit.curation.exclusion import exclude_withdrawn
from lemonkit.curation.record import delete_record, write_record
from lemonkit.curation.selection import FrameSelector
from lemonkit.dataset import (
    NOT_APPLIED,
    Catalogue,
    Dataset,
    DatasetWriter,
    NamedCase,
    PendingWithdrawal,
    case_columns,
    cases_by_video,
    load_manifest,
    migrate_dataset,
    open_as_stored,
)
from lemonkit.dataset.recordings import recordings_in
from lemonkit.dataset.sources import videos_by_patient_id
from lemonkit.errors import LemonError
from lemonkit.runs import continuations_of, delete_images_and_features, runs_of, trainings_on


@dataclass(frozen=True)
class Withdrawal:
    """What `withdraw` has deleted from a data set, and which training runs are affected.

    Attributes:
        videos: The ids of the withdrawn videos.
        frames: The number of kept frames in those videos.
        runs: The folders of the runs whose weights were trained on the case.
        unsure_runs: The runs that may have learnt from the case: they continued from such weights, do not record what
            they were trained on, or have moved.
        files: The source files of the withdrawn videos. These are not deleted.
        related_cases: Other cases that share a file with the withdrawn case. They stay, but may be the same patient.
    """

    videos: list[str]
    frames: int
    runs: list[Path]
    unsure_runs: list[Path]
    files: list[Path]
    related_cases: list[str] = field(default_factory=list)


def withdraw_cases(path: Path, names: Sequence[str], other_runs: Sequence[Path], dry_run: bool) -> Withdrawal:
    """Withdraw the cases that are named as in the user's table, or by the path or id of one of their videos."""
    # Planning comes first, so that a wrong name changes nothing, not even the format.
    plan = _plan_withdrawal(path, names)
    if dry_run:
        return plan.summary(_find_affected_runs(path, plan.videos, plan.fingerprint, other_runs))

    with locked(path):
        migrate_dataset(path)
        writer = DatasetWriter(path)
        plan = _plan_withdrawal(path, names)
        delete_record(path)
        _remember_cases(plan, writer)
        _delete_videos(plan, writer)
        runs = _find_affected_runs(path, plan.videos, plan.fingerprint, other_runs)
        _delete_images_in(runs.found)
        writer.end_withdrawal()
        if writer.fingerprint:
            write_record(path, open_as_stored(path))
    return plan.summary(runs)


def resume_withdrawal(writer: DatasetWriter, catalogue: Catalogue) -> None:
    """List as withdrawn the videos of a withdrawal that was killed, so that a curation takes them out."""
    # The private folder learns of a withdrawal first.
    begun = catalogue.withdrawn_videos()
    if writer.pending_withdrawal:
        begun.update(writer.pending_withdrawal.videos)
    unlisted = begun - writer.review.withdrawn_videos()
    if unlisted:
        writer.review.withdraw(sorted(unlisted))


def finish_withdrawal(writer: DatasetWriter) -> None:
    """Do what is left of a withdrawal that was killed, once a curation has taken its videos out."""
    pending = writer.pending_withdrawal
    if not pending:
        return
    runs = _find_affected_runs(writer.path, pending.videos, pending.fingerprint, other_runs=[])
    _delete_images_in(runs.found)
    writer.end_withdrawal()
    listed = ", ".join(map(str, runs.certain + runs.possible)) or "none"
    notice(f"The withdrawal of {', '.join(pending.videos)} is finished. Runs that may have seen it: {listed}.")


class _AffectedRuns(NamedTuple):
    """The runs that were certainly, and possibly, trained on some videos.

    `found` are those of them whose folders hold such a training, and so may hold images of the videos.
    """

    certain: list[Path]
    possible: list[Path]
    found: list[Path]


@dataclass(frozen=True)
class _WithdrawalPlan:
    """The `cases` and `videos` that go. `fingerprint` is the data set's from before the withdrawal first began."""

    index: CaseLookup
    fingerprint: str
    cases: set[NamedCase]
    videos: set[str]
    staying_cases: list[NamedCase]
    related_cases: list[NamedCase]

    def summary(self, runs: _AffectedRuns) -> Withdrawal:
        """Return what the user is told of this withdrawal."""
        return Withdrawal(
            videos=sorted(self.videos),
            frames=sum(self.index.kept_counts.get(video, 0) for video in self.videos),
            runs=runs.certain,
            unsure_runs=runs.possible,
            files=[source.path for source in self.index.sources if source.video in self.videos],
            related_cases=sorted(map(str, self.related_cases)),
        )


def _plan_withdrawal(path: Path, names: Sequence[str]) -> _WithdrawalPlan:
    """Work out what goes, with what is left of a killed withdrawal. Refuses to take another named case with it."""
    manifest = load_manifest(path)
    pending = PendingWithdrawal.from_manifest(manifest)
    pending_videos = set(pending.videos) if pending else set()
    fingerprint = manifest.get("fingerprint") or ""
    if pending and pending.fingerprint:
        fingerprint = pending.fingerprint

    index = CaseLookup(path)
    cases = {case for name in names for case in index.look_up(name)}
    for case in index.cases:
        if case.videos & pending_videos and index.footage_of(case) <= pending_videos:
            cases.add(case)
    staying_cases = [case for case in index.cases if case not in cases and not index.is_withdrawn(case)]

    # A video with no footage, such as a logo, stays for the other cases that have it.
    shared_logos = index.without_footage & cases_by_video(staying_cases).keys()
    videos = {video for case in cases for video in case.videos} - shared_logos
    videos |= pending_videos

    _check_recordings_go_whole(videos, index)

    related_cases = [case for case in staying_cases if index.footage_of(case) & videos]
    for case in related_cases:
        if index.footage_of(case) <= videos:
            raise LemonError(
                f"{path}: that would also delete all footage of {case}, which has the same files; "
                "name that case too, or correct the cases in a table first"
            )
    return _WithdrawalPlan(index, fingerprint, cases, videos, staying_cases, related_cases)


def _check_recordings_go_whole(videos: set[str], index: CaseLookup) -> None:
    """Refuse to leave other pieces of a recording, which no case names but which very likely show the same patient."""
    for pieces in recordings_in(index.rows):
        staying = [video for video in pieces if video not in videos and not index.cases_of(video)]
        if staying and not videos.isdisjoint(pieces):
            raise LemonError(
                f"{index.path}: that would leave other pieces of the same recording; name them too "
                f"({' '.join(staying)}), or give them their case in a table first"
            )


def _remember_cases(plan: _WithdrawalPlan, writer: DatasetWriter) -> None:
    """Record the cases in the private folder by their hashes, and drop there all else that is said of them."""
    index = plan.index
    if not index.sources:
        return
    withdrawn_cases = dict(index.catalogue.withdrawn_cases)
    for case in plan.cases:
        case_hash = case.hash or index.catalogue.case_hash(min(case.videos))  # a case with no name goes by an id
        videos = (case.videos & plan.videos).union(withdrawn_cases.get(case_hash, []))
        withdrawn_cases[case_hash] = sorted(videos)
    exclusion = exclude_withdrawn(
        sources=index.sources,
        known=index.sources,
        rows=index.rows,
        catalogue=replace(index.catalogue, withdrawn_cases=withdrawn_cases),
        withdrawn_videos=writer.review.withdrawn_videos() | plan.videos,
        withdrawn_footage=writer.review.withdrawn_footage(),
    )
    writer.write_sources(exclusion.sources, exclusion.catalogue)


def _delete_videos(plan: _WithdrawalPlan, writer: DatasetWriter) -> None:
    """Delete the videos' verdicts, files and rows. Each of these can be repeated after a kill."""
    videos = sorted(plan.videos)
    review = writer.review
    # Other verdicts that were applied must not look new once these videos' verdicts are deleted.
    were_applied = _were_verdicts_applied(writer)
    other_verdicts = [review.key_apart_from(videos)] if were_applied else None
    writer.begin_withdrawal(PendingWithdrawal(videos, other_verdicts, plan.fingerprint))

    review.withdraw(videos, without_footage=plan.videos & plan.index.without_footage)
    writer.store.erase(videos)
    if plan.index.dataset:
        review_key = review.key() if were_applied else NOT_APPLIED
        _replace_tables(plan, plan.index.dataset, writer, review_key)


def _were_verdicts_applied(writer: DatasetWriter) -> bool:
    """Return whether the tables follow the verdicts, or did until a withdrawal began that was then killed."""
    if writer.review.is_applied(writer.manifest):
        return True
    pending = writer.pending_withdrawal
    return pending is not None and pending.verdicts == [writer.review.key_apart_from(pending.videos)]


def _replace_tables(plan: _WithdrawalPlan, dataset: Dataset, writer: DatasetWriter, review_key: str | None) -> None:
    """Commit the tables without the videos. The rest is selected anew: a withdrawn frame may have stood for others."""
    index = plan.index
    staying_rows = [row for row in index.rows if row["video"] not in plan.videos]
    groups = [*recordings_in(staying_rows), *videos_by_patient_id(index.sources)]
    cases = case_columns(plan.staying_cases, [row["video"] for row in staying_rows], index.with_footage, groups)
    rows = [row | cases[row["video"]] for row in staying_rows]
    if rows == index.rows:
        writer.update_manifest(review=review_key)
        return

    is_withdrawn = pc.field("video").isin(pa.array(sorted(plan.videos), pa.string()))
    frames = dataset.frames.filter(~is_withdrawn)
    embeddings = _kept_embeddings(dataset, index.with_footage - plan.videos)
    selector = FrameSelector.of_dataset(dataset)
    columns = selector.select(frames, frames["kept"].to_numpy(), embeddings, rows, dataset.path)
    writer.commit_withdrawal(rows, columns, review_key)


def _kept_embeddings(dataset: Dataset, videos: Collection[str]) -> Iterator[NDArray[np.float16]]:
    """Yield the embeddings of these videos' kept frames, a video at a time."""
    kept = dataset.frames["kept"].to_numpy()
    for number, video in enumerate(dataset.videos["video"].to_pylist()):
        if video in videos:
            yield dataset.video_embeddings(number)[kept[dataset.rows_of(number)]]


def _find_affected_runs(
    dataset: Path, videos: Collection[str], fingerprint: str, other_runs: Sequence[Path]
) -> _AffectedRuns:
    """Find the runs that learnt from these videos, among those that the data set records and `other_runs`."""
    runs = runs_of(dataset) | {run.resolve() for run in other_runs}
    possible = {run for run in runs if not os.access(run, os.R_OK)}
    certain = []
    found = []
    for run in sorted(runs):
        try:
            saw_videos = trainings_on(run, videos, fingerprint)
        except (OSError, LemonError):
            possible.add(run)
            continue
        trainings = [training for training, saw in saw_videos.items() if saw is not False]  # None is "not known"
        if not trainings:
            continue
        found.append(run)
        if any(saw_videos.values()):
            certain.append(run)
        possible.add(run)
        possible.update(continuations_of(trainings))
    return _AffectedRuns(certain, sorted(possible.difference(certain)), found)


def _delete_images_in(runs: Sequence[Path]) -> None:
    """Delete the runs' reports, contact sheets and cached features, which may show a withdrawn case."""
    for run in runs:
        try:
            delete_images_and_features(run)
        except OSError as error:
            notice(f"{error.filename}: cannot be deleted ({error.strerror}); that run may still show the case.")
