"""File names and table columns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

FORMAT = 2
MANIFEST = "dataset.json"
VIDEOS = "videos"

SOURCES_SCHEMA = pa.schema(
    {
        "video": pa.string(),
        "path": pa.string(),
        "case": pa.string(),
        "error": pa.string(),
        "size": pa.int64(),
        "modified_ns": pa.int64(),
        "duration": pa.float64(),
        "path_bytes": pa.binary(),
        "title": pa.string(),
        "procedures": pa.list_(pa.string()),
        "robotic": pa.bool_(),
        "guess": pa.string(),
    }
)
VIDEOS_SCHEMA = pa.schema(
    {
        "video": pa.string(),
        "case": pa.string(),
        "duration": pa.float64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "fps": pa.float64(),
        "codec": pa.string(),
        "reason": pa.string(),
        "damage": pa.list_(pa.list_(pa.float64())),
        "embeddings": pa.string(),
        "shard": pa.string(),
        "mask": pa.string(),
        "procedures": pa.list_(pa.string()),
        "robotic": pa.bool_(),
    }
)
# A `score_NAME` column follows for each frame filter.
FRAMES_SCHEMA = pa.schema(
    {
        "video": pa.string(),
        "time": pa.float64(),
        "kept": pa.bool_(),
        "selected": pa.bool_(),
        "reason": pa.string(),
        "rejected_by": pa.string(),
        "duplicate_of": pa.int64(),
        "cluster": pa.int32(),
        "fine_cluster": pa.int32(),
        "offset": pa.int64(),
        "length": pa.int32(),
        "boxes": pa.list_(pa.list_(pa.int32())),
        "doubt": pa.float32(),
    }
)


def completed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Columns that an earlier format lacks are null."""
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table


@dataclass(frozen=True)
class Source:
    """An input file. `video` is the id of its content, once that has been read.

    `case`, `title`, `procedures` and `robotic` are the user's. `guess` keeps the label filters' answer.
    """

    path: Path
    size: int = 0
    modified_ns: int = 0
    duration: float = 0.0
    video: str | None = None
    error: str | None = None
    case: str | None = None
    title: str | None = None
    procedures: list[str] | None = None
    robotic: bool | None = None
    guess: str | None = None

    def to_row(self) -> dict[str, Any]:
        exact = os.fsencode(self.path)
        path = {"path": exact.decode(errors="backslashreplace"), "path_bytes": exact}
        return vars(self) | path | {"case": self.case or self.video}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        values = {name: value for name, value in row.items() if name != "path_bytes"}
        own_case: dict[str, Any] = {"case": None} if row["case"] == row["video"] else {}
        values["path"] = Path(os.fsdecode(row["path_bytes"]))
        return cls(**values | own_case)


@dataclass(frozen=True)
class Catalogue:
    """How files get their cases, and the cases to keep out. It names patients, so it is kept with the sources."""

    table: str | None = None
    case_pattern: str | None = None
    withdrawn_cases: Sequence[str] = ()
    earlier_tables: Sequence[str] = ()
