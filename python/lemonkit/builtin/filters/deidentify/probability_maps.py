"""Finds the regions of a network's probability map, by hysteresis."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

ProbabilityMap = NDArray[np.float32]  # one for each cell of an image


def confident_regions(
    probabilities: ProbabilityMap, outline_probability: float, core_probability: float, min_core_cells: int
) -> Iterator[NDArray[np.float32]]:
    """Yield the N x 2 columns and rows of each region above one probability that has a core above another."""
    is_core = probabilities > core_probability
    if np.count_nonzero(is_core) < min_core_cells:
        return
    is_marked = probabilities > min(outline_probability, core_probability)
    _, labels = cv2.connectedComponents(is_marked.view(np.uint8))
    core_sizes = np.bincount(labels[is_core])
    for label in np.flatnonzero(core_sizes >= min_core_cells):
        yield np.argwhere(labels == label)[:, ::-1].astype(np.float32)
