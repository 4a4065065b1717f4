"""Runs filters over videos, then selects frames. Also what is done to a data set afterwards."""

from lemonkit.curation.config import CurateOptions, Curation
from lemonkit.curation.embedder import Embedder
from lemonkit.curation.executors import ExecutionOptions
from lemonkit.curation.export import Export, export_images, export_videos
from lemonkit.curation.fitting import FolderExamples, ReviewedExamples
from lemonkit.curation.inputs import find_files
from lemonkit.curation.inspection import InspectedFile, Inspection, inspect_archive
from lemonkit.curation.probing import source_at
from lemonkit.curation.runner import curate_videos
from lemonkit.curation.survey import survey_curation
from lemonkit.curation.withdrawal import Withdrawal, withdraw_case

__all__ = [
    "CurateOptions",
    "Curation",
    "Embedder",
    "ExecutionOptions",
    "Export",
    "FolderExamples",
    "InspectedFile",
    "Inspection",
    "ReviewedExamples",
    "Withdrawal",
    "curate_videos",
    "export_images",
    "export_videos",
    "find_files",
    "inspect_archive",
    "source_at",
    "survey_curation",
    "withdraw_case",
]
