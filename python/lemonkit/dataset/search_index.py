"""The index in which a data set's kept frames are searched by their embeddings.

It is a cache in the data set's folder. It is built by the first search, and deleted by any change of the tables.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import atomic, locked
from lemonkit._io.progress import notice, progress_bar
from lemonkit.dataset.integrity import DamagedFileError, read_checked_json, write_checked_json
from lemonkit.dataset.manifest import load_manifest, tables_version
from lemonkit.dataset.reader import Dataset
from lemonkit.dataset.schema import SEARCH_INDEX_FOLDER
from lemonkit.errors import LemonError, first_line

FORMAT = 1
MANIFEST_FILE = "index.json"
VECTORS_FILE = "vectors.faiss"
ARRAYS = ("first_rows", "times", "kept")

MAX_FRAMES_SCANNED_WHOLE = 200_000
CELLS_SCANNED = 96  # a dozen would miss a sixth of the nearest frames, and save only milliseconds
TRAINING_FRAMES_PER_CELL = 64
MIN_TRAINING_FRAMES = 20_000
FRAMES_ADDED_AT_ONCE = 50_000


@dataclass(frozen=True)
class SearchIndex:
    """An inverted file of 8-bit embeddings, with the columns that a search needs.

    All of it is memory-mapped, since merely reading the frames table of a large data set takes seconds.

    Attributes:
        vectors: The embeddings of the kept frames, whose ids are their rows.
        first_rows: Each video's first row, and then the number of rows.
        times: The time of each row.
        kept: Whether each row is kept.
    """

    vectors: Any
    first_rows: NDArray[np.int64]
    times: NDArray[np.float64]
    kept: NDArray[np.bool_]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Open a data set's index, or build it. It is stored unless the data set is read-only or being changed."""
        folder = dataset.path / SEARCH_INDEX_FOLDER
        with suppress(OSError, DamagedFileError, RuntimeError, ValueError):
            if read_checked_json(folder / MANIFEST_FILE) == _describe(folder, dataset):
                return cls._read(folder)

        index = cls._build(dataset)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(dataset.path))
                # A withdrawal during the build must not be undone by storing its embeddings.
                if tables_version(load_manifest(dataset.path)) == dataset.tables_version:
                    index._write(folder, dataset)
            except (OSError, LemonError, RuntimeError) as error:  # faiss raises the last
                notice(f"The search index cannot be stored, so the next search builds it again: {first_line(error)}")
        return index

    def nearest(self, embedding: NDArray[np.floating], count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return the rows of up to `count` frames, the most similar first, and their cosine similarities."""
        query = np.asarray(embedding, np.float32)[None]
        self.vectors.nprobe = CELLS_SCANNED
        [similarities], [rows] = self.vectors.search(query, min(count, self.vectors.ntotal))
        is_found = rows >= 0
        return rows[is_found], similarities[is_found].clip(-1, 1)

    def video_numbers(self, rows: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the video number of each of some rows."""
        return np.searchsorted(self.first_rows, rows, side="right") - 1

    @classmethod
    def _build(cls, dataset: Dataset) -> Self:
        rows = dataset.rows("kept")
        if not len(rows):
            raise LemonError(f"{dataset.path}: has no kept frame")
        cell_count = 1 if len(rows) <= MAX_FRAMES_SCANNED_WHOLE else round(math.sqrt(len(rows)) / 2)
        sample_size = min(len(rows), max(MIN_TRAINING_FRAMES, TRAINING_FRAMES_PER_CELL * cell_count))

        with progress_bar("Building the search index", sample_size + len(rows)) as bar:
            sample_rows = np.random.default_rng(0).choice(rows, sample_size, replace=False)
            sample = dataset.embeddings_at(sample_rows).astype(np.float32)
            vectors: Any = faiss.index_factory(sample.shape[1], f"IVF{cell_count},SQ8", faiss.METRIC_INNER_PRODUCT)
            vectors.cp.min_points_per_centroid = 1  # or faiss warns of a small data set
            vectors.train(sample)
            bar.advance(sample_size)
            for batch_rows in _batches(rows):
                vectors.add_with_ids(dataset.embeddings_at(batch_rows).astype(np.float32), batch_rows)
                bar.advance(len(batch_rows))

        first_rows = np.searchsorted(dataset.video_numbers, np.arange(len(dataset.videos) + 1))
        return cls(vectors, first_rows, dataset.column("time").to_numpy(), dataset.column("kept").to_numpy())

    @classmethod
    def _read(cls, folder: Path) -> Self:
        vectors = faiss.read_index(str(folder / VECTORS_FILE), faiss.IO_FLAG_MMAP_IFC)
        return cls(vectors, *(np.load(folder / f"{name}.npy", mmap_mode="r") for name in ARRAYS))

    def _write(self, folder: Path, dataset: Dataset) -> None:
        with atomic(folder) as partial:
            partial.mkdir()
            faiss.write_index(self.vectors, str(partial / VECTORS_FILE))
            for name in ARRAYS:
                np.save(partial / f"{name}.npy", getattr(self, name))
            write_checked_json(partial / MANIFEST_FILE, _describe(partial, dataset))


def _describe(folder: Path, dataset: Dataset) -> dict[str, Any]:
    """Return what an intact, current index says of itself. Its files are too large to checksum for every search."""
    files = {}
    for name in VECTORS_FILE, *(f"{array}.npy" for array in ARRAYS):
        status = (folder / name).stat()
        files[name] = [status.st_size, status.st_mtime_ns]
    return {"format": FORMAT, "tables": dataset.tables_version, "files": files}


def _batches(rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    for start in range(0, len(rows), FRAMES_ADDED_AT_ONCE):
        yield rows[start : start + FRAMES_ADDED_AT_ONCE]
