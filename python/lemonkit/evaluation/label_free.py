"""What can be measured with no labels: whether the features have collapsed, and little more."""

from collections.abc import Sequence

import faiss
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from lemonkit.dataset import Dataset
from lemonkit.evaluation.features import Extractor
from lemonkit.evaluation.pictures import StoredPictures
from lemonkit.plugins.evaluation import Features, Rows

LIMITS = (
    "These measures use no labels, and are taken on the footage that was trained on. A sharp fall warns of "
    "collapse. They cannot show that a backbone is better at any clinical task, or on other patients: "
    "only a labelled benchmark can."
)


class LabelFree(BaseModel):
    """Each measure, by backbone."""

    frames: int
    effective_rank: dict[str, float]
    adjacent_retrieval: dict[str, float]
    limits: str = LIMITS

    def rows(self) -> list[list[str]]:
        """For a table with a column for each backbone."""
        return [
            ["Effective rank", *(f"{value:.1f}" for value in self.effective_rank.values())],
            ["Nearest frame is adjacent in time", *(f"{value:.1%}" for value in self.adjacent_retrieval.values())],
        ]


def measure_without_labels(extractors: Sequence[Extractor], dataset: Dataset, pairs: int) -> LabelFree | None:
    """None if no two kept frames follow each other."""
    rows = _adjacent_pairs(dataset, pairs)
    if not len(rows):
        return None
    pictures = StoredPictures(dataset.images(rows), dataset.fingerprint)
    features = {extractor.label: extractor.features(pictures) for extractor in extractors}
    videos = dataset.video_numbers[rows]
    return LabelFree(
        frames=len(rows),
        effective_rank={label: effective_rank(x) for label, x in features.items()},
        adjacent_retrieval={label: adjacent_retrieval(x, rows, videos) for label, x in features.items()},
    )


def _adjacent_pairs(dataset: Dataset, pairs: int) -> Rows:
    """The rows of evenly spread pairs of kept frames that were sampled one after the other."""
    kept, videos = dataset.column("kept").to_numpy(), dataset.video_numbers
    firsts = np.flatnonzero(kept[:-1] & kept[1:] & (videos[:-1] == videos[1:]))
    firsts = firsts[np.linspace(0, len(firsts) - 1, min(pairs, len(firsts))).astype(np.intp)]
    return np.union1d(firsts, firsts + 1)


def effective_rank(features: Features) -> float:
    """The exponential of the entropy of the singular values (RankMe; Garrido et al. 2023). Collapse gives 1."""
    return float(np.exp(entropy(np.linalg.svd(normalize(features), compute_uv=False) + 1e-12)))


def adjacent_retrieval(features: Features, rows: Rows, videos: NDArray[np.int32]) -> float:
    """The share of frames whose most similar other frame was sampled just before or after them."""
    unit = normalize(features)
    _, found = faiss.knn(unit, unit, 2)
    nearest = np.where(found[:, 0] == np.arange(len(rows)), found[:, 1], found[:, 0])
    return float(np.mean((abs(rows[nearest] - rows) == 1) & (videos[nearest] == videos)))
