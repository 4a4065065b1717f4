"""The settings of pretraining."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lemonkit.options import Options
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.training import Augmentation, Objective

Share = Annotated[float, Field(ge=0, lt=1)]


class PretrainOptions(Options):
    """The `pretrain` table of a recipe."""

    backbone: str
    augmentation: str
    objective: str
    steps: PositiveInt | None = None
    epochs: PositiveFloat
    least_steps: PositiveInt
    most_steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    head_learning_rate: NonNegativeFloat
    layer_decay: float = Field(gt=0, le=1)
    weight_decay: NonNegativeFloat
    gradient_clip: PositiveFloat
    warmup: Share
    heads_first: Share
    frozen_layers: Share
    workers: NonNegativeInt
    checkpoint_minutes: NonNegativeFloat


@dataclass(frozen=True)
class Pretraining:
    """The options, and the parts that they name."""

    options: PretrainOptions
    backbone: Backbone
    augmentation: Augmentation
    objective: Objective
    seed: int

    def steps(self, frames: int) -> int:
        options = self.options
        for_epochs = math.ceil(options.epochs * frames / options.batch_size)
        return options.steps or min(max(for_epochs, options.least_steps), options.most_steps)

    def record(self, frames: int) -> dict[str, Any]:
        """All that decides the trained weights, besides the data."""
        aside = {"workers", "checkpoint_minutes", "epochs", "least_steps", "most_steps"}
        parts = {part.kind: part.record() for part in (self.backbone, self.augmentation, self.objective)}
        return self.options.model_dump(exclude=aside) | parts | {"steps": self.steps(frames), "seed": self.seed}
