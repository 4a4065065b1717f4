"""The out-of-body classifier: logistic regression on a frame's embedding, which tells a body's inside from all else.

It does the work of the two ResNet-18 classifiers in LEMON's data curation (Che et al., 2025), on the embeddings that
near-duplicate removal and clustering need anyway. `tools/fit_out_of_body.py` fits the weights that ship, and
docs/out-of-body.md is their model card.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.plugins import Embeddings, Filter, LemonError, ModelPath, Options, Scores, read_json, write_json

SHIPPED_FOLDER = Path(__file__).with_name("classifiers")
SHIPPED_EMBEDDERS = ("dinov2-fast", "dinov2-small")
# The two regularisers of a refit:
DRIFT_PENALTY = 3.0  # on the mean squared change in the logits of unlabelled frames
L2_PENALTY = 0.003  # on the squared change in the weights


class OutOfBodyClassifier(Options):
    """The parameters of the logistic regression, as its JSON file holds them. The positive class is "inside"."""

    embedder: str = "dinov2-small"
    bias: float
    weights: list[float] = Field(min_length=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate a JSON file of parameters."""
        return cls.parse(read_json(path), f"{path}: ")

    def write(self, path: Path) -> None:
        """Write the parameters to a JSON file, rounded to four decimals."""
        weights = np.round(self.weights, 4).tolist()
        write_json(path, {"embedder": self.embedder, "bias": round(self.bias, 4), "weights": weights})

    def logits(self, embeddings: Embeddings) -> Scores:
        """Return the log-odds that each embedding shows a body's inside."""
        return embeddings @ np.array(self.weights, np.float32) + np.float32(self.bias)

    def probabilities(self, embeddings: Embeddings) -> Scores:
        """Return the probability that each embedding shows a body's inside."""
        from scipy.special import expit

        return np.asarray(expit(self.logits(embeddings)), np.float32)

    def refit(
        self, embeddings: Embeddings, is_inside: NDArray[np.bool_], unlabelled: Embeddings, threshold_logit: float
    ) -> Self:
        """Return a classifier that fits labelled embeddings, and scores the unlabelled ones nearly as this one does.

        It minimises the logistic loss around `threshold_logit`, plus a quadratic penalty on the change in the weights.
        So a few examples of one class are enough.
        """
        from scipy.optimize import minimize
        from scipy.special import expit

        drift = DRIFT_PENALTY * unlabelled.T @ unlabelled / max(len(unlabelled), 1)
        penalty_matrix = L2_PENALTY * np.eye(len(self.weights)) + drift
        signs = np.where(is_inside, 1.0, -1.0)
        initial_logits = self.logits(embeddings) - threshold_logit
        features = embeddings.astype(np.float64)

        def loss_and_gradient(change: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            margins = signs * (initial_logits + features @ change)
            penalty_gradient = penalty_matrix @ change
            loss = np.logaddexp(0, -margins).sum() + change @ penalty_gradient / 2
            gradient = penalty_gradient - (signs * expit(-margins)) @ features
            return loss, gradient

        solution = minimize(loss_and_gradient, np.zeros(len(self.weights)), jac=True, method="L-BFGS-B")
        return type(self)(embedder=self.embedder, bias=self.bias, weights=(self.weights + solution.x).tolist())


class OutOfBodyFilter(Filter):
    """The base of the filters that use the out-of-body classifier: `inside` and `storyboard`."""

    shipped_name: ClassVar[str]  # of the parameters that are used unless `weights` is set
    weights: ModelPath | None = None
    threshold: float = Field(0.7, ge=0, le=1)

    @classmethod
    def shipped_file(cls, embedder: str) -> Path:
        """Return the file of the parameters that ship for an embedder."""
        return SHIPPED_FOLDER / f"{embedder}-{cls.shipped_name}.json"

    def embedders(self) -> Sequence[str]:
        """Return the embedder that `weights` were fitted on, or else those for which parameters ship."""
        return list(self._classifiers)

    def score_embeddings(self, embeddings: Embeddings) -> Scores:
        """Return the probability that each embedding shows a body's inside."""
        # The embedders for which parameters ship differ in length.
        for classifier in self._classifiers.values():
            if len(classifier.weights) == embeddings.shape[1]:
                return classifier.probabilities(embeddings)
        raise LemonError(f"{self.weights or self.name}: has no weights for embeddings of length {embeddings.shape[1]}")

    @cached_property
    def _classifiers(self) -> dict[str, OutOfBodyClassifier]:
        files = [self.weights] if self.weights else map(self.shipped_file, SHIPPED_EMBEDDERS)
        return {classifier.embedder: classifier for classifier in map(OutOfBodyClassifier.read, files)}
