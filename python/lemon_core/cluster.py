"""k-means, hierarchies, balanced samples and near-duplicates.

A result depends on the seed, never on the number of threads. `progress`, where given, is called
with the share of the work that is done.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lemon_core import _native
from lemon_core._arguments import thread_count, whole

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


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Clusterings, finest first. Each clusters the centroids of the one before."""

    levels: tuple[KMeans, ...]

    def labels(self, level: int = -1) -> NDArray[np.int64]:
        """Each row's cluster at a level; by default, the coarsest."""
        labels = self.levels[0].labels
        for above in self.levels[1 : range(len(self.levels))[level] + 1]:
            labels = above.labels[labels]
        return labels

    def sample(self, n: int, seed: int = 0, pick: Literal["random", "closest"] = "random") -> NDArray[np.int64]:
        """Indices of `n` different rows, ascending, shared evenly among the clusters from the top down."""
        if pick not in ("random", "closest"):
            raise ValueError(f"pick must be 'random' or 'closest', not {pick!r}")
        labels = [level.labels.astype(np.uint32) for level in self.levels]
        distances = self.levels[0].distances if pick == "closest" else None
        return _native.balanced_sample(labels, distances, whole("n", n), whole("seed", seed)).astype(np.int64)


def kmeans(
    x: ArrayLike,
    k: int,
    seed: int = 0,
    threads: int | None = None,
    *,
    iterations: int = 25,
    progress: OnProgress = None,
) -> KMeans:
    """Divide the rows of `x` into `k` clusters, from a k-means++ start."""
    rows = _matrix(x)
    level = _native.kmeans(
        rows, whole("k", k), whole("iterations", iterations), whole("seed", seed), thread_count(threads), progress
    )
    return _level(rows, *level)


def hierarchical_kmeans(
    x: ArrayLike,
    levels: Sequence[int] | None = None,
    seed: int = 0,
    threads: int | None = None,
    *,
    iterations: int = 25,
    resamplings: int = 10,
    progress: OnProgress = None,
) -> Hierarchy:
    """Cluster the rows, then their centroids, and so on. `levels` are cluster counts, finest first."""
    rows = _matrix(x)
    counts = default_levels(len(rows)) if levels is None else [whole("a level", k) for k in levels]
    found = _native.hierarchical_kmeans(
        rows,
        counts,
        whole("iterations", iterations),
        whole("resamplings", resamplings),
        whole("seed", seed),
        thread_count(threads),
        progress,
    )
    return Hierarchy(tuple(_level(rows, *level) for level in found))


def default_levels(rows: int) -> list[int]:
    """Cluster counts from 22 rows a cluster down to half the root of `rows`, about tenfold apart."""
    coarsest = max(1, round(math.sqrt(rows) / 2))
    finest = max(rows // ROWS_A_CLUSTER, min(rows, 3 * coarsest), 1)
    steps = math.ceil(math.log10(finest / coarsest))
    return [round(k) for k in np.geomspace(finest, coarsest, steps + 1)]


def representatives(
    x: ArrayLike, threshold: float, threads: int | None = None, *, progress: OnProgress = None
) -> NDArray[np.int64]:
    """For each row, the kept row that stands for it: itself, or an earlier near-duplicate."""
    return _native.representatives(_matrix(x), threshold, thread_count(threads), progress).astype(np.int64)


def deduplicate(
    x: ArrayLike, threshold: float, threads: int | None = None, *, progress: OnProgress = None
) -> NDArray[np.int64]:
    """Indices of the rows to keep. A row goes if its cosine similarity to an earlier kept row is above `threshold`.

    Up to 50,000 rows the search is exhaustive. Beyond, it may miss a few duplicates, but never invents one.
    """
    return np.unique(representatives(x, threshold, threads, progress=progress))


def _matrix(x: ArrayLike) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # the core names the row that became infinite
        rows = np.require(x, np.float32, ["C", "A"])
    if rows.ndim != 2:
        raise ValueError(f"x must have rows and columns, but its shape is {rows.shape}")
    return rows


def _level(
    rows: NDArray[np.float32],
    centroids: NDArray[np.float32],
    labels: NDArray[np.uint32],
    distances: NDArray[np.float32],
) -> KMeans:
    return KMeans(centroids.reshape(-1, rows.shape[1]), labels.astype(np.int64), distances)
