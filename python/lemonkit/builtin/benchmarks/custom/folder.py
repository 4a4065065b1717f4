"""Classification of the user's images, which lie in a folder for each class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePath

import numpy as np

from lemonkit.builtin.benchmarks.custom.base import CustomBenchmark
from lemonkit.builtin.benchmarks.custom.cases.assign import UserImages
from lemonkit.builtin.benchmarks.search import DataSearch, report_unused
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset
from lemonkit.plugins import LabelledImages, LemonError, Task, fold_case, is_still_image, report_other_files


class _Nesting(Enum):
    """How the folders of the classes and those of a given split lie in each other."""

    SUBSET_THEN_CLASS = auto()  # train/polyp/
    CLASS_THEN_SUBSET = auto()  # polyp/train/
    CLASS_ONLY = auto()


@dataclass(frozen=True)
class _ClassifiedImage:
    """An image, the class and subset that its path names, and the rest of that path."""

    path: Path
    class_name: str
    subset: Subset | None
    relative_path: PurePath


class FolderBenchmark(CustomBenchmark):
    """Classifies your images, laid out as `CLASS/IMAGE` or `CLASS/CASE/IMAGE`, optionally in train/, valid/ and test/.

    `folds` is the number of cross-validation folds. No case (patient) is in both a fold's training and test sets.
    `case_pattern` is a regular expression that finds the case in a path. Without it, cases are guessed.
    `given_split` uses the split that comes with the data. If it is false, all images are pooled and made into folds.
    """

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the class folders, and split their images by case."""
        classified = _find_classified_images(search, folder)
        # "Polyp" under train/ is "polyp" under test/.
        first_spellings: dict[str, str] = {}
        for image in classified:
            first_spellings.setdefault(fold_case(image.class_name), image.class_name)
        class_names = [first_spellings[fold_case(image.class_name)] for image in classified]
        classes, class_ids = np.unique(class_names, return_inverse=True)
        if len(classes) < 2:
            raise LemonError(f"{folder}: expected a folder of images for each of at least two classes")

        images = UserImages(
            folder,
            paths=[image.path for image in classified],
            relative_paths=[image.relative_path for image in classified],
            classes=class_names,
            in_class_folders=True,
        )
        subsets = [image.subset for image in classified if image.subset is not None]
        task = Task("class", classes.tolist(), np.eye(len(classes), dtype=bool)[class_ids], multilabel=False)
        return self.split_by_case(images, subsets).with_task(task)


def _find_classified_images(search: DataSearch, folder: Path) -> list[_ClassifiedImage]:
    """Return every image that lies in a class's folder. A notice names the other files."""
    parts_by_image = {}
    other_files = []
    for file in search.files_under(folder):
        if is_still_image(file):
            parts_by_image[file] = file.relative_to(folder).parts
        else:
            other_files.append(file)
    report_other_files(other_files, "not images")

    nesting = _detect_nesting(parts_by_image.values())
    images = []
    unused = []
    for path, parts in parts_by_image.items():
        image = _classify(path, parts, nesting)
        if image is None:
            unused.append(path)
        else:
            images.append(image)
    report_unused(unused, "in no class folder of the split")
    return images


def _detect_nesting(all_parts: Collection[Sequence[str]]) -> _Nesting:
    outer_subsets = {parse_subset(parts[0]) for parts in all_parts if len(parts) > 1} - {None}
    if Subset.TRAIN in outer_subsets or len(outer_subsets) > 1:
        return _Nesting.SUBSET_THEN_CLASS
    inner_subsets = {parse_subset(parts[1]) if len(parts) > 2 else None for parts in all_parts}
    if None not in inner_subsets and len(inner_subsets) > 1:
        return _Nesting.CLASS_THEN_SUBSET
    return _Nesting.CLASS_ONLY


def _classify(path: Path, parts: Sequence[str], nesting: _Nesting) -> _ClassifiedImage | None:
    """Read the class and subset from the parts of an image's path, or return None if it lies outside the layout."""
    if nesting is _Nesting.SUBSET_THEN_CLASS:
        subset = parse_subset(parts[0])
        if len(parts) < 3 or subset is None:
            return None
        return _ClassifiedImage(path, parts[1], subset, PurePath(*parts[2:]))
    if nesting is _Nesting.CLASS_THEN_SUBSET:
        return _ClassifiedImage(path, parts[0], parse_subset(parts[1]), PurePath(*parts[2:]))
    if len(parts) < 2:
        return None
    return _ClassifiedImage(path, parts[0], None, PurePath(*parts[1:]))
