"""The linear head that tells the inside of a body from everything else. `tools/fit_gate.py` fits it."""

import functools
import json
from importlib import resources

import numpy as np
from scipy.special import expit

from lemonkit.plugins.filters import Embeddings, Scores

EMBEDDER = "dinov2-small"


@functools.cache
def _head() -> tuple[Scores, float]:
    head = json.loads(resources.files(__package__).joinpath("gate.json").read_bytes())
    return np.array(head["weights"], np.float32), head["bias"]


def inside_scores(embeddings: Embeddings) -> Scores:
    """From 0, surely outside, to 1, surely inside."""
    weights, bias = _head()
    return np.asarray(expit(embeddings @ weights + bias), np.float32)
