"""Segmentation of the user's images, by the colours of their masks or by the regions in a labelling tool's export."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.benchmarks.custom.annotations.drawing import DrawnSegmentation, lacks_an_outline, outlined_classes
from lemonkit.builtin.benchmarks.custom.annotations.matching import AnnotatedImages
from lemonkit.builtin.benchmarks.custom.base import AnnotatedBenchmark
from lemonkit.builtin.benchmarks.custom.cases.assign import UserImages
from lemonkit.builtin.benchmarks.mask_pairs import (
    BLACK,
    GREY_STEP,
    WHITE,
    MaskOrientation,
    find_mask_orientations,
    find_mask_pairs,
    holds_mask_files,
)
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.plugins import (
    IGNORE,
    LabelledImages,
    LemonError,
    Segmentation,
    image_header,
    read_mask,
    read_mask_palette,
    read_table_text,
)

MAX_CLASSES = 64
LABEL_MAP_LINE = re.compile(r"^([^#:\n]+):(\d{1,3}),(\d{1,3}),(\d{1,3}):", re.MULTILINE)
GREY_ONE = GREY_STEP  # the first class, where classes are numbered
VOC_VOID = 0xE0E0C0  # the colour of index 255 in VOC's palette
# How far compression moves black and white.
MAX_DARK_LEVEL = 47
MIN_LIGHT_LEVEL = 208
MIN_INTERIOR_FRACTION = 0.1  # a colour with fewer of its pixels inside a flat region is an edge artefact
MIN_ARTEFACT_COLOURS = 3  # fewer may be thin classes
# What a black and white mask may have of other colours, as fractions of its white area.
MAX_ARTEFACT_AREA = 0.2
MAX_FLAT_GREY_AREA = 0.01


@dataclass(frozen=True)
class _ColourCounts:
    """The pixels of a mask or a folder by colour: all of them, and those whose four neighbours have that colour too."""

    path: Path
    pixels: Counter[int]
    interior: Counter[int]


class _BrightnessCounts(NamedTuple):
    """The numbers of pixels that are nearly black, nearly white, and neither."""

    dark: int
    light: int
    other: int


class MasksBenchmark(AnnotatedBenchmark):
    """Segments your images, from images/ and masks/. Black is the background, and each other colour is a class.

    In place of masks/, it reads the polygons and painted regions in an export of CVAT or Label Studio, or a COCO file.

    `folds` is the number of cross-validation folds. No case (patient) is in both a fold's training and test sets.
    `case_pattern` is a regular expression that finds the case in a path. Without it, cases are guessed.
    `given_split` uses the split that comes with the data. If it is false, all images are pooled and made into folds.
    `ignore` lists the grey levels or palette indices that are not scored. By default, 255 is ignored if 1 is a class.
    `mask_orientation` is for images with an EXIF rotation. It says whether their masks were drawn on the "stored"
    pixels or on the "upright" image. By default, this is inferred from the masks' shapes.
    `images` is the folder of an export's images, if they are not beside it.
    `empty_labels` says whether an export's image without a region is "negative", or "unlabelled" and left out.
    """

    ignore: Sequence[Annotated[int, Field(ge=1, le=255)]] | None = None
    mask_orientation: MaskOrientation | None = None

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Pair the images with their masks, infer the classes, and split by case."""
        if not holds_mask_files(search, folder):
            annotated = self.read_annotations(folder, search)
            if annotated:
                return self._from_annotations(folder, annotated)

        pairs = find_mask_pairs(search, folder)
        paths = [pair.image for pair in pairs]
        masks = [pair.mask for pair in pairs]
        hint = f"; say on which it was drawn with {self.how_to_set('mask_orientation', 'stored')} or upright"
        orientations = find_mask_orientations(paths, masks, self.mask_orientation, hint)
        task = replace(self._infer_task(masks, folder), orientations=orientations)
        task = _with_voc_class_names(task, search.find_all(folder, "labelmap.txt"))

        images = UserImages(folder, paths, [pair.relative_path for pair in pairs], classes=[""] * len(pairs))
        subsets = [pair.subset for pair in pairs if pair.subset is not None]
        return self.split_by_case(images, subsets).with_task(task, _describe_classes(task))

    def _from_annotations(self, source: Path, annotated: AnnotatedImages) -> LabelledImages:
        """Make a task of the regions in an export."""
        classes = outlined_classes(annotated.images)
        if not classes:
            raise LemonError(f"{source}: has no polygon or painted region; for tags and boxes, use --benchmark table")
        images = [image for image in annotated.images if not lacks_an_outline(image, classes)]
        remarks = []
        if len(images) < len(annotated.images):
            count = len(annotated.images) - len(images)
            remarks.append(f"images with a class that is boxed or tagged, and not outlined ({count:,}) are left out")

        empty = {image.path for image in images if not (image.annotation.regions or image.annotation.is_submitted)}
        self.check_labelling_is_finished(source, len(empty), len(images), "images")
        if empty and self.empty_labels == "unlabelled":
            images = [image for image in images if image.path not in empty]
            remarks.append(f"images with no region ({len(empty):,}) are left out")
        elif empty:
            remarks.append(f"images with no region ({len(empty):,}) count as background")
        if not images:
            raise LemonError(f"{source}: every image has a class that is boxed or tagged, and not outlined")

        annotated = replace(annotated, images=images)
        task = DrawnSegmentation.of(images)
        split = self.split_by_case(annotated.user_images([""] * len(images)), annotated.subsets(), annotated.cases())
        return split.with_task(task, [*_describe_classes(task), *remarks])

    def _infer_task(self, masks: Sequence[Path], folder: Path) -> Segmentation:
        """Infer the classes from all the masks together."""
        with ThreadPoolExecutor() as pool:
            palette_indices = _indices_are_classes(list(pool.map(read_mask_palette, masks)))
            per_mask = list(pool.map(partial(_count_colours, palette_indices=palette_indices), masks))
        total = _ColourCounts(folder, Counter(), Counter())
        for counts in per_mask:
            total.pixels.update(counts.pixels)
            total.interior.update(counts.interior)

        if _has_edge_artefacts(total) or any(image_header(mask).format == "JPEG" for mask in masks):
            _check_black_and_white(total, per_mask)
            return Segmentation("mask", ["background", "foreground"], masks, palette_indices=palette_indices)

        void_colours = self._void_colours(total, per_mask) & total.pixels.keys()
        class_colours = sorted({BLACK, *total.pixels} - void_colours)
        if len(class_colours) < 2:
            raise LemonError(f"{folder}: every mask is black, or has only what `ignore` leaves out")
        class_of_colour = {colour: class_id for class_id, colour in enumerate(class_colours)}
        class_of_colour |= dict.fromkeys(sorted(void_colours), IGNORE)
        classes = [_colour_name(colour) for colour in class_colours]
        return Segmentation("mask", classes, masks, class_of_colour, palette_indices=palette_indices)

    def _void_colours(self, total: _ColourCounts, per_mask: Sequence[_ColourCounts]) -> set[int]:
        """Return the colours that are no class. Beside a class 1, that is 255, as in VOC and Cityscapes."""
        if self.ignore is not None:
            void_colours = {GREY_STEP * level for level in self.ignore}
            if WHITE in void_colours:
                void_colours.add(VOC_VOID)
            return void_colours
        if GREY_ONE not in total.pixels or WHITE not in total.pixels:
            return {VOC_VOID}

        with_white = [counts for counts in per_mask if WHITE in counts.pixels]
        if all(counts.pixels.keys() <= {BLACK, WHITE} for counts in with_white):
            with_one = next(counts for counts in per_mask if GREY_ONE in counts.pixels)
            ignore_nothing = self.how_to_set("ignore", "'[]'")
            raise LemonError(
                f"{with_one.path}: marks with 1, and {with_white[0].path} with 255, which may be the same class; "
                f"if so, save all masks alike. If 255 is another class, add {ignore_nothing}, "
                "and if it is void, make that '[255]'"
            )
        return {WHITE}


def _with_voc_class_names(task: Segmentation, label_maps: Sequence[Path]) -> Segmentation:
    """Name the classes by the labelmap.txt that CVAT writes, which has a line NAME:R,G,B:: for each, if it has all."""
    if len(label_maps) != 1 or not task.colours:
        return task
    name_of_colour = {}
    for index, (name, *channels) in enumerate(LABEL_MAP_LINE.findall(read_table_text(label_maps[0]))):
        red, green, blue = map(int, channels)
        name_of_colour[index * GREY_STEP if task.palette_indices else red << 16 | green << 8 | blue] = name
    colours = [colour for colour, class_id in task.colours.items() if class_id != IGNORE]
    if not name_of_colour.keys() >= set(colours):
        return task
    return replace(task, classes=[name_of_colour[colour] for colour in colours])


def _describe_classes(task: Segmentation) -> list[str]:
    """Return what the protocol says of the classes and the void colours."""
    remarks = [f"the classes are {', '.join(task.classes)}"]
    class_of_colour = task.colours or {}
    void_names = [_colour_name(colour) for colour, class_id in class_of_colour.items() if class_id == IGNORE]
    if void_names:
        remarks.append(f"pixels of {', '.join(void_names)} are not scored")
    return remarks


def _is_grey(colour: int) -> bool:
    return colour % GREY_STEP == 0


def _colour_name(colour: int) -> str:
    """Return a grey's level, or another colour's hex code."""
    return str(colour // GREY_STEP) if _is_grey(colour) else f"#{colour:06x}"


def _indices_are_classes(palettes: Sequence[dict[int, int] | None]) -> bool:
    """Tell whether all masks use one palette, as VOC's do. A tool that shrinks files gives each a different one."""
    colour_of_index: dict[int, int] = {}
    for palette in palettes:
        for index, colour in (palette or {}).items():
            if colour_of_index.setdefault(index, colour) != colour:
                return False
    colours = set(colour_of_index.values())
    if BLACK in colours and colour_of_index.get(0) != BLACK:
        return False  # the background is not the first
    # Distinct greys are themselves the classes' numbers. Masks without palettes end here too.
    are_distinct_greys = len(colours) == len(colour_of_index) and all(map(_is_grey, colours))
    return not are_distinct_greys


def _count_colours(path: Path, palette_indices: bool) -> _ColourCounts:
    mask = read_mask(path, palette_indices)
    centre = mask[1:-1, 1:-1]
    neighbours = [mask[:-2, 1:-1], mask[2:, 1:-1], mask[1:-1, :-2], mask[1:-1, 2:]]
    is_interior = np.logical_and.reduce([centre == neighbour for neighbour in neighbours])
    return _ColourCounts(path, _histogram(mask), _histogram(centre[is_interior]))


def _histogram(pixels: NDArray[np.int32]) -> Counter[int]:
    colours, counts = np.unique(pixels, return_counts=True)
    return Counter(dict(zip(colours.tolist(), counts.tolist(), strict=True)))


def _has_edge_artefacts(total: _ColourCounts) -> bool:
    """Tell whether compression or anti-aliasing has made most of the colours, which then fill no region."""
    if len(total.pixels) > MAX_CLASSES:
        return True
    artefacts = [
        colour for colour, count in total.pixels.items() if total.interior[colour] < MIN_INTERIOR_FRACTION * count
    ]
    if WHITE in total.pixels and WHITE - GREY_STEP in artefacts:
        return True  # the best JPEG moves a grey by just one level
    return len(artefacts) >= MIN_ARTEFACT_COLOURS and len(artefacts) > len(total.pixels) / 2


def _count_by_brightness(histogram: Counter[int]) -> _BrightnessCounts:
    colours = np.array(list(histogram), np.int64)
    counts = np.array(list(histogram.values()), np.int64)
    channels = (colours[:, None] >> [16, 8, 0]) & 0xFF
    is_dark = (channels <= MAX_DARK_LEVEL).all(axis=1)
    is_light = (channels >= MIN_LIGHT_LEVEL).all(axis=1)
    return _BrightnessCounts(
        dark=int(counts[is_dark].sum()),
        light=int(counts[is_light].sum()),
        other=int(counts[~is_dark & ~is_light].sum()),
    )


def _check_black_and_white(total: _ColourCounts, per_mask: Sequence[_ColourCounts]) -> None:
    """Refuse masks with artefacts that a threshold would not restore, because they have a further class."""
    overall = _count_by_brightness(total.pixels)
    flat = _count_by_brightness(total.interior)
    if overall.other >= MAX_ARTEFACT_AREA * overall.light or flat.other > MAX_FLAT_GREY_AREA * overall.light:
        raise LemonError(
            f"{total.path}: its masks have {len(total.pixels):,} colours, as after JPEG or smoothing, and are not just "
            "black and white; save each class as one colour, in PNG files"
        )
    for counts in per_mask:
        brightness = _count_by_brightness(counts.pixels)
        is_all_dark = brightness.light == 0 and brightness.other == 0
        has_region_on_black = BLACK in counts.pixels and any(colour != BLACK for colour in counts.interior)
        if is_all_dark and has_region_on_black:
            raise LemonError(f"{counts.path}: marks with a dark grey, and other masks with white; save all alike")
