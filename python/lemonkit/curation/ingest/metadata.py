"""Reads the user's table of files, folders or cases, with all that it says of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lemonkit._io.tables.cases import ColumnChoices, read_table_with_cases
from lemonkit.errors import LemonError
from lemonkit.plugins.labels import procedure_names

HEADINGS = {
    "path": ("path", "filepath", "file", "filename", "video", "youtubeid", "folder", "foldername", "directory"),
    "title": ("title",),
    "procedures": ("procedure", "procedures", "procedurename"),
    "robotic": ("robotic",),
}
YES = ("true", "yes", "y", "1")
NO = ("false", "no", "n", "0")

Cells = dict[str, list[str]]  # by heading; a heading may occur twice, and several rows may name one file


@dataclass(frozen=True)
class MetadataRow:
    """One row of the table.

    `location` is its file and line, for messages. `fields` holds the cells that are not empty, by the name of the field
    of `Source` that each sets. `cells` has all but the path. A row with no `path` speaks of a whole case.
    """

    location: str
    path: str | None
    fields: dict[str, Any]
    cells: Cells

    @property
    def name(self) -> str:
        """Its path, or else its case."""
        return self.path or str(self.fields["case"])


class MetadataTable(NamedTuple):
    """A table's rows, and the headings of the columns that serve only for filtering."""

    rows: list[MetadataRow]
    other_headings: list[str]


def read_table(path: Path, case_column: str | None = None, ignore_columns: Sequence[str] = ()) -> MetadataTable:
    """Read a CSV file or a workbook with a header, or a JSON list of objects such as LEMON's labels.json.

    `case_column` is the heading of the column that names the patients, and `ignore_columns` say nothing of cases.
    """
    choices = ColumnChoices(case_column, ignore_columns, "--case-column {name}", "--ignore-column {name}")
    # Joining two patients would withdraw both when one of them asks.
    table = read_table_with_cases(path, HEADINGS, choices, join_patients=False, needs_path=False)
    if not table.columns:
        raise LemonError(f"{path}: has no column besides the path")
    rows = []
    for number, (location, known_cells) in enumerate(table.records):
        cells: Cells = {}
        for column in table.columns:
            cells.setdefault(column.heading, []).append(column.cells[number])
        rows.append(_parse_row(location, known_cells, cells))
    return MetadataTable(rows, table.unused)


def _parse_row(location: str, known_cells: dict[str, str], cells: Cells) -> MetadataRow:
    fields: dict[str, Any] = {column: text for column, text in known_cells.items() if text}
    path = fields.pop("path", None)
    if path is None and "case" not in fields:
        raise LemonError(f"{location}: has no path")
    if "procedures" in fields:
        fields["procedures"] = procedure_names(fields["procedures"])
    if "robotic" in fields:
        answer = fields["robotic"]
        if answer.lower() not in YES + NO:
            raise LemonError(f"{location}: robotic must be yes or no, not {answer!r}")
        fields["robotic"] = answer.lower() in YES
    return MetadataRow(location, path, fields, cells)
