"""Keeps a folder of exported images or videos in step with a data set. Its files are named by video id."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError

from lemonkit._io.files import PARTIAL_SUFFIX, UnusableFileError, discard, locked, write_json
from lemonkit._io.folders import EXPORT_MANIFEST, check_output_folder, read_manifest
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import format_count, notice, progress_bar
from lemonkit.dataset import Dataset, SourceStatus, VideoRow
from lemonkit.dataset.integrity import DamagedFileError
from lemonkit.dataset.results import CurationReason
from lemonkit.dataset.store import stored_videos
from lemonkit.errors import LemonError

FORMAT = 1
SAVE_INTERVAL_SECONDS = 5

ManifestEntry = dict[str, Any]  # what the manifest says of one video


@dataclass(frozen=True)
class Export:
    """What an export holds.

    Attributes:
        path: Its folder.
        videos: The number of videos in it.
        frames: The number of their frames.
        skipped: Why each video that could not be written was left out, by id.
        removed: The number of videos of an earlier export that are no longer in it.
    """

    path: Path
    videos: int
    frames: int
    skipped: dict[str, str]
    removed: int


class Exporter(ABC):
    """Writes one video at a time, as the files or folders that are named by its id and each of the `suffixes`.

    A `row` is a video's row of the videos table.
    """

    kind: ClassVar[str]
    suffixes: ClassVar[Sequence[str]]

    def accepts(self, row: VideoRow) -> bool:
        """Tell whether this kind of export includes such a video."""
        return True

    def has_input(self, row: VideoRow) -> bool:
        """Tell whether what a video is written from is available."""
        return True

    def unapplied_filters(self, row: VideoRow) -> list[str]:
        """Return the names of the filters without which a video does not count as de-identified."""
        return list(row["missing_filters"] or [])

    @abstractmethod
    def key(self, row: VideoRow) -> str:
        """Return a key of all that a video's exported files depend on."""

    @abstractmethod
    def write(self, video_number: int, row: VideoRow, folder: Path) -> int:
        """Write the video with that index in the videos table, and return the number of its frames."""


def update_exports(dataset: Dataset, exporters: Mapping[Path, Exporter], include_unmasked: bool) -> list[Export]:
    """Update the export in each folder. All are tried, so that one's failure leaves no withdrawn case in another."""
    exports = []
    failures = []
    for folder, exporter in exporters.items():
        try:
            exports.append(update_export(dataset, folder, exporter, include_unmasked))
        except LemonError as error:
            failures.append(error)
    if failures:
        raise LemonError(". ".join(map(str, failures)))
    return exports


def update_export(dataset: Dataset, folder: Path, exporter: Exporter, include_unmasked: bool = False) -> Export:
    """Delete from an export what has been rejected or withdrawn, and then write what it lacks."""
    earlier = _read_earlier_export(folder, exporter.kind, dataset)
    with locked(folder):
        update = _ExportUpdate(dataset, folder, exporter, earlier)
        if not include_unmasked:
            update.skip_unmasked()
        update.remove_stale()
        update.write_missing()
    if update.damaged_files:
        first = update.damaged_files[0]
        videos = format_count(len(update.damaged_files), "video")
        raise DamagedFileError(f"{first.fault}, so {videos} could not be exported", first.remedy)
    return Export(
        path=folder,
        videos=len(update.entries),
        frames=sum(entry["frames"] for entry in update.entries.values()),
        skipped=update.skipped,
        removed=len(earlier.videos.keys() - update.entries.keys()),
    )


class _ExportManifest(BaseModel):
    """What an update reads of export.json. Exports of data sets before format 3 do not name their data set."""

    videos: dict[str, ManifestEntry]
    dataset: set[str] | None = None
    withdrawn: set[str] = set()


def _read_earlier_export(folder: Path, kind: str, dataset: Dataset) -> _ExportManifest:
    """Return the manifest of the export in a folder, which is empty if the folder is new.

    Another data set's export is refused, and so is any other folder that is not empty.
    """
    manifest = _read_export_manifest(folder, kind)
    if manifest is None:
        check_output_folder(folder, f"not an export of {kind} and not empty")
        return _ExportManifest(videos={})

    names_another_dataset = manifest.dataset is not None and manifest.dataset.isdisjoint(dataset.identities())
    if manifest.videos and (names_another_dataset or manifest.videos.keys() - dataset.known_videos()):
        raise LemonError(f"{folder}: holds another data set's export; choose a new folder, or delete that one")
    returning = manifest.withdrawn.intersection(dataset.videos_with_kept_frames())
    if returning:
        raise LemonError(
            f"{folder}: the video {min(returning)} was withdrawn from it; withdraw it from {dataset.path} too"
        )
    return manifest


def _read_export_manifest(folder: Path, kind: str) -> _ExportManifest | None:
    """Read a folder's manifest, or return None if it holds no export of this kind."""
    path = folder / EXPORT_MANIFEST
    if not path.exists():
        return None
    try:
        stored = read_manifest(path, FORMAT)
        if stored.get("kind") != kind:
            return None
        return _ExportManifest.model_validate(stored)
    except (LemonError, ValidationError):
        raise LemonError(f"{path}: damaged, or a later release's; delete {folder}, and export again") from None


class _ExportUpdate:
    """One update of an export whose lock is held. `entries` always lists all that the folder may hold."""

    def __init__(self, dataset: Dataset, folder: Path, exporter: Exporter, earlier: _ExportManifest) -> None:
        self.entries = dict(earlier.videos)
        self.skipped: dict[str, str] = {}
        self.damaged_files: list[DamagedFileError] = []
        self._dataset = dataset
        self._folder = folder
        self._exporter = exporter
        self._identities = dataset.identities()
        self._withdrawn = earlier.withdrawn | (earlier.videos.keys() & dataset.review.withdrawn_videos())

        # The videos that belong in the export, by id: their rows of the videos table, and the indices of those.
        self._rows: dict[str, VideoRow] = {}
        self._video_numbers: dict[str, int] = {}
        with_kept_frames = set(dataset.videos_with_kept_frames())
        for number, row in enumerate(dataset.videos.to_pylist()):
            if row["video"] in with_kept_frames and exporter.accepts(row):
                self._rows[row["video"]] = row
                self._video_numbers[row["video"]] = number

    def skip_unmasked(self) -> None:
        """Leave out the videos that some filter could not be applied to."""
        for video, row in self._rows.items():
            filters = ", ".join(self._exporter.unapplied_filters(row))
            if filters:
                self._skip(video, f"it is not de-identified, as its file has gone and these never saw it: {filters}")

    def remove_stale(self) -> None:
        """Delete what shows frames that the data set no longer has, unless that could never be written again."""
        for leftover in list(self._folder.glob(f".*{PARTIAL_SUFFIX}")):
            discard(leftover)
        listed = set(self._dataset.videos["video"].to_pylist())
        set_aside = stored_videos(self._dataset.path) - listed - self._dataset.review.withdrawn_videos()
        for video in self.entries.keys() - self._rows.keys() - set_aside:
            self._delete(video)

        stale = [video for video in self.entries if video in set_aside or not self._may_stay(video)]
        only_copies = []
        for video in stale:
            can_be_written = video not in set_aside and self._exporter.has_input(self._rows[video])
            if self._has_files(video) and not can_be_written:
                only_copies.append(self._files(video)[0].name)
        if only_copies:
            self._save_manifest()
            raise LemonError(
                f"{self._folder}: these may show what the data set now leaves out, and cannot be written again without "
                f"their sources; bring those back, or delete: {', '.join(only_copies)}"
            )
        for video in stale:
            self._delete(video)

    def write_missing(self) -> None:
        """Write each video that the export lacks, or holds under another key."""
        videos = [video for video in self._rows if video not in self.skipped]
        # New videos are first listed with no key, so that one whose writing is killed counts as stale.
        self.entries = {video: self.entries.get(video, {}) for video in videos}
        self._save_manifest()
        last_saved = time.monotonic()
        try:
            with progress_bar(f"Exporting {self._exporter.kind}", len(videos)) as bar:
                for video in videos:
                    self._update_video(video)
                    bar.advance()
                    if time.monotonic() - last_saved > SAVE_INTERVAL_SECONDS:
                        self._save_manifest()
                        last_saved = time.monotonic()
        finally:
            self._save_manifest()
        outdated = [video for video, entry in self.entries.items() if entry["outdated_filters"]]
        if outdated:
            count = format_count(len(outdated), "video")
            notice(f"The stored masks of {count} are an earlier filter's; {EXPORT_MANIFEST} says which.")

    def _update_video(self, video: str) -> None:
        """Write a video if that is needed and possible, and bring its entry up to date."""
        row = self._rows[video]
        entry = self.entries[video]
        key = self._exporter.key(row)
        try:
            if entry.get("key") != key and self._exporter.has_input(row):
                frame_count = self._exporter.write(self._video_numbers[video], row, self._folder)
                entry.update(frames=frame_count, key=key, content=self._content_key(video))
            elif not entry:
                self._skip(video, SourceStatus.GONE)
        except UnusableFileError as error:
            self._skip(video, error.cause)
        except DamagedFileError as error:
            self._skip(video, error.fault)
            self.damaged_files.append(error)

        if not entry:
            del self.entries[video]
            return
        for column in "case", "procedures", "robotic":
            entry[column] = row[column]
        for column in "missing_filters", "outdated_filters":
            entry[column] = row[column] or []

    def _may_stay(self, video: str) -> bool:
        """Tell whether a video's files exist, and show only what the data set keeps. They may still be rewritten."""
        entry = self.entries[video]
        if video in self.skipped or "key" not in entry or not self._has_files(video):
            return False
        path = self._files(video)[0]
        if path.is_dir() and len(list(path.glob("*.jpg"))) != entry["frames"]:
            return False
        if "content" in entry:
            return bool(entry["content"] == self._content_key(video))
        # Such an entry is from format 2, in which a "keep" let more frames into a video than the reviewer had seen.
        return not self._exporter.has_input(self._rows[video]) and not self._dataset.review.verdicts(video)

    def _content_key(self, video: str) -> str:
        """Return a key of which frames a video keeps, and of what a reviewer has removed from it."""
        rows = self._dataset.rows_of(self._video_numbers[video])
        frames = self._dataset.frames.slice(rows.start, len(rows)).select(["time", "kept", "reason"]).to_pylist()
        # Damage to a stored frame is no reason to delete its exported copy.
        times = [frame["time"] for frame in frames if frame["kept"] or frame["reason"] == CurationReason.DAMAGED]
        return key_of(times, self._dataset.review.verdicts(video).removals().as_json())

    def _files(self, video: str) -> list[Path]:
        name = Path(video).name  # an id from an edited manifest must not lead out of the folder
        return [self._folder / f"{name}{suffix}" for suffix in self._exporter.suffixes]

    def _has_files(self, video: str) -> bool:
        return all(path.exists() for path in self._files(video))

    def _delete(self, video: str) -> None:
        for path in self._files(video):
            if path.exists():
                discard(path)
        del self.entries[video]

    def _skip(self, video: str, cause: str) -> None:
        self.skipped[video] = cause
        notice(f"Skipped the video {video}: {cause}")

    def _save_manifest(self) -> None:
        manifest = {
            "format": FORMAT,
            "kind": self._exporter.kind,
            "dataset": self._identities,
            "withdrawn": sorted(self._withdrawn),
            "videos": self.entries,
        }
        write_json(self._folder / EXPORT_MANIFEST, manifest)
