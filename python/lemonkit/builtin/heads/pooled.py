"""A classifier that pools over the patches of the last feature map, and so finds what is small, such as a tool's tip.

Its logits are a weighted mean of two classifiers'. One has a linear detector for each class, whose highest patch scores
are averaged, as in multiple-instance learning. The other is a logistic regression on each k-means prototype's highest
response, as on a bag of visual words. Both are fitted on half-whitened patches.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

import lemon_core as lc
from lemonkit.builtin.heads.linear import LinearClassifier, LinearProbe
from lemonkit.plugins import (
    Fitted,
    Head,
    LabelMatrix,
    MapReader,
    Network,
    Reads,
    Rows,
    Segmentation,
    Shape,
    Task,
    progress_bar,
)

DETECTOR_WEIGHT = 2 / 3
TOP_FRACTION = 1 / 64  # of the patches, which a detector's score is the mean of
WHITENING_POWER = 0.5  # full whitening would amplify noise
EIGENVALUE_FLOOR = 0.01  # as a fraction of their mean
MAX_SAMPLED_PATCHES = 20_000  # for the whitening and the prototypes
KMEANS_ITERATIONS = 3
READ_BATCH_SIZE = 128
DETECTOR_BATCH_SIZE = 32
LEARNING_RATE = 1e-2
WARMUP_FRACTION = 0.1
WEIGHT_DECAY = 0.1
WEIGHT_DROPOUT = 0.5


class PooledPatches(Head):
    """Classifies an image from its patch features, which suits small objects such as tools.

    It combines two classifiers on whitened patches. One is a linear detector for each class, averaged over its best
    patches. The other is a logistic regression on the image's highest response to each of some k-means prototypes.

    `prototypes` is the number of those prototypes.
    `c` is the inverse L2 penalty of the logistic regression, which is fitted on all the training images.
    `steps` is the number of steps for which the detectors are trained.
    `sample_gib` limits, in GiB of feature maps, the random sample of training images on which the whitening, the
    prototypes and the detectors are fitted.
    """

    prototypes: int = Field(512, ge=1, le=MAX_SAMPLED_PATCHES)
    c: PositiveFloat = 0.01
    steps: int = Field(300, ge=20)
    sample_gib: PositiveFloat = 1.0

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Read the last feature map, for classes only."""
        return "last-map" if isinstance(task, Task) else None

    def network(self, shape: Shape) -> "PatchPooling":
        """Build the detectors, the prototypes and the linear layer on their responses."""
        return PatchPooling(shape, self.prototypes)

    @torch.no_grad()
    def fit_maps(self, read_maps: MapReader, labels: LabelMatrix, multilabel: bool) -> Network:
        """Fit both classifiers, and fold the whitening and their weights in the mean into the network's layers."""
        sampled_rows, sample = _read_sample(read_maps, len(labels), self.sample_gib)
        width = sample.shape[2]
        network = self.network(Shape("last-map", [width], labels.shape[1], multilabel, pools=True)).to(sample.device)

        all_patches = sample.flatten(0, 1)
        patches = all_patches[torch.randperm(len(all_patches))[:MAX_SAMPLED_PATCHES]].float()
        mean = patches.mean(0)
        patches -= mean
        whitening = _half_whitening(patches)

        detectors = _WhitenedDetectors(network.shape, mean, whitening)
        detectors.fit(sample, torch.from_numpy(labels[sampled_rows]).to(sample.device), self.steps)
        weight, bias = detectors.unwhitened()
        network.detectors.weight.copy_(DETECTOR_WEIGHT * weight)
        network.detectors.bias.copy_(DETECTOR_WEIGHT * bias)

        prototypes = _spherical_kmeans(patches @ whitening, self.prototypes) @ whitening.T
        network.prototypes.weight.copy_(prototypes)
        responses = np.empty((len(labels), self.prototypes), np.float32)
        with progress_bar(f"Training {self.name}", len(labels)) as bar:
            for rows in _batches(np.arange(len(labels))):
                responses[rows] = network.responses(_patches(read_maps(rows))).cpu().numpy()
                bar.advance(len(rows))
        probe = LinearProbe(c=self.c).on(self.device).fit(responses, labels, multilabel)
        assert isinstance(probe, Fitted)
        network.classifier.load_state_dict(probe.network.state_dict())
        for parameter in network.classifier.parameters():
            parameter.mul_(1 - DETECTOR_WEIGHT)
        return network


class PatchPooling(Network):
    """Sums the detectors' pooled scores and a linear layer on the prototypes' highest responses."""

    def __init__(self, shape: Shape, num_prototypes: int) -> None:
        super().__init__(shape)
        self.detectors = nn.Linear(shape.widths[0], shape.classes)
        self.prototypes = nn.Linear(shape.widths[0], num_prototypes, bias=False)
        self.classifier = LinearClassifier(Shape("features", [num_prototypes], shape.classes))

    def responses(self, patches: Tensor) -> Tensor:
        """Return each prototype's highest response to each image's patches."""
        highest: Tensor = self.prototypes(patches).amax(1)
        return highest

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return B x classes logits."""
        patches = _patches(maps)
        logits: Tensor = _mean_of_top(self.detectors(patches)) + self.classifier(self.responses(patches))
        return logits


def _patches(maps: Sequence[Tensor]) -> Tensor:
    """Return the last of some feature maps as B x patches x C."""
    return maps[-1].flatten(2).transpose(1, 2)


def _mean_of_top(scores: Tensor) -> Tensor:
    """Pool B x patches x classes scores by the mean of each class's highest."""
    count = max(1, round(TOP_FRACTION * scores.shape[1]))
    return scores.transpose(1, 2).topk(count).values.mean(2)


def _batches(rows: Rows) -> list[Rows]:
    return np.array_split(rows, math.ceil(len(rows) / READ_BATCH_SIZE))


def _read_sample(read_maps: MapReader, num_images: int, max_gib: float) -> tuple[Rows, Tensor]:
    """Return random rows, and their images x patches x C patches, which take at most `max_gib` in half precision."""
    [first] = _patches(read_maps(np.arange(1))).half()
    count = max(1, int(max_gib * 2**30 / first.nbytes))
    rows = np.sort(torch.randperm(num_images)[:count].numpy())
    sample = first.new_empty(len(rows), *first.shape)
    for indices in _batches(np.arange(len(rows))):
        sample[indices[0] : indices[-1] + 1] = _patches(read_maps(rows[indices]))
    return rows, sample


def _half_whitening(centred: Tensor) -> Tensor:
    """Return the C x C matrix that partly whitens some patches from the right, and gives them a mean variance of 1."""
    covariance = (centred.T @ centred / len(centred)).cpu().double()
    variances, axes = torch.linalg.eigh(covariance)
    variances = variances.clamp(min=1e-12)
    scales = (variances + EIGENVALUE_FLOOR * variances.mean()) ** (-WHITENING_POWER / 2)
    scales /= (variances * scales**2).mean().sqrt()
    whitening: Tensor = (axes * scales).to(centred)
    return whitening


def _spherical_kmeans(patches: Tensor, count: int) -> Tensor:
    """Return `count` unit centroids of the patches' directions. Those for which there are too few patches are zero."""
    directions = functional.normalize(patches).cpu().numpy()
    seed = int(torch.randint(2**31, ()))
    clusters = lc.kmeans(directions, min(count, len(patches)), seed, iterations=KMEANS_ITERATIONS)
    centroids = functional.normalize(torch.tensor(clusters.centroids)).to(patches)
    return functional.pad(centroids, (0, 0, 0, count - len(centroids)))


class _WhitenedDetectors(Network):
    """The detectors in training, whose weights apply to centred and whitened patches."""

    def __init__(self, shape: Shape, mean: Tensor, whitening: Tensor) -> None:
        super().__init__(shape)
        self._mean = mean
        self._whitening = whitening
        self.weight = nn.Parameter(1e-3 * torch.randn(shape.classes, len(mean), device=mean.device))
        self.bias = nn.Parameter(mean.new_zeros(shape.classes))

    def unwhitened(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias for plain patches, which is far cheaper than whitening those."""
        weight = functional.dropout(self.weight, WEIGHT_DROPOUT, self.training) @ self._whitening.T
        return weight, self.bias - weight @ self._mean

    def forward(self, patches: Tensor) -> Tensor:
        """Return the B x classes logits of B x patches x C patches."""
        return _mean_of_top(functional.linear(patches, *self.unwhitened()))

    @torch.enable_grad()
    def fit(self, sample: Tensor, labels: Tensor, steps: int) -> None:
        """Train with AdamW on random batches of images, starting from each class's prevalence."""
        prevalence = (labels.sum(0) + 0.5) / (len(labels) + 1)
        self.bias.data.copy_(prevalence.logit() if self.shape.multilabel else prevalence.log())
        groups = [{"params": [self.weight], "weight_decay": WEIGHT_DECAY}, {"params": [self.bias], "weight_decay": 0.0}]
        optimiser = torch.optim.AdamW(groups)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=WARMUP_FRACTION)
        for _ in range(steps):
            batch = torch.randperm(len(sample))[:DETECTOR_BATCH_SIZE]
            optimiser.zero_grad()
            self.loss(sample[batch].float(), labels[batch]).backward()
            optimiser.step()
            scheduler.step()
        self.eval()
