"""Tables as people save them: with any common separator, line end or letter case, empty rows and a title."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from lemonkit.errors import LemonError, suggestion

LARGEST_FILE = 100 << 20
START_WITHIN = 20  # rows; above the start there may be a title
SEPARATORS = ",;\t| "
Shape = TypeVar("Shape")
Headings = Mapping[str, Sequence[str]]  # each column's plain names, of which the first has priority


def plain(name: str) -> str:
    """Names are compared without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", folded(name))


def folded(name: str) -> str:
    """Names that differ only in letter case, spacing or Unicode form are one name."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("\0", "").casefold().split())


def case_key(name: str) -> str:
    """A spreadsheet saves the case 007 as 7."""
    return re.sub(r"^0+(?=\d+$)", "", folded(name))


def read_text(path: Path) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise LemonError(f"{path}: a workbook; save its sheet as CSV UTF-8")
    if path.stat().st_size > LARGEST_FILE:
        raise LemonError(f"{path}: a table may have at most {LARGEST_FILE >> 20} MB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise LemonError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None


def read_json_table(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise LemonError(f"{path}: not valid JSON: {error}") from None


def read_json_as(path: Path, shape: type[Shape]) -> Shape:
    try:
        return TypeAdapter(shape).validate_python(read_json_table(path))
    except ValidationError as invalid:
        mistake = invalid.errors()[0]
        raise LemonError(f"{path}: {'.'.join(map(str, mistake['loc'])) or 'its top'}: {mistake['msg']}") from None


def read_rows(path: Path, starts: Callable[[list[str]], bool], start: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, from the first row that `starts` the table. `start` describes such a row.

    The separator is the one that makes such a row. Empty rows and empty last cells are dropped, and rows are then
    padded to the width of the first.
    """
    text = read_text(path)
    try:
        separator, number = _start_of(text, starts)
        if separator is None:
            raise LemonError(f"{path}: has no {start}")
        reader, width = _reader(text, separator, strict=True), 0
        for cells in map(_tidy, itertools.islice(reader, number, None)):
            width = width or len(cells)
            if len(cells) > width:
                line = f"{path}, line {reader.line_num}"
                raise LemonError(f"{line}: has more cells than the header; quote those with a {separator!r}")
            if cells:
                yield reader.line_num, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise LemonError(f"{path}: {error}") from None


def read_records(path: Path, headings: Headings, needed: Sequence[str] = ()) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by column. The first column and any other make a header."""
    first, *others = headings

    def is_header(cells: list[str]) -> bool:
        return first in (columns := columns_of(cells, headings, path)) and len(columns) > 1

    rows = read_rows(path, is_header, f"header row with a `{first}` column and one of {', '.join(others)}")
    _, header = next(rows)
    columns = columns_of(header, headings, path)
    unused = [plain(heading) for place, heading in enumerate(header) if place not in columns.values()]
    for heading, column in itertools.product(unused, headings.keys() - columns.keys()):
        # A misspelt case column would silently make each file a patient of its own.
        if (hint := suggestion(heading, headings[column][:1], cutoff=0.75)).endswith("?"):
            raise LemonError(f"{path}: unknown column {heading!r}; {hint}")
    if missing := [column for column in needed if column not in columns]:
        raise LemonError(f"{path}: has no `{missing[0]}` column")
    for line, cells in rows:
        if cells != header:
            yield f"{path}, line {line}", {column: cells[place] for column, place in columns.items()}


def columns_of(header: Sequence[str], headings: Headings, path: Path) -> dict[str, int]:
    """Where each known column is."""
    found, columns = list(map(plain, header)), {}
    for column, names in headings.items():
        if name := next((name for name in names if name in found), None):
            if found.count(name) > 1:
                raise LemonError(f"{path}: two columns are headed {name!r}")
            columns[column] = found.index(name)
    return columns


def _start_of(text: str, starts: Callable[[list[str]], bool]) -> tuple[str | None, int]:
    for separator in SEPARATORS:
        for number, cells in enumerate(itertools.islice(_reader(text, separator, strict=False), START_WITHIN)):
            if (cells := _tidy(cells)) and starts(cells):
                return separator, number
    return None, 0


def _reader(text: str, separator: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _tidy(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def as_text(value: object) -> object:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
