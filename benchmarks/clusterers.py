"""Each k-means, set to train on all rows and to assign them at the end. All return centroids and labels."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from common import THREADS

SHORT_RUN = 8  # seconds; a shorter run is repeated, and its best time counts


@dataclass(frozen=True)
class Measured:
    seconds: float
    inertia: float  # the mean squared distance


def measure(cluster: Callable, x: np.ndarray, k: int, **settings: object) -> Measured:
    durations: list[float] = []
    while sum(durations) < SHORT_RUN and len(durations) < 3:
        start = time.perf_counter()
        centroids, labels = cluster(x, k, **settings)
        durations.append(time.perf_counter() - start)
    blocks = (np.s_[start : start + 8192] for start in range(0, len(x), 8192))
    total = sum(np.square(x[block] - centroids[labels[block]]).sum(dtype=np.float64) for block in blocks)
    return Measured(min(durations), float(total) / len(x))


def lemon(x: np.ndarray, k: int, **settings: int) -> tuple:
    import lemon_core as lc

    found = lc.kmeans(x, k, threads=THREADS, **settings)
    return found.centroids, found.labels


def lemon_two_step(x: np.ndarray, k: int, **settings: int) -> tuple:
    import lemon_core as lc

    found = lc.hierarchical_kmeans(x, [k], threads=THREADS, two_step=True, **settings).levels[0]
    return found.centroids, found.labels


def faiss(x: np.ndarray, k: int, iterations: int = 10) -> tuple:
    import faiss

    faiss.omp_set_num_threads(THREADS)
    model = faiss.Kmeans(x.shape[1], k, niter=iterations, max_points_per_centroid=len(x), min_points_per_centroid=1)
    model.train(x)
    return model.centroids, model.assign(x)[1]


def superkmeans(x: np.ndarray, k: int, hierarchical: bool = False, **settings: object) -> tuple:
    from superkmeans import SuperKMeans

    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(x)}
    model = SuperKMeans(k, x.shape[1], hierarchical=hierarchical, n_threads=THREADS, **every_row, **settings)
    centroids = model.train(x)
    return centroids, model.assign_training_points(x, centroids)  # its quickest, which is not quite exact
