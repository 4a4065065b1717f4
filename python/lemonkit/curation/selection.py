"""EndoDINO's selection: near-duplicates go, the rest is clustered, and the clusters are sampled evenly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit.curation.config import SelectOptions
from lemonkit.errors import LemonError
from lemonkit.progress import progress_bar


@dataclass(frozen=True)
class Selection:
    """One entry for each embedding. A near-duplicate shares the clusters of the row that stands for it."""

    representative: NDArray[np.int64]
    cluster: NDArray[np.int64]
    fine_cluster: NDArray[np.int64]
    selected: NDArray[np.bool_]


def select(embeddings: NDArray[np.float16], options: SelectOptions, seed: int) -> Selection:
    with progress_bar("Finding near-duplicates", 1) as bar:
        representative = lc.representatives(embeddings, options.duplicate_threshold, progress=bar.move_to)
    distinct, place = np.unique(representative, return_inverse=True)

    with progress_bar("Clustering", 1) as bar:
        try:
            hierarchy = lc.hierarchical_kmeans(embeddings[distinct], options.levels, seed, progress=bar.move_to)
        except ValueError as error:
            raise LemonError(f"curate.select.levels: {error}") from None

    count = min(options.count or max(1, round(options.share * len(distinct))), len(distinct))
    selected = np.zeros(len(embeddings), bool)
    selected[distinct[hierarchy.sample(count, seed, options.pick)]] = True
    return Selection(representative, hierarchy.labels()[place], hierarchy.labels(0)[place], selected)
