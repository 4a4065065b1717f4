"""Makes a segmentation task of the regions that were drawn in a labelling tool."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lemonkit.builtin.benchmarks.custom.annotations.records import AnnotatedImage
from lemonkit.builtin.benchmarks.mask_pairs import MAX_ASPECT_RATIO_ERROR
from lemonkit.plugins import IGNORE, LemonError, Rows, Segmentation, image_header

BACKGROUND = "background"
MAX_SIDE = 16_384


@dataclass(frozen=True)
class DrawnSegmentation(Segmentation):
    """A segmentation task whose masks are drawn when they are read. `masks` are the exports that hold the regions."""

    images: Sequence[AnnotatedImage] = ()

    @classmethod
    def of(cls, images: Sequence[AnnotatedImage]) -> Self:
        """Return the task whose classes are the labels of the images' outlines. It refuses a malformed one now."""
        classes = [BACKGROUND, *sorted(outlined_classes(images) - {BACKGROUND})]
        if not 1 < len(classes) < IGNORE:
            raise LemonError(f"{images[0].export}: has {len(classes) - 1} classes; it needs from 1 to {IGNORE - 2}")
        sized = [replace(image, annotation=replace(image.annotation, size=_size_of(image))) for image in images]
        task = cls("mask", classes, [image.export for image in images], images=sized)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda row: task.mask(row).shape, range(len(images))))
        return task

    def subset(self, rows: Rows) -> Self:
        """Return the same task on some of its images."""
        return replace(super().subset(rows), images=[self.images[row] for row in rows])

    def mask(self, row: int) -> NDArray[np.uint8]:
        """Draw an image's regions, from the bottom to the top."""
        image = self.images[row]
        assert image.annotation.size
        width, height = image.annotation.size
        mask = np.zeros((height, width), np.uint8)
        for region in image.annotation.regions:
            if region.outline:
                try:
                    mask[region.outline.draw(width, height)] = self.classes.index(region.label)
                except ValueError as error:
                    raise LemonError(f"{image.location}: cannot be drawn: {error}") from None
        return mask


def outlined_classes(images: Sequence[AnnotatedImage]) -> set[str]:
    """Return the labels that some region with an outline has."""
    return {region.label for image in images for region in image.annotation.regions if region.outline}


def lacks_an_outline(image: AnnotatedImage, classes: set[str]) -> bool:
    """Tell whether an image has one of the classes as a box or a tag alone, so that its mask would miss it."""
    return bool(image.annotation.labels & classes - outlined_classes([image]))


def _size_of(image: AnnotatedImage) -> tuple[int, int]:
    """Return the size on which an image's regions were drawn, and refuse one that is not of the image's shape."""
    header = image_header(image.path)
    width, height = image.annotation.size or (header.width, header.height)
    is_possible = min(width, height) > 0 and max(width, height) <= MAX_SIDE
    if not is_possible or abs(width * header.height / (height * header.width) - 1) > MAX_ASPECT_RATIO_ERROR:
        raise LemonError(
            f"{image.location}: was drawn on {width}x{height}, but {image.path} is {header.width}x{header.height}"
        )
    return width, height
