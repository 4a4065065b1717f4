"""Writes an ablation's table as JSON, CSV, Markdown and a page with plots."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from lemonkit._io.files import atomic
from lemonkit._io.tables import escape_formula
from lemonkit.ablation.grid import NOT_APPLICABLE
from lemonkit.ablation.latency_plot import latency_plot
from lemonkit.ablation.table import Ablation, AblationHead, AblationRow
from lemonkit.evaluation import is_path, numbered_ids, read_json_object, store_results, write_results
from lemonkit.report import write_page

JSON_FILE = "results.json"
CSV_FILE = "results.csv"
MARKDOWN_FILE = "results.md"
HTML_FILE = "results.html"
HEADS_FILE = "heads.csv"
CSV_DECIMALS = 5


def store_tables(table: Ablation, heads: Mapping[str, Path], folder: Path) -> None:
    """Write the table in every format, with ids for backbones' paths, and copy in the heads by their relative paths.

    A different table or head that is there is kept.
    """
    anonymous = table.anonymous()
    reports = [CSV_FILE, MARKDOWN_FILE, HTML_FILE, HEADS_FILE]
    store_results(folder, JSON_FILE, anonymous.model_dump(), table.model_dump(), heads, reports)
    _write_reports(anonymous, folder)


def upgrade_tables(folder: Path) -> None:
    """Put ids for the backbones' paths in the tables that the first release wrote."""
    try:
        table = Ablation.model_validate(read_json_object(folder / JSON_FILE))
    except ValidationError:
        return
    if "backbone_ids" in table.model_fields_set:
        return
    backbone_names = [row.setting["backbone"] for row in table.rows]
    table.backbone_ids = numbered_ids("backbone", filter(is_path, backbone_names))
    anonymous = table.anonymous()
    _write_reports(anonymous, folder)
    write_results(folder, JSON_FILE, anonymous.model_dump(), table.model_dump())


def _write_reports(table: Ablation, folder: Path) -> None:
    """Write the table as CSV, as Markdown and as a page, and list the heads."""
    _write_csv(folder / CSV_FILE, [_csv_record(row) for row in table.rows])
    if table.heads:
        _write_csv(folder / HEADS_FILE, [_head_record(head) for head in table.heads])
    with atomic(folder / MARKDOWN_FILE) as partial:
        partial.write_text(_as_markdown(table), "utf-8")
    write_page(folder / HTML_FILE, "ablation.html", table=table, latency_plot=latency_plot)


def _write_csv(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows({column: escape_formula(value) for column, value in record.items()} for record in records)


def _setting_record(setting: Mapping[str, object]) -> dict[str, object]:
    return {axis: "" if value == NOT_APPLICABLE else value for axis, value in setting.items()}


def _head_record(head: AblationHead) -> dict[str, object]:
    return _setting_record(head.setting) | head.model_dump(exclude={"setting"})


def _csv_record(row: AblationRow) -> dict[str, object]:
    record = row.model_dump(include={"benchmark", "task", "metric"}) | _setting_record(row.setting)
    for column, interval in ("score", row.score), ("change", row.change):
        record[column] = _rounded(interval.value) if interval else None
        record[f"{column}_low"] = _rounded(interval.low) if interval else None
        record[f"{column}_high"] = _rounded(interval.high) if interval else None
    record |= row.model_dump(include={"is_baseline", "seed_spread", "near_duplicates"})
    if row.comparison:
        record["comparison"] = row.comparison
    if row.cost:
        record |= {"parameters": row.cost.parameters, "latency_ms": row.cost.latency, "hardware": row.cost.hardware}
    record["verdict"] = row.verdict
    return record


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, CSV_DECIMALS)


def _as_markdown(table: Ablation) -> str:
    """Format each comparison as a Markdown table, with the notes as a list below them."""
    lines = []
    for name, comparison in table.comparisons().items():
        if name:
            lines += [f"## {_escape_markdown(name)}", ""]
        headings = comparison.headings()
        lines.append(_markdown_row(headings))
        lines.append(_markdown_row("---" for _ in headings))
        lines += [_markdown_row(comparison.cells(row)) for row in comparison.rows]
        lines.append("")
    lines += [f"- {_escape_markdown(note)}" for note in table.notes]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape_markdown, cells)) + " |"


def _escape_markdown(text: str) -> str:
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_<>|!&~$(])", r"\\\1", one_line)
