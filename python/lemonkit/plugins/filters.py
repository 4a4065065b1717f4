"""The three kinds of filter. For each video they run in this order, and in the recipe's within a kind."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit.images import Picture
from lemonkit.plugins.part import Part

Mask = NDArray[np.bool_]
Scores = NDArray[np.float32]
Embeddings = NDArray[np.float32]


class Video(Protocol):
    """A video that has not been sampled yet. Pictures have the size at which it will be."""

    @property
    def info(self) -> VideoInfo: ...

    @property
    def storyboard(self) -> Sequence[Picture]:
        """Up to 16 evenly spread frames."""

    def skim(self, interval: float) -> Iterator[Picture]:
        """A cheap frame about every `interval` seconds."""

    def embed(self, pictures: Sequence[Picture]) -> Embeddings:
        """One unit-length embedding a picture."""


@dataclass(frozen=True)
class Screening:
    """A verdict on a whole video. A `reason` rejects it.

    `examples` are frames that show its wanted content. Mask filters get them in place of the storyboard.
    """

    score: float
    reason: str | None = None
    examples: Sequence[Picture] = ()


@dataclass(frozen=True)
class FrameBatch:
    """Consecutive sampled frames, masked and cropped. `mask` marks the pixels that are left."""

    pictures: Sequence[Picture]
    embeddings: Embeddings
    mask: Mask


class Filter(Part):
    """A step of curation. Subclass one of the three kinds below."""

    kind = "filter"
    embedder: ClassVar[str | None] = None  # the backbone whose embeddings it was fitted on, if any


class VideoFilter(Filter):
    """Rejects a video before it is sampled."""

    @abstractmethod
    def screen(self, video: Video) -> Screening: ...


class MaskFilter(Filter):
    """Narrows the part of a video's frames that is kept. The rest is cropped off or painted black."""

    @abstractmethod
    def narrow(self, examples: Sequence[Picture], mask: Mask) -> Mask:
        """The pixels to keep, given example frames and what earlier filters kept."""


class FrameFilter(Filter):
    """Scores each frame once. Verdicts come from the stored scores, so a new threshold runs no model."""

    thresholds: ClassVar[frozenset[str]] = frozenset()  # the options that only `judge` reads

    @abstractmethod
    def score(self, frames: FrameBatch) -> Scores:
        """One number a frame."""

    @abstractmethod
    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Sequence[str | None]:
        """For each frame of a whole video, the reason to reject it, or None."""
