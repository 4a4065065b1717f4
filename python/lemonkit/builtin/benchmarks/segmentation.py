"""Kvasir-SEG, CholecSeg8k, and the user's own masks."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image, UnidentifiedImageError
from pydantic import Field
from sklearn.model_selection import GroupKFold

from lemonkit.builtin.benchmarks.finding import find, images_in, number_in, shortfall
from lemonkit.builtin.benchmarks.splits import NO_CASE, cases_by_name, grouped, rows_by_video, sandersons_split
from lemonkit.errors import LemonError
from lemonkit.images import read_image
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Published, Segmentation, packed_colours
from lemonkit.plugins.networks import IGNORE

GREY = 0x010101
MASK_ENDING = re.compile(r"[-_](mask|seg|gt|label)$", re.IGNORECASE)
MOST_CLASSES = 64
KVASIR_FIGURES = [("dpt", "ViT-B", 0.895, 0.832), ("dpt", "ViT-L", 0.909, 0.864), ("linear", "ViT-g", 0.875, 0.828)]
# Each class's grey in the watershed masks, and what EndoViT merges it into.
CHOLECSEG = {
    "black background": (50, None),
    "abdominal wall": (11, None),
    "liver": (21, None),
    "gastrointestinal tract": (13, None),
    "fat": (12, None),
    "grasper": (31, "instruments"),
    "connective tissue": (23, "miscellaneous"),
    "blood": (24, "miscellaneous"),
    "cystic duct": (25, "miscellaneous"),
    "L-hook electrocautery": (32, "instruments"),
    "gallbladder": (22, None),
    "hepatic vein": (33, "miscellaneous"),
    "liver ligament": (5, "miscellaneous"),
}
CHOLECSEG_SPLIT = {1, 9, 18, 20, 24, 25, 26, 28, 35, 37, 43, 48, 55}, {17, 52}, {12, 27}


class KvasirSeg(Benchmark):
    """Polyps (Jha et al.), with masks that a gastroenterologist checked."""

    def load(self, folder: Path) -> LabelledImages:
        _, images, masks = _pairs(folder)
        if len(images) < 3:
            raise LemonError(f"{folder}: has too few images to split")
        train, validation, test = sandersons_split(len(images))
        short = shortfall(len(images), 1000, "images")
        protocol = f"Sanderson's split, {len(train)}/{len(validation)}/{len(test)}, which knows no patients; "
        protocol += f"means over images, at each mask's own size{short}"
        published = [
            Published("polyp", head, metric, f"EndoDINO {size}", value, "EndoDINO paper")
            for head, size, *values in KVASIR_FIGURES * (not short)
            for metric, value in zip(("mDice", "mIoU"), values, strict=True)
        ]
        task, groups = Segmentation("polyp", ["background", "polyp"], masks), np.arange(len(images))
        return LabelledImages(images, groups, [(train, test)], [task], protocol, [validation], published=published)


class CholecSeg8k(Benchmark):
    """It has no official split, so this is EndoViT's, by video. `classes = 8` merges them as EndoViT does."""

    classes: Literal[8, 13] = 13

    def load(self, folder: Path) -> LabelledImages:
        found = [
            (number_in(path.parent.parent.name), path) for path in images_in(folder) if path.stem.endswith("_endo")
        ]
        if not (ordered := sorted((video, path) for video, path in found if video is not None)):
            raise LemonError(f"{folder}: holds no videoNN/videoNN_SSSSS/frame_F_endo.png")
        images = [path for _, path in ordered]
        masks = [path.with_stem(f"{path.stem}_watershed_mask") for path in images]
        _check_sizes(images, masks)
        videos, groups, sizes = np.unique([video for video, _ in ordered], return_inverse=True, return_counts=True)
        train, validation, test = rows_by_video(videos.tolist(), sizes.tolist(), CHOLECSEG_SPLIT, folder)

        names = {grey: (self.classes == 8 and merged) or name for name, (grey, merged) in CHOLECSEG.items()}
        classes = list(dict.fromkeys(names.values()))
        colours = {GREY * grey: classes.index(name) for grey, name in names.items()} | {0: IGNORE, GREY * 255: IGNORE}
        protocol = f"{len(classes)} classes; EndoViT's split by video, testing on 12 and 27; each class is averaged "
        protocol += f"over the images in whose truth or prediction it is{shortfall(len(images), 8080, 'frames')}"
        task, named = (
            Segmentation("scene", classes, masks, colours, background=False),
            [f"video{n:02d}" for n in videos],
        )
        return LabelledImages(images, groups, [(train, test)], [task], protocol, [validation], group_names=named)


class Masks(Benchmark):
    """Reads `images/` and `masks/`. Black is the background. `ignore` lists greys that are no class."""

    folds: int = Field(5, ge=2)
    ignore: Sequence[Annotated[int, Field(ge=1, le=255)]] = ()

    def load(self, folder: Path) -> LabelledImages:
        root, images, masks = _pairs(folder)
        cases, basis = cases_by_name([path.relative_to(root) for path in images], [""] * len(images))
        groups, names = grouped(cases, images)
        if len(names) < 2:
            raise LemonError(f"{root}: all its images are of one case ({basis}), so none can be tested fairly")
        folds = list(GroupKFold(min(self.folds, len(names))).split(images, groups=groups))
        protocol = f"{len(images)} images; {len(folds)} folds that keep each case and all copies of an image on one "
        protocol += f"side; {basis}"
        task = self._task(masks, folder)
        protocol += f"; the classes are {', '.join(task.classes)}"
        return LabelledImages(images, groups, folds, [task], protocol, group_names=names * (basis != NO_CASE))

    def _task(self, masks: Sequence[Path], folder: Path) -> Segmentation:
        pixels: Counter[int] = Counter()
        for mask in masks:
            found, counts = np.unique(packed_colours(read_image(mask)), return_counts=True)
            pixels.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        colours, ignored = sorted({0, *pixels}), {GREY * grey: IGNORE for grey in self.ignore}
        if len(colours) > MOST_CLASSES or any(mask.suffix.lower() in (".jpg", ".jpeg") for mask in masks):
            if not _is_black_and_white(pixels):
                raise LemonError(
                    f"{folder}: its masks have {len(pixels):,} colours; save each class as one, in PNG files"
                )
            return Segmentation("mask", ["background", "foreground"], masks)
        if len(colours := [colour for colour in colours if colour not in ignored]) < 2:
            raise LemonError(f"{folder}: every mask is black; they must have 8 bits a channel")
        names = [f"#{colour:06x}" if colour % GREY else str(colour // GREY) for colour in colours]
        return Segmentation("mask", names, masks, {colour: place for place, colour in enumerate(colours)} | ignored)


def _is_black_and_white(pixels: Counter[int]) -> bool:
    """Compression and smoothing fray the edges into many greys. A region of any other colour is a further class."""
    channels, counts = np.array(list(pixels))[:, None] >> [16, 8, 0] & 255, np.array(list(pixels.values()))
    dark, light = (channels < 48).all(axis=1), (channels > 207).all(axis=1)
    return bool(counts[~dark & ~light].sum() < 0.2 * counts[light].sum())


def _pairs(folder: Path) -> tuple[Path, list[Path], list[Path]]:
    """The folder of images, its images, and the mask of each."""
    pictures, drawn = find(folder, "images"), find(folder, "masks")

    def name_of(path: Path, root: Path) -> str:
        return MASK_ENDING.sub("", str(path.relative_to(root).with_suffix(""))).casefold()

    images, by_name = images_in(pictures), {name_of(path, drawn): path for path in images_in(drawn)}
    if not images:
        raise LemonError(f"{pictures}: holds no images")
    masks = [by_name.get(name_of(image, pictures), drawn / image.name) for image in images]
    _check_sizes(images, masks)
    return pictures, images, masks


def _check_sizes(images: Sequence[Path], masks: Sequence[Path]) -> None:
    for image, mask in zip(images, masks, strict=True):
        if not mask.is_file():
            raise LemonError(f"{image}: has no mask {mask}")
        (width, height), (mask_width, mask_height) = _size(image), _size(mask)
        if abs(width * mask_height / (height * mask_width) - 1) > 0.02:
            raise LemonError(f"{mask}: is {mask_width}x{mask_height}, but its image is {width}x{height}")


def _size(path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            return image.size
    except (UnidentifiedImageError, Image.DecompressionBombError):
        raise LemonError(f"{path}: not a readable image") from None
