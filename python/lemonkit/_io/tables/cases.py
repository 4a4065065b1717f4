"""Reads a user's table of files, and finds each row's case. Curation and the `table` benchmark both read through it."""

import difflib
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from lemonkit._io.progress import notice
from lemonkit._io.tables.case_headings import (
    CaseHeading,
    classify_heading,
    heading_suggests_patients,
    names_an_attribute,
    names_patients,
    values_suggest_patients,
)
from lemonkit._io.tables.cells import alphanumeric_key, case_key, fold_case, strip_decimal_point
from lemonkit._io.tables.reading import Headings, Record, find_columns, read_json_table, read_rows, row_of_location
from lemonkit.errors import LemonError, suggestion

EMPTY_CELLS = frozenset({"", "-", "--", "?", "n/a", "#n/a", "na", "nan", "null", "none", "unknown"})
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)  # how a spreadsheet saves a long number
MISSPELLING_SIMILARITY = 0.75


@dataclass(frozen=True)
class ColumnChoices:
    """What the user has said of a table's columns, and how they can say it.

    The two hints are command-line options, in which `{name}` is a heading, and `{names}` a list of all to ignore.
    """

    case_column: str | None
    ignore_columns: Sequence[str]
    case_hint: str
    ignore_hint: str

    def how_to_choose(self, heading: str) -> str:
        """Return the option that makes a column the case."""
        return self.case_hint.format(name=shlex.quote(heading))

    def how_to_ignore(self, heading: str) -> str:
        """Return the option that leaves a column unread."""
        names = json.dumps([*self.ignore_columns, heading], ensure_ascii=False)
        return self.ignore_hint.format(name=shlex.quote(heading), names=shlex.quote(names))


@dataclass(frozen=True, eq=False)
class TableColumn:
    """A heading, and the cell under it in each row."""

    heading: str
    cells: list[str]

    def filled_cells(self) -> dict[int, str]:
        """Return the cells that have a value, by row."""
        return {row: cell for row, cell in enumerate(self.cells) if fold_case(cell) not in EMPTY_CELLS}


class CaseTable(NamedTuple):
    """A table's records, the headings of the columns that those lack, and every column but the path."""

    records: list[Record]
    unused: list[str]
    columns: list[TableColumn]


def read_case_table(path: Path, headings: Headings, choices: ColumnChoices, join_patients: bool) -> list[Record]:
    """Read the records of `read_table_with_cases`, which must have paths, and name the columns that are not used."""
    table = read_table_with_cases(path, headings, choices, join_patients, needs_path=True)
    if len(table.records[0][1]) < 2:
        raise LemonError(f"{path}: has no {_describe_header(headings)}")
    if table.unused:
        notice(f"{path}: these columns are not used: {', '.join(map(repr, table.unused))}.")
    return table.records


def read_table_with_cases(
    path: Path, headings: Headings, choices: ColumnChoices, join_patients: bool, needs_path: bool
) -> CaseTable:
    """Read the columns in `headings` from a CSV, Excel or JSON table, and `case` if any column gives it.

    Rows with a patient or an operation in common get one `case`. Where that would join two patients, the table is
    refused unless `join_patients`. So is a table with an unused column that may name the patients.
    """
    if path.suffix.lower() == ".json":
        locations, all_columns = _read_json_columns(path, headings)
    else:
        locations, all_columns = _read_csv_columns(path, headings, choices.case_column, needs_path)
    if not locations:
        raise LemonError(f"{path}: has no rows")
    columns = all_columns
    chosen = _find_chosen_column(path, columns, choices.case_column)
    ignored = {alphanumeric_key(heading) for heading in choices.ignore_columns}
    columns = [column for column in columns if column is chosen or alphanumeric_key(column.heading) not in ignored]

    positions = find_columns([column.heading for column in columns], headings, path)
    used = {name: columns[position] for name, position in positions.items()}
    case_columns = [chosen] if chosen else _known_case_columns(columns)
    if "path" not in used and (needs_path or not case_columns):
        raise LemonError(f"{path}: has no `path` column")
    unused = [column for column in columns if column not in (*used.values(), *case_columns)]

    groups = _group_rows(locations, case_columns, join_patients)
    if not join_patients:
        _refuse_joined_patients(locations, case_columns, groups, choices)
    cases = _name_groups(len(locations), case_columns, groups)

    missing = [keys[0] for name, keys in headings.items() if name not in used]
    if case_columns:
        used["case"] = TableColumn("case", cases)
    else:
        missing.append("case")
    patients_known = chosen is not None or any(names_patients(column.heading) for column in case_columns)
    for column in unused:
        _refuse_misspelt_heading(path, column.heading, missing, choices)
        if _may_name_patients(column, cases, patients_known):
            raise LemonError(
                f"{path}: the column {column.heading!r} may identify patients, but is not used; if it does, add "
                f"{choices.how_to_choose(column.heading)}, and if not, add {choices.how_to_ignore(column.heading)}"
            )

    records = []
    for row, location in enumerate(locations):
        records.append((location, {name: column.cells[row] for name, column in used.items()}))
    other_columns = [column for column in all_columns if column is not used.get("path")]
    return CaseTable(records, [column.heading for column in unused], other_columns)


def _describe_header(headings: Headings) -> str:
    """Describe the header that a table needs."""
    others = [name for name in headings if name != "path"]
    return f"header row with a `path` column and one of case, {', '.join(others)}"


def _read_csv_columns(
    path: Path, headings: Headings, case_column: str | None, needs_path: bool
) -> tuple[list[str], list[TableColumn]]:
    """Return the location of each row of a CSV file or a workbook, and its columns."""

    def has_path(cells: list[str]) -> bool:
        return len(cells) > 1 and "path" in find_columns(cells, headings, path)

    def is_header(cells: list[str]) -> bool:
        if not has_path(cells):
            return False
        has_case = any(classify_heading(cell) for cell in cells)
        return has_case or len(find_columns(cells, headings, path)) > 1

    def may_be_header(cells: list[str]) -> bool:
        has_case = any(classify_heading(cell) or cell == case_column for cell in cells)
        return has_path(cells) or (has_case and len(cells) > 1 and not needs_path)

    (_, header), *rows = read_rows(path, is_header, _describe_header(headings), may_be_first_row=may_be_header)
    rows = [(line, cells) for line, cells in rows if cells != header]
    columns = []
    for position, heading in enumerate(header):
        cells_below = [cells[position] for _, cells in rows]
        columns.append(TableColumn(heading or f"column {position + 1}", cells_below))
    return [f"{path}, line {line}" for line, _ in rows], columns


def _read_json_columns(path: Path, headings: Headings) -> tuple[list[str], list[TableColumn]]:
    """Return the location of each object in a JSON list, and a column for each key that any of them has."""
    items = read_json_table(path)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise LemonError(f"{path}: the JSON must be a list of objects, each with a path")
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    # Objects may spell one key differently. The first spelling stands for all.
    first_spellings: dict[str, str] = {}
    for number, item in enumerate(items, 1):
        known_columns = {position: name for name, position in find_columns(list(item), headings, path).items()}
        for position, (key, value) in enumerate(item.items()):
            column = known_columns.get(position, f"other {alphanumeric_key(key)}")
            heading = first_spellings.setdefault(column, key)
            rows[f"{path}, item {number}"][heading] = _json_as_cell(value)
    columns = []
    for heading in dict.fromkeys(first_spellings.values()):
        columns.append(TableColumn(heading, [cells.get(heading, "") for cells in rows.values()]))
    return list(rows), columns


def _json_as_cell(value: Any) -> str:
    """Return a JSON value as the cell that a CSV file would have."""
    items = value if isinstance(value, list) else [value]
    return ";".join(str(item).strip() for item in items if item is not None)


def _find_chosen_column(path: Path, columns: Sequence[TableColumn], heading: str | None) -> TableColumn | None:
    """Return the column that the user says names the patients, if they have said so."""
    if heading is None:
        return None
    found = [column for column in columns if alphanumeric_key(column.heading) == alphanumeric_key(heading)]
    if len(found) > 1:
        raise LemonError(f"{path}: two columns are headed {heading!r}")
    if not found:
        hint = suggestion(heading, [column.heading for column in columns])
        raise LemonError(f"{path}: has no column {heading!r} to take the cases from; {hint}")
    return found[0]


def _known_case_columns(columns: Sequence[TableColumn]) -> list[TableColumn]:
    """Return the columns with a known case heading, the patient's before the operation's."""
    known = []
    for kind in CaseHeading:
        known += [column for column in columns if classify_heading(column.heading) is kind]
    return known


def _cell_key(cell: str, ignore_punctuation: bool = False) -> str:
    """Return what two cells have in common if they name one case.

    With `ignore_punctuation`, "P-01" equals "P 01", but "1-23" also equals "12-3".
    """
    name = strip_decimal_point(cell)
    if ignore_punctuation and alphanumeric_key(name):
        name = alphanumeric_key(name)
    return case_key(name)


def _group_rows(locations: Sequence[str], columns: Sequence[TableColumn], ignore_punctuation: bool) -> DisjointSet:
    """Join the rows that have the same value in any of the columns."""
    groups = DisjointSet(range(len(locations)))
    for column in columns:
        first_row_with: dict[str, int] = {}
        for row, cell in column.filled_cells().items():
            if ROUNDED_NUMBER.fullmatch(cell):
                raise LemonError(
                    f"{locations[row]}: a spreadsheet has rounded {column.heading!r} to {cell}; make it text"
                )
            first_row = first_row_with.setdefault(_cell_key(cell, ignore_punctuation), row)
            groups.merge(first_row, row)
    return groups


def _refuse_joined_patients(
    locations: Sequence[str], columns: Sequence[TableColumn], groups: DisjointSet, choices: ColumnChoices
) -> None:
    """Refuse a table in which one group of rows has two values in the first column, which tells patients apart best."""
    if not columns:
        return
    patients, *other_columns = columns
    first_row_of_group: dict[int, int] = {}
    for row, cell in patients.filled_cells().items():
        first_row = first_row_of_group.setdefault(groups[row], row)
        if _cell_key(cell) != _cell_key(patients.cells[first_row]):
            others = " or ".join(repr(column.heading) for column in other_columns)
            raise LemonError(
                f"{locations[row]}: has another {patients.heading!r} than {row_of_location(locations[first_row])}, but "
                f"{others} makes them one case; correct it, or add {choices.how_to_choose(patients.heading)}"
            )


def _name_groups(row_count: int, columns: Sequence[TableColumn], groups: DisjointSet) -> list[str]:
    """Return each row's case, or "" if it has none. A group is named from the first column in which it has a value."""
    names: dict[int, str] = {}
    for column in columns:
        taken = {case_key(name) for name in names.values()}
        for row, cell in column.filled_cells().items():
            # Operation 7 is not patient 7.
            name = f"{column.heading} {cell}" if case_key(cell) in taken else cell
            names.setdefault(groups[row], name)
    return [names.get(groups[row], "") for row in range(row_count)]


def _refuse_misspelt_heading(path: Path, heading: str, missing: Sequence[str], choices: ColumnChoices) -> None:
    """Refuse a heading that is close to that of a column which the table lacks."""
    close = difflib.get_close_matches(alphanumeric_key(heading), missing, n=1, cutoff=MISSPELLING_SIMILARITY)
    if close and not names_an_attribute(heading):
        raise LemonError(
            f"{path}: unknown column {heading!r}; did you mean {close[0]!r}? "
            f"If not, add {choices.how_to_ignore(heading)}"
        )


def _may_name_patients(column: TableColumn, cases: Sequence[str], patients_known: bool) -> bool:
    """Tell whether an unused column may know the patients better than `cases` does."""
    cells = column.filled_cells()
    cases_by_value: dict[str, set[str | int]] = defaultdict(set)
    for row, cell in cells.items():
        # A row without a case is a case by itself.
        cases_by_value[case_key(cell)].add(cases[row] or row)
    joins_cases = any(len(joined) > 1 for joined in cases_by_value.values())
    if cells and heading_suggests_patients(column.heading):
        return joins_cases or not patients_known
    if any(cases) and (patients_known or not joins_cases):
        return False
    return values_suggest_patients(column.heading, list(cells.values()))
