"""Reads the user's table of files, cases, titles and procedures."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins.labels import procedure_names

LARGEST_FILE = 100 << 20
HEADER_WITHIN = 20  # rows; above it there may be a title
# Headings are compared without letter case, spaces and punctuation. The first name has priority.
HEADINGS = {
    "path": ("path", "filepath", "file", "filename", "video", "youtubeid"),
    "case": ("case", "caseid", "patient", "patientid"),
    "title": ("title",),
    "procedures": ("procedure", "procedures", "procedurename"),
    "robotic": ("robotic",),
}
FLAGS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


@dataclass(frozen=True)
class Entry:
    """`facts` holds the cells that are not empty, by the name of a `Source`'s field."""

    place: str
    path: str
    facts: dict[str, Any]


def read_table(path: Path) -> list[Entry]:
    """A CSV file with a header, or a JSON list of objects such as LEMON's labels.json."""
    if path.stat().st_size > LARGEST_FILE:
        raise LemonError(f"{path}: a table may have at most {LARGEST_FILE >> 20} MB")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise LemonError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None
    try:
        rows = _json_rows(text) if path.suffix.lower() == ".json" else _csv_rows(text)
        entries = [_entry(f"{path}, {place}", cells) for place, cells in rows]
    except (ValueError, csv.Error, RecursionError) as error:
        raise LemonError(f"{path}: {error}") from None
    if not entries:
        raise LemonError(f"{path}: has no rows")
    return entries


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).lower()


def _columns(headings: list[str]) -> dict[str, int]:
    """Where each known column is."""
    plain = list(map(_plain, headings))
    columns = {}
    for column, names in HEADINGS.items():
        if name := next((name for name in names if name in plain), None):
            if plain.count(name) > 1:
                raise ValueError(f"two columns are headed {name!r}")
            columns[column] = plain.index(name)
    return columns


def _json_rows(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        items = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError("the JSON must be a list of objects, each with a path")
    for number, item in enumerate(items, 1):
        values = list(item.values())
        if item:
            yield f"item {number}", {column: values[place] for column, place in _columns(list(item)).items()}


def _csv_rows(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    separator, header_row, header = _find_header(text)
    columns = _columns(header)
    unused = [_plain(heading) for place, heading in enumerate(header) if place not in columns.values()]
    for heading, column in itertools.product(unused, HEADINGS.keys() - columns.keys()):
        # A misspelt case column would silently make each file a patient of its own.
        if (hint := suggestion(heading, HEADINGS[column][:1], cutoff=0.75)).endswith("?"):
            raise ValueError(f"unknown column {heading!r}; {hint}")
    reader = _reader(text, separator)
    for cells in itertools.islice(reader, header_row + 1, None):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(f"line {reader.line_num} has more cells than the header; quote those with a {separator!r}")
        if any(cell.strip() for cell in cells) and cells != header:
            known = {column: cells[place] for column, place in columns.items() if place < len(cells)}
            yield f"line {reader.line_num}", known


def _reader(text: str, separator: str, strict: bool = True) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The separator is the one that makes a header out of an early row."""
    for separator in ",;\t|":
        for number, cells in enumerate(itertools.islice(_reader(text, separator, strict=False), HEADER_WITHIN)):
            if "path" in (columns := _columns(cells)) and len(columns) > 1:
                return separator, number, cells
    raise ValueError("no header row with a `path` column and one of case, title, procedure and robotic")


def _entry(place: str, cells: dict[str, Any]) -> Entry:
    texts = {column: _text(value) for column, value in cells.items()}
    facts: dict[str, Any] = {column: text for column, text in texts.items() if text}
    if "path" not in facts:
        raise LemonError(f"{place}: has no path")
    if "procedures" in facts:
        facts["procedures"] = procedure_names(facts["procedures"])
    if "robotic" in facts:
        if facts["robotic"].lower() not in FLAGS:
            raise LemonError(f"{place}: robotic must be yes or no, not {facts['robotic']!r}")
        facts["robotic"] = FLAGS[facts["robotic"].lower()]
    return Entry(place, facts.pop("path"), facts)


def _text(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return ";".join(str(part).strip() for part in parts if part is not None)
