"""Reads the sheets of an Excel workbook as the CSV text that saving each would give."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from lemonkit.errors import LemonError

XLSX_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 100 << 20
MAX_CELLS = 5_000_000  # of one sheet


def read_sheets(path: Path) -> dict[str, str]:
    """Return each visible sheet by its name. A formula gives the value that was saved with it, and no macro runs."""
    import openpyxl

    with path.open("rb") as file:
        try:
            unpacked_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if unpacked_bytes > MAX_UNPACKED_BYTES:
                raise LemonError(f"{path}: a workbook may have at most {MAX_UNPACKED_BYTES >> 20} MB, unpacked")
            with warnings.catch_warnings(action="ignore"):  # of styles and drop-down lists
                workbook = openpyxl.load_workbook(file, data_only=True, keep_links=False)
        except LemonError:
            raise
        except Exception:  # openpyxl passes on whatever its parsers raise
            raise LemonError(f"{path}: not a readable workbook; it may be damaged, or have a password") from None
    return {sheet.title: _as_csv(path, sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


def _as_csv(path: Path, sheet: Any) -> str:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise LemonError(f"{path}: the sheet {sheet.title!r} spans more than {MAX_CELLS:,} cells; save it as CSV UTF-8")
    rows = [[_as_text(cell) for cell in row] for row in sheet.iter_rows()]
    # A patient's cell that is merged over several rows speaks for each of them.
    for merged in sheet.merged_cells.ranges:
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            row[column] = rows[merged.min_row - 1][column]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _as_text(cell: Any) -> str:
    """Return a cell as the sheet shows it, on one line."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return " ".join(str(value).splitlines())
