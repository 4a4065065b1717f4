"""Probes with fixed settings, so that no test image has a say in them."""

import faiss
import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from lemonkit.plugins.evaluation import Features, Head, Predictor, Truth


class NearestNeighbours(Head):
    """The `k` training images of highest cosine similarity vote, the closest loudest, as in DINO."""

    k: PositiveInt = 20
    temperature: PositiveFloat = 0.07

    def fit(self, features: Features, truth: Truth, multilabel: bool) -> Predictor:
        index = faiss.IndexFlatIP(features.shape[1])
        index.add(normalize(features))

        def predict(queries: Features) -> NDArray[np.float64]:
            similarities, rows = index.search(normalize(queries), min(self.k, len(features)))
            weights = softmax(similarities.astype(np.float64) / self.temperature, axis=1)
            # Rounding makes unanimous votes equal, so that noise in the last bit ranks nothing.
            return np.asarray(np.einsum("qk,qkc->qc", weights, truth[rows]).round(12))

        return predict


class Linear(Head):
    """Logistic regression on standardised features. `c` is the inverse of the L2 penalty."""

    c: PositiveFloat = 0.1

    def fit(self, features: Features, truth: Truth, multilabel: bool) -> Predictor:
        scaler = StandardScaler().fit(features)
        scaled = scaler.transform(features)
        if multilabel:
            one_each = [self._fit_labels(scaled, column.astype(np.intp), 2) for column in truth.T]
            return lambda queries: np.column_stack([one(scaler.transform(queries))[:, 1] for one in one_each])
        predict = self._fit_labels(scaled, truth.argmax(axis=1), truth.shape[1])
        return lambda queries: predict(scaler.transform(queries))

    def _fit_labels(self, features: Features, labels: NDArray[np.intp], classes: int) -> Predictor:
        seen = np.unique(labels)
        model = LogisticRegression(C=self.c, max_iter=2000).fit(features, labels) if len(seen) > 1 else None

        def predict(queries: Features) -> NDArray[np.float64]:
            scores = np.zeros((len(queries), classes))
            scores[:, seen] = model.predict_proba(queries) if model else 1
            return scores

        return predict
