"""Linear probes: logistic regression on an image's features, or on each position of its feature maps.

The two segmentation probes are the linear and the boosted linear head of EndoDINO (Dermyer et al. 2025).
"""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins import (
    Features,
    Fitted,
    Head,
    LabelMatrix,
    Network,
    Predictor,
    Reads,
    Schedule,
    Segmentation,
    Shape,
    Task,
)

C_GRID = (0.1, 0.01, 0.001, 1.0)  # the first is used where there is no validation data
SATURATED_LOGIT = 1e4  # of a class that every training image has, or none
MAX_ITERATIONS = 500


class LinearProbe(Head):
    """A linear probe: logistic regression on standardised features, or for segmentation on the last feature map.

    `c` is the inverse of the L2 penalty in classification. Unless you set it, validation data chooses it, if there is
    any. `epochs` and `learning_rate` apply only to segmentation.
    """

    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 1e-2
    c: PositiveFloat | None = None

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Read the last feature map for masks, and the features for classes."""
        return "last-map" if isinstance(task, Segmentation) else "features"

    def variants(self) -> Sequence[Self]:
        """Offer a grid of `c`, unless it is set."""
        if self.c:
            return [self]
        return [self.model_copy(update={"c": c}) for c in C_GRID]

    def network(self, shape: Shape) -> Network:
        """Build one linear layer, on features or on feature maps."""
        return LinearClassifier(shape) if shape.reads == "features" else LinearSegmenter(shape)

    def schedule(self) -> Schedule:
        """Return the schedule for masks."""
        return Schedule(self.epochs, self.learning_rate)

    def fit(self, features: Features, labels: LabelMatrix, multilabel: bool) -> Predictor:
        """Solve the logistic regression, and fold the standardisation into its layer."""
        inputs = torch.tensor(features, device=self.device).float()
        targets = torch.tensor(labels, device=self.device).float()
        prevalence = targets.mean(0)
        is_learnable = (prevalence > 0) & (prevalence < 1)

        network = LinearClassifier(Shape("features", [features.shape[1]], labels.shape[1], multilabel)).to(self.device)
        weight = network.layer.weight.data.zero_()
        bias = network.layer.bias.data.copy_(SATURATED_LOGIT * (2 * prevalence - 1))
        if is_learnable.any():
            mean = inputs.mean(0)
            std = inputs.std(0, correction=0).clamp(min=1e-8)
            standardised = inputs.sub_(mean).div_(std)
            c = self.c or C_GRID[0]
            coefficients, intercepts = _logistic_regression(standardised, targets[:, is_learnable], multilabel, c)
            weight[is_learnable] = coefficients / std
            bias[is_learnable] = intercepts - coefficients @ (mean / std)
        return Fitted(network)


class BoostedLinear(Head):
    """A linear segmentation probe on the last four feature maps, concatenated."""

    epochs: PositiveInt = 20
    learning_rate: PositiveFloat = 3e-3

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Read the last four feature maps, for masks only."""
        return "last-maps" if isinstance(task, Segmentation) else None

    def network(self, shape: Shape) -> Network:
        """Build one linear layer on the feature maps."""
        return LinearSegmenter(shape)

    def schedule(self) -> Schedule:
        """Return the schedule that the options give."""
        return Schedule(self.epochs, self.learning_rate)


@torch.enable_grad()
def _logistic_regression(inputs: Tensor, targets: Tensor, multilabel: bool, c: float) -> tuple[Tensor, Tensor]:
    """Return the coefficients and intercepts that scikit-learn's `LogisticRegression` would.

    All classes are solved at once and on the device, which a hundred triplets on 100,000 frames need.
    """
    prevalence = targets.mean(0)
    intercepts = prevalence.logit() if multilabel else prevalence.log()
    intercepts.requires_grad_()
    coefficients = inputs.new_zeros(targets.shape[1], inputs.shape[1], requires_grad=True)
    cross_entropy = functional.binary_cross_entropy_with_logits if multilabel else functional.cross_entropy
    solver = torch.optim.LBFGS(
        [coefficients, intercepts],
        max_iter=MAX_ITERATIONS,
        tolerance_grad=1e-5,
        tolerance_change=1e-9,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def compute_loss() -> Tensor:
        solver.zero_grad()
        logits = functional.linear(inputs, coefficients, intercepts).double()
        data_term = cross_entropy(logits, targets.double(), reduction="sum")
        penalty = coefficients.double().square().sum() / (2 * c)
        loss = (data_term + penalty) / len(inputs)
        loss.backward()
        return loss

    solver.step(compute_loss)
    return coefficients.detach(), intercepts.detach()


class LinearClassifier(Network):
    """One linear layer on an image's features."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.layer = nn.Linear(shape.widths[0], shape.classes)

    def forward(self, features: Tensor) -> Tensor:
        """Return B x classes logits."""
        logits: Tensor = self.layer(features)
        return logits


class LinearSegmenter(Network):
    """Batch norm and a 1 x 1 convolution on each feature map.

    The sum of their logits equals one layer on the concatenated maps, and a ConvNet's deep maps need no upsampling.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.layers = nn.ModuleList()
        for width in shape.widths:
            self.layers.append(nn.Sequential(nn.BatchNorm2d(width), nn.Conv2d(width, shape.classes, 1)))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return logits at the size of the first map."""
        size = maps[0].shape[2:]
        logits_by_map = [layer(feature_map) for layer, feature_map in zip(self.layers, maps, strict=True)]
        upsampled = [functional.interpolate(logits, size, mode="bilinear") for logits in logits_by_map]
        return torch.stack(upsampled).sum(0)
