"""The folders that commands write: their manifests, whose files they hold, and the private folder beside each."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from lemonkit._io.files import read_json, write_json
from lemonkit.errors import LemonError

PRIVATE_SUFFIX = ".private"
PRIVATE_MANIFEST = "private.json"
#: The file that lists the videos in a folder of exported images or videos.
EXPORT_MANIFEST = "export.json"
OUTPUT_MANIFEST = "output.json"  # of `predict`, `embed` and `onnx`
VISIBLE_NAMES = ("[!.]*",)


def read_manifest(path: Path, max_format: int) -> dict[str, Any]:
    """Read the JSON file that describes an output folder, and refuse a format that this release does not know."""
    manifest = read_json(path)
    if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
        raise LemonError(f"{path}: not written by lemonkit")
    if manifest["format"] > max_format:
        raise LemonError(f"{path}: format {manifest['format']} needs a newer lemonkit; this one reads {max_format}")
    return manifest


def peek_manifest(path: Path) -> dict[str, Any]:
    """Read a manifest of any format. The result is empty if the file is missing, damaged or not lemonkit's."""
    try:
        if not path.is_file():
            return {}
        manifest = read_json(path)
    except (OSError, LemonError):
        return {}
    if isinstance(manifest, dict) and "format" in manifest:
        return manifest
    return {}


def check_output_folder(
    folder: Path, problem: str, *, ours: Collection[str] = (), at_risk: Sequence[str] = VISIBLE_NAMES
) -> None:
    """Refuse a folder in which a command could overwrite or delete something that it did not write.

    `ours` are the names that the folder's manifest accounts for. `at_risk` are glob patterns for the names that the
    command may touch. `problem` is the middle of the message, in which `{name}` stands for the first foreign entry.
    """
    foreign = _foreign_entries(folder, ours, at_risk)
    if foreign:
        raise LemonError(f"{folder}: {problem.format(name=foreign[0])}; choose a new folder")


def private_folder(folder: Path) -> Path:
    """Return the path, beside a folder, for all of its data that identifies someone."""
    folder = folder.resolve()
    return folder.with_name(folder.name + PRIVATE_SUFFIX)


def make_private_folder(folder: Path, known_file: str | None = None) -> Path:
    """Create a folder's private folder, which only its owner can enter, and return it.

    A folder that is already there must be empty, or have the manifest, or have a file named `known_file`.
    """
    private = private_folder(folder)
    if private.exists() and not os.access(private, os.R_OK | os.W_OK | os.X_OK):
        raise LemonError(f"{private}: only its owner can change {folder}; to work on a copy, copy that folder alone")
    if (private / PRIVATE_MANIFEST).exists():
        return private
    has_lost_its_manifest = known_file is not None and (private / known_file).exists()
    if _foreign_entries(private) and not has_lost_its_manifest:
        raise LemonError(f"{private}: is needed for the private data of {folder}, and holds other files; rename it")
    try:
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise LemonError(
            f"{private}: cannot be made ({error.strerror}); the private data goes beside {folder}"
        ) from None
    with suppress(PermissionError):  # some file systems have no modes
        private.chmod(0o700)
    write_json(private / PRIVATE_MANIFEST, {"format": 1})
    return private


def _foreign_entries(folder: Path, ours: Collection[str] = (), at_risk: Sequence[str] = VISIBLE_NAMES) -> list[str]:
    """Return the sorted names in a folder that match a pattern in `at_risk` and are not among `ours`."""
    if not folder.exists():
        return []
    foreign = []
    for entry in folder.iterdir():
        if entry.name not in ours and any(fnmatchcase(entry.name, pattern) for pattern in at_risk):
            foreign.append(entry.name)
    return sorted(foreign)
