"""The curated data set on disk. No other package knows its format."""

from lemonkit.dataset.linking import link_dataset
from lemonkit.dataset.reader import (
    Dataset,
    FrameImages,
    is_dataset,
    kept_settings,
    open_as_stored,
    open_dataset,
    stored_settings,
)
from lemonkit.dataset.review import Review, Verdict, Verdicts
from lemonkit.dataset.schema import Catalogue, Source
from lemonkit.dataset.steps import Analysis, DamagedStepError, Screened, StoredFrame, VideoSteps, box_column
from lemonkit.dataset.uses import note_run, noted_runs
from lemonkit.dataset.writer import DatasetWriter, read_sources, settled_videos

__all__ = [
    "Analysis",
    "Catalogue",
    "DamagedStepError",
    "Dataset",
    "DatasetWriter",
    "FrameImages",
    "Review",
    "Screened",
    "Source",
    "StoredFrame",
    "Verdict",
    "Verdicts",
    "VideoSteps",
    "box_column",
    "is_dataset",
    "kept_settings",
    "link_dataset",
    "note_run",
    "noted_runs",
    "open_as_stored",
    "open_dataset",
    "read_sources",
    "settled_videos",
    "stored_settings",
]
