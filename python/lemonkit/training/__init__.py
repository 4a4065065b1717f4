"""The one trainer. It knows no method by name."""

from lemonkit.training.config import Pretraining, PretrainOptions
from lemonkit.training.provenance import forget_pictures, trainings_on
from lemonkit.training.ranks import choose_device, world_size
from lemonkit.training.run import Run
from lemonkit.training.trainer import train

__all__ = [
    "PretrainOptions",
    "Pretraining",
    "Run",
    "choose_device",
    "forget_pictures",
    "train",
    "trainings_on",
    "world_size",
]
