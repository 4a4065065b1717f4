"""Writes and reads stored frames. A shard is a tar file of JPEGs, each read by its offset and verified."""

import io
import os
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.hashing import checksum
from lemonkit._io.images import RGBImage, decode_image
from lemonkit.dataset.integrity import DamagedFileError, damaged, flag_for_repair


class JpegLocation(NamedTuple):
    """Where a JPEG lies in a file, in bytes, and the checksum of its content."""

    offset: int
    length: int
    checksum: int


class JpegFile:
    """An open binary file of JPEGs that are addressed by their offsets."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, jpeg: bytes) -> JpegLocation:
        """Write a JPEG at the end of the file, and return its location."""
        self._file.seek(0, os.SEEK_END)
        offset = self._file.tell()
        self._file.write(jpeg)
        return JpegLocation(offset, len(jpeg), checksum(jpeg))

    def read(self, offset: int, length: int) -> bytes:
        """Return the bytes of one JPEG, unverified."""
        self._file.seek(offset)
        return self._file.read(length)


def read_jpeg(shard: str | Path, offset: int, length: int, expected: int | None = None) -> bytes:
    """Read a JPEG from a shard, and raise DamagedFileError unless it has the `expected` checksum."""
    try:
        with open(shard, "rb") as file:  # noqa: PTH123 (this runs for each training sample, and Path is slow)
            jpeg = JpegFile(file).read(offset, length)
    except FileNotFoundError:
        raise damaged(Path(shard), detail=": it is missing") from None
    is_intact = _seems_complete(jpeg) if expected is None else checksum(jpeg) == expected
    if not is_intact:
        raise damaged(Path(shard), detail=f" in the frame at byte {offset}")
    return jpeg


def _seems_complete(jpeg: bytes) -> bool:
    """Tell a truncated or zeroed JPEG from a complete one. Formats 1 and 2 have no checksum that would tell more."""
    has_markers = jpeg.startswith(b"\xff\xd8") and jpeg.endswith(b"\xff\xd9")
    return has_markers and bytes(256) not in jpeg


def frame_name(video: str, number: int) -> str:
    """Return the file name of a video's sampled frame, in a shard and in an export."""
    return f"{video}_{number:07d}.jpg"


@dataclass(frozen=True)
class StoredFrame:
    """A JPEG in a shard.

    `number` is its index among the video's sampled frames. `pixel_hash` is a key of all that its pixels depend on.
    """

    number: int
    pixel_hash: str
    offset: int
    length: int
    checksum: int
    shard: Path

    def read(self) -> bytes:
        """Return the JPEG, or raise DamagedFileError."""
        return read_jpeg(self.shard, self.offset, self.length, self.checksum)

    def is_intact(self) -> bool:
        """Tell whether the JPEG is as it was written."""
        try:
            self.read()
        except DamagedFileError:
            return False
        return True


class ShardWriter:
    """Writes JPEGs into a tar file. `path` is where that file will lie."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._tar = tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT)  # noqa: SIM115 (see `close`)
        self._path = path

    def append_all(self, video: str, pixel_hashes: Mapping[int, str], jpegs: Iterable[bytes]) -> list[StoredFrame]:
        """Add a video's JPEGs, and return where they lie. `pixel_hashes` has each one's number, in the same order."""
        frames = []
        for (number, pixel_hash), jpeg in zip(pixel_hashes.items(), jpegs, strict=True):
            header = tarfile.TarInfo(frame_name(video, number))
            header.size = len(jpeg)
            offset = self._tar.offset + tarfile.BLOCKSIZE  # the content follows a header of one block
            self._tar.addfile(header, io.BytesIO(jpeg))
            frames.append(StoredFrame(number, pixel_hash, offset, len(jpeg), checksum(jpeg), self._path))
        return frames

    def close(self) -> None:
        """End the tar file. The file object stays open."""
        self._tar.close()


@dataclass(frozen=True)
class FrameImages:
    """A sequence of stored frames that are read on demand. It is cheap to send to a worker process.

    `locations` has a row for each frame: the index of its shard, its offset, its length and, from format 3 on, its
    checksum.
    """

    shards: Sequence[str | Path]
    locations: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, item: int) -> RGBImage:
        return decode_image(self.jpeg(item), self.name(item))

    def subset(self, items: slice | NDArray[np.integer]) -> Self:
        """Return the frames at some indices."""
        return type(self)(self.shards, self.locations[items])

    def jpeg(self, item: int) -> bytes:
        """Read one frame's JPEG, and raise DamagedFileError unless it is as it was stored."""
        shard, *location = self.locations[item].tolist()
        try:
            return read_jpeg(self.shards[shard], *location)
        except DamagedFileError:
            flag_for_repair(Path(self.shards[shard]))
            raise

    def name(self, item: int) -> str:
        """Say where a frame is stored, for messages."""
        shard, offset = self.locations[item, :2]
        return f"{self.shards[shard]} at byte {offset}"
