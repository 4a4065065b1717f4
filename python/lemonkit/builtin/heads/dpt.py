"""The segmentation decoder of DPT (Ranftl et al. 2021, section 3, "Architecture"), which EndoDINO uses."""

from collections.abc import Sequence

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins import Head, Network, Reads, Schedule, Segmentation, Shape, Task

NUM_LEVELS = 4
UPSAMPLING_FACTORS = (4, 2, 1)  # of a ViT's first three maps; the deepest is downsampled by 2


class Dpt(Head):
    """Segments with DPT's decoder, which fuses four feature maps from across the backbone, from coarse to fine.

    `width` is the number of channels at each level of the decoder.
    """

    width: int = Field(128, ge=4, le=1024)
    epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 2e-3

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Read four evenly spread feature maps, for masks only."""
        return "spread-maps" if isinstance(task, Segmentation) else None

    def network(self, shape: Shape) -> Network:
        """Build the decoder."""
        return DptDecoder(shape, self.width)

    def schedule(self) -> Schedule:
        """Return the schedule that the options give."""
        return Schedule(self.epochs, self.learning_rate, weight_decay=0.05)


def _relu_conv_norm(width: int) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))


class ResidualConvUnit(nn.Module):
    """Two 3 x 3 convolutions with a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_relu_conv_norm(width), _relu_conv_norm(width))

    def forward(self, feature_map: Tensor) -> Tensor:
        """Add the branch's output to its input."""
        residual: Tensor = self.branch(feature_map)
        return feature_map + residual


class DptDecoder(Network):
    """DPT's reassemble and fusion blocks, with `width` channels at each level."""

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__(shape)
        self.project = nn.ModuleList()
        for channels in shape.widths:
            projection = nn.Sequential(nn.BatchNorm2d(channels), nn.Dropout2d(0.1), nn.Conv2d(channels, width, 1))
            self.project.append(projection)

        # A ViT's maps all have one size and width. A ConvNet's are a pyramid already.
        self.resample = nn.ModuleList()
        is_vit = len(set(shape.widths)) == 1
        if is_vit:
            for factor in UPSAMPLING_FACTORS:
                # A transposed convolution lets a token say where in its patch an edge lies.
                self.resample.append(nn.ConvTranspose2d(width, width, kernel_size=factor, stride=factor))
            self.resample.append(nn.Conv2d(width, width, kernel_size=3, stride=2, padding=1))

        self.refine = nn.ModuleList(ResidualConvUnit(width) for _ in range(NUM_LEVELS - 1))
        self.fuse = nn.ModuleList(ResidualConvUnit(width) for _ in range(NUM_LEVELS))
        self.output = nn.Sequential(_relu_conv_norm(width), nn.ReLU(), nn.Conv2d(width, shape.classes, 1))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return logits at the size of the pyramid's finest level."""
        pyramid = [project(feature_map) for project, feature_map in zip(self.project, maps, strict=True)]
        if self.resample:
            pyramid = [resample(level) for resample, level in zip(self.resample, pyramid, strict=True)]
        fused = self.fuse[-1](pyramid[-1])
        for level in reversed(range(NUM_LEVELS - 1)):
            upsampled = functional.interpolate(fused, pyramid[level].shape[2:], mode="bilinear")
            fused = self.fuse[level](upsampled + self.refine[level](pyramid[level]))
        logits: Tensor = self.output(fused)
        return logits
