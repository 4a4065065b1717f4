"""The options of the benchmarks of the user's data, and their splits, which keep each case on one side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from lemonkit.builtin.benchmarks.custom.annotations.exports import read_exports
from lemonkit.builtin.benchmarks.custom.annotations.matching import AnnotatedImages, match_images
from lemonkit.builtin.benchmarks.custom.cases.assign import CaseAssignment, UserImages, assign_cases
from lemonkit.builtin.benchmarks.custom.cases.guessing import CaseNames
from lemonkit.builtin.benchmarks.search import BuiltinBenchmark, DataSearch
from lemonkit.builtin.benchmarks.subsets import Subset
from lemonkit.plugins import LabelledImages, LemonError, Rows, Segmentation, Task, format_count, notice

MAX_EMPTY_FRACTION = 1 / 3  # with more images that have no label, the labelling may be unfinished


@dataclass(frozen=True)
class CaseSplit:
    """The user's images with their cases, the folds made of those, and the clause of the protocol that says how."""

    images: UserImages
    cases: CaseAssignment
    folds: list[tuple[Rows, Rows]]
    validation: list[Rows]
    description: str

    def with_task(self, task: Task | Segmentation, remarks: Sequence[str] = ()) -> LabelledImages:
        """Return the benchmark's data under this split. `remarks` end its protocol."""
        size = f"{len(self.images.paths)} images in {len(task.classes)} classes"
        return LabelledImages(
            self.images.paths,
            self.cases.groups,
            self.folds,
            tasks=[task],
            protocol="; ".join([size, self.description, self.cases.description, *remarks]),
            validation=self.validation,
            group_names=self.cases.names,
            times=self.images.times,
        )


class CustomBenchmark(BuiltinBenchmark):
    """A benchmark of the user's data. Each subclass's docstring explains these options to the user."""

    folds: int = Field(5, ge=2)
    case_pattern: str | None = None
    given_split: bool = True

    def how_to_set(self, option: str, value: str) -> str:
        """Return the command-line argument that sets one of this benchmark's options."""
        return f"--set benchmark.{self.name}.{option}={value}"

    def split_by_case(
        self, images: UserImages, subsets: Sequence[Subset], given_cases: CaseNames | None = None
    ) -> CaseSplit:
        """Find the cases, and split by them. `subsets` is the split that came with the data, or empty."""
        cases = assign_cases(images, self.case_pattern, self.how_to_set("case_pattern", "REGEX"), given_cases)
        if subsets and self.given_split:
            return self._given_split(images, cases, np.array(subsets))
        return self._cross_validation(images, cases)

    def _cross_validation(self, images: UserImages, cases: CaseAssignment) -> CaseSplit:
        """Make folds of whole cases. They are stratified for class folders, and wherever each case has one class."""
        classes, class_ids = np.unique(images.classes, return_inverse=True)
        cases_per_class = [len(set(cases.groups[class_ids == class_id])) for class_id in range(len(classes))]
        has_class_of_one_case = min(cases_per_class) < 2
        if cases.count < 2 or (images.in_class_folders and has_class_of_one_case):
            subject = "images"
            if images.in_class_folders:
                subject += f" of {str(classes[np.argmin(cases_per_class)])!r}"
            raise LemonError(
                f"{images.folder}: all its {subject} are of one case, so none can be tested fairly; "
                f"add other patients, or say where the paths name them with {self.how_to_set('case_pattern', 'REGEX')}"
            )

        each_case_has_one_class = len(classes) > 1 and sum(cases_per_class) == cases.count
        if images.in_class_folders or (cases.are_known and each_case_has_one_class and not has_class_of_one_case):
            splitter = StratifiedGroupKFold(min(self.folds, *cases_per_class), shuffle=True, random_state=0)
        else:
            splitter = GroupKFold(min(self.folds, cases.count))
        folds = [(train, test) for train, test in splitter.split(class_ids, class_ids, cases.groups) if len(test)]
        kept_together = "each case and all copies of an image" if cases.are_known else "all copies of an image"
        return CaseSplit(images, cases, folds, [], f"{len(folds)} folds that keep {kept_together} on one side")

    def _given_split(self, images: UserImages, cases: CaseAssignment, subsets: Rows) -> CaseSplit:
        """Use the given test set, and leave out the other images that would leak its cases or copy its images."""
        given_train = np.flatnonzero(subsets == Subset.TRAIN)
        given_validation = np.flatnonzero(subsets == Subset.VALIDATION)
        test = np.flatnonzero(subsets == Subset.TEST)
        if not len(test):
            given_validation, test = test, given_validation
        if not len(given_train) or not len(test):
            raise LemonError(f"{images.folder}: its split needs both train and test images")

        leaks = np.isin(cases.groups, cases.groups[test])
        train = given_train[~leaks[given_train]]
        self._check_enough_remains(images, given_train, train)
        validation = given_validation
        # Validation only chooses a head's hyperparameters, so a mere guess at a case takes nothing from it.
        if not cases.are_guessed:
            validation = given_validation[~leaks[given_validation]]

        description = f"the given split, {len(train)}/{len(validation)}/{len(test)}"
        left_out = np.setdiff1d(np.union1d(given_train, given_validation), np.union1d(train, validation))
        if len(left_out):
            description += f", without {len(left_out):,} more that share a case or a copy with test images"
            example = images.paths[left_out[0]]
            notice(f"Left out for sharing a case or a copy with test images: {len(left_out):,}, such as {example}.")
        overlap = np.isin(cases.groups[validation], cases.groups[np.union1d(train, test)]).sum()
        if overlap:
            description += f"; {overlap:,} of the validation images share a case or a copy with another side"
        return CaseSplit(images, cases, [(train, test)], [validation] if len(validation) else [], description)

    def _check_enough_remains(self, images: UserImages, given_train: Rows, train: Rows) -> None:
        """Refuse a split so mixed that most of its training images, or a whole class folder, would be left out."""
        lost_classes = {images.classes[row] for row in given_train} - {images.classes[row] for row in train}
        if len(train) < len(given_train) / 2 or (lost_classes and images.in_class_folders):
            left_out = np.setdiff1d(given_train, train)
            raise LemonError(
                f"{images.folder}: {len(left_out):,} of the {len(given_train):,} training images, such as "
                f"{images.paths[left_out[0]]}, share a case or a copy with test images, which would inflate the score; "
                f"split by case instead with {self.how_to_set('given_split', 'false')}"
            )


class AnnotatedBenchmark(CustomBenchmark):
    """A benchmark of the user's data that also reads the exports of labelling tools."""

    images: str | None = None
    empty_labels: Literal["negative", "unlabelled"] | None = None

    def read_annotations(self, path: Path, search: DataSearch) -> AnnotatedImages | None:
        """Read the export that `path` is, or all that it holds, and find their images. Return None if it has none."""
        exported = read_exports(search, path)
        if not exported:
            return None
        folder = path if path.is_dir() else path.parent
        if self.images:
            folder = Path(self.images)
        elif folder.name.casefold() == "annotations":
            folder = folder.parent
        if not folder.is_dir():
            raise LemonError(f"{folder}: no such folder of images")
        annotated = match_images(search, exported, folder, self.how_to_set("images", "DIR"))
        first, *others = dict.fromkeys(export for export, _ in exported)
        source = f"{first} and {format_count(len(others), 'other file')}" if others else first
        notice(f"Read the annotations of {format_count(len(annotated.images), 'image')} from {source}.")
        return annotated

    def check_labelling_is_finished(self, source: Path, empty_count: int, total: int, noun: str) -> None:
        """Refuse to guess whether many rows or images without a label show none of the classes."""
        if empty_count > MAX_EMPTY_FRACTION * total and self.empty_labels is None:
            raise LemonError(
                f"{source}: {empty_count:,} of its {total:,} {noun} have no labels; if they show none of the "
                f"classes, add {self.how_to_set('empty_labels', 'negative')}, and if nobody has labelled them, "
                f"add {self.how_to_set('empty_labels', 'unlabelled')}"
            )
