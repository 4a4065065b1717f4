"""The curated data set on disk, and its private folder. No other package knows their format."""

from lemonkit.dataset.cases import NamedCase, case_columns, cases_by_video, named_cases
from lemonkit.dataset.integrity import DamagedFileError
from lemonkit.dataset.labels import public_labels
from lemonkit.dataset.linking import link_dataset
from lemonkit.dataset.manifest import DamagedManifestError, is_dataset, kept_settings, manifest_of, stored_settings
from lemonkit.dataset.migration import migrate_dataset
from lemonkit.dataset.reader import Dataset, open_as_stored, open_dataset
from lemonkit.dataset.restoring import restore_result
from lemonkit.dataset.results import (
    ANALYSIS,
    DAMAGED,
    FRAMES,
    PLACE_COLUMNS,
    PRIVATE_STEPS,
    RESERVE,
    SCREENING,
    SOURCE_GONE,
    Record,
    VideoResult,
    box_column,
    place_columns,
)
from lemonkit.dataset.review import Review, Verdict, Verdicts, span_around
from lemonkit.dataset.shards import FrameImages, StoredFrame, frame_name
from lemonkit.dataset.sources import (
    WITHDRAWN,
    Catalogue,
    Source,
    has_sources,
    is_case_hash,
    read_sources,
    sources_version,
)
from lemonkit.dataset.steps import Analysis, Screened, VideoSteps, stored_videos
from lemonkit.dataset.uses import note_continuation, note_run, noted_runs
from lemonkit.dataset.writer import DatasetWriter, Row, check_folder, read_verified

__all__ = [
    "ANALYSIS",
    "DAMAGED",
    "FRAMES",
    "PLACE_COLUMNS",
    "PRIVATE_STEPS",
    "RESERVE",
    "SCREENING",
    "SOURCE_GONE",
    "WITHDRAWN",
    "Analysis",
    "Catalogue",
    "DamagedFileError",
    "DamagedManifestError",
    "Dataset",
    "DatasetWriter",
    "FrameImages",
    "NamedCase",
    "Record",
    "Review",
    "Row",
    "Screened",
    "Source",
    "StoredFrame",
    "Verdict",
    "Verdicts",
    "VideoResult",
    "VideoSteps",
    "box_column",
    "case_columns",
    "cases_by_video",
    "check_folder",
    "frame_name",
    "has_sources",
    "is_case_hash",
    "is_dataset",
    "kept_settings",
    "link_dataset",
    "manifest_of",
    "migrate_dataset",
    "named_cases",
    "note_continuation",
    "note_run",
    "noted_runs",
    "open_as_stored",
    "open_dataset",
    "place_columns",
    "public_labels",
    "read_sources",
    "read_verified",
    "restore_result",
    "sources_version",
    "span_around",
    "stored_settings",
    "stored_videos",
]
