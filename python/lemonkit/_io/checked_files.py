"""Files of a cache that end in a checksum. A damaged one is reported and deleted, so that it is computed again."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lemonkit._io.files import atomic, discard
from lemonkit._io.hashing import checksum
from lemonkit._io.progress import notice

CHECKSUM_BYTES = 8


def write_checked(path: Path, content: bytes) -> None:
    """Write a file that ends in the checksum of its content."""
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.write(_checksum_bytes(content))


def read_checked(path: Path) -> bytes | None:
    """Return what `write_checked` wrote, or None if the file is absent. A damaged one is reported and deleted."""
    if not path.exists():
        return None
    stored = path.read_bytes()
    content = stored[:-CHECKSUM_BYTES]
    if stored[-CHECKSUM_BYTES:] == _checksum_bytes(content):
        return content
    discard_damaged(path, path)
    return None


def write_array(path: Path, values: ArrayLike) -> None:
    """Write an .npy file with a checksum. NumPy opens it as usual, since it reads no further than the array."""
    content = io.BytesIO()
    np.save(content, values)
    write_checked(path, content.getvalue())


def discard_damaged(entry: Path, file: Path) -> None:
    """Delete an entry of a cache, and say which of its files was damaged."""
    notice(f"{file}: damaged, so it is computed again.")
    discard(entry)


def _checksum_bytes(content: bytes) -> bytes:
    return checksum(content).to_bytes(CHECKSUM_BYTES, signed=True)
