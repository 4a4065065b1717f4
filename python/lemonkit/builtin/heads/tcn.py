"""The causal multi-stage temporal convolutional network (TCN) of TeCNO (Czempiel et al. 2020), which LEMON uses."""

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins import Head, Network, Reads, Schedule, Segmentation, SequenceNetwork, Shape, Task

KERNEL_SIZE = 3
DROPOUT = 0.5


class Tcn(Head):
    """Recognises surgical phases from a video's sequence of features, with a causal multi-stage temporal ConvNet.

    `stages` is the number of stages. Each stage after the first refines the probabilities of the one before.
    `layers` is the number of dilated convolutions in a stage, which sees `2 ** (layers + 1) - 2` earlier frames.
    `channels` is the width of those convolutions.
    """

    stages: int = Field(2, ge=1, le=8)
    layers: int = Field(8, ge=1, le=14)
    channels: int = Field(32, ge=2, le=1024)
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 1e-3

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Read a video's features in order, for tasks of videos with one class a frame."""
        if isinstance(task, Task) and task.fps and not task.multilabel:
            return "sequence"
        return None

    def network(self, shape: Shape) -> Network:
        """Build the stages."""
        return MultiStageTcn(shape, self.stages, self.layers, self.channels)

    def schedule(self) -> Schedule:
        """Return the schedule that the options give."""
        return Schedule(self.epochs, self.learning_rate)


class TcnStage(nn.Module):
    """Dilated causal convolutions with residual connections, on tensors of channels x time.

    Its memory holds the past inputs that each layer needs for the next frame, concatenated in time.
    """

    def __init__(self, in_channels: int, num_classes: int, num_layers: int, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv1d(in_channels, channels, 1)
        self.last = nn.Conv1d(channels, num_classes, 1)
        self.layers = nn.ModuleList()
        self.context_lengths = []
        for depth in range(num_layers):
            dilation = 2**depth
            dilated = nn.Conv1d(channels, channels, KERNEL_SIZE, dilation=dilation)
            self.layers.append(nn.Sequential(dilated, nn.ReLU(), nn.Conv1d(channels, channels, 1), nn.Dropout(DROPOUT)))
            self.context_lengths.append((KERNEL_SIZE - 1) * dilation)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the next frames, and the memory after them."""
        hidden = self.first(inputs)
        next_memory = []
        for layer, context in zip(self.layers, memory.split(self.context_lengths, dim=1), strict=True):
            with_context = torch.cat([context, hidden], dim=1)
            next_memory.append(with_context[:, -context.shape[1] :])
            hidden = hidden + layer(with_context)
        return self.last(hidden), torch.cat(next_memory, dim=1)


class MultiStageTcn(SequenceNetwork):
    """A first stage on the features, and further stages that each refine the probabilities of the one before."""

    class_weights: Tensor

    def __init__(self, shape: Shape, num_stages: int, num_layers: int, channels: int) -> None:
        super().__init__(shape)
        self.norm = nn.LayerNorm(shape.widths[0])
        first_stage = TcnStage(shape.widths[0], shape.classes, num_layers, channels)
        self.stages = nn.ModuleList([first_stage])
        for _ in range(num_stages - 1):
            self.stages.append(TcnStage(shape.classes, shape.classes, num_layers, channels))
        self._memory_shape = (num_stages, channels, sum(first_stage.context_lengths))
        self.register_buffer("class_weights", torch.ones(shape.classes), persistent=False)

    def start(self) -> Tensor:
        """Return zeros, which pad the video's past."""
        return self.class_weights.new_zeros(self._memory_shape)

    def balance(self, fractions: Tensor) -> None:
        """Weight the classes by median frequency balancing."""
        is_present = fractions > 0
        self.class_weights.copy_(torch.where(is_present, fractions[is_present].median() / fractions, 0))

    def stream(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last stage's logits, and the memory of all stages."""
        logits_by_stage, next_memory = self._run_stages(features, memory)
        return logits_by_stage[-1], next_memory

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return the class-weighted cross-entropy of a video, averaged over the stages."""
        logits_by_stage, _ = self._run_stages(inputs, self.start())
        losses = [functional.cross_entropy(logits, targets.float(), self.class_weights) for logits in logits_by_stage]
        return torch.stack(losses).mean()

    def _run_stages(self, features: Tensor, memory: Tensor) -> tuple[list[Tensor], Tensor]:
        inputs = self.norm(features).T
        logits_by_stage = []
        next_memory = []
        for stage, stage_memory in zip(self.stages, memory, strict=True):
            logits, stage_memory = stage(inputs, stage_memory)
            logits_by_stage.append(logits.T)
            next_memory.append(stage_memory)
            inputs = logits.softmax(0)
        return logits_by_stage, torch.stack(next_memory)
