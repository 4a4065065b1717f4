"""Runs filters over videos, then selects frames. Also what is done to a data set afterwards."""

from lemonkit.curation.config import CurateOptions, Curation
from lemonkit.curation.embedder import Embedder
from lemonkit.curation.executors import ExecutionOptions
from lemonkit.curation.export import Export, Exporter, update_export
from lemonkit.curation.export_images import ImageExporter
from lemonkit.curation.export_video import VideoExporter
from lemonkit.curation.fitting import FolderExamples, ReviewedExamples
from lemonkit.curation.inputs import find_files
from lemonkit.curation.inspection import InspectedFile, Inspection, inspect_archive
from lemonkit.curation.probing import source_at
from lemonkit.curation.runner import curate_videos
from lemonkit.curation.survey import survey_curation
from lemonkit.curation.withdrawal import Withdrawal, withdraw_cases

__all__ = [
    "CurateOptions",
    "Curation",
    "Embedder",
    "ExecutionOptions",
    "Export",
    "Exporter",
    "FolderExamples",
    "ImageExporter",
    "InspectedFile",
    "Inspection",
    "ReviewedExamples",
    "VideoExporter",
    "Withdrawal",
    "curate_videos",
    "find_files",
    "inspect_archive",
    "source_at",
    "survey_curation",
    "update_export",
    "withdraw_cases",
]
