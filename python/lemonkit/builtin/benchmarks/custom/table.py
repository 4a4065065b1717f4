"""Classification of the images, or the frames of videos, that a table or a labelling tool's export lists."""

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.benchmarks.custom.annotations.exports import EXPORT_SUFFIXES
from lemonkit.builtin.benchmarks.custom.annotations.matching import AnnotatedImages
from lemonkit.builtin.benchmarks.custom.base import AnnotatedBenchmark
from lemonkit.builtin.benchmarks.custom.cases.assign import UserImages
from lemonkit.builtin.benchmarks.frames import locate_in_video
from lemonkit.builtin.benchmarks.search import DataSearch, is_file
from lemonkit.builtin.benchmarks.subsets import Subset, parse_subset
from lemonkit.plugins import (
    UNLABELLED,
    ColumnChoices,
    LabelledImages,
    LemonError,
    PathMatcher,
    Task,
    case_key,
    fold_case,
    is_still_image,
    parse_seconds,
    posix_path,
    read_case_table,
    strip_decimal_point,
)

LABEL_SEPARATOR = re.compile("[;|]")
HEADINGS = {
    "path": ("path", "filepath", "file", "filename", "image", "video"),
    "label": ("label", "class", "phase"),
    "labels": ("labels", "classes"),
    "time": ("time", "seconds", "times", "timestamp"),
    "split": ("split", "set"),
}
MAX_CLASSES = 1000
STILL_IMAGE = -1.0  # stands in for the time of a row that is no video's


@dataclass(frozen=True)
class _LabelRow:
    """A row of the table: where it stands, for errors, its cells by column, and the classes that it names.

    `is_submitted` says that someone has certainly labelled it, even if it names no class.
    """

    location: str
    cells: Mapping[str, str]
    labels: set[str]
    is_submitted: bool


@dataclass(frozen=True)
class _LocatedRow(_LabelRow):
    """A row with the file that it names, and its time in that file, which is STILL_IMAGE for an image."""

    file: Path
    seconds: float


class TableBenchmark(AnnotatedBenchmark):
    """Classifies the images, or the frames of videos, that your CSV file or your labelling tool's export lists.

    Its columns are `path`, `time` for a video, and optionally `case` and `split`. A `label` column has one class a
    row, and a `labels` column any number, separated by semicolons, commas or bars.

    An export is CVAT's, Label Studio's, COCO or Pascal VOC. A tag, a box or a polygon says that its class is present.

    `folds` is the number of cross-validation folds, each of which keeps a case (a patient) on one side.
    `case_column` is the heading of the column that names the patients, if it is not one of the usual headings.
    `case_pattern` is a regular expression that finds the case in a path. Without it or a column, cases are guessed.
    `given_split` uses the `split` column. If it is false, all rows are pooled and made into folds.
    `ignore_columns` are left unread, even if they look like patients' ids.
    `empty_labels` says whether an empty `labels` cell is "negative" for every class, or "unlabelled" and left out.
    `images` is the folder of an export's images, if they are not beside it.
    """

    case_column: str | None = None
    ignore_columns: list[str] = Field(default_factory=list)

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the table or the export that `folder` is or holds, find its files, and split them by case."""
        tables = _find_tables(search, folder)
        all_rows = self._read_rows(tables[0]) if len(tables) == 1 else []
        # The table of `lemon pick` stays empty if its images are labelled in a tool.
        if not _classes_of(all_rows) - {UNLABELLED} and folder not in tables:
            annotated = self.read_annotations(folder, search)
            if annotated:
                return self._from_annotations(folder, annotated)
        if len(tables) != 1:
            raise LemonError(f"{folder}: holds {len(tables)} CSV files, and no export; give --data the one to read")

        [table] = tables
        columns = all_rows[0].cells.keys()
        multilabel = "labels" in columns
        labelled_rows, remarks = self._handle_empty_labels(table, all_rows, multilabel, "rows")
        table_folder = table.parent.resolve()
        rows = _locate_rows(search, table_folder, labelled_rows)

        classes = _classes_of(rows)
        images = UserImages(
            folder=table_folder,
            paths=[row.file for row in rows],
            relative_paths=[_without_class_folders(row.cells["path"], classes) for row in rows],
            classes=["" if multilabel else min(row.labels) for row in rows],
            times=_decoding_times(rows),
        )
        subsets = _read_subsets(rows) if "split" in columns and self.given_split else []
        given_cases = _read_cases(rows) if "case" in columns else None
        split = self.split_by_case(images, subsets, given_cases)
        fps = _sampling_rate(rows, split.cases.count, has_gaps=len(rows) < len(all_rows))
        return split.with_task(_make_task(table, rows, multilabel, fps), remarks)

    def _from_annotations(self, source: Path, annotated: AnnotatedImages) -> LabelledImages:
        """Make a task of an export. It has one class an image if there are only tags, and no image has two."""
        annotations = [image.annotation for image in annotated.images]
        classes = {label for annotation in annotations for label in annotation.labels}
        has_one_tag_each = all(len(annotation.tags) <= 1 and not annotation.regions for annotation in annotations)
        multilabel = not has_one_tag_each or len(classes) == 1 or self.empty_labels == "negative"

        rows = [
            _LabelRow(image.location, {}, image.annotation.labels, image.annotation.is_submitted)
            for image in annotated.images
        ]
        labelled_rows, remarks = self._handle_empty_labels(source, rows, multilabel, "images")
        locations = {row.location for row in labelled_rows}
        annotated = replace(annotated, images=[image for image in annotated.images if image.location in locations])
        if multilabel and all(row.labels == classes for row in labelled_rows):
            raise LemonError(f"{source}: all its images have the same labels, so there is nothing to tell apart")

        images = annotated.user_images(["" if multilabel else min(row.labels) for row in labelled_rows])
        split = self.split_by_case(images, annotated.subsets(), annotated.cases())
        return split.with_task(_make_task(source, labelled_rows, multilabel, fps=None), remarks)

    def _read_rows(self, table: Path) -> list[_LabelRow]:
        choices = ColumnChoices(
            self.case_column,
            self.ignore_columns,
            case_hint=self.how_to_set("case_column", "{name}"),
            ignore_hint=self.how_to_set("ignore_columns", "{names}"),
        )
        records = list(read_case_table(table, HEADINGS, choices, join_patients=True))
        split_labels = _label_splitter([cells.get("labels", "") for _, cells in records])
        rows = []
        for location, cells in records:
            if "labels" in cells:
                names = split_labels(cells["labels"])
            elif "label" in cells:
                names = [cells["label"]]
            else:
                raise LemonError(f"{table}: has no `label` or `labels` column")
            labels = {strip_decimal_point(fold_case(name)) for name in names}
            rows.append(_LabelRow(location, cells, labels - {""}, is_submitted=False))
        return rows

    def _handle_empty_labels(
        self, source: Path, rows: list[_LabelRow], multilabel: bool, noun: str
    ) -> tuple[list[_LabelRow], list[str]]:
        """Return the rows that are images of the benchmark, and what the protocol says of those without labels."""

        def is_left_out(row: _LabelRow) -> bool:
            if not multilabel:
                return not row.labels
            may_be_unlabelled = not row.labels and not row.is_submitted
            return row.labels == {UNLABELLED} or (may_be_unlabelled and self.empty_labels == "unlabelled")

        used_rows = [row for row in rows if not is_left_out(row)]
        if not _classes_of(used_rows):
            raise LemonError(f"{source}: no {noun.removesuffix('s')} has a label")
        empty_rows = [row for row in used_rows if not row.labels]
        if len(_classes_of(used_rows)) > 1:  # a single class needs its empty rows, as the only negatives
            doubtful_count = sum(not row.is_submitted for row in empty_rows)
            self.check_labelling_is_finished(source, doubtful_count, len(used_rows), noun)

        remarks = []
        if len(used_rows) < len(rows):
            remarks.append(f"{noun} with no label ({len(rows) - len(used_rows):,}) are left out")
        if empty_rows:
            remarks.append(f"{noun} with empty labels ({len(empty_rows):,}) count as showing none of the classes")
        return used_rows, remarks


def _find_tables(search: DataSearch, path: Path) -> list[Path]:
    if path.is_dir():
        return search.files_in(path, ".csv", ".tsv")
    return [] if path.suffix.lower() in EXPORT_SUFFIXES else [path]


def _classes_of(rows: Sequence[_LabelRow]) -> set[str]:
    return {label for row in rows for label in row.labels}


def _locate_rows(search: DataSearch, folder: Path, rows: Sequence[_LabelRow]) -> list[_LocatedRow]:
    """Give each row its file and time, and sort the rows by those."""
    files = _find_files(search, folder, rows)
    still_images = {file for file in set(files) if is_still_image(file)}
    located = []
    for row, file in zip(rows, files, strict=True):
        seconds = STILL_IMAGE if file in still_images else _parse_time(row)
        located.append(_LocatedRow(row.location, row.cells, row.labels, row.is_submitted, file, seconds))
    return sorted(located, key=lambda row: (row.file, row.seconds))


def _find_files(search: DataSearch, folder: Path, rows: Sequence[_LabelRow]) -> list[Path]:
    """Return the file that each row names. Only if a path leads to none is the folder searched for its ending."""
    literal_paths = {row.cells["path"]: folder / posix_path(row.cells["path"]) for row in rows}
    file_of_cell = {cell: path for cell, path in literal_paths.items() if is_file(path)}
    if len(file_of_cell) < len(literal_paths):
        matcher = PathMatcher(literal_paths, search.files_under(folder), folder)
        for row in rows:
            cell = row.cells["path"]
            if not cell:
                raise LemonError(f"{row.location}: has no path")
            if cell in file_of_cell:
                continue
            file = matcher.file(cell, row.location)
            if file is None:
                raise LemonError(f"{row.location}: no such file: {cell}, from or below {folder}")
            file_of_cell[cell] = file
    return [file_of_cell[row.cells["path"]].resolve() for row in rows]


def _parse_time(row: _LabelRow) -> float:
    """Return a row's time in its video, in seconds."""
    cell = row.cells.get("time", "")
    seconds = parse_seconds(cell)
    if seconds is None:
        raise LemonError(f"{row.location}: a video needs a `time` in seconds or as H:MM:SS, not {cell!r}")
    return seconds


def _decoding_times(rows: Sequence[_LocatedRow]) -> NDArray[np.float64]:
    """Return the time at which to decode each sorted row, or NaN for an image. Two rows of one image are refused."""
    times: list[float] = []
    for file, group in itertools.groupby(rows, key=lambda row: row.file):
        file_rows = list(group)
        for earlier, later in itertools.pairwise(file_rows):
            if earlier.seconds == later.seconds:
                earlier_line = earlier.location.rpartition(", ")[2]
                raise LemonError(f"{later.location}: labels the same image as {earlier_line}")
        if file_rows[0].seconds == STILL_IMAGE:
            times.append(np.nan)
        else:
            seconds = np.array([row.seconds for row in file_rows])
            times.extend(locate_in_video(file, seconds, [row.location for row in file_rows]).times)
    return np.array(times, np.float64)


def _without_class_folders(cell: str, classes: Collection[str]) -> PurePath:
    """Return a row's path without the folders that are named after a class, since those are no cases."""
    path = PurePath(posix_path(cell))
    folders = [folder for folder in path.parent.parts if fold_case(folder) not in classes]
    return PurePath(*folders, path.name)


def _read_subsets(rows: Sequence[_LabelRow]) -> list[Subset]:
    subsets = []
    for row in rows:
        subset = parse_subset(row.cells["split"])
        if subset is None:
            raise LemonError(f"{row.location}: the split must be train, val or test, not {row.cells['split']!r}")
        subsets.append(subset)
    return subsets


def _read_cases(rows: Sequence[_LabelRow]) -> list[str]:
    for row in rows:
        if not row.cells["case"]:
            raise LemonError(f"{row.location}: has no case, though the table has that column")
    return [case_key(row.cells["case"]) for row in rows]


def _sampling_rate(rows: Sequence[_LocatedRow], case_count: int, has_gaps: bool) -> float | None:
    """Return the sorted rows' rate in fps, if each case is one evenly sampled video. `has_gaps` allows missing rows."""
    if any(row.seconds == STILL_IMAGE for row in rows) or len({row.file for row in rows}) != case_count:
        return None
    intervals = np.array(
        [later.seconds - earlier.seconds for earlier, later in itertools.pairwise(rows) if later.file == earlier.file]
    )
    if not len(intervals):
        return None
    period = np.median(intervals)
    periods_per_interval = np.round(intervals / period).clip(min=1) if has_gaps else 1
    if not np.allclose(intervals, periods_per_interval * period, rtol=0.1):
        return None
    return round(float(1 / period), 3)


def _label_splitter(column: Sequence[str]) -> Callable[[str], list[str]]:
    """Return a function that splits a cell of a `labels` column into the names of its classes.

    In a column that uses semicolons or bars, a comma may belong to a name, as in the triplet "hook,dissect,duct". It
    then separates only names that also stand alone.
    """
    uses_only_commas = not any(LABEL_SEPARATOR.search(cell) for cell in column)
    standing_alone = {fold_case(name) for cell in set(column) for name in LABEL_SEPARATOR.split(cell)}

    def split(cell: str) -> list[str]:
        names: list[str] = []
        for name in LABEL_SEPARATOR.split(cell):
            parts = name.split(",")
            is_list = uses_only_commas or all(fold_case(part) in standing_alone for part in parts if part.strip())
            names += parts if is_list else [name]
        return names

    return split


def _make_task(table: Path, rows: Sequence[_LabelRow], multilabel: bool, fps: float | None) -> Task:
    classes = sorted(_classes_of(rows))
    min_classes = 1 if multilabel else 2
    if not min_classes <= len(classes) <= MAX_CLASSES:
        raise LemonError(f"{table}: has {len(classes):,} classes; it needs from {min_classes} to {MAX_CLASSES:,}")
    class_ids = {name: class_id for class_id, name in enumerate(classes)}
    labels = np.zeros((len(rows), len(classes)), bool)
    for index, row in enumerate(rows):
        labels[index, [class_ids[name] for name in row.labels]] = True
    return Task("label", classes, labels, multilabel, fps=fps)
