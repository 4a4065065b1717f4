"""The last stages of a curation: select frames over all videos, replace the tables, and delete what is unused."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lemonkit._io.hashing import key_of
from lemonkit._io.progress import format_count, notice
from lemonkit.curation import notices
from lemonkit.curation.config import Curation
from lemonkit.curation.ingest.table_columns import headings_of, looks_like_consent
from lemonkit.curation.ingest.video_columns import MetadataColumns
from lemonkit.curation.record import delete_record
from lemonkit.curation.selection import FrameSelector
from lemonkit.curation.state import CuratedVideo, CurationOutcome, Inventory, LockedDataset
from lemonkit.curation.withdrawal import finish_withdrawal
from lemonkit.dataset import (
    VideoResult,
    VideoRow,
    read_verified_state,
    score_columns,
)
from lemonkit.dataset.results import LOCATION_COLUMNS
from lemonkit.dataset.step_keys import StepKeys
from lemonkit.errors import LemonError
from lemonkit.runs import remove_outdated_images

UP_TO_DATE = "The data set is up to date."


@dataclass(frozen=True)
class NewTables:
    """The tables that the videos' results give. `frame_columns` is None if the stored tables are the same."""

    video_rows: list[VideoRow]
    frame_columns: dict[str, Any] | None
    fingerprint: str


def state_key(video: str, inventory: Inventory, dataset: LockedDataset, keys: StepKeys) -> str:
    """Return a key that changes whenever curating a video could give something new."""
    verdicts = dataset.verdicts_on(video).as_json()
    key = dataset.writer.store.state(video, keys, verdicts, inventory.has_file(video))
    recording = inventory.recordings.get(video)
    return key_of(key, vars(recording)) if recording else key


def tables_are_current(
    unchanged: Collection[str], inventory: Inventory, dataset: LockedDataset, keys: StepKeys
) -> bool:
    """Tell whether these unchanged videos would give the tables as they are, without reading all their results."""
    if dataset.damaged_tables or set(unchanged) != dataset.video_rows.keys():
        return False
    if read_verified_state(dataset.path).dataset_key != keys.tables(dataset.writer.manifest, dataset.review_key):
        return False

    def has_kept_frames(video: str) -> bool:
        result = dataset.writer.store.read_result(video)
        return result is not None and bool(result.kept.any())

    columns = _metadata_columns(inventory, dataset).columns(unchanged, has_kept_frames)
    return all(columns[video].items() <= row.items() for video, row in dataset.video_rows.items())


def _metadata_columns(inventory: Inventory, dataset: LockedDataset) -> MetadataColumns:
    recordings = {recording.pieces for recording in inventory.recordings.values()}
    return MetadataColumns(
        inventory.cases,
        inventory.files_by_video,
        dataset.video_rows,
        inventory.catalogue,
        dataset.verdicts_on,
        recordings,
    )


# Select


def select_frames(
    videos: CurationOutcome,
    inventory: Inventory,
    dataset: LockedDataset,
    curation: Curation,
    keys: StepKeys,
    inputs: Sequence[Path],
) -> NewTables | None:
    """Join the videos' results into tables, and select frames over all of them. Return None if nothing has changed."""
    if videos.results is None:
        return None
    results = list(videos.results.values())
    _check_something_is_kept(results, inventory, dataset, inputs)
    _announce_results(videos.results, videos.curated.values(), inventory, dataset, inputs)

    video_rows = _video_rows(videos.results, inventory, dataset)
    fingerprint = keys.fingerprint(results, video_rows)
    if fingerprint == dataset.writer.fingerprint and _frames_table_points_at(results, dataset):
        return NewTables(video_rows, None, fingerprint)

    frames = _join_frames(results, curation)
    kept = np.asarray(frames["reason"].is_null())
    embeddings = (dataset.writer.store.kept_embeddings(result) for result in results if result.kept.any())
    selector = FrameSelector(curation.options.select, curation.strategy, curation.seed)
    return NewTables(video_rows, selector.select(frames, kept, embeddings, video_rows, dataset.path), fingerprint)


def _check_something_is_kept(
    results: Sequence[VideoResult], inventory: Inventory, dataset: LockedDataset, inputs: Sequence[Path]
) -> None:
    """Refuse to write a data set with no frame, and count the reasons against the videos and their frames."""
    if any(result.kept.any() for result in results):
        return
    # Verdicts must take effect even if they leave nothing.
    if dataset.review_key and any(result.frames is not None for result in results):
        return

    video_reasons: Counter[str] = Counter()
    frame_reasons: Counter[str] = Counter()
    for result in results:
        if result.reason:
            video_reasons[result.reason] += 1
        elif result.frames is not None:
            frame_reasons.update(result.frames["reason"].to_pylist())
    causes = [f"{format_count(count, 'video')} rejected as {reason}" for reason, count in video_reasons.items()]
    causes += [f"{format_count(count, 'frame')} rejected as {reason}" for reason, count in frame_reasons.items()]
    withdrawn = sum(source.is_withdrawn for source in inventory.sources)
    if withdrawn:
        causes.append(f"{format_count(withdrawn, 'file')} withdrawn")
    if not causes:
        causes.append("no video could be read and filtered")
    places = inputs if inputs else [dataset.path]
    raise LemonError(f"no frame was kept from {', '.join(map(str, places))}: {', '.join(causes)}")


def _announce_results(
    results: Mapping[str, VideoResult],
    curated: Iterable[CuratedVideo],
    inventory: Inventory,
    dataset: LockedDataset,
    inputs: Sequence[Path],
) -> None:
    """Say what the user should know about the videos that go into the new tables."""
    for error in dataset.damaged_tables:
        notice(f"{error.fault}; it has been made again.")
    _metadata_columns(inventory, dataset).announce(results.keys(), lambda video: bool(results[video].kept.any()))
    notices.announce_videos_without_file(curated)
    sources = [source for source in inventory.sources if source.video in results]
    notices.announce_files_in_system_folders(sources, inputs)


def _video_rows(results: Mapping[str, VideoResult], inventory: Inventory, dataset: LockedDataset) -> list[VideoRow]:
    """Return the videos table: each result's row, with the video's case and labels."""
    columns = _metadata_columns(inventory, dataset).columns(
        results.keys(), lambda video: bool(results[video].kept.any())
    )
    return [result.row() | columns[video] for video, result in results.items()]


def _frames_table_points_at(results: Sequence[VideoResult], dataset: LockedDataset) -> bool:
    """Tell whether the frames table locates these results' JPEGs. A shard that was made again may differ."""
    if dataset.damaged_tables:
        return False
    locations = [result.frame_rows().select(LOCATION_COLUMNS) for result in results if result.frames is not None]
    stored = dataset.writer.tables.read("frames", list(LOCATION_COLUMNS))
    return bool(stored.equals(pa.concat_tables(locations)))


def _join_frames(results: Sequence[VideoResult], curation: Curation) -> pa.Table:
    """Return the rows of all sampled frames, with the scores of the filters in use."""
    tables = [result.frame_rows() for result in results if result.frames is not None]
    frames = pa.concat_tables(tables, promote_options="default")
    # A video that is kept without its file may have the scores of other filters.
    in_use = {component.name for component in curation.filters}
    return frames.drop_columns([column for name, column in score_columns(frames).items() if name not in in_use])


# Commit


def commit_tables(
    tables: NewTables | None, videos: CurationOutcome, inventory: Inventory, dataset: LockedDataset, curation: Curation
) -> None:
    """Store the videos' results, then the tables with the manifest. Until then, readers see the earlier data set."""
    writer = dataset.writer
    _note_consent_column(inventory, dataset)
    if tables is None:
        notice(UP_TO_DATE)
        writer.update_manifest(settings=curation.settings_to_keep())
        return

    delete_record(dataset.path)
    for video, curated in videos.curated.items():
        if not curated.result.pack and writer.steps(video).read_result() != curated.result:
            writer.steps(video).write_result(curated.result)
    _hide_outdated_images(tables, inventory, dataset)

    entries: dict[str, Any] = {
        "recipe": curation.record(),
        "settings": curation.settings_to_keep(),
        "review": dataset.review_key,
    }
    if tables.frame_columns is not None:
        writer.commit(tables.video_rows, tables.frame_columns, fingerprint=tables.fingerprint, **entries)
        return
    if not any(curated.damaged_files for curated in videos.curated.values()):
        notice(UP_TO_DATE)
    writer.update_manifest(**entries)


def _note_consent_column(inventory: Inventory, dataset: LockedDataset) -> None:
    """Say in the manifest whether a table has a column of consent, so that no copy is exported as if none had."""
    has_column = any(map(looks_like_consent, headings_of(inventory.sources)))
    had_column = dataset.writer.manifest.get("has_consent_column", False)
    knows_all_files = all(inventory.files_by_video.values())
    if has_column != had_column and (has_column or knows_all_files):
        delete_record(dataset.path)
        dataset.writer.update_manifest(has_consent_column=has_column)


def _hide_outdated_images(tables: NewTables, inventory: Inventory, dataset: LockedDataset) -> None:
    """Put away the copies of frames that the new tables may reject: in failed videos' shards, and in runs."""
    new_shards = {row["video"]: row.get("shard") for row in tables.video_rows}
    for video in inventory.files_by_video.keys() - new_shards.keys():
        if dataset.verdicts_on(video).removals():
            dataset.writer.steps(video).make_shards_private()
    changed = {video for video, row in dataset.video_rows.items() if row["shard"] != new_shards.get(video)}
    if changed:
        remove_outdated_images(dataset.path, changed)


# Clean up


def clean_up(videos: CurationOutcome, inventory: Inventory, dataset: LockedDataset, keys: StepKeys) -> None:
    """Delete withdrawn videos and unused steps, and record the state in which the next curation may skip a video."""
    writer = dataset.writer
    writer.store.erase(inventory.withdrawn_videos)
    if videos.results is not None:
        writer.store.erase_replaced_stills({video: result.pack for video, result in videos.results.items()})
    state_keys = dict(videos.unchanged)
    for video, curated in videos.curated.items():
        if curated.result.pack:
            writer.steps(video).erase()  # the steps of an attempt that failed
        else:
            writer.steps(video).remove_unused(curated.result)
        if not _needs_another_attempt(curated, inventory):
            state_keys[video] = state_key(video, inventory, dataset, keys)
    writer.write_verified_state(keys.tables(writer.manifest, dataset.review_key), state_keys)
    finish_withdrawal(writer)


def _needs_another_attempt(curated: CuratedVideo, inventory: Inventory) -> bool:
    """Tell whether a video was kept from what is stored although that is damaged, or because its files failed."""
    if curated.from_file:
        return False
    return bool(curated.damaged_files) or inventory.has_file(curated.result.video)
