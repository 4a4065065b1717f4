"""Curates videos into a data set. `curate_videos` lists the stages."""

import importlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lemonkit._io.files import locked
from lemonkit._io.hashing import content_key
from lemonkit._io.progress import format_count, notice, progress_bar
from lemonkit.curation import notices
from lemonkit.curation.attempts import FailedAttempt, curate_each_video, save_failures
from lemonkit.curation.commit import clean_up, commit_tables, select_frames, state_key, tables_are_current
from lemonkit.curation.config import Curation, ExecutionOptions
from lemonkit.curation.exclusion import Exclusion, exclude_withdrawn
from lemonkit.curation.executors.base import DeferredExecutor, Executor, TaskAbandonedError, WorkerContext
from lemonkit.curation.executors.checks import check_worker_sees
from lemonkit.curation.executors.local import local_executor
from lemonkit.curation.executors.ray import RayExecutor
from lemonkit.curation.ingest.cases import assign_cases, drop_outdated_cases
from lemonkit.curation.ingest.discovery import gather_sources
from lemonkit.curation.ingest.labels import LabelGuesser, with_stored_labels
from lemonkit.curation.ingest.sources import is_unchanged
from lemonkit.curation.packing import curate_stills
from lemonkit.curation.record import has_record, write_record
from lemonkit.curation.recordings import find_recordings
from lemonkit.curation.state import CurationOutcome, DiscoveredFiles, Inventory, LockedDataset
from lemonkit.curation.timelines import decide_on_recording, wrongly_screened_out
from lemonkit.curation.video.process import AsPiece, step_keys
from lemonkit.curation.withdrawal import resume_withdrawal
from lemonkit.dataset import (
    DamagedFileError,
    DamagedManifestError,
    Dataset,
    DatasetWriter,
    Review,
    Source,
    VideoRow,
    check_dataset_folder,
    is_dataset,
    migrate_dataset,
    open_as_stored,
    read_sources,
    read_verified_state,
    sources_checksum,
    stored_videos,
)
from lemonkit.dataset.step_keys import StepKeys
from lemonkit.errors import LemonError
from lemonkit.plugins.filters import LabelFilter

SAVE_HASHES_EVERY = 30  # seconds; a killed command hashes again what it had not saved


def curate_videos(
    inputs: Sequence[Path],
    output: Path,
    curation: Curation,
    device: str,
    execution: ExecutionOptions,
    table: Path | None = None,
    case_pattern: str | None = None,
    case_column: str | None = None,
    ignore_columns: Sequence[str] = (),
) -> Dataset:
    """Add the videos under `inputs` to the data set at `output`, doing only what has not been done."""
    _prepare_output(output, inputs)
    curation.with_fitted_weights(Review(output))  # refuses filters that do not suit the embedder, before any work
    checksum = sources_checksum(output)
    files = discover_files(inputs, output, curation, table, case_pattern, case_column, ignore_columns)

    with locked(output):
        if sources_checksum(output) != checksum:
            raise LemonError(f"{output}: another command has just changed it; run this one again")
        notices.announce_changed_settings(curation, output)
        dataset = _open_locked(output, files)
        curation = curation.with_fitted_weights(dataset.writer.review)
        keys = step_keys(curation)

        with closing(_create_executor(execution, curation, device, files)) as executor:
            files = _hash_new_files(files, dataset, executor)
            exclusion = _exclude_withdrawn(files, dataset)
            inventory = _label_and_group(exclusion, files, dataset, curation)
            inventory = replace(inventory, recordings=find_recordings(inventory, dataset, executor))
            videos = _curate_changed_videos(inventory, dataset, curation, keys, executor, execution.verify)

        tables = select_frames(videos, inventory, dataset, curation, keys, inputs)
        commit_tables(tables, videos, inventory, dataset, curation)
        clean_up(videos, inventory, dataset, keys)
        curated = open_as_stored(output)
        if not has_record(output):
            write_record(output, curated)
    return curated


# Discover


def _prepare_output(output: Path, inputs: Sequence[Path]) -> None:
    """Check the output folder, and bring a data set that is there to today's format."""
    check_dataset_folder(output)
    if is_dataset(output):
        with suppress(DamagedManifestError):  # the writer makes it again
            migrate_dataset(output)
    elif not inputs:
        raise LemonError(f"{output}: not a data set; to make one, name videos, images or folders of them")


def discover_files(
    inputs: Sequence[Path],
    output: Path,
    curation: Curation,
    table: Path | None,
    case_pattern: str | None,
    case_column: str | None,
    ignore_columns: Sequence[str],
) -> DiscoveredFiles:
    """Find the files under `inputs` and those that the data set has, and give them their cases. Nothing is written."""
    previous_sources, previous_catalogue = read_sources(output)
    sources = gather_sources(inputs, previous_sources, output, curation.readers)
    sources, catalogue = assign_cases(sources, previous_catalogue, table, case_pattern, case_column, ignore_columns)
    return DiscoveredFiles(sources, catalogue, previous_sources)


def _open_locked(output: Path, files: DiscoveredFiles) -> LockedDataset:
    """Read the state of a data set whose lock is held, creating the data set if it is new."""
    writer = DatasetWriter(output)
    resume_withdrawal(writer, files.catalogue)
    return LockedDataset(
        writer=writer,
        review_key=writer.review.key(),
        reviewed_videos=set(writer.review.reviewed_videos()),
        damaged_tables=writer.damaged_tables(),
        video_rows={row["video"]: row for row in _read_video_rows(writer, files.previous_sources)},
    )


def _read_video_rows(writer: DatasetWriter, previous_sources: Sequence[Source]) -> list[VideoRow]:
    """Return the videos table. A damaged one counts as empty, if the sources have all the cases that it held."""
    try:
        return writer.video_rows()
    except DamagedFileError as error:
        if stored_videos(writer.path) - {source.video for source in previous_sources}:
            remedy = "restore it from a copy, since without the private folder it alone has the cases"
            raise DamagedFileError(error.fault, remedy) from None
        return []


def _create_executor(options: ExecutionOptions, curation: Curation, device: str, files: DiscoveredFiles) -> Executor:
    if options.executor == "ray":
        return RayExecutor(options, curation, "auto" if options.follows_cluster else device)
    # A few new videos get all the cores between them.
    file_count = sum(_needs_hash(source) for source in files.sources)
    if file_count == 0:
        file_count = len(files.sources)
    return DeferredExecutor(partial(local_executor, options, curation, device, file_count))


# Hash


def _hash_new_files(files: DiscoveredFiles, dataset: LockedDataset, executor: Executor) -> DiscoveredFiles:
    """Give each new file its video's id, which is a hash of its content. Copies of a file thus become one video."""
    sources = list(files.sources)
    new = [number for number, source in enumerate(sources) if _needs_hash(source)]

    def submit(number: int) -> Future[Source]:
        source = sources[number]
        return executor.submit(partial(_hash_file, source, dataset.path.absolute(), is_unchanged(source)))

    def save() -> None:
        exclusion = _find_withdrawn(replace(files, sources=sources), dataset)
        dataset.writer.write_sources(exclusion.sources, exclusion.catalogue)

    saved_at = time.monotonic()
    try:
        total_bytes = sum(sources[number].size for number in new)
        with (
            _importing_models(bool(new) and executor.slots == 1),
            progress_bar("Reading new files", total_bytes) as bar,
        ):
            for number, future in executor.as_completed(new, submit):
                try:
                    sources[number] = future.result()
                except TaskAbandonedError as error:
                    sources[number] = replace(sources[number], error=str(error))
                bar.advance(sources[number].size)
                if time.monotonic() - saved_at > SAVE_HASHES_EVERY:
                    save()
                    saved_at = time.monotonic()
    finally:
        if new:
            save()

    for source in sources:
        if not source.video:
            notice(f"Skipped {source.path}: {source.error}")
    return replace(files, sources=sources)


@contextmanager
def _importing_models(is_wanted: bool) -> Iterator[None]:
    """Import the models' library during a block that mostly waits for files. Both take about a second."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        if is_wanted:
            thread.submit(importlib.import_module, "timm")
        yield


def _needs_hash(source: Source) -> bool:
    return not source.video and not source.error


def _hash_file(source: Source, dataset: Path, has_file: bool, _: WorkerContext) -> Source:
    """Return a source with its video's id, or with the cause of a failure to read it. This runs on a worker."""
    check_worker_sees(dataset, source, has_file)
    try:
        return replace(source, video=content_key(source.path))
    except OSError as error:
        return replace(source, error=error.strerror)


# Exclude withdrawn patients


def _exclude_withdrawn(files: DiscoveredFiles, dataset: LockedDataset) -> Exclusion:
    """Leave out withdrawn patients' files. Raise if that would delete a stored video whose file has gone."""
    exclusion = _find_withdrawn(files, dataset)
    newly_excluded = exclusion.videos - dataset.writer.review.withdrawn_videos()
    with_file = {source.video for source in files.sources if not source.error}
    lost = sorted((newly_excluded & dataset.video_rows.keys()) - with_file)
    if lost:
        raise LemonError(
            f"{format_count(len(lost), 'video')} would be deleted for good, with a withdrawn case; if that is right, "
            f"run `lemon withdraw {dataset.path} {' '.join(lost)}`, and otherwise correct the case in a table"
        )
    notices.announce_exclusion(exclusion, files.previous_sources, dataset.video_rows)
    return exclusion


def _find_withdrawn(files: DiscoveredFiles, dataset: LockedDataset) -> Exclusion:
    review = dataset.writer.review
    return exclude_withdrawn(
        drop_outdated_cases(files.sources),
        files.previous_sources,
        list(dataset.video_rows.values()),
        files.catalogue,
        review.withdrawn_videos(),
        review.withdrawn_footage(),
    )


def _label_and_group(
    exclusion: Exclusion, files: DiscoveredFiles, dataset: LockedDataset, curation: Curation
) -> Inventory:
    """Give the remaining files their procedure labels, save them, and group them by video."""
    # A killed command leaves results that the videos table does not list yet.
    unlisted = dataset.writer.store.videos() - dataset.video_rows.keys()
    stored = dataset.video_rows.keys() | {video for video in unlisted if dataset.writer.store.has_result(video)}
    files_by_video: dict[str, list[Source]] = {video: [] for video in sorted(stored - exclusion.videos)}

    guesser = LabelGuesser(curation.of_kind(LabelFilter))
    videos_with_known_files = {source.video for source in files.previous_sources}
    sources = list(exclusion.sources)
    try:
        for number, source in enumerate(sources):
            video = source.video
            if not video or source.is_withdrawn:
                continue
            if video in dataset.video_rows and video not in videos_with_known_files:
                source = with_stored_labels(source, dataset.video_rows[video])
            sources[number] = guesser.with_guess(source)
            files_by_video.setdefault(video, []).append(sources[number])
    finally:
        # A label filter may be slow or paid for, so its answers are saved even if it then fails.
        dataset.writer.write_sources(sources, exclusion.catalogue)
    return Inventory(sources, exclusion.catalogue, files_by_video, exclusion.cases, exclusion.videos)


# Curate each video


def _curate_changed_videos(
    inventory: Inventory, dataset: LockedDataset, curation: Curation, keys: StepKeys, executor: Executor, verify: bool
) -> CurationOutcome:
    """Curate each video whose files, settings or verdicts have changed, or with `verify` each video."""
    unchanged = {} if verify else _unchanged_videos(inventory, dataset, keys)
    changed = [video for video in inventory.files_by_video if video not in unchanged]
    stills = curate_stills(changed, inventory, dataset, curation, keys, executor)
    others = [video for video in changed if video not in stills]
    curated, failures = curate_each_video(others, inventory, dataset, executor)
    curated |= stills
    if not curated and tables_are_current(unchanged.keys(), inventory, dataset, keys):
        save_failures(failures, inventory, dataset)
        return CurationOutcome(curated, unchanged, results=None)

    # New tables need every video's result, and reading one may show that it is damaged.
    results = {}
    unreadable = []
    for video in list(unchanged):
        result = dataset.writer.store.read_result(video)
        if result is None:
            unreadable.append(video)
            del unchanged[video]
        else:
            results[video] = result
    if unreadable:
        repaired, more_failures = curate_each_video(unreadable, inventory, dataset, executor)
        curated |= repaired
        failures += more_failures
    results |= {video: curated[video].result for video in curated}

    # In order of id, so that the data set depends on neither names nor timing.
    outcome = CurationOutcome(curated, unchanged, {video: results[video] for video in sorted(results)})
    failures += _judge_recordings(outcome, inventory, dataset, curation, executor)
    save_failures(failures, inventory, dataset)
    return outcome


def _judge_recordings(
    outcome: CurationOutcome, inventory: Inventory, dataset: LockedDataset, curation: Curation, executor: Executor
) -> list[FailedAttempt]:
    """Judge each recording that has changed as one timeline, and update the outcome of the pieces that then differ."""
    results = outcome.results
    assert results is not None
    recordings = {recording for video, recording in inventory.recordings.items() if video not in outcome.unchanged}

    def curate_again(pieces: dict[str, AsPiece]) -> list[FailedAttempt]:
        if not pieces:
            return []
        curated, failures = curate_each_video(sorted(pieces), inventory, dataset, executor, pieces)
        for video in pieces:
            outcome.unchanged.pop(video, None)
            if video in curated:
                outcome.curated[video] = curated[video]
                results[video] = curated[video].result
            elif pieces[video].decisions:  # it holds frames that its neighbours speak against
                outcome.curated.pop(video, None)
                del results[video]
        return failures

    unsampled = [video for recording in recordings for video in wrongly_screened_out(recording, results)]
    failures = curate_again(dict.fromkeys(unsampled, AsPiece(is_let_in=True)))

    differing = {}
    for recording in recordings:
        for video, decisions in decide_on_recording(recording, results, curation, dataset.verdicts_on).items():
            if decisions.key != results[video].timeline:
                differing[video] = AsPiece(is_let_in=True, decisions=decisions)
    return failures + curate_again(differing)


def _unchanged_videos(inventory: Inventory, dataset: LockedDataset, keys: StepKeys) -> dict[str, str]:
    """Return the state keys of the videos that are as the last curation left them."""
    unchanged = {}
    for video, verified_key in read_verified_state(dataset.path).video_keys.items():
        if video in inventory.files_by_video and state_key(video, inventory, dataset, keys) == verified_key:
            unchanged[video] = verified_key
    return unchanged
