"""Turns videos into a data set, exports it, and withdraws cases from it. Start reading at `curate.curate_videos`."""

from lemonkit.curation.config import CurateOptions, Curation, ExecutionOptions
from lemonkit.curation.curate import curate_videos
from lemonkit.curation.export.folder import Export, Exporter
from lemonkit.curation.export.images import ImageExporter
from lemonkit.curation.export.videos import VideoExporter
from lemonkit.curation.ingest.discovery import find_files
from lemonkit.curation.ingest.inspection import InspectedFile, Inspection, inspect_archive
from lemonkit.curation.ingest.sources import source_at
from lemonkit.curation.survey import survey_curation
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.withdrawal import Withdrawal, withdraw_cases

__all__ = [
    "CurateOptions",
    "Curation",
    "Embedder",
    "ExecutionOptions",
    "Export",
    "Exporter",
    "ImageExporter",
    "InspectedFile",
    "Inspection",
    "VideoExporter",
    "Withdrawal",
    "curate_videos",
    "find_files",
    "inspect_archive",
    "source_at",
    "survey_curation",
    "withdraw_cases",
]
