"""The user's own table of images, or of times in videos."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from sklearn.model_selection import GroupKFold

from lemonkit.builtin.benchmarks.finding import files_under, stills_in_video, visible
from lemonkit.builtin.benchmarks.splits import cases_by_name, grouped, patients_by_number
from lemonkit.errors import LemonError
from lemonkit.images import IMAGE_SUFFIXES
from lemonkit.plugins.case_tables import ColumnChoices, read_case_table
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Rows, Task
from lemonkit.tabular import PathMatcher, case_key, folded, plain, posix_path

HEADINGS = {
    "path": ("path", "filepath", "file", "filename", "image", "video"),
    "label": ("label", "class", "phase"),
    "labels": ("labels", "classes"),
    "time": ("time", "seconds", "times", "timestamp"),
    "split": ("split", "set"),
}
PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
TIME = re.compile(r"(?:(?:(\d{1,3}):)?(\d{1,4}):)?(\d{1,7}(?:[.,]\d+)?)", re.ASCII)
ENDING = re.compile(r"\.0*$")  # a full stop, or what a spreadsheet adds to a whole number
SET_CASE_COLUMN = "--set benchmark.table.case_column={name}"
SET_IGNORE_COLUMNS = "--set benchmark.table.ignore_columns={names}"
Record = tuple[str, dict[str, str]]


class Table(Benchmark):
    """`label` has one class a row. `labels` has any number, separated by semicolons, commas or bars."""

    folds: int = Field(5, ge=2)
    case_column: str | None = None
    ignore_columns: list[str] = Field(default_factory=list)

    def load(self, folder: Path) -> LabelledImages:
        table = _table_in(folder)
        choices = ColumnChoices(self.case_column, self.ignore_columns, SET_CASE_COLUMN, SET_IGNORE_COLUMNS)
        records = read_case_table(table, HEADINGS, choices, join_patients=True)
        if not {"label", "labels"} & records[0][1].keys():
            raise LemonError(f"{table}: has no `label` or `labels` column")
        files = _files(table, records)
        located = [(file, _seconds(file, *record), record) for file, record in zip(files, records, strict=True)]
        located.sort(key=lambda each: each[:2])
        paths, seconds, records = map(list, zip(*located, strict=True))
        times = _times(paths, np.array(seconds), records)
        cases, basis = _cases(table, paths, times, records)
        groups, names = grouped(cases, paths, times)
        task = _task(table, records, _rate(paths, np.array(seconds), groups))

        if "split" in records[0][1]:
            train, validation, test = _parts(table, records)
            shared = np.isin(groups[test], groups[np.concatenate([train, validation])]).sum()
            folds, split = [(train, test)], f"the given split; {shared} test images share a case or a copy with others"
        else:
            if len(names) < 2:
                raise LemonError(f"{table}: all its rows are of one case ({basis}), so none can be tested fairly")
            folds, validation = list(GroupKFold(min(self.folds, len(names))).split(paths, groups=groups)), np.arange(0)
            split = f"{len(folds)} folds that keep each case and all copies of an image on one side"
        protocol = f"{len(paths)} images in {len(task.classes)} classes; {split}; {basis}"
        validations = [validation] if len(validation) else []
        return LabelledImages(paths, groups, folds, [task], protocol, validations, group_names=names, times=times)


def _table_in(path: Path) -> Path:
    tables = [file for file in visible(path) if file.suffix.lower() in (".csv", ".tsv")] if path.is_dir() else [path]
    if len(tables) != 1:
        raise LemonError(f"{path}: holds {len(tables)} CSV files; give --data the one to read")
    return tables[0]


def _files(table: Path, records: Sequence[Record]) -> list[Path]:
    """The file that each row names. Only if a path leads to none is the table's folder searched for its ending."""
    folder = table.parent.resolve()
    exact = {cells["path"]: folder / posix_path(cells["path"]) for _, cells in records}
    found = {cell: file for cell, file in exact.items() if os.path.isfile(file)}  # noqa: PTH113 (it takes any name)
    if len(found) < len(exact):
        matcher = PathMatcher(exact, files_under(folder), folder)
        for place, cells in records:
            if not (cell := cells["path"]):
                raise LemonError(f"{place}: has no path")
            if not (file := found.get(cell) or matcher.file(cell, place)):
                raise LemonError(f"{place}: no such file: {cell}, from or below {folder}")
            found[cell] = file
    return [found[cells["path"]].resolve() for _, cells in records]


def _seconds(file: Path, place: str, cells: Mapping[str, str]) -> float:
    """A row's time in its video, or -1 for an image."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return -1
    if not (match := TIME.fullmatch(cells.get("time", ""))):
        raise LemonError(f"{place}: a video needs a `time` in seconds or as H:MM:SS, not {cells.get('time', '')!r}")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def _times(paths: Sequence[Path], seconds: NDArray[np.float64], records: Sequence[Record]) -> NDArray[np.float64]:
    times, start = np.full(len(paths), np.nan), 0
    for path, count in Counter(paths).items():
        own = slice(start, start := start + count)
        if (repeats := np.flatnonzero(np.diff(seconds[own]) == 0)).size:
            first, second = (place for place, _ in records[own][repeats[0] : repeats[0] + 2])
            raise LemonError(f"{second}: labels the same picture as {first.rpartition(', ')[2]}")
        if seconds[own][0] >= 0:
            times[own] = stills_in_video(path, seconds[own], [place for place, _ in records[own]]).times
    return times


def _cases(
    table: Path, paths: Sequence[Path], times: NDArray[np.float64], records: Sequence[Record]
) -> tuple[list[str], str]:
    if "case" in records[0][1]:
        if empty := [place for place, cells in records if not cells["case"]]:
            raise LemonError(f"{empty[0]}: has no case, though the table has that column")
        return [case_key(cells["case"]) for _, cells in records], "cases are as given"
    if numbered := patients_by_number([Path(cells["path"]) for _, cells in records]):
        return numbered
    if not np.isnan(times).all():
        return [cells["path"].replace("\\", "/") for _, cells in records], "a case is a file"
    return cases_by_name([Path(path.name) for path in paths], [str(path.parent) for path in paths])


def _rate(paths: Sequence[Path], seconds: NDArray[np.float64], groups: Rows) -> float | None:
    """The rows' frames a second, if each group is one evenly sampled video."""
    within = np.array(paths[1:]) == np.array(paths[:-1])
    steps = np.diff(seconds)[within]
    even = seconds.min() >= 0 and len(steps) and np.allclose(steps, np.median(steps), rtol=0.1)
    return round(float(1 / np.median(steps)), 3) if even and len(set(paths)) == len(set(groups)) else None


def _task(table: Path, records: Sequence[Record], fps: float | None) -> Task:
    multilabel = "labels" in records[0][1]
    cells = [re.split("[;,|]", each["labels"]) if multilabel else [each["label"]] for _, each in records]
    named = [{ENDING.sub("", folded(name)) for name in names} - {""} for names in cells]
    classes = {name: number for number, name in enumerate(sorted(set().union(*named)))}
    if not 2 - multilabel <= len(classes) <= 1000:
        raise LemonError(f"{table}: has {len(classes):,} classes; it needs from 2 to 1,000")
    truth = np.zeros((len(records), len(classes)), bool)
    for row, names in enumerate(named):
        truth[row, [classes[name] for name in names]] = True
    return Task("label", list(classes), truth, multilabel, fps=fps)


def _parts(table: Path, records: Sequence[Record]) -> list[Rows]:
    if unknown := [(place, cells["split"]) for place, cells in records if plain(cells["split"]) not in PARTS]:
        raise LemonError("{}: the split must be train, val or test, not {!r}".format(*unknown[0]))
    parts = np.array([PARTS[plain(cells["split"])] for _, cells in records])
    if not {0, 2} <= set(parts):
        raise LemonError(f"{table}: its split needs both train and test rows")
    return [np.flatnonzero(parts == part) for part in range(3)]
