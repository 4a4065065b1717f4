"""An ablation's table as CSV, Markdown, JSON and a page with plots."""

import csv
import re
from pathlib import Path

from lemonkit.ablation.grid import UNUSED
from lemonkit.ablation.table import Ablation, Row
from lemonkit.evaluation import Interval
from lemonkit.files import atomic, write_json
from lemonkit.report import write_page
from lemonkit.tabular import as_text


def write_tables(table: Ablation, folder: Path) -> None:
    write_json(folder / "results.json", table.model_dump())
    with atomic(folder / "results.csv") as partial, partial.open("w", newline="", encoding="utf-8") as file:
        records = list(map(_record, table.rows))
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    with atomic(folder / "results.md") as partial:
        lines = [line for name, part in table.comparisons().items() for line in _markdown(name, part)]
        partial.write_text("\n".join([*lines, *(f"- {_escaped(note)}" for note in table.notes), ""]), "utf-8")
    write_page(folder / "results.html", "ablation.html", table=table)


def _markdown(name: str, table: Ablation) -> list[str]:
    head, *body = ([_escaped(cell) for cell in own] for own in [table.headings(), *map(table.cells, table.rows)])
    lines = ["| " + " | ".join(cells) + " |" for cells in (head, ["---"] * len(head), *body)]
    return [f"## {_escaped(name)}", ""] * bool(name) + [*lines, ""]


def _record(row: Row) -> dict[str, object]:
    record = row.model_dump(include={"benchmark", "task", "metric"})
    record |= {axis: "" if value == UNUSED else value for axis, value in row.setting.items()}
    for name, interval in ("score", row.score), ("change", row.change):
        for field in Interval.model_fields:
            number = getattr(interval, field) if interval else None
            record[f"{name}_{field}".removesuffix("_value")] = None if number is None else round(number, 5)
    record |= row.model_dump(include={"is_baseline", "seed_spread", "near_duplicates"})
    record |= {"comparison": row.comparison} if row.comparison else {}
    return {name: as_text(value) for name, value in record.items()}


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_<>|!&~$(])", r"\\\1", " ".join(text.split()))
