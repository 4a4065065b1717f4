"""A causal multi-stage temporal convolutional network, as in TeCNO (Czempiel et al. 2020)."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins.evaluation import Head, Segmentation, Task
from lemonkit.plugins.networks import Network, Reads, Schedule, SequenceNetwork, Shape


class Tcn(Head):
    """Each stage looks back 2 ** (`layers` + 1) - 2 frames."""

    stages: int = Field(2, ge=1, le=8)
    layers: int = Field(8, ge=1, le=14)
    channels: int = Field(32, ge=2, le=1024)
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 1e-3

    def reads(self, task: Task | Segmentation) -> Reads | None:
        return "sequence" if isinstance(task, Task) and task.fps and not task.multilabel else None

    def network(self, shape: Shape) -> Network:
        return Stages(shape, self)

    def schedule(self) -> Schedule:
        return Schedule(self.epochs, self.learning_rate)


class Stage(nn.Module):
    """Tensors are channels x time. Each layer remembers the inputs that its next frame will need."""

    def __init__(self, inputs: int, classes: int, options: Tcn) -> None:
        super().__init__()
        width = options.channels
        self.reaches = [2 << layer for layer in range(options.layers)]
        self.first, self.last = nn.Conv1d(inputs, width, 1), nn.Conv1d(width, classes, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, 3, dilation=reach // 2), nn.ReLU(), nn.Conv1d(width, width, 1), nn.Dropout(0.5)
            )
            for reach in self.reaches
        )

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, kept = self.first(inputs), []
        for layer, past in zip(self.layers, memory.split(self.reaches, 1), strict=True):
            seen = torch.cat([past, hidden], 1)
            kept.append(seen[:, -past.shape[1] :])
            hidden = hidden + layer(seen)
        return self.last(hidden), torch.cat(kept, 1)


class Stages(SequenceNetwork):
    weights: Tensor

    def __init__(self, shape: Shape, options: Tcn) -> None:
        super().__init__(shape)
        inputs = [shape.widths[0], *[shape.classes] * (options.stages - 1)]
        self.norm = nn.LayerNorm(inputs[0])
        self.stages = nn.ModuleList(Stage(width, shape.classes, options) for width in inputs)
        self._remembered = options.stages, options.channels, (2 << options.layers) - 2
        self.register_buffer("weights", torch.ones(shape.classes), persistent=False)

    def start(self) -> Tensor:
        return self.weights.new_zeros(self._remembered)

    def balance(self, shares: Tensor) -> None:
        self.weights.copy_(torch.where(shares > 0, shares[shares > 0].median() / shares, 0))

    def stream(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        logits, memory = self._each_stage(features, memory)
        return logits[-1], memory

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Every stage is trained to be right."""
        logits, _ = self._each_stage(inputs, self.start())
        return torch.stack([functional.cross_entropy(own, targets.float(), self.weights) for own in logits]).mean()

    def _each_stage(self, features: Tensor, memory: Tensor) -> tuple[list[Tensor], Tensor]:
        inputs, logits, kept = self.norm(features).T, [], []
        for stage, past in zip(self.stages, memory, strict=True):
            own, past = stage(inputs, past)
            inputs = own.softmax(0)
            logits.append(own.T)
            kept.append(past)
        return logits, torch.stack(kept)
