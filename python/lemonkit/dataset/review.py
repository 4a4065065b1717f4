"""Stores what people have decided about a data set. No curation changes a verdict, so they outlive any recipe."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import LOCK_FILE, list_files, read_json
from lemonkit._io.hashing import content_key, file_checksum, key_of
from lemonkit.dataset.integrity import RESTORE, checked_content, damaged, read_checked_json, write_checked_json
from lemonkit.dataset.manifest import Manifest, load_manifest
from lemonkit.dataset.schema import REVIEW_FOLDER, REVIEWERS_FILE
from lemonkit.dataset.sources import ensure_private_folder
from lemonkit.dataset.store import VideoStore
from lemonkit.dataset.verdicts import Verdict, Verdicts
from lemonkit.errors import LemonError

# As a manifest's `review` entry this matches no state of the folder, so the data set refuses to open.
NOT_APPLIED = ""


class Review:
    """A data set's review folder: the verdicts, the withdrawn videos, and the filters that were fitted to verdicts."""

    def __init__(self, dataset: Path) -> None:
        self._dataset = dataset
        self._folder = dataset / REVIEW_FOLDER
        self._withdrawn_file = self._folder / "withdrawn.json"

    # The folder as a whole.

    def key(self) -> str | None:
        """Return a key that changes with anything in the folder, or None while that is empty."""
        return self._key_without([])

    def key_apart_from(self, videos: Collection[str]) -> str | None:
        """Return a key of all in the folder that a withdrawal of these videos leaves as it is."""
        verdict_files = [self._verdicts_file(video) for video in videos]
        return self._key_without([self._withdrawn_file, *verdict_files])

    def is_applied(self, manifest: Manifest) -> bool:
        """Return whether the tables and shards that a manifest describes follow all that is in the folder."""
        if "migrating" in manifest:
            return bool(manifest["migrating"]["is_current"])
        return manifest.get("review") == self.key()

    def list_file_names(self) -> list[str]:
        """Return the names of the files that list verdicts or withdrawn videos, for the manifest."""
        files = [self._verdicts_file(video) for video in self.reviewed_videos()]
        files.append(self._withdrawn_file)
        return [file.name for file in files if file.exists()]

    def verify(self, manifest: Manifest) -> None:
        """Raise DamagedFileError if a list that the manifest names is damaged or missing: its frames would return."""
        deleted = {self._verdicts_file(video).name for video in self.withdrawn_videos()}
        expected = set(manifest.get("review_lists", [])) - deleted
        for name in sorted(expected):
            path = self._folder / name
            if not path.exists():
                raise damaged(path, f"{RESTORE}, or to drop what it said write [] in its place", ": it is missing")
            _read_list(path)

    # Verdicts.

    def reviewed_videos(self) -> list[str]:
        """Return the ids of the videos that have verdicts."""
        return sorted(file.stem.removeprefix("verdicts-") for file in self._folder.glob("verdicts-*.json"))

    def verdicts(self, video: str) -> Verdicts:
        """Read the verdicts on a video."""
        path = self._verdicts_file(video)
        return Verdicts(Verdict.parse(entry, f"{path}: ") for entry in _read_list(path))

    @contextmanager
    def edit(self, video: str) -> Iterator[Verdicts]:
        """Yield the verdicts on a video, and store them when the block ends.

        A "keep" that does not say which frames were shown is stored with those of its span that are sampled now.
        """
        self._folder.mkdir(exist_ok=True)
        with filelock.FileLock(self._folder / LOCK_FILE):
            verdicts = self.verdicts(video)
            yield verdicts
            times = self.sampled_times(video)
            if times is not None:
                verdicts = Verdicts(verdict.with_shown_frames(times) for verdict in verdicts)
            self._write_verdicts(video, verdicts)

    def sampled_times(self, video: str) -> NDArray[np.float64] | None:
        """Return the times of a video's sampled frames, or None if it has no result with any."""
        result = VideoStore(self._dataset).read_result(video)
        if result is None or result.frames is None:
            return None
        return np.asarray(result.frames["time"])

    def _write_verdicts(self, video: str, verdicts: Verdicts) -> None:
        path = self._verdicts_file(video)
        # A file that the manifest names must stay, even if it is empty, or it would count as lost.
        if verdicts or path.name in load_manifest(self._dataset).get("review_lists", []):
            write_checked_json(path, {"items": verdicts.as_json()})
        else:
            path.unlink(missing_ok=True)

    def reviewer_id(self, name: str) -> str:
        """Return the random id under which a reviewer's verdicts are stored. The private folder has the name."""
        path = ensure_private_folder(self._dataset) / REVIEWERS_FILE
        self._folder.mkdir(exist_ok=True)
        with filelock.FileLock(self._folder / LOCK_FILE):
            ids = read_checked_json(path, RESTORE)["ids"] if path.exists() else {}
            if name not in ids:
                ids[name] = secrets.token_hex(4)
                write_checked_json(path, {"ids": ids})
        return str(ids[name])

    # Withdrawn videos.

    def withdrawn_videos(self) -> set[str]:
        """Return the ids of the withdrawn videos."""
        return {str(video) for video in _read_list(self._withdrawn_file)}

    def withdrawn_footage(self) -> set[str]:
        """Return the withdrawn videos that showed a patient. One with no kept frame may be anyone's logo."""
        withdrawn = self.withdrawn_videos()
        if not withdrawn:
            return withdrawn
        stored = read_json(self._withdrawn_file)
        if isinstance(stored, dict):
            withdrawn -= set(stored.get("without_footage", []))
        return withdrawn

    def withdraw(self, videos: Collection[str], without_footage: Collection[str] = ()) -> None:
        """Keep videos out from now on, and delete the verdicts on them. Those `without_footage` had no kept frame."""
        earlier = self.withdrawn_videos()
        earlier_without_footage = earlier - self.withdrawn_footage()
        content = {
            "items": sorted(earlier.union(videos)),
            "without_footage": sorted(earlier_without_footage.union(without_footage)),
        }
        write_checked_json(self._withdrawn_file, content)
        for video in videos:
            self._verdicts_file(video).unlink(missing_ok=True)

    # Fitted filters.

    def fitted_filters(self) -> list[str]:
        """Return the names of the filters that were fitted to the verdicts, even if their weights are lost."""
        with_weights = {file.name.removeprefix("weights-") for file in self._folder.glob("weights-*")}
        with_checksum = {file.stem.removeprefix("checksum-") for file in self._folder.glob("checksum-*")}
        return sorted(with_weights | with_checksum)

    def weights_path(self, filter_name: str) -> Path:
        """Return where a fitted filter's weights are stored."""
        return self._folder / f"weights-{filter_name}"

    def write_weights_checksum(self, filter_name: str) -> None:
        """Record the checksum of weights that have just been fitted."""
        checksum = file_checksum(self.weights_path(filter_name))
        write_checked_json(self._checksum_file(filter_name), {"weights": checksum})

    def verified_weights(self, filter_name: str) -> Path:
        """Return the path of a fitted filter's weights, once their checksum holds. Format 2 has none."""
        weights = self.weights_path(filter_name)
        checksum_file = self._checksum_file(filter_name)
        remedy = "run `lemon fit` again"
        if not weights.exists():
            raise damaged(weights, f"{remedy}, or to do without the fit delete {checksum_file.name}", ": it is missing")
        if checksum_file.exists() and read_checked_json(checksum_file, remedy)["weights"] != file_checksum(weights):
            raise damaged(weights, remedy)
        return weights

    def _key_without(self, ignored: Collection[Path]) -> str | None:
        files = list_files(self._folder) if self._folder.exists() else []
        contents = [(file.name, content_key(file)) for file in files if file not in ignored]
        return key_of(contents) if contents else None

    def _checksum_file(self, filter_name: str) -> Path:
        return self._folder / f"checksum-{filter_name}.json"

    def _verdicts_file(self, video: str) -> Path:
        return self._folder / f"verdicts-{video}.json"


def _read_list(path: Path) -> list[Any]:
    """Read a list of verdicts or ids. Formats 1 and 2 store it bare, with no checksum."""
    if not path.exists():
        return []
    try:
        stored = read_json(path)
    except LemonError:
        raise damaged(path, RESTORE) from None
    if isinstance(stored, list):
        return stored
    return list(checked_content(stored, path, RESTORE)["items"])
