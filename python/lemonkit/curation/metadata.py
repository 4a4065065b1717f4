"""Reads the user's table of files, cases, titles and procedures."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lemonkit.errors import LemonError
from lemonkit.plugins.labels import procedure_names
from lemonkit.tabular import columns_of, read_json_table, read_records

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
    rows = _json_rows(path) if path.suffix.lower() == ".json" else read_records(path, HEADINGS)
    entries = [_entry(place, cells) for place, cells in rows]
    if not entries:
        raise LemonError(f"{path}: has no rows")
    return entries


def _json_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    items = read_json_table(path)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise LemonError(f"{path}: the JSON must be a list of objects, each with a path")
    for number, item in enumerate(items, 1):
        values = list(item.values())
        if item:
            columns = columns_of(list(item), HEADINGS, path)
            yield f"{path}, item {number}", {column: values[place] for column, place in columns.items()}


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
