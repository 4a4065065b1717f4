"""The settings of the trainer, and those that pretraining adds. `base.toml` explains each key."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lemonkit._io.options import Options, added_option
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.durations import Duration
from lemonkit.plugins.training import Augmentation, Objective

_Fraction = Annotated[float, Field(ge=0, lt=1)]
# What one gradient norm is taken over: all parameters, the backbone and each head apart, or each tensor.
ClipScope = Literal["all", "network", "tensor"]

# These say how the work is done and not what comes of it, so they may change when a run resumes.
RESUMABLE_OPTIONS = {
    "accumulation",
    "activation_checkpointing",
    "checkpoint_minutes",
    "collapse_grace",
    "collapse_patience",
    "compile",
    "devices",
    "parallel",
    "workers",
}


class TrainerOptions(Options):
    """How to optimise, whatever the model and the data. Each default switches its feature off.

    Attributes:
        heads_first: The fraction of the steps for which the backbone is frozen while the heads learn.
        drop_path: The rate of stochastic depth.
        probes: The number of evenly spaced validations, besides that of the starting weights.
        accumulation: The number of microbatches in a step.
    """

    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    head_learning_rate: NonNegativeFloat | None = None
    final_learning_rate: NonNegativeFloat = 0.0
    rate_scaling: Literal["none", "linear", "sqrt"] = "none"
    reference_batch_size: PositiveInt = 1
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    patch_embedding_rate: NonNegativeFloat = 1.0
    class_token_rate: PositiveFloat = added_option(1.0)
    weight_decay: NonNegativeFloat
    final_weight_decay: NonNegativeFloat | None = None
    decay_layer_scale: bool = added_option(False)
    gradient_clip: PositiveFloat
    clip_scope: ClipScope = added_option("all")
    warmup: Duration[_Fraction]
    heads_first: _Fraction = 0.0
    frozen_layers: _Fraction = 0.0
    drop_path: _Fraction = 0.0
    precision: Literal["auto", "bf16", "fp32"]
    probes: PositiveInt
    collapse_grace: NonNegativeInt = 0
    collapse_patience: PositiveInt | None = None
    devices: int = Field(ge=1, le=64)
    parallel: Literal["ddp", "fsdp"]
    accumulation: PositiveInt
    activation_checkpointing: bool
    compile: bool
    workers: NonNegativeInt
    checkpoint_minutes: NonNegativeFloat

    @property
    def rate_scale(self) -> float:
        """The factor by which the batch size scales the peak learning rates."""
        ratio = self.batch_size / self.reference_batch_size
        if self.rate_scaling == "linear":
            return ratio
        if self.rate_scaling == "sqrt":
            return math.sqrt(ratio)
        return 1.0


class _MethodOptions(Options):
    """What to pretrain, and for how long.

    Attributes:
        least_steps: The minimum number of steps that `epochs` may come to.
        most_steps: The maximum.
        least_rank: The minimum fraction of the starting effective rank that the best checkpoint must keep.
        most_frames: The maximum number of selected frames to train on.
        cache_gigabytes: The disk budget for the outputs of frozen networks, such as a teacher.
    """

    backbone: str
    augmentation: str
    objective: str
    steps: PositiveInt | None = None
    epochs: PositiveFloat
    least_steps: PositiveInt
    most_steps: PositiveInt
    least_rank: float = Field(ge=0, le=1)
    most_frames: PositiveInt | None = None
    cache_gigabytes: float = Field(ge=0, le=1e6)


class PretrainOptions(TrainerOptions, _MethodOptions):
    """The `pretrain` table of a recipe, which holds the method's options and the trainer's."""


@dataclass(frozen=True)
class Pretraining:
    """The options of pretraining, with the components that they name."""

    options: PretrainOptions
    backbone: Backbone
    augmentation: Augmentation
    objective: Objective
    seed: int

    @property
    def parent_folders(self) -> list[Path]:
        """The folders of its starting weights and its teachers, which may be the exports of other runs."""
        parents = [self.backbone, *self.objective.backbone_options().values()]
        return [parent.folder for parent in parents if parent.folder is not None]

    def frame_count(self, selected: int) -> int:
        """Return the number of frames to train on, of this many selected ones."""
        return min(selected, self.options.most_frames or selected)

    def cache_gigabytes(self, frames: int) -> float:
        """Return the disk budget for cached outputs, which is 0 if no view of this many frames comes twice."""
        is_repeated = self.steps(frames) * self.options.batch_size > frames
        if is_repeated and not self.augmentation.is_random:
            return self.options.cache_gigabytes
        return 0

    def steps(self, frames: int) -> int:
        """Return the number of steps to train for, on this many frames."""
        options = self.options
        if options.steps is not None:
            return options.steps
        steps_for_epochs = math.ceil(options.epochs * frames / options.batch_size)
        return min(max(steps_for_epochs, options.least_steps), options.most_steps)

    def record(self, selected: int) -> dict[str, Any]:
        """Return all that decides the trained weights, besides the data, which has this many selected frames."""
        indirect = {"epochs", "least_steps", "most_steps", "most_frames", "cache_gigabytes"}
        record = self.options.model_dump(exclude=RESUMABLE_OPTIONS | indirect)
        frames = self.frame_count(selected)
        if frames < selected:
            record["frames"] = frames
        for component in self.backbone, self.augmentation, self.objective:
            record[component.kind] = component.record()
        record["steps"] = self.steps(frames)
        record["seed"] = self.seed
        return record
