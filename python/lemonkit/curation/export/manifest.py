"""Reads and writes export.json, which says what an export holds and which data set it is from."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from lemonkit._io.files import write_json
from lemonkit._io.folders import EXPORT_MANIFEST, check_output_folder, read_manifest
from lemonkit.dataset import Dataset
from lemonkit.errors import LemonError

FORMAT = 1

ManifestEntry = dict[str, Any]  # what the manifest says of one video, or of a recording in pieces


class ExportManifest(BaseModel):
    """The content of export.json.

    Attributes:
        videos: What it says of each item, by its name.
        dataset: The data set's identities. Exports of data sets before format 3 do not have them.
        withdrawn: The videos that it once held, and that were then withdrawn.
        content: For an exported data set, a key of that as it was written.
    """

    videos: dict[str, ManifestEntry]
    dataset: set[str] | None = None
    withdrawn: set[str] = set()
    content: str | None = None

    def all_videos(self) -> set[str]:
        """Return the ids of its videos, with each piece of a recording."""
        return {video for name, entry in self.videos.items() for video in entry.get("pieces", [name])}

    def withdrawn_by(self, dataset: Dataset) -> set[str]:
        """Return `withdrawn`, and those of its videos that the data set has withdrawn since."""
        return self.withdrawn | (self.all_videos() & dataset.review.withdrawn_videos())

    def write(self, folder: Path, kind: str, dataset: Dataset) -> None:
        """Write it into the folder of an export from a data set."""
        if self.dataset is None:
            self.dataset = set(dataset.identities())
        stored = {"format": FORMAT, "kind": kind, "dataset": sorted(self.dataset), "withdrawn": sorted(self.withdrawn)}
        if self.content:
            stored["content"] = self.content
        write_json(folder / EXPORT_MANIFEST, stored | {"videos": self.videos})


def read_earlier_export(folder: Path, kind: str, dataset: Dataset) -> ExportManifest:
    """Return the manifest of the export in a folder, which is empty if the folder is new.

    Another data set's export is refused, and so is any other folder that is not empty.
    """
    manifest = _read_export_manifest(folder, kind)
    if manifest is None:
        check_output_folder(folder, f"not an export of {kind} and not empty")
        return ExportManifest(videos={})

    names_another_dataset = manifest.dataset is not None and manifest.dataset.isdisjoint(dataset.identities())
    if manifest.videos and (names_another_dataset or manifest.videos.keys() - dataset.known_videos()):
        raise LemonError(f"{folder}: holds another data set's export; choose a new folder, or delete that one")
    returning = manifest.withdrawn.intersection(dataset.videos_with_kept_frames())
    if returning:
        raise LemonError(
            f"{folder}: the video {min(returning)} was withdrawn from it; withdraw it from {dataset.path} too"
        )
    return manifest


def _read_export_manifest(folder: Path, kind: str) -> ExportManifest | None:
    """Read a folder's manifest, or return None if it holds no export of this kind."""
    path = folder / EXPORT_MANIFEST
    if not path.exists():
        return None
    try:
        stored = read_manifest(path, FORMAT)
        if stored.get("kind") != kind:
            return None
        return ExportManifest.model_validate(stored)
    except (LemonError, ValidationError):
        raise LemonError(f"{path}: damaged, or a later release's; delete {folder}, and export again") from None
