"""Measures of a backbone that need no labels. They show whether its features have collapsed, and little more."""

from collections.abc import Mapping
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from lemonkit.dataset import Dataset
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.images import StoredImages
from lemonkit.evaluation.results import BenchmarkResult, announce_heads, store_results
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Features, Rows
from lemonkit.runs import EVALUATION_FOLDER, REPORT_FILE, RESULTS_FILE

LIMITS = (
    "These measures use no labels, and are taken on the footage that was trained on. A sharp fall warns of "
    "collapse. They cannot show that a backbone is better at any clinical task, or on other patients: "
    "only a labelled benchmark can."
)


class LabelFree(BaseModel):
    """The label-free measures of each backbone, on `frames` kept frames. `limits` says what they cannot show."""

    frames: int
    effective_rank: dict[str, float]
    adjacent_retrieval: dict[str, float]
    limits: str = LIMITS

    def rows(self) -> list[list[str]]:
        """Return the rows of a table with a column for each backbone."""
        return [
            ["Effective rank", *(f"{value:.1f}" for value in self.effective_rank.values())],
            ["Nearest frame is adjacent in time", *(f"{value:.1%}" for value in self.adjacent_retrieval.values())],
        ]


def measure_without_labels(
    backbones: Mapping[str, Backbone], dataset: Dataset, evaluation: Evaluation, output: Path
) -> LabelFree | None:
    """Measure each backbone on pairs of adjacent kept frames, or return None if the data set has no such pair."""
    rows = _adjacent_pairs(dataset, evaluation.options.frame_pairs)
    if not len(rows):
        return None
    images = StoredImages(dataset.images(rows), dataset.fingerprint)
    cache_folder = output / EVALUATION_FOLDER
    ranks = {}
    retrieval_rates = {}
    for label, backbone in backbones.items():
        extractor = FeatureExtractor.of_backbone(label, backbone, evaluation, cache_folder)
        features = extractor.features(images)
        ranks[label] = effective_rank(features)
        retrieval_rates[label] = adjacent_retrieval(features, rows, dataset.video_numbers[rows])
    return LabelFree(frames=len(rows), effective_rank=ranks, adjacent_retrieval=retrieval_rates)


def store_run_results(
    label_free: LabelFree | None, folder: Path, result: BenchmarkResult | None, heads: Mapping[str, Path]
) -> None:
    """Store the results of `lemon run`: the label-free measures, and the scores and heads of its benchmark, if any."""
    measures = label_free.model_dump() if label_free else None
    anonymous = {"label_free": measures, "benchmark": result.anonymous().model_dump() if result else None}
    named = {"label_free": measures, "benchmark": result.model_dump() if result else None}
    store_results(folder, RESULTS_FILE, anonymous, named, heads, reports=[REPORT_FILE])
    announce_heads(folder, heads)


def effective_rank(features: Features) -> float:
    """Return the exponential of the entropy of the singular values (RankMe; Garrido et al. 2023). Collapse gives 1."""
    singular_values = np.linalg.svd(normalize(features), compute_uv=False)
    return float(np.exp(entropy(singular_values + 1e-12)))


def adjacent_retrieval(features: Features, rows: Rows, videos: NDArray[np.int32]) -> float:
    """Return the fraction of frames whose most similar other frame was sampled just before or after them."""
    unit_features = normalize(features)
    _, neighbours = faiss.knn(unit_features, unit_features, 2)
    found_itself = neighbours[:, 0] == np.arange(len(rows))
    nearest = np.where(found_itself, neighbours[:, 1], neighbours[:, 0])
    is_adjacent = (abs(rows[nearest] - rows) == 1) & (videos[nearest] == videos)
    return float(is_adjacent.mean())


def _adjacent_pairs(dataset: Dataset, num_pairs: int) -> Rows:
    """Return the rows of evenly spread pairs of kept frames that were sampled one after the other."""
    is_kept = dataset.column("kept").to_numpy()
    videos = dataset.video_numbers
    first_rows = np.flatnonzero(is_kept[:-1] & is_kept[1:] & (videos[:-1] == videos[1:]))
    evenly_spread = np.linspace(0, len(first_rows) - 1, min(num_pairs, len(first_rows))).astype(np.intp)
    return np.union1d(first_rows[evenly_spread], first_rows[evenly_spread] + 1)
