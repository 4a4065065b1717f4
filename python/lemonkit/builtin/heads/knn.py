"""The weighted k-nearest-neighbours (k-NN) classifier of DINO (Caron et al. 2021)."""

import faiss
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt
from scipy.special import softmax
from sklearn.preprocessing import normalize

from lemonkit.plugins import Features, Head, LabelMatrix, Predictor


class NearestNeighbours(Head):
    """Classifies an image by a vote of the `k` training images with the highest cosine similarity to it.

    The votes are weighted by a softmax of the similarities, whose temperature is `temperature`.
    """

    k: PositiveInt = 20
    temperature: PositiveFloat = 0.07

    def fit(self, features: Features, labels: LabelMatrix, multilabel: bool) -> Predictor:
        """Index the training features for exact search."""
        index = faiss.IndexFlatIP(features.shape[1])
        index.add(normalize(features))
        num_neighbours = min(self.k, len(features))

        def predict(queries: Features) -> NDArray[np.float64]:
            similarities, neighbours = index.search(normalize(queries), num_neighbours)
            weights = softmax(similarities.astype(np.float64) / self.temperature, axis=1)
            votes = np.einsum("qk,qkc->qc", weights, labels[neighbours])
            # Rounding makes unanimous votes equal, so that noise in the last bit ranks nothing.
            return np.asarray(votes.round(12))

        return predict
