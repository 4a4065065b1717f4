"""Pairs images with their segmentation masks in the common layouts, and finds how each mask lies on its image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Literal

from lemonkit.builtin.benchmarks.search import DataSearch, report_unused
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset
from lemonkit.plugins import LemonError, alphanumeric_key, image_header, read_table_text

# The folders of VOC, MMSegmentation, CVC-ClinicDB and others, as alphanumeric keys and in order of preference.
IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "imgdir", "original")
MASK_FOLDERS = ("masks", "segmentationclass", "mask", "groundtruth", "gt", "anndir", "annotations", "labels")
MASK_ENDING = re.compile(r"[-_](mask|seg|segmentation|gt|label)$", re.IGNORECASE)
MAX_ASPECT_RATIO_ERROR = 0.02  # a mask may be of another size than its image, but not of another shape

# A mask's colours are numbers of the form 0xRRGGBB.
BLACK = 0x000000
WHITE = 0xFFFFFF
GREY_STEP = 0x010101  # a grey level times this is its colour

EXIF_UPRIGHT = 1
EXIF_FIRST_TRANSPOSED = 5  # orientations from this one on swap width and height
MaskOrientation = Literal["stored", "upright"]


@dataclass(frozen=True)
class MaskPair:
    """An image and its mask. `relative_path` is the image's path without the folders of the layout."""

    image: Path
    mask: Path
    relative_path: PurePath
    subset: Subset | None


def holds_mask_files(search: DataSearch, path: Path) -> bool:
    """Tell whether a path holds a folder of masks with an image in it."""
    if not path.is_dir():
        return False
    return any(search.images_under(folder) for name in MASK_FOLDERS for folder in search.find_all(path, name))


def find_mask_pairs(search: DataSearch, folder: Path) -> list[MaskPair]:
    """Pair the images under a folder with their masks. Either all pairs have a subset of a given split, or none."""
    image_folders = _find_image_folders(search, folder)
    if len(image_folders) == 1:
        [images] = image_folders
        pairs = _pair_files(search, images, _find_mask_folder(search, images, root=folder), subset=None)
    else:
        subsets = [parse_subset(images.parent.name) for images in image_folders]
        if all(subset is None for subset in subsets):
            raise LemonError(f"{folder}: holds both {image_folders[0]} and {image_folders[1]}; name the folder of one")
        pairs = []
        for images, subset in zip(image_folders, subsets, strict=True):
            pairs += _pair_files(search, images, _find_mask_folder(search, images), subset)

    has_given_split = len({pair.subset for pair in pairs} - {None}) > 1
    if not has_given_split:
        return [replace(pair, subset=None) for pair in pairs]
    report_unused([pair.image for pair in pairs if pair.subset is None], "on no side of the given split")
    return [pair for pair in pairs if pair.subset is not None]


def _find_image_folders(search: DataSearch, root: Path) -> list[Path]:
    for name in IMAGE_FOLDERS:
        folders = search.find_all(root, name)
        if folders:
            return folders
    raise LemonError(f"{root}: holds no images/ folder, with masks/ beside it")


def _find_mask_folder(search: DataSearch, images: Path, root: Path | None = None) -> Path:
    """Return the folder of masks beside a folder of images, or else the only one under `root`."""
    siblings = {alphanumeric_key(entry.name): entry for entry in search.entries(images.parent) if entry.is_dir()}
    for name in MASK_FOLDERS:
        if name in siblings and search.images_under(siblings[name]):
            return siblings[name]
    if root is not None:
        elsewhere = search.find_all(root, "masks")
        if len(elsewhere) == 1:
            return elsewhere[0]
    raise LemonError(f"{images.parent}: holds no masks/ folder with images in it, beside {images.name}/")


def _pair_files(search: DataSearch, image_folder: Path, mask_folder: Path, subset: Subset | None) -> list[MaskPair]:
    """Pair one folder's images with their masks. They are in `subset`, unless a subfolder or a list says otherwise."""
    masks = _masks_by_key(search, mask_folder)
    images = search.images_under(image_folder, report_others=True)
    listed_subsets: dict[str, Subset] = {}
    if alphanumeric_key(image_folder.name) == "jpegimages":
        # In VOC's layout, that folder also serves the tasks that have no masks.
        report_unused([image for image in images if _pairing_key(image, image_folder) not in masks], "without a mask")
        images = [image for image in images if _pairing_key(image, image_folder) in masks]
        listed_subsets = _read_voc_lists(image_folder.parent / "ImageSets/Segmentation")
    if not images:
        raise LemonError(f"{image_folder}: holds no images that have masks")

    pairs = []
    for image in images:
        key = _pairing_key(image, image_folder)
        relative_path = image.relative_to(image_folder)
        if key not in masks:
            raise LemonError(f"{image}: has no mask {mask_folder / relative_path}")
        subfolder, *rest = relative_path.parts
        subfolder_subset = parse_subset(subfolder) if rest else None
        if subfolder_subset is None:
            pairs.append(MaskPair(image, masks[key], relative_path, listed_subsets.get(key, subset)))
        else:
            pairs.append(MaskPair(image, masks[key], Path(*rest), subfolder_subset))
    report_unused(set(masks.values()) - {pair.mask for pair in pairs}, "masks without an image")
    return pairs


def _masks_by_key(search: DataSearch, folder: Path) -> dict[str, Path]:
    masks: dict[str, Path] = {}
    for mask in search.images_under(folder):
        key = _pairing_key(mask, folder)
        if key in masks:
            raise LemonError(f"{mask}: is a second mask of one image, beside {masks[key].name}")
        masks[key] = mask
    return masks


def _pairing_key(path: Path, folder: Path) -> str:
    """Return what the paths of an image and its mask have in common, each from its folder."""
    return MASK_ENDING.sub("", path.relative_to(folder).with_suffix("").as_posix()).casefold()


def _read_voc_lists(folder: Path) -> dict[str, Subset]:
    """Return the subset of each image that a list such as train.txt names."""
    subsets = {}
    for file in sorted(folder.glob("*.txt")):
        subset = parse_subset(file.stem)
        if subset is not None:
            for line in read_table_text(file).splitlines():
                subsets[line.strip().casefold()] = subset
    return subsets


def find_mask_orientations(
    images: Sequence[Path], masks: Sequence[Path], drawn_on: MaskOrientation | None = None, hint: str = ""
) -> list[int]:
    """Return the EXIF orientation that lays each mask on its upright image. A mask of another shape is refused.

    Some tools draw on an image's stored pixels, and others on the upright image. If `drawn_on` does not say which,
    the shapes of the masks tell. `hint` ends the error for when they cannot.
    """
    candidates = [_candidate_orientations(image, mask) for image, mask in zip(images, masks, strict=True)]
    if drawn_on is None:
        proven: set[MaskOrientation] = set()
        for options in candidates:
            if len(options) == 1:
                proven.update(options)
        if len(proven) == 1:
            [drawn_on] = proven

    orientations = []
    for image, options in zip(images, candidates, strict=True):
        distinct = set(options.values())
        if len(distinct) == 1:
            orientations.append(distinct.pop())
        elif drawn_on is not None:
            orientations.append(options[drawn_on])
        else:
            raise LemonError(
                f"{image}: its EXIF turns it, and its mask fits it both as stored and upright, so may lie wrongly{hint}"
            )
    return orientations


def _candidate_orientations(image: Path, mask: Path) -> dict[MaskOrientation, int]:
    """Return the ways in which a mask of this shape may have been drawn, each with the orientation that it needs."""
    if not mask.is_file():
        raise LemonError(f"{image}: has no mask {mask}")
    image_info = image_header(image)
    mask_info = image_header(mask)

    def fits(aspect_ratio: float) -> bool:
        return abs(aspect_ratio * image_info.height / image_info.width - 1) <= MAX_ASPECT_RATIO_ERROR

    # A mask that has an EXIF orientation is turned by that, and not by its image's.
    orientation = image_info.orientation if mask_info.orientation == EXIF_UPRIGHT else EXIF_UPRIGHT
    mask_ratio = mask_info.width / mask_info.height
    turned_ratio = 1 / mask_ratio if orientation >= EXIF_FIRST_TRANSPOSED else mask_ratio
    candidates: dict[MaskOrientation, int] = {}
    if fits(mask_ratio):
        candidates["upright"] = EXIF_UPRIGHT
    if fits(turned_ratio):
        candidates["stored"] = orientation
    if not candidates:
        raise LemonError(
            f"{mask}: is {mask_info.width}x{mask_info.height}, but its image is {image_info.width}x{image_info.height}"
        )
    return candidates
