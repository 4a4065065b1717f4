"""A backbone holds options, and builds an encoder, which is the network."""

from itertools import pairwise

from pydantic import Field
from torch import Tensor, nn

from lemonkit.plugins.backbones import Backbone, Encoder


class SmallNet(Backbone):
    """Four stages with random weights. The first has `width` channels, and each doubles them."""

    width: int = Field(16, ge=4, multiple_of=4)
    size: int = Field(96, ge=16)

    def load(self) -> Encoder:
        return Stages([self.width << stage for stage in range(4)], self.size)


class Stages(Encoder):
    pretrained = False

    def __init__(self, widths: list[int], size: int) -> None:
        super().__init__(size, dimensions=widths[-1], mean=(0.5, 0.3, 0.3), std=(0.25, 0.2, 0.2))
        self.stages = nn.Sequential()
        for before, after in pairwise([3, *widths]):
            self.stages.append(nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.GELU()))

    def features(self, normalised: Tensor) -> Tensor:
        last: Tensor = self.stages(normalised)
        return last.mean((2, 3))
