"""The contracts of the six kinds of filter, and the types that they take and return.

For each video the kinds run in the order in which they are defined here. Within a kind, the recipe's order holds.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemon_core import VideoInfo
from lemonkit._io.hashing import key_of
from lemonkit._io.images import Boxes, RGBImage
from lemonkit.errors import LemonError
from lemonkit.plugins.base import DeviceComponent
from lemonkit.plugins.labels import Labels, Naming

#: An H x W mask, in which True marks a pixel that is kept.
Mask = NDArray[np.bool_]
#: One score for each frame.
Scores = NDArray[np.float32]
#: N x D embeddings, of unit length.
Embeddings = NDArray[np.float32]
#: For each frame, the reason to reject it, or None to keep it.
Reasons = Sequence[str | None]


class FilterReason(StrEnum):
    """The reasons for which the built-in filters reject a frame or a video. Data sets store their values.

    A plugin's filter may give one of these, a `NonSurgical`, or any other string.
    """

    # Of a frame:
    OUTSIDE = "outside"  # it is out of the body
    NEAR_OUTSIDE = "near-outside"  # it lies within the safety margin around such a frame
    NON_SURGICAL = "non-surgical"  # LEMON's frame classifier rejects it
    BLANK = "blank"  # it is black or featureless
    TRIMMED = "trimmed"  # it comes before the surgery starts, or after it ends
    # Of a whole video:
    NOT_ENDOSCOPY = "not-endoscopy"  # its storyboard shows too little of a body's inside
    TOO_MUCH_NON_SURGICAL = "too-much-non-surgical"  # too many frames within its surgery are not surgical


_NON_SURGICAL_REASONS = (FilterReason.OUTSIDE, FilterReason.NON_SURGICAL, FilterReason.BLANK, FilterReason.TRIMMED)


class NonSurgical(str):
    """A plugin's reason to reject a frame, such as `NonSurgical("slide")`, which says that it shows no surgery.

    Timeline filters, such as trimming, count those frames. A plain string, such as "glare", rejects only its frame.
    """


def shows_surgery(reason: str | None) -> bool:
    """Tell whether a frame with this rejection reason, or with none, counts as surgical.

    A string with the value of a `FilterReason` means the same as that reason.
    """
    if isinstance(reason, NonSurgical):
        return False
    return reason not in _NON_SURGICAL_REASONS


class Video(Protocol):
    """A video that has not been sampled yet. Its frames come at the size at which it will be."""

    @property
    def info(self) -> VideoInfo:
        """The media info: size, duration, frame rate and codec."""

    @property
    def storyboard(self) -> Sequence[RGBImage]:
        """Up to 16 evenly spread frames."""

    def skim(self, interval: float) -> Iterator[RGBImage]:
        """Yield a frame that is cheap to decode about every `interval` seconds."""

    def embed(self, pictures: Sequence[RGBImage]) -> Embeddings:
        """Return an L2-normalised embedding for each image."""


@dataclass(frozen=True)
class Screening:
    """A video filter's verdict on a whole video.

    Attributes:
        score: A number that the data set stores for the video.
        reason: The reason to reject the video, or None to let it pass.
        examples: Frames that show the content to keep. Mask filters get them in place of the storyboard.
    """

    score: float
    reason: str | None = None
    examples: Sequence[RGBImage] = ()


@dataclass(frozen=True)
class FrameBatch:
    """Consecutive sampled frames of a video, as a frame filter gets them.

    Attributes:
        pictures: The images, masked and cropped.
        embeddings: The embedding of each image.
        mask: The pixels of those images that the mask filters kept.
        originals: The same frames, neither masked nor cropped.
    """

    pictures: Sequence[RGBImage]
    embeddings: Embeddings
    mask: Mask
    originals: Sequence[RGBImage] = ()


class Examples(Protocol):
    """The training examples of `lemon fit`, from labelled folders or a reviewed data set. They are read on demand."""

    @property
    def path(self) -> Path:
        """The folder or data set that they come from."""

    @property
    def embedder(self) -> str:
        """The embedder of their embeddings, as `Filter.embedders` names it."""

    @property
    def wanted(self) -> NDArray[np.bool_]:
        """The binary label of each example: True if it should be kept."""

    @property
    def embeddings(self) -> Embeddings:
        """The embedding of each example."""

    @property
    def others(self) -> Embeddings:
        """Unlabelled embeddings: a sample of a data set's frames that have no verdict. Folders have none."""

    @property
    def files(self) -> Sequence[Path]:
        """The image or video of each example. Only folders have them."""


def embedder_name(record: Mapping[str, Any]) -> str:
    """Return the name by which filters know the backbone of a record. Options come as a key, since they hold paths."""
    name: str = record["name"]
    return f"{name}#{key_of(record['options'])}" if record["options"] else name


class Filter(DeviceComponent):
    """A step of curation. Subclass one of the kinds below."""

    kind = "filter"
    embedder: ClassVar[str | None] = None  # the backbone whose embeddings it was fitted on, if any

    def embedders(self) -> Sequence[str]:
        """Return the embedders that it works with, the best first. With none, it works with any."""
        return [self.embedder] if self.embedder else []

    def fit(self, examples: Examples, output: Path, seed: int) -> dict[str, float]:
        """Train on examples, write a file for the `weights` option, and return metrics to show."""
        raise LemonError(f"the filter {self.name!r} has nothing to fit")


class LabelFilter(Filter):
    """Says which procedure a video shows. What the user's table or a reviewer says overrules it."""

    @abstractmethod
    def label(self, naming: Naming, found: Labels) -> Labels:
        """Return a video's labels, given its title and file name, and the labels that earlier filters found."""


class VideoFilter(Filter):
    """Rejects a video before it is sampled."""

    @abstractmethod
    def screen(self, video: Video) -> Screening:
        """Score a video from a few of its frames, and say whether to reject it."""


class MaskFilter(Filter):
    """Narrows a video's static mask, which marks the pixels to keep. The rest is cropped off or painted black."""

    @abstractmethod
    def narrow(self, examples: Sequence[RGBImage], mask: Mask) -> Mask:
        """Return the pixels to keep, given example frames and the pixels that earlier filters kept."""


class RegionFilter(Filter):
    """Detects, frame by frame, the boxes that must be painted black.

    `linger` is the radius of temporal dilation: a box also covers so many frames on each side, in case it is missed
    there. With `lingers_only_in_place`, that holds only for a box that two of those frames have in about one place.
    """

    lingers_only_in_place: ClassVar[bool] = False
    linger: int = Field(0, ge=0, le=30)

    @abstractmethod
    def find(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Boxes]:
        """Return the boxes in each image, which is a whole frame. What lies outside `mask` is removed anyway."""

    def find_by_kind(self, pictures: Sequence[RGBImage], mask: Mask) -> Sequence[Mapping[str, Boxes]]:
        """Return the same boxes by the kind of thing that they cover, which reports count: by default, `name`."""
        return [{self.name: boxes} for boxes in self.find(pictures, mask)]


class FrameFilter(Filter):
    """Scores each frame once, and rejects frames by their stored scores, so that a new threshold runs no model."""

    thresholds: ClassVar[frozenset[str]] = frozenset()  # the options that only `judge` reads
    # The score to assume just beyond a cut whose other side is missing. With None, nothing is assumed.
    unknown_score: ClassVar[float | None] = None

    @abstractmethod
    def score(self, frames: FrameBatch) -> Scores:
        """Return one number for each frame."""

    @abstractmethod
    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Return, for each frame of a whole video, the reason to reject it, or None. See also `NonSurgical`."""

    def doubt(self, scores: Scores) -> Scores:
        """Return each frame's uncertainty, from 0 to 1. `lemon review` shows the most uncertain frames first."""
        return np.zeros_like(scores)


class EmbeddingFilter(FrameFilter):
    """Scores frames from their embeddings alone. Those are stored, so a change of its options decodes no video."""

    @abstractmethod
    def score_embeddings(self, embeddings: Embeddings) -> Scores:
        """Return one number for each embedding."""

    def score(self, frames: FrameBatch) -> Scores:
        """Score the frames' embeddings."""
        return self.score_embeddings(frames.embeddings)


class TimelineFilter(Filter):
    """Trims or rejects a video by the rejection reasons of its frames. `shows_surgery` tells what each means."""

    def trim(self, reasons: Reasons, fps: float) -> Reasons:
        """Return, for each sampled frame, a further reason to reject it, or None."""
        return [None] * len(reasons)

    def reject(self, reasons: Reasons, fps: float) -> str | None:
        """Return the reason to reject the whole video, or None."""
        return None


FILTER_KINDS = (LabelFilter, VideoFilter, MaskFilter, RegionFilter, FrameFilter, TimelineFilter)
