"""The one trainer, which pretraining and fine-tuning share. It knows no method by name."""

from lemonkit.training.checks import check_pretraining, check_teachers_load
from lemonkit.training.config import RESUMABLE_OPTIONS, Pretraining, PretrainOptions, TrainerOptions
from lemonkit.training.data import Batch, BatchLoader
from lemonkit.training.distributed import Rank
from lemonkit.training.model_selection import Validation, ValidationCallbacks, ValidationContext
from lemonkit.training.pretrain import pretrain_backbone, run_for
from lemonkit.training.trainer import TrainingJob, run_training

__all__ = [
    "RESUMABLE_OPTIONS",
    "Batch",
    "BatchLoader",
    "PretrainOptions",
    "Pretraining",
    "Rank",
    "TrainerOptions",
    "TrainingJob",
    "Validation",
    "ValidationCallbacks",
    "ValidationContext",
    "check_pretraining",
    "check_teachers_load",
    "pretrain_backbone",
    "run_for",
    "run_training",
]
