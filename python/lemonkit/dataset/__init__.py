"""The curated data set on disk, and its private folder. No other package knows their format."""

from lemonkit.dataset.cases import NamedCase, case_columns, cases_by_video, named_cases
from lemonkit.dataset.folders import check_dataset_folder, is_dataset_output, link_dataset
from lemonkit.dataset.integrity import DamagedFileError
from lemonkit.dataset.manifest import (
    DamagedManifestError,
    PendingWithdrawal,
    is_dataset,
    load_manifest,
    previous_settings,
    stored_settings,
)
from lemonkit.dataset.migration import migrate_dataset
from lemonkit.dataset.procedure_labels import deidentify_labels
from lemonkit.dataset.reader import Dataset, open_as_stored, open_dataset, open_last_commit
from lemonkit.dataset.restoring import restore_result
from lemonkit.dataset.results import UNCERTAINTY_COLUMN, Record, VideoResult
from lemonkit.dataset.review import NOT_APPLIED, Review
from lemonkit.dataset.run_records import record_continuation, record_run, recorded_runs
from lemonkit.dataset.schema import SOURCES_FILE, VideoRow, score_column, score_columns, video_folder
from lemonkit.dataset.shards import FrameImages
from lemonkit.dataset.sources import (
    Catalogue,
    Source,
    SourceStatus,
    has_sources,
    is_case_hash,
    read_sources,
    sources_checksum,
)
from lemonkit.dataset.store import stored_videos
from lemonkit.dataset.verdicts import Verdict, VerdictAction, Verdicts, verdict_span
from lemonkit.dataset.writer import DatasetWriter, read_verified_state

__all__ = [
    "NOT_APPLIED",
    "SOURCES_FILE",
    "UNCERTAINTY_COLUMN",
    "Catalogue",
    "DamagedFileError",
    "DamagedManifestError",
    "Dataset",
    "DatasetWriter",
    "FrameImages",
    "NamedCase",
    "PendingWithdrawal",
    "Record",
    "Review",
    "Source",
    "SourceStatus",
    "Verdict",
    "VerdictAction",
    "Verdicts",
    "VideoResult",
    "VideoRow",
    "case_columns",
    "cases_by_video",
    "check_dataset_folder",
    "deidentify_labels",
    "has_sources",
    "is_case_hash",
    "is_dataset",
    "is_dataset_output",
    "link_dataset",
    "load_manifest",
    "migrate_dataset",
    "named_cases",
    "open_as_stored",
    "open_dataset",
    "open_last_commit",
    "previous_settings",
    "read_sources",
    "read_verified_state",
    "record_continuation",
    "record_run",
    "recorded_runs",
    "restore_result",
    "score_column",
    "score_columns",
    "sources_checksum",
    "stored_settings",
    "stored_videos",
    "verdict_span",
    "video_folder",
]
