"""Contracts for heads that are networks, which can be fine-tuned, saved, streamed and exported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lemonkit._nn.supervised_losses import classification_loss, segmentation_loss
from lemonkit.plugins.signatures import CheckedSignatures

#: A head's input: an image's features; those of a video's frames in order; or feature maps, whose depths the encoder
#: picks: the last one, the last four, or four from across the backbone.
Reads = Literal["features", "sequence", "last-map", "last-maps", "spread-maps"]
#: The ignore index of masks, for a pixel that is neither learnt nor scored.
IGNORE = 255


@dataclass(frozen=True)
class Shape:
    """The input and the output of a head's network.

    `widths` are the channels of the feature maps that it reads, from shallow to deep, or of the features alone.
    `pools` says that it reads feature maps to classify whole images, and not to segment them.
    """

    reads: Reads
    widths: Sequence[int]
    classes: int
    multilabel: bool = False
    pools: bool = False

    @property
    def segments(self) -> bool:
        """Whether the network predicts masks."""
        return "map" in self.reads and not self.pools


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of a head that learns by gradient steps. A batch is of images, or is one whole video."""

    epochs: int
    learning_rate: float
    weight_decay: float = 0.01
    batch_size: int = 16


class Network(CheckedSignatures, nn.Module):
    """A head's network.

    It takes B x D features, or a list of B x C x h x w feature maps. It gives B x classes logits, or if it segments,
    B x classes x h x w logits of any size.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def chances(self, logits: Tensor) -> Tensor:
        """Return the class probabilities that these logits give."""
        if self.shape.multilabel:
            return logits.sigmoid()
        return logits.softmax(1)

    def loss(self, inputs: Any, targets: Tensor) -> Tensor:
        """Return the training loss of a batch. `targets` are B x classes labels of 0 and 1, or B x H x W masks."""
        logits = self(inputs).float()
        if logits.ndim == 4:
            return segmentation_loss(logits, targets, IGNORE)
        return classification_loss(logits, targets, self.shape.multilabel)


class SequenceNetwork(Network):
    """A causal network, which sees a video's frames in order and never a later one."""

    def start(self) -> Tensor:
        """Return the memory before the first frame."""
        raise NotImplementedError

    def stream(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the next T x D frames, and the memory after them."""
        raise NotImplementedError

    def balance(self, shares: Tensor) -> None:
        """Set class weights for the loss, from the fraction of the training frames that each class has."""

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits of a whole video's T x D frames."""
        logits, _ = self.stream(features, self.start())
        return logits


@dataclass(frozen=True)
class Fitted:
    """A predictor that is a trained network, and so can be saved."""

    network: Network

    @torch.no_grad()
    def __call__(self, features: NDArray[np.float32] | list[Tensor]) -> NDArray[np.float64]:
        """Return the class probabilities of some features, or of feature maps that are on the network's device."""
        device = next(self.network.parameters()).device
        inputs = features if isinstance(features, list) else torch.from_numpy(features).to(device)
        logits = self.network.eval()(inputs)
        return self.network.chances(logits.double()).cpu().numpy()
