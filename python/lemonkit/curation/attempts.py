"""Takes videos through their steps on an executor: from each of their files in turn, then from what is stored."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lemonkit._io.progress import ProgressBar, notice, progress_bar
from lemonkit.curation import notices
from lemonkit.curation.executors.base import Executor, TaskAbandonedError, WorkerContext
from lemonkit.curation.executors.checks import check_worker_can_use, check_worker_sees
from lemonkit.curation.ingest.sources import is_unchanged
from lemonkit.curation.state import CuratedVideo, Inventory, LockedDataset
from lemonkit.curation.video.process import AsPiece, VideoSkippedError, process_video
from lemonkit.dataset import Source, Verdicts, restore_result, video_folder


@dataclass(frozen=True)
class _Attempt:
    """One try at curating a video: from the file of `source`, or else from what is stored of it."""

    video: str
    source: Source
    verdicts: Verdicts
    from_file: bool
    as_piece: AsPiece | None

    @property
    def seconds(self) -> float:
        """Its length on the progress bar."""
        return max(self.source.duration, 1) if self.from_file else 1


@dataclass(frozen=True)
class FailedAttempt:
    """A file that gave no result, and the cause that the sources table gives for it."""

    source: Source
    cause: str


def curate_each_video(
    videos: Collection[str],
    inventory: Inventory,
    dataset: LockedDataset,
    executor: Executor,
    pieces: Mapping[str, AsPiece] | None = None,
) -> tuple[dict[str, CuratedVideo], list[FailedAttempt]]:
    """Take videos through their steps on the executor. One that fails has its next attempt in the next round.

    `pieces` has what their recordings say of some of them.
    """
    pieces = pieces or {}
    for video in videos:
        if not inventory.has_file(video):
            _restore_lost_result(video, dataset)
    waiting = {video: _plan_attempts(video, inventory, dataset, pieces.get(video)) for video in videos}
    curated = {}
    failures = []

    with progress_bar("Curating videos", sum(attempts[0].seconds for attempts in waiting.values())) as bar:
        submit = partial(_submit_attempt, dataset=dataset.path.absolute(), executor=executor, bar=bar)
        while waiting:
            this_round = [attempts.pop(0) for attempts in waiting.values()]
            for attempt, future in executor.as_completed(this_round, submit):
                try:
                    curated[attempt.video] = future.result()
                except (VideoSkippedError, TaskAbandonedError) as error:
                    notice(f"Skipped {attempt.source.path}: {error}")
                    failures.append(FailedAttempt(attempt.source, str(error)))
                else:
                    if attempt.video not in pieces:  # or else it has been announced
                        notices.announce_damage(curated[attempt.video], attempt.source)
            waiting = {video: attempts for video, attempts in waiting.items() if attempts and video not in curated}
    return curated, failures


def _plan_attempts(
    video: str, inventory: Inventory, dataset: LockedDataset, as_piece: AsPiece | None
) -> list[_Attempt]:
    """List the ways to curate a video: from each of its files in turn, and last from what is stored of it."""
    files = inventory.files_by_video[video]
    verdicts = dataset.verdicts_on(video)
    if as_piece is None and video in inventory.recordings:
        as_piece = AsPiece()
    attempts = [
        _Attempt(video, source, verdicts, from_file=True, as_piece=as_piece) for source in files if not source.error
    ]
    if not attempts or dataset.writer.steps(video).has_result():
        # Messages about a video that has no file name its folder.
        source = files[0] if files else Source(video_folder(dataset.path.absolute(), video), video=video)
        attempts.append(_Attempt(video, source, verdicts, from_file=False, as_piece=as_piece))
    return attempts


def _submit_attempt(attempt: _Attempt, dataset: Path, executor: Executor, bar: ProgressBar) -> Future[CuratedVideo]:
    """Start an attempt, which moves the bar by its length as it goes."""
    # The file may have gone while other videos were curated.
    has_file = attempt.from_file and is_unchanged(attempt.source)
    task = partial(_curate_video, attempt.source, dataset, attempt.verdicts, has_file, attempt.as_piece)
    return executor.submit_with_bar(task, bar, attempt.seconds)


def _curate_video(
    source: Source, dataset: Path, verdicts: Verdicts, has_file: bool, as_piece: AsPiece | None, worker: WorkerContext
) -> CuratedVideo:
    """Take one video through its steps, which end in its shard. This runs on a worker."""
    check_worker_sees(dataset, source, has_file)
    check_worker_can_use(worker.embedder.device)
    return process_video(
        source,
        dataset,
        verdicts,
        worker.curation,
        worker.embedder,
        has_file=has_file,
        on_progress=worker.on_progress,
        as_piece=as_piece,
    )


def _restore_lost_result(video: str, dataset: LockedDataset) -> None:
    """Make a missing or damaged result again from the tables, if they are intact and list the video."""
    if not dataset.writer.has_tables or dataset.damaged_tables or video not in dataset.video_rows:
        return
    if dataset.writer.steps(video).read_result() is None:
        restore_result(dataset.writer, dataset.video_rows[video])
        notice(f"{video_folder(dataset.path, video)}: its result is damaged or missing; it has been made again.")


def save_failures(failures: Sequence[FailedAttempt], inventory: Inventory, dataset: LockedDataset) -> None:
    """Record in the sources table why each file failed first."""
    if not failures:
        return
    causes: dict[tuple[Path, str | None], str] = {}
    for failure in failures:
        causes.setdefault((failure.source.path, failure.source.video), failure.cause)
    sources = []
    for source in inventory.sources:
        if not source.error:
            source = replace(source, error=causes.get((source.path, source.video)))
        sources.append(source)
    dataset.writer.write_sources(sources, inventory.catalogue)
