"""Runs filters over videos, then selects frames."""

from lemonkit.curation.config import CurateOptions, Curation
from lemonkit.curation.runner import curate_videos

__all__ = ["CurateOptions", "Curation", "curate_videos"]
