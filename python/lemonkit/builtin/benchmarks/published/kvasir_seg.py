"""Polyp segmentation on Kvasir-SEG (Jha et al., Simula)."""

from pathlib import Path

import numpy as np

from lemonkit.builtin.benchmarks.mask_pairs import find_mask_orientations, find_mask_pairs
from lemonkit.builtin.benchmarks.published.base import PublishedBenchmark, sanderson_split, size_caveat
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.plugins import LabelledImages, LemonError, Published, Segmentation

RELEASED_IMAGES = 1000
PUBLISHED_SCORES = [
    Published("polyp", "dpt", "mDice", "EndoDINO ViT-B", 0.895, "EndoDINO paper"),
    Published("polyp", "dpt", "mIoU", "EndoDINO ViT-B", 0.832, "EndoDINO paper"),
    Published("polyp", "dpt", "mDice", "EndoDINO ViT-L", 0.909, "EndoDINO paper"),
    Published("polyp", "dpt", "mIoU", "EndoDINO ViT-L", 0.864, "EndoDINO paper"),
    Published("polyp", "linear", "mDice", "EndoDINO ViT-g", 0.875, "EndoDINO paper"),
    Published("polyp", "linear", "mIoU", "EndoDINO ViT-g", 0.828, "EndoDINO paper"),
]


class KvasirSeg(PublishedBenchmark):
    """Segments polyps in 1,000 colonoscopy images.

    Kvasir-SEG is by Jha et al. (Simula), and a gastroenterologist checked its masks. The split is Sanderson and
    Matuszewski's, and is not by patient.
    """

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read images/ and masks/."""
        pairs = find_mask_pairs(search, folder)
        if pairs[0].subset is not None:
            raise LemonError(f"{folder}: comes with a split, unlike Kvasir-SEG; read it with --benchmark masks")
        if len(pairs) < 3:
            raise LemonError(f"{folder}: has too few images to split")
        images = [pair.image for pair in pairs]
        masks = [pair.mask for pair in pairs]
        orientations = find_mask_orientations(images, masks)

        split = sanderson_split(len(images))
        protocol = (
            f"Sanderson's split, {split.sizes()}, which knows no patients; "
            f"means over images, at each mask's own size{size_caveat(len(images), RELEASED_IMAGES, 'images')}"
        )
        return LabelledImages(
            images,
            groups=np.arange(len(images)),
            folds=[(split.train, split.test)],
            tasks=[Segmentation("polyp", ["background", "polyp"], masks, orientations=orientations)],
            protocol=protocol,
            validation=[split.validation],
            published=PUBLISHED_SCORES if len(images) == RELEASED_IMAGES else [],
        )
