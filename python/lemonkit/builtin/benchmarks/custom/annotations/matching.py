"""Finds the image file of each annotation, although a tool may have moved or renamed it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath

from lemonkit.builtin.benchmarks.custom.annotations.exports import Exported
from lemonkit.builtin.benchmarks.custom.annotations.records import AnnotatedImage
from lemonkit.builtin.benchmarks.custom.cases.assign import UserImages
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset
from lemonkit.plugins import IMAGE_SUFFIXES, LemonError, fold_case, posix_path

UPLOAD_PREFIX = re.compile(r"^[\da-f]{8}(-|__)")  # Label Studio puts this before the name of an upload
# Folders of the formats' layouts, which say nothing of an image's case.
LAYOUT_FOLDERS = ("images", "jpegimages", "default")
MASK_FOLDERS = ("segmentationclass", "segmentationobject")

PathKey = tuple[str, ...]


@dataclass(frozen=True)
class AnnotatedImages:
    """The annotated images under a folder, sorted by path."""

    folder: Path
    images: Sequence[AnnotatedImage]

    def user_images(self, classes: Sequence[str]) -> UserImages:
        """Return what tells the cases of the images, which have these classes."""
        paths = [image.path for image in self.images]
        class_names = set(classes)
        return UserImages(self.folder, paths, [self._path_for_cases(path, class_names) for path in paths], classes)

    def subsets(self) -> list[Subset]:
        """Return each image's subset, or nothing unless all have one and they make a split."""
        subsets = [image.annotation.subset for image in self.images if image.annotation.subset is not None]
        return subsets if len(subsets) == len(self.images) and len(set(subsets)) > 1 else []

    def cases(self) -> list[str | None] | None:
        """Return each image's case as the export gives it, or None if it gives none."""
        cases = [image.annotation.case for image in self.images]
        return cases if any(cases) else None

    def _path_for_cases(self, path: Path, classes: set[str]) -> PurePath:
        """Return an image's path without what a layout, a split, a class or an upload has added to it."""
        folders = [
            folder
            for folder in path.parent.relative_to(self.folder).parts
            if fold_case(folder) not in (*LAYOUT_FOLDERS, *classes) and parse_subset(folder) is None
        ]
        return PurePath(*folders, UPLOAD_PREFIX.sub("", path.name))


def match_images(search: DataSearch, exported: Sequence[Exported], folder: Path, hint: str) -> AnnotatedImages:
    """Pair each annotation with its file under a folder. `hint` says how to name another folder."""
    files = [file for file in search.images_under(folder) if not _is_mask(file.relative_to(folder))]
    files_by_ending = _index_by_ending(files, folder)
    images: dict[Path, AnnotatedImage] = {}
    for export, annotation in exported:
        candidates = _candidates(annotation.name, export, folder, files_by_ending)
        location = f"{export}, {annotation.name}"
        if not candidates:
            raise LemonError(f"{location}: no such image under {folder}; unpack the images there, or add {hint}")
        if len(candidates) > 1:
            raise LemonError(f"{location}: may be {candidates[0]} or {candidates[1]}; name one folder with {hint}")
        image = AnnotatedImage(candidates[0], annotation, export)
        images[image.path] = _merge(images[image.path], image) if image.path in images else image
    return AnnotatedImages(folder, [images[path] for path in sorted(images)])


def _is_mask(path: Path) -> bool:
    return any(fold_case(folder) in MASK_FOLDERS for folder in path.parent.parts)


def _key(path: str) -> PathKey:
    """Return the names along a path, as an upload leaves them: with underscores for spaces, and no punctuation."""
    names = [re.sub(r"[^-\w.]", "", fold_case(name).replace(" ", "_")) for name in posix_path(path).split("/")]
    return tuple(name for name in names if name.strip("."))


def _index_by_ending(files: Iterable[Path], folder: Path) -> dict[PathKey, list[Path]]:
    """Index files by each ending of their paths from a folder, with and without their extensions and layout folders."""
    files_by_ending = defaultdict(list)
    for file in files:
        relative_path = file.relative_to(folder)
        keys = [_key(relative_path.as_posix()), _key(relative_path.with_suffix("").as_posix())]
        keys += [tuple(name for name in key if name not in LAYOUT_FOLDERS) for key in keys]
        for ending in {key[start:] for key in keys for start in range(len(key))}:
            files_by_ending[ending].append(file)
    return files_by_ending


def _candidates(name: str, export: Path, folder: Path, files_by_ending: dict[PathKey, list[Path]]) -> list[Path]:
    """Return the files that have the longest ending in common with an image's name, and lie nearest to its export."""
    *folders, file_name = _key(name) or [""]
    file_names = [file_name, UPLOAD_PREFIX.sub("", file_name)]
    if PurePosixPath(file_name).suffix in IMAGE_SUFFIXES:  # a tool may have converted it
        file_names += [PurePosixPath(each).stem for each in file_names]
    for each in file_names:
        for start in range(len(folders) + 1):
            files = files_by_ending.get((*folders[start:], each))
            if files:
                return _nearest(files, export, folder)
    return []


def _nearest(files: list[Path], export: Path, folder: Path) -> list[Path]:
    """Return the files in the deepest folder above an export that has any, as train/ has for train/labels.json."""
    for parent in export.parents:
        nearby = [file for file in files if file.is_relative_to(parent)]
        if nearby and parent.is_relative_to(folder):
            return nearby
    return files


def _merge(first: AnnotatedImage, second: AnnotatedImage) -> AnnotatedImage:
    """Join two annotations of one image. One may have its tags and the other its regions, but they must not differ."""
    earlier = first.annotation
    later = second.annotation
    if first.export == second.export and earlier.name != later.name and _key(earlier.name)[-1] == _key(later.name)[-1]:
        raise LemonError(f"{second.export}: {earlier.name} and {later.name} are both taken for {first.path}")
    tags_differ = earlier.tags and later.tags and earlier.tags != later.tags
    regions_differ = earlier.regions and later.regions and earlier.regions != later.regions
    are_both_submitted = earlier.is_submitted and later.is_submitted
    if tags_differ or regions_differ or (are_both_submitted and earlier.labels != later.labels):
        raise LemonError(
            f"{first.path}: has different labels in {first.location} and in {second.location}; keep one of them"
        )
    fuller = second if later.regions else first
    is_submitted = earlier.is_submitted or later.is_submitted
    return replace(
        fuller, annotation=replace(fuller.annotation, tags=earlier.tags | later.tags, is_submitted=is_submitted)
    )
