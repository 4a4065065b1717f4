"""k-means, hierarchies, balanced samples and near-duplicates.

`x` is an array of rows, or a list of such arrays. float16 and float32 arrays in C order, memory-mapped
or not, are read in place; others are copied to float32.

A result depends on the seed, never on the number of threads. `progress`, where given, is called
with the share of the work that is done.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from lemon_core import _hierarchy_file, _native
from lemon_core._arguments import Rows, shards, thread_count, whole

OnProgress = Callable[[float], object] | None
ROWS_A_CLUSTER = 22  # as in EndoDINO's first level


@dataclass(frozen=True, eq=False)
class KMeans:
    """Centroids, each row's nearest centroid, and its squared distance to it."""

    centroids: NDArray[np.float32]
    labels: NDArray[np.int64]
    distances: NDArray[np.float32]

    @property
    def inertia(self) -> float:
        """The sum of the squared distances."""
        return float(self.distances.sum(dtype=np.float64))

    def assign(self, x: Rows, threads: int | None = None, *, progress: OnProgress = None) -> NDArray[np.int64]:
        """The nearest centroid of each new row."""
        parts, centroids = shards(x), np.require(self.centroids, np.float32, ["C", "A"])
        if parts[0].shape[1] != centroids.shape[1]:
            raise ValueError(f"x has {parts[0].shape[1]} columns, but the centroids have {centroids.shape[1]}")
        return _native.assign(parts, centroids, thread_count(threads), progress).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Clusterings, finest first. Each clusters the centroids of the one before."""

    levels: tuple[KMeans, ...]

    def labels(self, level: int = -1) -> NDArray[np.int64]:
        """Each row's cluster at a level; by default, the coarsest."""
        return self._climb(self.levels[0].labels, level)

    def assign(
        self, x: Rows, level: int = -1, threads: int | None = None, *, progress: OnProgress = None
    ) -> NDArray[np.int64]:
        """As `labels`, for new rows: the cluster at `level` that holds each one's nearest finest centroid."""
        return self._climb(self.levels[0].assign(x, threads, progress=progress), level)

    def _climb(self, labels: NDArray[np.int64], level: int) -> NDArray[np.int64]:
        count = len(self.levels)
        for above in self.levels[1 : whole("level", level, -count, count - 1) % count + 1]:
            labels = above.labels[labels]
        return labels

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy .npz archive under exactly this name. The file appears whole or not at all."""
        _hierarchy_file.write(path, [vars(level) for level in self.levels])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. Anything else raises ValueError."""
        return cls(tuple(KMeans(**arrays) for arrays in _hierarchy_file.read(path)))

    def sample(self, n: int, seed: int = 0, pick: Literal["random", "closest"] = "random") -> NDArray[np.int64]:
        """Indices of `n` different rows, ascending, shared evenly among the clusters from the top down."""
        if pick not in ("random", "closest"):
            raise ValueError(f"pick must be 'random' or 'closest', not {pick!r}")
        labels = [level.labels.astype(np.uint32) for level in self.levels]
        distances = self.levels[0].distances if pick == "closest" else None
        return _native.balanced_sample(labels, distances, whole("n", n), whole("seed", seed)).astype(np.int64)


def kmeans(
    x: Rows,
    k: int,
    seed: int = 0,
    threads: int | None = None,
    *,
    iterations: int = 15,
    progress: OnProgress = None,
) -> KMeans:
    """Divide the rows of `x` into `k` clusters, from a k-means++ start."""
    rows = shards(x)
    level = _native.kmeans(
        rows, whole("k", k, 1), whole("iterations", iterations), whole("seed", seed), thread_count(threads), progress
    )
    return _level(rows[0].shape[1], *level)


def hierarchical_kmeans(
    x: Rows,
    levels: Sequence[int] | None = None,
    seed: int = 0,
    threads: int | None = None,
    *,
    iterations: int = 15,
    resamplings: int = 10,
    two_step: bool | None = None,
    progress: OnProgress = None,
) -> Hierarchy:
    """Cluster the rows, then their centroids, and so on. `levels` are cluster counts, finest first.

    With `two_step`, the first level is a hundredth of its clusters, each then split. That is the
    default above 10,000 clusters. Every other level is resampled.
    """
    rows = shards(x)
    counts = default_levels(sum(map(len, rows))) if levels is None else [whole("a level", k) for k in levels]
    options = whole("iterations", iterations), whole("resamplings", resamplings), two_step, whole("seed", seed)
    found = _native.hierarchical_kmeans(rows, counts, options, thread_count(threads), progress)
    return Hierarchy(tuple(_level(rows[0].shape[1], *level) for level in found))


def default_levels(rows: int) -> list[int]:
    """Cluster counts from 22 rows a cluster down to half the root of `rows`, about tenfold apart."""
    coarsest = max(1, round(math.sqrt(rows) / 2))
    finest = max(rows // ROWS_A_CLUSTER, min(rows, 3 * coarsest), 1)
    steps = math.ceil(math.log10(finest / coarsest))
    return [round(k) for k in np.geomspace(finest, coarsest, steps + 1)]


def representatives(
    x: Rows, threshold: float, threads: int | None = None, *, progress: OnProgress = None
) -> NDArray[np.int64]:
    """For each row, the kept row that stands for it: itself, or an earlier near-duplicate."""
    return _native.representatives(shards(x), threshold, thread_count(threads), progress).astype(np.int64)


def deduplicate(
    x: Rows, threshold: float, threads: int | None = None, *, progress: OnProgress = None
) -> NDArray[np.int64]:
    """Indices of the rows to keep. A row goes if its cosine similarity to an earlier kept row is above `threshold`.

    Up to 50,000 rows the search is exhaustive. Beyond, it may miss a few duplicates, but never invents one.
    """
    return np.unique(representatives(x, threshold, threads, progress=progress))


def _level(
    columns: int, centroids: NDArray[np.float32], labels: NDArray[np.uint32], distances: NDArray[np.float32]
) -> KMeans:
    return KMeans(centroids.reshape(-1, columns), labels.astype(np.int64), distances)
