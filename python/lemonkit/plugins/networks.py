"""Heads as networks, which can be fine-tuned, saved, streamed and exported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

# A picture's features; those of a video's frames in order; or feature maps, at depths that the encoder picks.
Reads = Literal["features", "sequence", "last-map", "last-maps", "spread-maps"]
IGNORE = 255  # in a mask: a pixel that is neither learnt nor scored


@dataclass(frozen=True)
class Shape:
    """`widths` are the channels of the maps that a head reads, from shallow to deep, or of the features alone."""

    reads: Reads
    widths: Sequence[int]
    classes: int
    multilabel: bool = False


@dataclass(frozen=True)
class Schedule:
    """For a head that learns by gradient steps. A batch is of images, or one whole video."""

    epochs: int
    learning_rate: float
    weight_decay: float = 0.01
    batch_size: int = 16


class Network(nn.Module):
    """From B x D features to B x classes logits, or from a list of maps to B x classes x h x w of any size."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def chances(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.shape.multilabel else logits.softmax(1)

    def loss(self, inputs: Any, targets: Tensor) -> Tensor:
        """`targets` are B x classes of 0 and 1, or B x H x W classes."""
        logits = self(inputs).float()
        if logits.ndim == 4:
            return _mask_loss(functional.interpolate(logits, targets.shape[1:], mode="bilinear"), targets.long())
        if self.shape.multilabel:
            return functional.binary_cross_entropy_with_logits(logits, targets.float())
        return functional.cross_entropy(logits, targets.float())


class SequenceNetwork(Network):
    """It sees a video's frames in order, and never a later one."""

    def start(self) -> Tensor:
        """What it remembers before the first frame."""
        raise NotImplementedError

    def stream(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the next T x D frames, and what it remembers after them."""
        raise NotImplementedError

    def balance(self, shares: Tensor) -> None:
        """Told each class's share of the training frames."""

    def forward(self, features: Tensor) -> Tensor:
        return self.stream(features, self.start())[0]


@dataclass(frozen=True)
class Fitted:
    """A predictor that is a network, and so can be saved."""

    network: Network

    @torch.no_grad()
    def __call__(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        logits = self.network.eval()(torch.from_numpy(features).to(next(self.network.parameters()).device))
        return self.network.chances(logits.double()).cpu().numpy()


def _mask_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, and soft Dice by image over the classes in it, which stops large regions from ruling."""
    counted = (targets != IGNORE)[:, None]
    truth = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    log_chances = logits.log_softmax(1)
    chances, sizes = log_chances.exp() * counted, truth.sum((2, 3))
    dice = 2 * (chances * truth).sum((2, 3)) / (chances.sum((2, 3)) + sizes + 1)
    cross_entropy = -(log_chances * truth).sum() / counted.sum().clamp(min=1)
    return cross_entropy + ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1)
