"""Chooses the frames whose labels would tell most about all the others.

Labels are taken for a Gaussian process over the embeddings, and each step picks the frame that removes most of its
variance. This is greedy A-optimal design (Cohn et al. 1996; Yu et al. 2006). It needs no labels itself.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular

Matrix = NDArray[np.float32]

LABEL_NOISE = 0.1  # its variance, where that of a frame about which nothing is known is 1
CANDIDATES_PER_STEP = 128


def covariance_given(embeddings: NDArray[np.floating], labelled: NDArray[np.floating]) -> Matrix:
    """Return the covariance of some frames' labels, given those of the frames with the `labelled` embeddings."""
    mean = embeddings.mean(axis=0, dtype=np.float32)
    vectors = _unit_length(embeddings - mean)
    covariance = _kernel(vectors, vectors)
    if len(labelled):
        known = _unit_length(labelled - mean)
        # Only those that are some frame's nearest are used, which bounds the work.
        known = known[np.unique((vectors @ known.T).argmax(axis=1))]
        root = cholesky(_kernel(known, known) + LABEL_NOISE * np.eye(len(known), dtype=np.float32), lower=True)
        explained = solve_triangular(root, _kernel(known, vectors), lower=True)
        covariance -= explained.T @ explained
    return covariance


def reduce_variance(
    covariance: Matrix,
    weights: Matrix,
    cases: NDArray[np.intp],
    picks_by_case: NDArray[np.integer],
    count: int,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Return the indices of up to `count` frames, each of which most reduces the weighted sum of all variances.

    A step tries a random sample of the frames. A frame's gain is divided by one more than the picks that its case has.
    """
    count = min(count, len(covariance))
    picks_by_case = picks_by_case.copy()
    is_open = np.ones(len(covariance), bool)
    explained = np.zeros((count, len(covariance)), np.float32)  # each pick takes the outer product of its row away
    chosen = np.zeros(count, np.intp)
    for step in range(count):
        candidates = rng.permutation(np.flatnonzero(is_open))[:CANDIDATES_PER_STEP]
        remaining = covariance[candidates] - explained[:step, candidates].T @ explained[:step]
        variances = remaining[np.arange(len(candidates)), candidates] + LABEL_NOISE
        gains = np.square(remaining) @ weights / variances
        best = np.argmax(gains / (1 + picks_by_case[cases[candidates]]))

        explained[step] = remaining[best] / np.sqrt(variances[best])
        chosen[step] = candidates[best]
        is_open[candidates[best]] = False
        picks_by_case[cases[candidates[best]]] += 1
    return chosen


def _kernel(first: Matrix, second: Matrix) -> Matrix:
    """Return the Gaussian kernel between each of some unit vectors and each of some others."""
    return np.asarray(np.exp(first @ second.T - 1))


def _unit_length(vectors: NDArray[np.floating]) -> Matrix:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6), np.float32)
