"""Exports a subset as a separate data set, which trains elsewhere. It has no private folder."""

import io
import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lemonkit._io.batching import batched
from lemonkit._io.files import atomic, locked
from lemonkit._io.folders import private_folder
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import progress_bar
from lemonkit.curation.export.checksums import write_sha256_sums
from lemonkit.curation.export.folder import Export, unmasked_videos
from lemonkit.curation.export.images import ImageExporter
from lemonkit.curation.export.manifest import ExportManifest, read_earlier_export
from lemonkit.curation.export.subset import Subset
from lemonkit.curation.record import HandOver, write_record
from lemonkit.curation.selection import FrameSelector
from lemonkit.dataset import Dataset, DatasetWriter, Review, VideoResult, VideoRow, is_dataset, load_manifest
from lemonkit.dataset.integrity import damaged
from lemonkit.dataset.packs import MAX_STILLS_PER_PACK, is_in_pack, write_pack
from lemonkit.dataset.restoring import UNKNOWN_PIXEL_HASH
from lemonkit.dataset.results import (
    PIXEL_HASH_COLUMN,
    CurationReason,
    RejectedBy,
    StepKind,
    location_columns,
    with_columns,
)
from lemonkit.dataset.schema import FORMAT, video_folder
from lemonkit.dataset.shards import ShardWriter, StoredFrame
from lemonkit.dataset.store import VideoStore
from lemonkit.errors import LemonError

KIND = "dataset"
# With these, all frames are selected. Single frames were asked for to be trained on.
SELECT_ALL = {"duplicate_threshold": 1.0, "share": 1.0, "count": None}


def export_dataset(
    dataset: Dataset, folder: Path, subset: Subset, images: ImageExporter, include_unmasked: bool
) -> Export:
    """Write a subset as a new data set, in place of an earlier export of the same one. `images` gives its JPEGs."""
    if load_manifest(dataset.path)["format"] != FORMAT:
        raise LemonError(f"{dataset.path}: is of an earlier format; run `lemon migrate` on it first")
    earlier = read_earlier_export(folder, KIND, dataset)
    if is_dataset(folder) and _content_key(folder) != earlier.content:
        raise LemonError(f"{folder}: has been changed since it was exported; choose a new folder, or delete that one")
    rows = {number: row for number, row in enumerate(dataset.videos.to_pylist()) if row["video"] in subset.videos}
    skipped = {} if include_unmasked else unmasked_videos(rows.values(), images)
    rows = {number: row for number, row in rows.items() if row["video"] not in skipped}
    if not rows:
        raise LemonError(f"{folder}: no frame is left to export" + ("; delete what it holds" if earlier.videos else ""))

    with locked(folder), atomic(folder) as partial:
        partial.mkdir()
        try:
            results = _DatasetCopy(dataset, partial, subset, images).write(rows)
        finally:
            shutil.rmtree(private_folder(partial), ignore_errors=True)
        entries = {result.video: {"frames": int(result.kept.sum())} for result in results}
        withdrawn = earlier.withdrawn_by(dataset)
        ExportManifest(videos=entries, withdrawn=withdrawn, content=_content_key(partial)).write(partial, KIND, dataset)
        write_record(partial, dataset, HandOver(KIND, list(entries), subset.frames, subset.choice, subset.consent))
        write_sha256_sums(partial, partial.glob("[!.]*"))
    frame_count = sum(entry["frames"] for entry in entries.values())
    return Export(folder, len(entries), frame_count, skipped, len(earlier.videos.keys() - entries.keys()))


def _content_key(folder: Path) -> str:
    """Return a key that changes when a data set is curated, reviewed or withdrawn from."""
    return key_of(load_manifest(folder), Review(folder).key())


class _DatasetCopy:
    """Copies the chosen frames of some videos into a new data set, with their masks, embeddings and verdicts."""

    def __init__(self, dataset: Dataset, folder: Path, subset: Subset, images: ImageExporter) -> None:
        self._dataset = dataset
        self._subset = subset
        self._images = images
        self._store = VideoStore(dataset.path)
        shutil.rmtree(private_folder(folder), ignore_errors=True)  # a killed command's
        self._writer = DatasetWriter(folder)

    def write(self, rows: dict[int, VideoRow]) -> list[VideoResult]:
        """Copy the videos of some rows of the videos table, which go by their numbers, and commit the tables."""
        results: dict[int, VideoResult] = {}
        in_packs = [number for number, row in rows.items() if is_in_pack(row["shard"])]
        with progress_bar("Exporting a data set", len(rows)) as bar:
            for numbers in batched(in_packs, MAX_STILLS_PER_PACK):
                results |= dict(
                    zip(numbers, self._copy_stills({number: rows[number] for number in numbers}), strict=True)
                )
                bar.advance(len(numbers))
            for number in rows.keys() - results.keys():
                results[number] = self._copy_video(number, rows[number])
                bar.advance()
        in_order = [results[number] for number in rows]
        for video in set(self._dataset.review.reviewed_videos()).intersection(result.video for result in in_order):
            with self._writer.review.edit(video) as verdicts:
                verdicts += self._dataset.review.verdicts(video)
        self._commit(in_order, [row | results[number].row() | {"analysis": None} for number, row in rows.items()])
        return in_order

    def _copy_video(self, number: int, row: VideoRow) -> VideoResult:
        result, pixel_hashes = self._plan(number, row)
        screening_step = result.steps[StepKind.SCREENING]
        screening = self._store.steps(result.video).read_screening(screening_step)
        if screening is None:
            raise damaged(self._dataset.path / row["mask"])
        steps = self._writer.steps(result.video)
        steps.write_screening(screening_step, screening)
        embeddings = self._dataset.video_embeddings(number)
        stored = steps.write_shard(
            result.steps[StepKind.FRAMES], pixel_hashes, self._images.jpegs(number, row), embeddings
        )
        result = _stored_at(result, stored)
        steps.write_result(result)
        return result

    def _copy_stills(self, rows: dict[int, VideoRow]) -> list[VideoResult]:
        tar = io.BytesIO()
        stills = []
        with closing(ShardWriter(tar, self._writer.path)) as shard:
            for number, row in rows.items():
                result, pixel_hashes = self._plan(number, row)
                stored = shard.append_all(result.video, pixel_hashes, self._images.jpegs(number, row))
                still = self._store.packs.at(row["shard"]).still(result.video)
                stills.append(replace(still, result=_stored_at(result, stored)))
        return write_pack(self._writer.path, self._writer.private, stills, tar.getvalue())

    def _plan(self, number: int, row: VideoRow) -> tuple[VideoResult, dict[int, str]]:
        """Return a video's result with only its chosen frames kept, and the pixel hashes of those."""
        result = self._store.read_result(row["video"])
        if result is None or result.frames is None:
            raise damaged(video_folder(self._dataset.path, row["video"]))
        is_chosen = self._subset.frames[self._dataset.rows_of(number)]
        is_repainted = bool(self._images.filters_to_run(row))
        hashes = result.frames[PIXEL_HASH_COLUMN].to_pylist()
        pixel_hashes = {
            frame: UNKNOWN_PIXEL_HASH if is_repainted else hashes[frame] for frame in np.flatnonzero(is_chosen).tolist()
        }
        steps = {kind: step for kind, step in result.steps.items() if kind != StepKind.RESERVE}

        is_left_out = result.kept & ~is_chosen
        if not is_left_out.any() and not is_repainted:
            return replace(result, steps=steps), pixel_hashes
        steps[StepKind.FRAMES] = f"{StepKind.FRAMES}-{key_of(result.steps, list(pixel_hashes.items()))}"
        columns = {
            "reason": pc.if_else(is_left_out, CurationReason.NOT_EXPORTED.value, result.frames["reason"]),
            "rejected_by": pc.if_else(is_left_out, RejectedBy.EXPORT.value, result.frames["rejected_by"]),
        }
        return replace(result, steps=steps, rules=None, frames=with_columns(result.frames, columns)), pixel_hashes

    def _commit(self, results: Sequence[VideoResult], rows: list[VideoRow]) -> None:
        """Select anew among the copied frames, and write the tables and the manifest."""
        manifest = load_manifest(self._dataset.path)
        recipe = manifest["recipe"]
        entries = {"settings": manifest["settings"]} if "settings" in manifest else {}
        selector = FrameSelector.of_dataset(self._dataset)
        if self._subset.is_of_frames:
            selector = replace(selector, options=selector.options.model_copy(update=SELECT_ALL))
            recipe["select"] |= SELECT_ALL
            for settings in entries.values():
                settings["curate"]["select"] |= SELECT_ALL

        frames = pa.concat_tables([result.frame_rows() for result in results], promote_options="default")
        self._writer.store.packs.refresh()
        embeddings = map(self._writer.store.kept_embeddings, results)
        columns = selector.select(frames, np.asarray(frames["reason"].is_null()), embeddings, rows, self._writer.path)
        fingerprint = key_of(self._dataset.fingerprint, recipe, rows)
        self._writer.commit(
            rows, columns, fingerprint=fingerprint, recipe=recipe, review=self._writer.review.key(), **entries
        )


def _stored_at(result: VideoResult, stored: Sequence[StoredFrame]) -> VideoResult:
    assert result.frames is not None
    return replace(result, frames=with_columns(result.frames, location_columns(stored, len(result.frames))))
