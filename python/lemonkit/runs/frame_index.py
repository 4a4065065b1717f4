"""The index of the frames that a training draws from, in files that a machine's ranks and workers map and so share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import atomic
from lemonkit.dataset import Dataset, FrameImages
from lemonkit.runs.layout import INDEX_FOLDER, POOLS_FILE

_ANCHORS_FILE = "anchors.npy"
_CASES_FILE = "cases.npy"
_LOCATIONS_FILE = "places.npy"
_TIMES_FILE = "times.npy"


@dataclass(frozen=True)
class FrameIndex:
    """Locates a data set's kept frames. The anchors are those that training samples: the selected ones, or some.

    Attributes:
        training_folder: Where its files are.
        anchor_count: The number of anchors, which is known before the files are written.
        shards: The path of each video's shard.
    """

    training_folder: Path
    anchor_count: int
    shards: Sequence[str]

    def write(self, dataset: Dataset) -> None:
        """Write the index. That is done at each start, since a shard may have been made again in between."""
        kept = dataset.rows("kept")
        _, case_numbers = np.unique(case_ids(dataset), return_inverse=True)
        with atomic(self.training_folder / INDEX_FOLDER) as folder:
            folder.mkdir()
            np.save(folder / _ANCHORS_FILE, np.searchsorted(kept, self._anchor_rows(dataset)))
            np.save(folder / _LOCATIONS_FILE, dataset.images(kept).locations)
            np.save(folder / _TIMES_FILE, dataset.column("time").to_numpy()[kept].astype(np.float32))
            np.save(folder / _CASES_FILE, case_numbers.astype(np.int64))

    def _anchor_rows(self, dataset: Dataset) -> NDArray[np.intp]:
        """Return `anchor_count` of the selected rows, spread evenly over the videos and through each."""
        selected = dataset.rows("selected")
        evenly_spread = np.arange(self.anchor_count) * len(selected) // self.anchor_count
        return selected[evenly_spread]

    @property
    def has_pools(self) -> bool:
        """Whether the companions' pools are stored. They are kept, so that a resumed run draws from the same."""
        return (self.training_folder / POOLS_FILE).exists()

    def write_pools(self, pools: NDArray[np.int64]) -> None:
        """Store, for each anchor, the kept frames from which its companions are drawn."""
        with atomic(self.training_folder / POOLS_FILE) as partial, partial.open("wb") as file:
            np.save(file, pools)

    @cached_property
    def pools(self) -> NDArray[np.int64]:
        """For each anchor, the kept frames from which its companions are drawn."""
        return _memory_map(self.training_folder / POOLS_FILE)

    @cached_property
    def anchors(self) -> NDArray[np.int64]:
        """The anchors' indices among the kept frames."""
        return self._read(_ANCHORS_FILE)

    @cached_property
    def images(self) -> FrameImages:
        """The kept frames' images."""
        return FrameImages(self.shards, self._read(_LOCATIONS_FILE))

    @property
    def videos(self) -> NDArray[np.int64]:
        """For each kept frame, its video's row in the data set's `videos` table."""
        return self.images.locations[:, 0]

    @cached_property
    def times(self) -> NDArray[np.float32]:
        """For each kept frame, its time in seconds."""
        return self._read(_TIMES_FILE)

    @cached_property
    def case_of_video(self) -> NDArray[np.int64]:
        """For each row of the `videos` table, a number that the videos of one case share."""
        return self._read(_CASES_FILE)

    def _read(self, name: str) -> NDArray[Any]:
        return _memory_map(self.training_folder / INDEX_FOLDER / name)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Pickle the fields alone, because pickling the memory maps would copy their content."""
        return type(self), (self.training_folder, self.anchor_count, self.shards)


def _memory_map(path: Path) -> NDArray[Any]:
    # A plain view is much faster to index than NumPy's memmap class.
    array: NDArray[Any] = np.load(path, mmap_mode="r").view(np.ndarray)
    return array


def case_ids(dataset: Dataset) -> list[str]:
    """Return the id of each video's case. A video with no known case is a case by itself."""
    rows = dataset.videos.select(["video", "case"]).to_pylist()
    return [row["case"] or row["video"] for row in rows]
