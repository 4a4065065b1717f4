"""What the readers of all annotation formats return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lemonkit.builtin.benchmarks.subsets import Subset


class Outline(Protocol):
    """The pixels of a region."""

    def draw(self, width: int, height: int) -> NDArray[np.bool_]:
        """Return the region as a mask of the size on which it was drawn. Raises ValueError if it is malformed."""


@dataclass(frozen=True)
class Region:
    """An object that is marked in an image. A box, a line or a point has no `outline`."""

    label: str
    outline: Outline | None = None


@dataclass(frozen=True)
class Annotation:
    """All that a tool says of one image.

    Attributes:
        name: The image's path, as the tool knows it.
        tags: The labels of the whole image.
        regions: Its objects, from the bottom to the top.
        size: The width and height on which they were drawn.
        is_submitted: Whether someone has certainly labelled it, so that no label means that nothing is there.
    """

    name: str
    tags: frozenset[str] = frozenset()
    regions: tuple[Region, ...] = ()
    size: tuple[int, int] | None = None
    subset: Subset | None = None
    case: str | None = None
    is_submitted: bool = False

    @property
    def labels(self) -> set[str]:
        """The classes that are present, as a tag or as a region."""
        return {*self.tags, *(region.label for region in self.regions)}


@dataclass(frozen=True)
class AnnotatedImage:
    """An image file with its annotation, and the file of the export that has that."""

    path: Path
    annotation: Annotation
    export: Path

    @property
    def location(self) -> str:
        """Its place in the export, for messages."""
        return f"{self.export}, {self.annotation.name}"
