"""The images that features are extracted from: a benchmark's files, or stored JPEGs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.images import RGBImage, crop_black_borders, resize
from lemonkit.dataset import FrameImages
from lemonkit.plugins.media import plugin_reader_records, read_labelled_frames
from lemonkit.plugins.readers import Reader

CHUNK_SIZE = 256  # the images that are read at once, and whose features are cached in one file


class ImageSource(Protocol):
    """Images that can be read by row."""

    def __len__(self) -> int:
        """Return the number of images."""

    def identity(self, rows: range) -> object:
        """Return a JSON value that changes whenever one of these images does."""

    def read(self, rows: Sequence[int], size: int) -> Sequence[RGBImage]:
        """Read some images, resized to squares."""


def chunks_of(images: ImageSource) -> list[range]:
    """Split the rows of some images into chunks."""
    rows = range(len(images))
    return [rows[start : start + CHUNK_SIZE] for start in range(0, len(rows), CHUNK_SIZE)]


def file_identity(path: Path) -> tuple[str, int, int]:
    """Return a file's path, size and modification time, which stand for its content."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class BenchmarkImages:
    """Image files, and frames of videos at `times`. With `crop_borders`, black borders are cut off, as in curation."""

    paths: Sequence[Path]
    times: NDArray[np.float64] | None
    readers: Sequence[Reader]
    crop_borders: bool = False

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.paths)

    def identity(self, rows: range) -> object:
        """Identify the images by their files and times, and by any readers that are not built in."""
        paths = [self.paths[row] for row in rows]
        identities = {path: file_identity(path) for path in set(paths)}
        times = None if self.times is None else self.times[rows].tolist()
        return [identities[path] for path in paths], times, self.crop_borders, *plugin_reader_records(self.readers)

    def read(self, rows: Sequence[int], size: int) -> Sequence[RGBImage]:
        """Decode the images from their files."""
        prepare = crop_black_borders if self.crop_borders else None
        return read_labelled_frames(self.paths, self.times, rows, size, prepare, self.readers)


@dataclass(frozen=True)
class StoredImages:
    """JPEGs in shards. `fingerprint` is that of their data set, and may be empty if no feature is kept."""

    jpegs: FrameImages
    fingerprint: str = ""

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.jpegs)

    def identity(self, rows: range) -> object:
        """Identify the images by their data set and their locations in it."""
        return self.fingerprint, self.jpegs.locations[rows].tolist()

    def read(self, rows: Sequence[int], size: int) -> Sequence[RGBImage]:
        """Decode the JPEGs."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda row: resize(self.jpegs[row], size, size), rows))
