"""Runs filters over videos, then selects frames."""

from lemonkit.curation.config import CurateOptions, Curation
from lemonkit.curation.inspection import InspectedFile, Inspection, inspect_archive
from lemonkit.curation.runner import curate_videos

__all__ = ["CurateOptions", "Curation", "InspectedFile", "Inspection", "curate_videos", "inspect_archive"]
