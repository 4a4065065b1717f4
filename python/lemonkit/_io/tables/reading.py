"""Reads CSV, Excel and JSON tables as people save them: with any separator, a title, empty rows and any case."""

import csv
import io
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from lemonkit._io.tables.cells import alphanumeric_key
from lemonkit._io.tables.workbooks import XLSX_SUFFIXES, read_sheets
from lemonkit.errors import LemonError

MAX_FILE_BYTES = 100 << 20
MAX_TITLE_ROWS = 20  # the table must start within this many rows
SEPARATORS = ",;\t| "
WORKBOOK_SUFFIXES = (*XLSX_SUFFIXES, ".xls", ".ods")

Schema = TypeVar("Schema")
Headings = Mapping[str, Sequence[str]]  # for each column, the alphanumeric keys of its headings, the preferred first
Record = tuple[str, dict[str, str]]  # a row's location, for messages, and its cells by column
RowTest = Callable[[list[str]], bool]


@dataclass(frozen=True)
class _TableStart:
    """The separator of a CSV file, and the number of rows above the table."""

    separator: str
    rows_to_skip: int


def read_table_text(path: Path) -> str:
    """Read a table's file as UTF-8 text. Raises LemonError, with advice, for a workbook or another encoding."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise LemonError(f"{path}: a workbook; save its sheet as CSV UTF-8")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LemonError(f"{path}: a table may have at most {MAX_FILE_BYTES >> 20} MB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise LemonError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None


def read_json_table(path: Path) -> Any:
    """Read a user's JSON file, within the limits of `read_table_text`."""
    try:
        return json.loads(read_table_text(path))
    except (ValueError, RecursionError) as error:
        raise LemonError(f"{path}: not valid JSON: {error}") from None


def read_json_as(path: Path, schema: type[Schema]) -> Schema:
    """Read a user's JSON file, and validate it against a type. The error names the first value that does not fit."""
    try:
        return TypeAdapter(schema).validate_python(read_json_table(path))
    except ValidationError as invalid:
        mistake = invalid.errors()[0]
        location = ".".join(map(str, mistake["loc"])) or "its top"
        raise LemonError(f"{path}: {location}: {mistake['msg']}") from None


def read_rows(
    path: Path, is_first_row: RowTest, first_row_description: str, may_be_first_row: RowTest | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row of a table, from the first that passes `is_first_row`.

    The separator is the one that produces such a row. If none does, the weaker test `may_be_first_row` is tried.
    Empty rows and empty last cells are dropped, and each row is then padded to the width of the first.
    Of a workbook's sheets, exactly one must have such a row.
    """
    is_workbook = path.suffix.lower() in XLSX_SUFFIXES
    sheets = read_sheets(path) if is_workbook else {"": read_table_text(path)}
    separators = "," if is_workbook else SEPARATORS
    try:
        starts = _find_starts(sheets, separators, is_first_row)
        if not starts and may_be_first_row:
            starts = _find_starts(sheets, separators, may_be_first_row)
        if not starts:
            raise LemonError(f"{path}: has no {first_row_description}")
        if len(starts) > 1:
            first, second, *_ = starts
            raise LemonError(f"{path}: the sheets {first!r} and {second!r} both hold such a table; save each by itself")
        [(sheet, start)] = starts.items()
        yield from _padded_rows(path, sheets[sheet], start)
    except csv.Error as error:
        raise LemonError(f"{path}: {error}") from None


def read_records(path: Path, headings: Headings) -> Iterator[Record]:
    """Yield each row's location and its cells by column, from a CSV file that must have every column in `headings`."""
    first_column, *other_columns = headings

    def is_header(cells: list[str]) -> bool:
        found = find_columns(cells, headings, path)
        return first_column in found and len(found) > 1

    rows = read_rows(
        path, is_header, f"header row with a `{first_column}` column and one of {', '.join(other_columns)}"
    )
    _, header = next(rows)
    positions = find_columns(header, headings, path)
    for column in headings:
        if column not in positions:
            raise LemonError(f"{path}: has no `{column}` column")
    for line, cells in rows:
        if cells != header:  # tables that were pasted together repeat it
            yield f"{path}, line {line}", {column: cells[position] for column, position in positions.items()}


def find_columns(header: Sequence[str], headings: Headings, path: Path) -> dict[str, int]:
    """Return the position of each column of `headings` that a header row has."""
    keys = [alphanumeric_key(cell) for cell in header]
    positions = {}
    for column, known_keys in headings.items():
        present = [key for key in known_keys if key in keys]
        if not present:
            continue
        preferred = present[0]
        if keys.count(preferred) > 1:
            raise LemonError(f"{path}: two columns are headed {preferred!r}")
        positions[column] = keys.index(preferred)
    return positions


def row_of_location(location: str) -> str:
    """Return the "line 7" or "item 7" that ends a record's location, for a message that has named the file already."""
    return location.rpartition(", ")[2]


def _find_starts(sheets: Mapping[str, str], separators: str, is_first_row: RowTest) -> dict[str, _TableStart]:
    """Return the start of the table in each sheet that has one."""
    return {name: start for name, text in sheets.items() if (start := _find_start(text, separators, is_first_row))}


def _find_start(text: str, separators: str, is_first_row: RowTest) -> _TableStart | None:
    """Try each separator, until one of the first rows passes the test."""
    for separator in separators:
        top_rows = itertools.islice(_csv_reader(text, separator, strict=False), MAX_TITLE_ROWS)
        for index, row in enumerate(top_rows):
            cells = _strip_cells(row)
            if cells and is_first_row(cells):
                return _TableStart(separator, index)
    return None


def _padded_rows(path: Path, text: str, start: _TableStart) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty, each as wide as the first."""
    reader = _csv_reader(text, start.separator, strict=True)
    width = None
    for row in itertools.islice(reader, start.rows_to_skip, None):
        cells = _strip_cells(row)
        if not cells:
            continue
        if width is None:
            width = len(cells)
        if len(cells) > width:
            location = f"{path}, line {reader.line_num}"
            raise LemonError(f"{location}: has more cells than the header; quote those with a {start.separator!r}")
        yield reader.line_num, cells + [""] * (width - len(cells))


def _csv_reader(text: str, separator: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _strip_cells(row: list[str]) -> list[str]:
    """Strip the spaces around each cell, and drop the empty cells at the end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
