"""What the trainer needs of a method: views of a frame, and a loss on those views."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from lemonkit.images import Picture
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.part import Part


class Augmentation(Part):
    """Makes the views of a frame."""

    kind = "augmentation"

    @abstractmethod
    def views(self, picture: Picture, seed: int) -> Sequence[Picture]:
        """The same number and sizes for every frame, global views first. `seed` decides all chance."""


class Learner(nn.Module, ABC):
    """A method in training. Its state dict is all that a checkpoint keeps of it.

    Parameters that need gradients and are not the student's train at the heads' rate.
    """

    student: Encoder

    @abstractmethod
    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Scalars to log, "loss" among them. Views are B x 3 x H x W bytes; `progress` runs from 0 to 1."""

    def after_step(self, progress: float) -> None:
        """Called once the optimiser has moved the weights."""

    def result(self) -> Encoder:
        """The backbone to export."""
        return self.student


class Objective(Part):
    """A pretraining method."""

    kind = "objective"

    @abstractmethod
    def build(self, encoder: Encoder) -> Learner: ...
