"""Creates and updates a data set."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lemonkit._io.files import discard
from lemonkit._io.folders import PRIVATE_MANIFEST, private_folder
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import notice
from lemonkit.dataset.integrity import DamagedFileError, read_checked_json, write_checked_json
from lemonkit.dataset.manifest import (
    Manifest,
    PendingWithdrawal,
    is_dataset,
    load_manifest,
    move_model_paths_to_private_folder,
)
from lemonkit.dataset.results import PACK_INDEX
from lemonkit.dataset.review import NOT_APPLIED, Review
from lemonkit.dataset.schema import (
    CUTS_FILE,
    FORMAT,
    FRAMES_SCHEMA,
    MANIFEST_FILE,
    SEARCH_INDEX_FOLDER,
    STILLS_FOLDER,
    VERIFIED_STATE_FILE,
    VIDEOS_FOLDER,
    VIDEOS_SCHEMA,
    VideoRow,
    is_score_column,
)
from lemonkit.dataset.sources import Catalogue, Source, ensure_private_folder, has_sources, write_sources
from lemonkit.dataset.steps import RESULT, StepCache, lock_videos
from lemonkit.dataset.store import VideoStore, stored_videos
from lemonkit.dataset.tables import Tables
from lemonkit.errors import LemonError


class VerifiedState(NamedTuple):
    """Keys of the state in which the tables, and each video, were last found intact and up to date."""

    dataset_key: str | None
    video_keys: dict[str, str]


class DatasetWriter:
    """Changes a data set, whose lock the caller holds. The earlier state stays readable until `commit`."""

    def __init__(self, path: Path) -> None:
        """Create the data set, or open it and finish a commit that was killed."""
        self.path = path
        self.tables = Tables(path)
        self.review = Review(path)
        if is_dataset(path):
            self._warn_if_sources_are_lost()
            self.private = ensure_private_folder(path)
            self.manifest = self._load_or_reset_manifest()
        else:
            set_aside_private_folder(path)
            self.private = ensure_private_folder(path)
            self.manifest = self._write_empty_manifest()
        self.store = VideoStore(path, self.private)
        with lock_videos(path):
            pass  # the workers of a command that was killed may outlive it by a moment
        self.tables.promote_staged(self.manifest.get("tables", {}))
        self._check_private_folder_matches()
        self.review.verify(self.manifest)

    @property
    def fingerprint(self) -> str | None:
        """The fingerprint of the content, or None until the first curation has finished."""
        return self.manifest.get("fingerprint")

    @property
    def has_tables(self) -> bool:
        """Whether tables have been committed in the current format."""
        return bool(self.manifest.get("tables"))

    @property
    def pending_withdrawal(self) -> PendingWithdrawal | None:
        """The withdrawal that has begun and not finished, if there is one."""
        return PendingWithdrawal.from_manifest(self.manifest)

    def steps(self, video: str) -> StepCache:
        """Return the stored steps of a video."""
        return self.store.steps(video)

    def video_rows(self) -> list[VideoRow]:
        """Return the rows of the videos table. Before the first commit there are none."""
        if not (self.has_tables or self.tables.exists("videos")):
            return []
        rows: list[VideoRow] = self.tables.read("videos").to_pylist()
        return rows

    def damaged_tables(self) -> list[DamagedFileError]:
        """Verify the tables, and return an error for each one that is damaged."""
        errors = []
        for name in self.manifest.get("tables", {}):
            try:
                self.tables.read(name, columns=[])
            except DamagedFileError as error:
                errors.append(error)
        return errors

    def write_sources(self, sources: Iterable[Source], catalogue: Catalogue) -> None:
        """Replace the sources and the catalogue in the private folder."""
        write_sources(self.path, sources, catalogue)

    def write_verified_state(self, dataset_key: str, video_keys: Mapping[str, str]) -> None:
        """Store the state in which the tables and each video have just been found intact and up to date."""
        if read_verified_state(self.path) != VerifiedState(dataset_key, dict(video_keys)):
            write_checked_json(self.private / VERIFIED_STATE_FILE, {"dataset": dataset_key, "videos": video_keys})

    def read_cuts(self) -> dict[tuple[str, str], str]:
        """Return how the end of a video compared with the start of another, by their ids. It is a cache."""
        try:
            stored = read_checked_json(self.private / CUTS_FILE)
        except DamagedFileError:
            return {}
        return {(earlier, later): comparison for earlier, later, comparison in stored["cuts"]}

    def write_cuts(self, comparisons: Mapping[tuple[str, str], str]) -> None:
        """Replace what `read_cuts` returns."""
        cuts = sorted([*videos, comparison] for videos, comparison in comparisons.items())
        write_checked_json(self.private / CUTS_FILE, {"cuts": cuts})

    def commit(self, videos: list[VideoRow], frames: Mapping[str, Any], **entries: Any) -> None:
        """Replace both tables and some `entries` of the manifest atomically. `frames` has each column by its name."""
        score_fields = [pa.field(name, pa.float32()) for name in frames if is_score_column(name)]
        schema = pa.schema([*FRAMES_SCHEMA, *score_fields])
        # The results of earlier releases lack some columns.
        columns = {name: pa.nulls(len(frames["time"])) for name in schema.names} | dict(frames)
        tables = {
            "videos": pa.Table.from_pylist(videos, VIDEOS_SCHEMA),
            "frames": pa.table(columns, schema),
        }
        checksums = self.tables.stage(tables)
        self._delete_search_index()
        self.update_manifest(**entries, tables=checksums)
        self.tables.promote_staged(checksums)

    def update_manifest(self, *, without: Collection[str] = (), **entries: Any) -> None:
        """Set entries of the manifest, such as `fingerprint`, `recipe`, `settings` or `review`, and drop others."""
        if "settings" in entries:
            entries["settings"] = move_model_paths_to_private_folder(entries["settings"], self.path)
        if "review" in entries:
            entries["review_lists"] = self.review.list_file_names()
        manifest = self.manifest | {"format": FORMAT, "lemonkit": metadata.version("lemonkit")} | entries
        for name in without:
            manifest.pop(name, None)
        if manifest != self.manifest:
            write_checked_json(self.path / MANIFEST_FILE, manifest)
            self.manifest = manifest

    def begin_withdrawal(self, withdrawal: PendingWithdrawal) -> None:
        """Record that a withdrawal has begun. The data set refuses to open until its tables are replaced."""
        self.update_manifest(withdrawing=asdict(withdrawal), review=NOT_APPLIED)
        self._delete_search_index()

    def commit_withdrawal(self, videos: list[VideoRow], frames: Mapping[str, Any], review_key: str | None) -> None:
        """Replace the tables by ones without the videos of the pending withdrawal.

        The old fingerprint is remembered, so that exports still recognise the data set.
        """
        assert self.pending_withdrawal
        fingerprint = self.fingerprint
        if fingerprint:
            fingerprint = key_of(fingerprint, self.pending_withdrawal.videos)
        earlier_fingerprints = [*self.manifest.get("withdrawn_from", []), self.fingerprint]
        self.commit(videos, frames, fingerprint=fingerprint, review=review_key, withdrawn_from=earlier_fingerprints)

    def end_withdrawal(self) -> None:
        """Record that the pending withdrawal has finished."""
        self.update_manifest(without=["withdrawing"])

    def _delete_search_index(self) -> None:
        """Delete the index, whole or half written, since it has the embeddings of frames that may be about to go."""
        for folder in list(self.path.glob(f"*{SEARCH_INDEX_FOLDER}*")):
            if folder.exists():
                discard(folder)

    def _warn_if_sources_are_lost(self) -> None:
        if not has_sources(self.path) and stored_videos(self.path):
            notice(
                f"{private_folder(self.path)} does not have this data set's sources, so case names and withdrawn "
                "patients are not known. If the data set was moved without its private folder, put that here."
            )

    def _load_or_reset_manifest(self) -> Manifest:
        """Return the manifest. A damaged one is reset if the videos' results can rebuild the tables."""
        try:
            return load_manifest(self.path)
        except DamagedFileError:
            if not has_video_results(self.path):
                raise
        notice(f"{self.path / MANIFEST_FILE}: damaged; it is made again, with the settings given now.")
        return self._write_empty_manifest()

    def _write_empty_manifest(self) -> Manifest:
        manifest: Manifest = {"format": FORMAT, "fingerprint": None}
        write_checked_json(self.path / MANIFEST_FILE, manifest)
        return manifest

    def _check_private_folder_matches(self) -> None:
        """Refuse another data set's private folder, whose files and withdrawn cases would be taken for this one's."""
        in_private_folder = read_verified_state(self.path).video_keys.keys()
        in_dataset = self.store.videos() | self.review.withdrawn_videos()
        if in_private_folder and in_dataset and in_dataset.isdisjoint(in_private_folder):
            raise LemonError(
                f"{self.private}: belongs to another data set than {self.path}; "
                "move it away, and bring this one's private folder if it has one"
            )


def read_verified_state(dataset: Path) -> VerifiedState:
    """Return what `DatasetWriter.write_verified_state` last stored. It is a cache: without it nothing is verified."""
    try:
        stored = read_checked_json(private_folder(dataset) / VERIFIED_STATE_FILE)
    except (DamagedFileError, PermissionError):
        return VerifiedState(None, {})
    return VerifiedState(stored["dataset"], stored["videos"])


def has_video_results(dataset: Path) -> bool:
    """Return whether a folder holds the result of any video, with or without a manifest."""
    return any(dataset.glob(f"{VIDEOS_FOLDER}/*/{RESULT}")) or any(dataset.glob(f"{STILLS_FOLDER}/*/{PACK_INDEX}"))


def set_aside_private_folder(path: Path) -> None:
    """Rename the private folder of a data set that was at `path`, so that a new one there starts afresh."""
    private = private_folder(path)
    marker = private / PRIVATE_MANIFEST
    if not marker.exists() or list(private.iterdir()) == [marker]:
        return
    for number in itertools.count(1):
        target = private.with_name(f"{private.stem}-earlier-{number}{private.suffix}")
        if not target.exists():
            break
    private.rename(target)
    notice(f"The private folder of an earlier data set at this place is now {target}. Delete it if that has gone.")
