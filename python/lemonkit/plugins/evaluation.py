"""Contracts for benchmarks, which supply labelled images and splits, and for heads, which learn their labels."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lemonkit._io.images import apply_orientation
from lemonkit._io.mask_files import read_mask
from lemonkit.errors import LemonError
from lemonkit.plugins.base import BaseComponent, DeviceComponent
from lemonkit.plugins.networks import Network, Reads, Schedule, Shape
from lemonkit.plugins.signatures import SignatureError

#: A backbone's features, as images x dimensions.
Features = NDArray[np.float32]
#: Indices of images.
Rows = NDArray[np.intp]
#: Labels as images x classes, with True where an image has a class.
LabelMatrix = NDArray[np.bool_]
Truth = LabelMatrix  # its name in the first release
#: A function from features to probabilities, as images x classes.
Predictor = Callable[[Features], NDArray[np.float64]]
#: A function that gives some images' B x C x h x w feature maps, from shallow to deep.
MapReader = Callable[[Rows], list[Tensor]]


@dataclass(frozen=True)
class Task:
    """A classification task.

    Attributes:
        truth: The labels, as images x classes. Unless `multilabel`, an image has one class, or none to be left out.
        metrics: The names of `Metric` components. The first is the primary metric, which validation goes by.
        fps: If it is set, each group is a video, whose rows follow each other at this rate.
        components: Each maps the classes to coarser ones, which are scored too, as a triplet's instrument is.
    """

    name: str
    classes: Sequence[str]
    truth: LabelMatrix
    multilabel: bool
    metrics: Sequence[str] = ()
    fps: float | None = None
    components: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def subset(self, rows: Rows) -> Self:
        """Return the same task on some of its images."""
        return replace(self, truth=self.truth[rows])


@dataclass(frozen=True)
class Segmentation:
    """A segmentation task, with a mask file for each image.

    Attributes:
        colours: Maps a mask's 0xRRGGBB to a class, or to IGNORE. Without it, light is class 1 and dark is class 0.
        background: Whether class 0 is the background, which is learnt but not scored.
        metrics: The names of `Metric` components. The first is the primary metric, which validation goes by.
        palette_indices: Whether an index into a mask's palette counts as a grey level.
        orientations: For each mask, the EXIF orientation that lays it on its upright image.
    """

    name: str
    classes: Sequence[str]
    masks: Sequence[Path]
    colours: Mapping[int, int] | None = None
    background: bool = True
    metrics: Sequence[str] = ("mDice", "mIoU", "precision", "recall")
    palette_indices: bool = False
    orientations: Sequence[int] = ()

    def subset(self, rows: Rows) -> Self:
        """Return the same task on some of its images."""
        orientations = [self.orientations[row] for row in rows] if self.orientations else ()
        return replace(self, masks=[self.masks[row] for row in rows], orientations=orientations)

    def mask(self, row: int) -> NDArray[np.uint8]:
        """Read the class of each pixel of an upright image."""
        packed = read_mask(self.masks[row], self.palette_indices)
        if self.orientations:
            packed = apply_orientation(packed, self.orientations[row])
        if self.colours is None:
            brightness = (packed >> 16) + (packed >> 8 & 255) + (packed & 255)
            return np.asarray(brightness > 3 * 127, np.uint8)

        known_colours = np.array(sorted(self.colours))
        indices = np.searchsorted(known_colours, packed).clip(max=len(known_colours) - 1)
        unknown_colours = packed[known_colours[indices] != packed]
        if unknown_colours.size:
            raise LemonError(f"{self.masks[row]}: has the colour #{unknown_colours[0]:06x}, which is no class")
        classes = [self.colours[colour] for colour in known_colours]
        return np.asarray(np.take(classes, indices), np.uint8)


@dataclass(frozen=True)
class Published:
    """A published score of a frozen backbone with all labels, under the same protocol as the benchmark's."""

    task: str
    head: str
    metric: str
    backbone: str
    value: float
    credit: str

    def text(self) -> str:
        """Return a sentence that cites the score."""
        return f"Published ({self.credit}): {self.backbone}, {self.head} head, {self.metric} {self.value:.3f}."


@dataclass(frozen=True)
class WholeVideos:
    """Says that each path is a video with one label, and how its features are pooled.

    Its frames are sampled at `fps`, and weighted by the distance to their nearest `neighbours`.
    """

    fps: float
    neighbours: int


@dataclass(frozen=True)
class LabelledImages:
    """A benchmark's images, labels and splits. Each image is a row.

    Attributes:
        groups: A number for each image, which the images of one patient or video have in common.
        folds: Pairs of training rows and test rows.
        protocol: Describes the split to a reader.
        validation: For each fold, rows that are neither trained nor tested on.
        pooled: Whether a row is tested at most once, and the folds are scored together. If not, scores are averaged.
        group_names: The name of each number in `groups`.
        times: Where it is a number and not NaN, the path is a video, and the image is its frame at that second.
    """

    paths: Sequence[Path]
    groups: NDArray[np.intp]
    folds: Sequence[tuple[Rows, Rows]]
    tasks: Sequence[Task | Segmentation]
    protocol: str
    validation: Sequence[Rows] = ()
    pooled: bool = True
    group_names: Sequence[str] = ()
    times: NDArray[np.float64] | None = None
    whole_videos: WholeVideos | None = None
    published: Sequence[Published] = ()


class Benchmark(BaseComponent):
    """Reads a labelled data set, in the layout in which it is downloaded."""

    kind = "benchmark"
    # Whether `group_names` are those of a published data set, so that stored results may show them.
    public_names: ClassVar[bool] = False

    @abstractmethod
    def load(self, folder: Path) -> LabelledImages:
        """List the images in a folder, with their labels and splits."""


class Head(DeviceComponent):
    """Learns a task's labels from a backbone's outputs, as a linear probe does.

    A head that reads features needs only `fit`. Any other needs `network` and `schedule`. One that classifies images
    from their feature maps may define `fit_maps` in place of `schedule`.
    """

    kind = "head"

    def reads(self, task: Task | Segmentation) -> Reads | None:
        """Return the input that this head needs for a task, or None if it does not suit the task."""
        return "features" if isinstance(task, Task) else None

    def variants(self) -> Sequence[Self]:
        """Return the hyperparameter grid that validation data chooses from, for a head with `fit` or `fit_maps`."""
        return [self]

    def fit(self, features: Features, truth: LabelMatrix, multilabel: bool) -> Predictor:
        """Learn the labels `truth`, and return a function from features to a score from 0 to 1 for each class.

        A class may have no example. Return `Fitted(network)` for a head that is to be saved.
        """
        raise SignatureError(f"the head {self.name!r} must define `def fit(self, features, truth, multilabel)`")

    def fit_maps(self, read_maps: MapReader, labels: LabelMatrix, multilabel: bool) -> Network:
        """Learn `labels` from feature maps, and return a trained network of the kind that `network` builds.

        `read_maps` takes indices into `labels`. The maps may not fit in memory, and on a large benchmark each call runs
        the backbone, so read batches, and each image as seldom as possible. PyTorch's generator is seeded.
        """
        raise NotImplementedError

    def network(self, shape: Shape) -> Network | None:
        """Build an untrained network, or return None if this head is not one."""
        return None

    def schedule(self) -> Schedule:
        """Return the hyperparameters with which the network is trained on a frozen backbone."""
        raise SignatureError(f"the head {self.name!r} must define `def schedule(self)`")


def fits_maps(head: Head, task: Task | Segmentation) -> bool:
    """Return whether a head learns a task through its `fit_maps`."""
    is_defined = type(head).fit_maps is not Head.fit_maps
    return is_defined and isinstance(task, Task) and "map" in (head.reads(task) or "")


def shape_for(task: Task | Segmentation, reads: Reads, widths: Sequence[int]) -> Shape:
    """Return the shape of a network that learns a task from inputs of these widths."""
    if isinstance(task, Segmentation):
        return Shape(reads, widths, len(task.classes))
    return Shape(reads, widths, len(task.classes), task.multilabel, pools="map" in reads)
