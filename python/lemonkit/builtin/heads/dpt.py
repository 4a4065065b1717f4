"""The dense prediction transformer's decoder (Ranftl et al. 2021)."""

from collections.abc import Sequence

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins.evaluation import Head, Segmentation, Task
from lemonkit.plugins.networks import Network, Reads, Schedule, Shape

SCALES = (4, 2, 1, 0.5)  # of a ViT's grid, from shallow to deep. A ConvNet's maps are such a pyramid already.


class Dpt(Head):
    """Four maps from across the backbone become a pyramid, which is fused from coarse to fine."""

    width: int = Field(128, ge=4, le=1024)
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 2e-3

    def reads(self, task: Task | Segmentation) -> Reads | None:
        return "spread-maps" if isinstance(task, Segmentation) else None

    def network(self, shape: Shape) -> Network:
        return Decoder(shape, self.width)

    def schedule(self) -> Schedule:
        return Schedule(self.epochs, self.learning_rate, weight_decay=0.05)


def _convolution(width: int) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_convolution(width), _convolution(width))

    def forward(self, maps: Tensor) -> Tensor:
        branch: Tensor = self.branch(maps)
        return maps + branch


class Decoder(Network):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape)
        self.project = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(own), nn.Dropout2d(0.1), nn.Conv2d(own, width, 1)) for own in shape.widths
        )
        # A transposed convolution lets a token say where in its patch an edge lies.
        self.resample = nn.ModuleList(
            nn.ConvTranspose2d(width, width, int(scale), int(scale)) if scale >= 1 else nn.Conv2d(width, width, 3, 2, 1)
            for scale in SCALES * (len(set(shape.widths)) == 1)
        )
        self.refine = nn.ModuleList(Residual(width) for _ in SCALES[1:])
        self.fuse = nn.ModuleList(Residual(width) for _ in SCALES)
        self.output = nn.Sequential(_convolution(width), nn.ReLU(), nn.Conv2d(width, shape.classes, 1))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        pyramid = [project(own) for project, own in zip(self.project, maps, strict=True)]
        if self.resample:
            pyramid = [resample(own) for resample, own in zip(self.resample, pyramid, strict=True)]
        fused = self.fuse[-1](pyramid[-1])
        for level in reversed(range(len(self.refine))):
            enlarged = functional.interpolate(fused, pyramid[level].shape[2:], mode="bilinear")
            fused = self.fuse[level](enlarged + self.refine[level](pyramid[level]))
        logits: Tensor = self.output(fused)
        return logits
