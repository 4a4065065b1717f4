"""A run on disk: its trainings, checkpoints and exported backbones. No other package knows a file name in it."""

from lemonkit.runs.best_checkpoint import BestCheckpoint, Candidate
from lemonkit.runs.checkpoints import CheckpointFolder, SavedCheckpoint
from lemonkit.runs.frame_index import FrameIndex, case_ids
from lemonkit.runs.layout import DATASET_FOLDER, EVALUATION_FOLDER, REPORT_FILE, RESULTS_FILE
from lemonkit.runs.provenance import (
    continuations_of,
    delete_images_and_features,
    exported_backbones,
    inherited_validations_of,
    pretraining_set,
    remove_outdated_images,
    remove_thumbnails,
    runs_of,
    training_of,
    trainings_on,
    validation_images_of,
    validations_behind,
)
from lemonkit.runs.run import Run
from lemonkit.runs.teachers import TeacherRecord, teachers_of

__all__ = [
    "DATASET_FOLDER",
    "EVALUATION_FOLDER",
    "REPORT_FILE",
    "RESULTS_FILE",
    "BestCheckpoint",
    "Candidate",
    "CheckpointFolder",
    "FrameIndex",
    "Run",
    "SavedCheckpoint",
    "TeacherRecord",
    "case_ids",
    "continuations_of",
    "delete_images_and_features",
    "exported_backbones",
    "inherited_validations_of",
    "pretraining_set",
    "remove_outdated_images",
    "remove_thumbnails",
    "runs_of",
    "teachers_of",
    "training_of",
    "trainings_on",
    "validation_images_of",
    "validations_behind",
]
