"""Turns a teacher's last feature map into the student's targets: whitened tokens, and a bag of visual words.

Predicting a teacher's visual words is the idea of BoWNet (Gidaris et al. 2020) and OBoW (Gidaris et al. 2021).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_KMEANS_TOKENS = 32_768
KMEANS_ITERATIONS = 6
_MIN_DEVIATION = 1e-3  # as a fraction of the largest, so that a constant direction or word is not blown up


class DistillationTargets(nn.Module):
    """Holds the statistics of a teacher's tokens on the user's footage, which `fit` sets.

    Attributes:
        words: The visual words, which are the k-means centroids of the whitened tokens.
    """

    token_mean: Tensor
    whitening: Tensor
    words: Tensor
    word_mean: Tensor
    word_std: Tensor

    def __init__(self, channels: int, dimensions: int, word_count: int) -> None:
        super().__init__()
        self.dimensions = min(dimensions, channels)
        self.register_buffer("token_mean", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels, self.dimensions))
        self.register_buffer("words", torch.zeros(word_count, self.dimensions))
        self.register_buffer("word_mean", torch.zeros(word_count))
        self.register_buffer("word_std", torch.ones(word_count))

    def fit(self, tokens: Tensor) -> None:
        """Set the whitening, the words and their statistics from B x N x channels tokens of the teacher."""
        rows = tokens.flatten(0, 1)
        self.token_mean.copy_(rows.mean(0))
        centred = rows - self.token_mean
        variances, directions = torch.linalg.eigh((centred.T @ centred).double() / len(rows))
        largest = variances.argsort(descending=True)[: self.dimensions]
        deviations = _floored(variances[largest].clamp(min=0).sqrt())
        self.whitening.copy_(directions[:, largest] / deviations)

        whitened = self.whiten(tokens)
        self.words.copy_(_spherical_kmeans(whitened.flatten(0, 1), len(self.words)))
        presence = self._word_presence(whitened)
        self.word_mean.copy_(presence.mean(0))
        self.word_std.copy_(_floored(presence.std(0, correction=0)))

    def whiten(self, tokens: Tensor) -> Tensor:
        """Return the teacher's tokens as unit vectors of their whitened principal components.

        A few directions, such as the kind of tissue, hold most of the variance, and would drown out small objects.
        """
        return functional.normalize((tokens - self.token_mean) @ self.whitening, dim=-1)

    def bag_of_words(self, whitened: Tensor) -> Tensor:
        """Return how strongly each word is present among B x N whitened tokens, as B x words standard scores."""
        return (self._word_presence(whitened) - self.word_mean) / self.word_std

    def _word_presence(self, whitened: Tensor) -> Tensor:
        """Take the maximum over the tokens, so that a small object, such as a tool's tip, counts in full."""
        return (whitened @ self.words.T).amax(1)


def _floored(deviations: Tensor) -> Tensor:
    """Raise the deviations that are near 0. If all are, as on identical frames, they become 1."""
    largest = deviations.max()
    if largest < _MIN_DEVIATION**2:
        return torch.ones_like(deviations)
    return deviations.clamp(min=_MIN_DEVIATION * largest)


def _spherical_kmeans(points: Tensor, count: int) -> Tensor:
    """Return the unit centroids of a sample of some unit vectors. With too few of those, centroids repeat."""
    points = points[torch.randperm(len(points), device=points.device)[:MAX_KMEANS_TOKENS]]
    centroids = points[torch.arange(count, device=points.device) % len(points)]
    for _ in range(KMEANS_ITERATIONS):
        nearest = (points @ centroids.T).argmax(1)
        # The small term keeps an empty cluster where it is.
        centroids = functional.normalize((1e-3 * centroids).index_add_(0, nearest, points), dim=1)
    return centroids
