"""Writes a data set out as plain images or videos, under opaque names."""

import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lemonkit.curation.config import Curation
from lemonkit.curation.export_video import VideoExporter
from lemonkit.curation.probing import UNREADABLE
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError
from lemonkit.files import atomic, discard, key_of, locked, read_manifest, write_json
from lemonkit.progress import notice, progress_bar

MANIFEST, FORMAT = "export.json", 1
Row = dict[str, Any]


@dataclass(frozen=True)
class Export:
    """`skipped` maps the ids of videos that could not be written to the cause.

    `removed` counts the videos of an earlier export that are no longer in it.
    """

    path: Path
    videos: int
    frames: int
    skipped: dict[str, str]
    removed: int


def export_images(dataset: Dataset, folder: Path) -> Export:
    """The stored JPEGs, in a folder for each video."""

    def write(_: int, row: Row) -> int:
        with atomic(folder / row["video"]) as partial, tarfile.open(dataset.path / row["shard"]) as shard:
            partial.mkdir()
            for member in shard:
                if jpeg := shard.extractfile(member):
                    (partial / Path(member.name).name).write_bytes(jpeg.read())
            return len(shard.getmembers())

    videos = {number: (row, [key_of(row["shard"])]) for number, row in _with_kept_frames(dataset)}
    return _export(dataset, videos, folder, "images", [""], write)


def export_videos(dataset: Dataset, folder: Path, curation: Curation, device: str, every: int) -> Export:
    """Trimmed, masked videos, each with LEMON's JSON of its frames."""
    exporter = VideoExporter(dataset, curation.taught_by(dataset.review), device, every)
    videos = {
        number: (row, exporter.keys(row))
        for number, row in _with_kept_frames(dataset)
        if row["fps"]  # an image has none
    }
    return _export(dataset, videos, folder, "videos", [".mp4", ".json"], lambda n, row: exporter.write(n, row, folder))


def _with_kept_frames(dataset: Dataset) -> Iterator[tuple[int, Row]]:
    numbers = set(dataset.video_numbers[dataset.rows("kept")].tolist())
    return ((number, row) for number, row in enumerate(dataset.videos.to_pylist()) if number in numbers)


def _export(
    dataset: Dataset,
    videos: dict[int, tuple[Row, list[str]]],
    folder: Path,
    kind: str,
    suffixes: list[str],
    write: Callable[[int, Row], int],
) -> Export:
    """A video's keys name what its export depends on, the current one first. What is stale is deleted first."""
    done = _earlier(folder, kind)
    if foreign := (earlier := set(done)) - dataset.videos_met():
        raise LemonError(
            f"{folder}: holds another data set's export, with the video {min(foreign)}; choose a new folder"
        )
    keys = {row["video"]: own for row, own in videos.values()}
    skipped = {}

    def save() -> None:
        write_json(folder / MANIFEST, {"format": FORMAT, "kind": kind, "videos": done})

    with locked(folder), progress_bar(f"Exporting {kind}", len(videos)) as bar:
        for video, entry in list(done.items()):
            files = [folder / f"{Path(video).name}{suffix}" for suffix in suffixes]
            if entry.get("key") not in keys.get(video, []) or not all(map(Path.exists, files)):
                for file in filter(Path.exists, files):
                    discard(file)
                del done[video]
        # Listed with no key, a video that a kill interrupts counts as stale.
        done = {video: done.get(video, {}) for video in keys}
        save()
        try:
            for number, (row, (key, *_)) in videos.items():
                entry = done[row["video"]]
                try:
                    if not entry:
                        entry |= {"frames": write(number, row), "key": key}
                        if kind == "videos":
                            save()
                    entry |= {name: row[name] for name in ("case", "procedures", "robotic")}
                except UNREADABLE as error:
                    skipped[row["video"]] = error.cause
                    notice(f"Skipped the video {row['video']}: {error.cause}")
                    del done[row["video"]]
                bar.advance()
        finally:
            save()
    return Export(folder, len(done), sum(entry["frames"] for entry in done.values()), skipped, len(earlier - set(done)))


def _earlier(folder: Path, kind: str) -> dict[str, Row]:
    if (folder / MANIFEST).exists() and (manifest := read_manifest(folder / MANIFEST, FORMAT)).get("kind") == kind:
        return dict(manifest["videos"])
    if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise LemonError(f"{folder}: not an export of {kind} and not empty; choose a new folder")
    return {}
