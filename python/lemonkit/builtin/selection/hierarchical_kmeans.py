"""EndoDINO's data curation (Dermyer et al. 2025, arXiv:2501.05488), by the method of Vo et al. 2024."""

from typing import Literal

from pydantic import PositiveInt

import lemon_core as lc
from lemonkit.plugins import CandidateFrames, LemonError, Selection, SelectionStrategy, added_option, progress_bar


class HierarchicalKMeans(SelectionStrategy):
    """Clusters the frames in levels, then samples evenly among the clusters, from the top level down.

    Rare scenes therefore make up more of the selection than of the footage.

    `levels` lists the number of clusters at each level, finest first. By default it depends on the number of frames.
    `pick` says which frames to take from a cluster of the finest level: "random", or the "closest" to its centroid.
    `iterations` is the maximum number of iterations of each k-means.
    """

    levels: list[PositiveInt] | None = None
    pick: Literal["random", "closest"] = "random"
    iterations: PositiveInt = added_option(15)

    def select(self, candidates: CandidateFrames, count: int, seed: int) -> Selection:
        """Return a balanced sample, with each frame's cluster at the coarsest and the finest level."""
        with progress_bar("Clustering", 1) as bar:
            try:
                hierarchy = lc.hierarchical_kmeans(
                    candidates.embeddings, self.levels, seed, iterations=self.iterations, progress=bar.move_to
                )
            except ValueError as error:
                raise LemonError(f"curate.select.levels: {error}") from None
        rows = hierarchy.sample(count, seed, self.pick)
        return Selection(rows, clusters=hierarchy.labels(-1), fine_clusters=hierarchy.labels(0))
