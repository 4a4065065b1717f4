"""Reads the tables that people make by hand, and matches their cells to names, files and cases.

`cases.py`, which tells each row's case, is not imported here, because it needs SciPy.
"""

from lemonkit._io.tables.cells import (
    UNLABELLED,
    alphanumeric_key,
    case_key,
    escape_formula,
    fold_case,
    strip_decimal_point,
)
from lemonkit._io.tables.paths import PathMatcher, posix_path
from lemonkit._io.tables.reading import (
    Headings,
    Record,
    find_columns,
    read_json_as,
    read_json_table,
    read_records,
    read_rows,
    read_table_text,
    row_of_location,
)

__all__ = [
    "UNLABELLED",
    "Headings",
    "PathMatcher",
    "Record",
    "alphanumeric_key",
    "case_key",
    "escape_formula",
    "find_columns",
    "fold_case",
    "posix_path",
    "read_json_as",
    "read_json_table",
    "read_records",
    "read_rows",
    "read_table_text",
    "row_of_location",
    "strip_decimal_point",
]
