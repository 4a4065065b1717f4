"""Checksums for cached features, scores and saved heads, so that damage cannot change a score unnoticed."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lemonkit.errors import LemonError
from lemonkit.files import atomic, checksum, discard, file_checksum, read_json, write_json
from lemonkit.progress import notice

CHECKSUMS = "checksums.json"
TRAILER_BYTES = 8


def write_checked(path: Path, content: bytes) -> None:
    """Write a file that ends in the checksum of its content."""
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.write(_trailer(content))


def read_checked(path: Path) -> bytes | None:
    """Return what `write_checked` wrote, or None if the file is absent. A damaged one is named and deleted."""
    if not path.exists():
        return None
    stored = path.read_bytes()
    content = stored[:-TRAILER_BYTES]
    if stored[-TRAILER_BYTES:] == _trailer(content):
        return content
    _discard_damaged(path, path)
    return None


def cache_array(path: Path, values: ArrayLike) -> None:
    """Write an .npy file with a checksum. NumPy opens it as usual, since it reads no further than the array."""
    content = io.BytesIO()
    np.save(content, values)
    write_checked(path, content.getvalue())


def is_array_cached(path: Path) -> bool:
    """Return whether `cache_array` has written this file and it is intact."""
    return read_checked(path) is not None


def write_checksums(folder: Path) -> None:
    """List the checksum of every file in a folder, at any depth."""
    files = sorted(file for file in folder.rglob("[!.]*") if file.is_file() and file != folder / CHECKSUMS)
    write_json(folder / CHECKSUMS, {file.relative_to(folder).as_posix(): file_checksum(file) for file in files})


def damaged_file(folder: Path) -> Path | None:
    """Return the first file that is missing or differs from the folder's list of checksums, or None."""
    try:
        listed = read_json(folder / CHECKSUMS)
    except (LemonError, FileNotFoundError):
        return folder / CHECKSUMS
    if not isinstance(listed, dict):
        return folder / CHECKSUMS
    for name, expected in listed.items():
        file = Path(folder, name)
        if not file.is_file() or file_checksum(file) != expected:
            return file
    return None


def is_folder_cached(folder: Path) -> bool:
    """Return whether a folder of the cache is there and intact. A damaged one is named and deleted."""
    if not folder.exists():
        return False
    if file := damaged_file(folder):
        _discard_damaged(folder, file)
        return False
    return True


def _trailer(content: bytes) -> bytes:
    """Return the bytes that follow the content in a checked file."""
    return checksum(content).to_bytes(TRAILER_BYTES, signed=True)


def _discard_damaged(entry: Path, file: Path) -> None:
    """Delete an entry of the cache, and say which of its files was damaged."""
    notice(f"{file}: damaged, so it is computed again.")
    discard(entry)
