"""The one trainer. It knows no method by name."""

from lemonkit.training.config import Pretraining, PretrainOptions
from lemonkit.training.ranks import choose_device, world_size
from lemonkit.training.run import Run
from lemonkit.training.trainer import train

__all__ = ["PretrainOptions", "Pretraining", "Run", "choose_device", "train", "world_size"]
