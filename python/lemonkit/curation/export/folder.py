"""Keeps a folder of exported images or videos in step with a data set. Its files are named by video id."""

import csv
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lemonkit._io.files import PARTIAL_SUFFIX, UnusableFileError, atomic, discard, locked
from lemonkit._io.folders import EXPORT_MANIFEST
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import format_count, notice, progress_bar
from lemonkit.curation.export.checksums import write_sha256_sums
from lemonkit.curation.export.manifest import ExportManifest, ManifestEntry, read_earlier_export
from lemonkit.curation.export.subset import Subset
from lemonkit.curation.record import HandOver, delete_record, write_record
from lemonkit.dataset import Dataset, SourceStatus, VideoRow
from lemonkit.dataset.integrity import DamagedFileError
from lemonkit.dataset.results import CurationReason
from lemonkit.dataset.schema import REPORT_DATA_FILE, REPORT_FILE
from lemonkit.dataset.store import stored_videos
from lemonkit.errors import LemonError

SAVE_INTERVAL_SECONDS = 5

# What is written as one: a video, or the pieces of a recording. It has their rows of the videos table, by number.
ExportItem = Mapping[int, VideoRow]


@dataclass(frozen=True)
class Export:
    """One folder that `export` has written.

    Attributes:
        path: The folder.
        videos: The number of videos in it.
        frames: The total number of frames in it.
        skipped: The videos that could not be written, as a reason for each video id.
        removed: The number of videos that an earlier export wrote to this folder, and that are no longer in it.
    """

    path: Path
    videos: int
    frames: int
    skipped: dict[str, str]
    removed: int

    @property
    def record(self) -> Path:
        """The path of the HTML page that says what curation removed from the exported cases."""
        return self.path / REPORT_FILE


class Exporter(ABC):
    """Writes one item at a time, as the files or folders that are named by its first id and each of the `suffixes`.

    A `row` is a video's row of the videos table. `table_file` lists the exported files, under `table_header`.
    """

    kind: ClassVar[str]
    suffixes: ClassVar[Sequence[str]]
    table_file: ClassVar[str]
    table_header: ClassVar[Sequence[str]]
    checked_every: int | None = None  # of the frames between the sampled ones, if it exports those

    def __init__(self, dataset: Dataset, subset: Subset) -> None:
        self.dataset = dataset
        self.subset = subset

    def items(self, rows: Mapping[int, VideoRow]) -> list[ExportItem]:
        """Group those of some videos that this kind of export includes."""
        return [{number: row} for number, row in rows.items() if row["video"] in self.subset.videos]

    def has_input(self, row: VideoRow) -> bool:
        """Tell whether what a video is written from is available."""
        return True

    def unapplied_filters(self, row: VideoRow) -> list[str]:
        """Return the names of the filters without which a video does not count as de-identified."""
        return list(row["missing_filters"] or [])

    def is_complete(self, path: Path, entry: ManifestEntry) -> bool:
        """Tell whether an item's first file or folder, which exists, has all that its entry lists."""
        return True

    @abstractmethod
    def key(self, item: ExportItem) -> str:
        """Return a key of all that an item's exported files depend on, besides which of its frames are chosen."""

    @abstractmethod
    def write(self, item: ExportItem, folder: Path) -> ManifestEntry:
        """Write an item, and return what the manifest is to say of it, with the number of its `frames`."""

    @abstractmethod
    def table_rows(self, item: ExportItem, entry: ManifestEntry) -> Iterator[Sequence[object]]:
        """Yield a row of the table for each file of an item."""


def name_of(item: ExportItem) -> str:
    """Return the id of an item's first video, which names its files."""
    return str(next(iter(item.values()))["video"])


def unmasked_videos(rows: Iterable[VideoRow], exporter: Exporter) -> dict[str, str]:
    """Announce the videos that some filter could not be applied to, and return that cause by their ids."""
    causes = {}
    for row in rows:
        filters = ", ".join(exporter.unapplied_filters(row))
        if filters:
            causes[row["video"]] = f"it is not de-identified, as its file has gone and these never saw it: {filters}"
            notice(f"Skipped the video {row['video']}: {causes[row['video']]}")
    return causes


def update_export(folder: Path, exporter: Exporter, include_unmasked: bool = False) -> Export:
    """Delete from an export what has been rejected, withdrawn or is no longer chosen, and then write what it lacks."""
    earlier = read_earlier_export(folder, exporter.kind, exporter.dataset)
    with locked(folder):
        update = _ExportUpdate(folder, exporter, earlier, include_unmasked)
        update.remove_stale()
        update.write_missing()
        update.write_papers()
    if update.damaged_files:
        first = update.damaged_files[0]
        videos = format_count(len(update.damaged_files), "video")
        raise DamagedFileError(f"{first.fault}, so {videos} could not be exported", first.remedy)
    exported = update.manifest.all_videos()
    frame_count = sum(entry["frames"] for entry in update.manifest.videos.values())
    return Export(folder, len(exported), frame_count, update.skipped, len(earlier.all_videos() - exported))


class _ExportUpdate:
    """One update of an export whose lock is held. Its `manifest` always lists all that the folder may hold."""

    def __init__(self, folder: Path, exporter: Exporter, earlier: ExportManifest, include_unmasked: bool) -> None:
        self._folder = folder
        self._exporter = exporter
        self._dataset = exporter.dataset
        self.manifest = ExportManifest(videos=dict(earlier.videos), withdrawn=earlier.withdrawn_by(self._dataset))
        self.damaged_files: list[DamagedFileError] = []

        self._all_rows = self._dataset.videos.to_pylist()
        allowed = exporter.subset.videos | exporter.subset.other_pieces
        rows = {number: row for number, row in enumerate(self._all_rows) if row["video"] in allowed}
        self.skipped = {} if include_unmasked else unmasked_videos(rows.values(), exporter)
        rows = {number: row for number, row in rows.items() if row["video"] not in self.skipped}
        self._items = {name_of(item): item for item in exporter.items(rows)}

    def remove_stale(self) -> None:
        """Delete what shows frames that the export should no longer have, unless that could never be written again."""
        delete_record(self._folder)
        (self._folder / self._exporter.table_file).unlink(missing_ok=True)
        for leftover in list(self._folder.glob(f".*{PARTIAL_SUFFIX}")):
            discard(leftover)
        rows = {row["video"]: row for row in self._all_rows}
        set_aside = stored_videos(self._dataset.path) - rows.keys() - self._dataset.review.withdrawn_videos()
        with_footage = set(self._dataset.videos_with_kept_frames())

        only_copies = []
        for name, entry in list(self.manifest.videos.items()):
            if self._may_stay(name):
                continue
            videos = entry.get("pieces", [name])
            has_lost_input = any(
                video in with_footage and not self._exporter.has_input(rows[video]) for video in videos
            )
            is_only_copy = has_lost_input or not set_aside.isdisjoint(videos)
            if is_only_copy and self._has_files(name) and self.manifest.withdrawn.isdisjoint(videos):
                only_copies.append(self._files(name)[0].name)
            else:
                self._delete(name)
        if only_copies:
            self._save_manifest()
            raise LemonError(
                f"{self._folder}: these may show what the data set now leaves out, and cannot be written again without "
                f"their sources; bring those back, or delete: {', '.join(only_copies)}"
            )

    def write_missing(self) -> None:
        """Write each item that the export lacks, or holds under another key."""
        # New items are first listed with no key, so that one whose writing is killed counts as stale.
        self.manifest.videos = {name: self.manifest.videos.get(name, {}) for name in self._items}
        self._save_manifest()
        last_saved = time.monotonic()
        try:
            with progress_bar(f"Exporting {self._exporter.kind}", len(self._items)) as bar:
                for name in self._items:
                    self._update_item(name)
                    bar.advance()
                    if time.monotonic() - last_saved > SAVE_INTERVAL_SECONDS:
                        self._save_manifest()
                        last_saved = time.monotonic()
        finally:
            self._save_manifest()
        outdated = [name for name, entry in self.manifest.videos.items() if entry["outdated_filters"]]
        if outdated:
            count = format_count(len(outdated), "video")
            notice(f"The stored masks of {count} are an earlier filter's; {EXPORT_MANIFEST} says which.")

    def write_papers(self) -> None:
        """Write the table of the exported files, their record, and the checksums of it all."""
        exporter = self._exporter
        with atomic(self._folder / exporter.table_file) as partial, partial.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(exporter.table_header)
            for name, entry in self.manifest.videos.items():
                table.writerows(exporter.table_rows(self._items[name], entry))
        subset = exporter.subset
        videos = sorted(self.manifest.all_videos())
        hand_over = HandOver(
            exporter.kind, videos, subset.frames, subset.choice, subset.consent, exporter.checked_every
        )
        write_record(self._folder, self._dataset, hand_over)
        papers = [self._folder / name for name in (EXPORT_MANIFEST, exporter.table_file, REPORT_FILE, REPORT_DATA_FILE)]
        write_sha256_sums(
            self._folder, [*papers, *(path for name in self.manifest.videos for path in self._files(name))]
        )

    def _update_item(self, name: str) -> None:
        """Write an item if that is needed and possible, and bring its entry up to date."""
        item = self._items[name]
        rows = list(item.values())
        entry = self.manifest.videos[name]
        key = self._exporter.key(item)
        try:
            if entry.get("key") != key and all(map(self._exporter.has_input, rows)):
                entry.update(self._exporter.write(item, self._folder), key=key, content=self._content_key(item))
            elif not entry:
                self._skip(item, SourceStatus.GONE)
        except UnusableFileError as error:
            self._skip(item, error.cause)
        except DamagedFileError as error:
            self._skip(item, error.fault)
            self.damaged_files.append(error)

        if not entry:
            del self.manifest.videos[name]
            return
        if len(rows) > 1:
            entry["pieces"] = [row["video"] for row in rows]
        for column in "case", "procedures", "robotic":
            entry[column] = rows[0][column]
        for column in "missing_filters", "outdated_filters":
            entry[column] = list(dict.fromkeys(each for row in rows for each in row[column] or []))

    def _may_stay(self, name: str) -> bool:
        """Tell whether an item's files exist, and show only what is chosen. They may still be rewritten."""
        entry = self.manifest.videos[name]
        if name not in self._items or "key" not in entry or not self._has_files(name):
            return False
        if not self._exporter.is_complete(self._files(name)[0], entry):
            return False
        item = self._items[name]
        if "content" in entry:
            return bool(entry["content"] == self._content_key(item))
        # Such an entry is from format 2, in which a "keep" let more frames into a video than the reviewer had seen.
        [row, *later_pieces] = item.values()
        return not later_pieces and not self._exporter.has_input(row) and not self._dataset.review.verdicts(name)

    def _content_key(self, item: ExportItem) -> str:
        """Return a key of which of an item's frames are kept and chosen, and of what a reviewer has removed from it."""
        keys = []
        for number, row in item.items():
            rows = self._dataset.rows_of(number)
            frames = self._dataset.frames.slice(rows.start, len(rows)).select(["time", "kept", "reason"]).to_pylist()
            # Damage to a stored frame is no reason to delete its exported copy.
            times = [frame["time"] for frame in frames if frame["kept"] or frame["reason"] == CurationReason.DAMAGED]
            keys.append(key_of(times, self._dataset.review.verdicts(row["video"]).removals().as_json()))
            if self._exporter.subset.is_of_frames:
                keys.append(key_of(self._exporter.subset.frames[rows].tolist()))
        return keys[0] if len(keys) == 1 else key_of(keys)

    def _files(self, name: str) -> list[Path]:
        name = Path(name).name  # an id from an edited manifest must not lead out of the folder
        return [self._folder / f"{name}{suffix}" for suffix in self._exporter.suffixes]

    def _has_files(self, name: str) -> bool:
        return all(path.exists() for path in self._files(name))

    def _delete(self, name: str) -> None:
        for path in self._files(name):
            if path.exists():
                discard(path)
        del self.manifest.videos[name]

    def _skip(self, item: ExportItem, cause: str) -> None:
        for row in item.values():
            self.skipped[row["video"]] = cause
            notice(f"Skipped the video {row['video']}: {cause}")

    def _save_manifest(self) -> None:
        self.manifest.write(self._folder, self._exporter.kind, self._dataset)
