"""The curated data set on disk. No other package knows its format."""

from lemonkit.dataset.reader import Dataset, FrameImages, open_dataset
from lemonkit.dataset.schema import Source
from lemonkit.dataset.steps import Analysis, Screened, VideoSteps
from lemonkit.dataset.writer import DatasetWriter

__all__ = ["Analysis", "Dataset", "DatasetWriter", "FrameImages", "Screened", "Source", "VideoSteps", "open_dataset"]
