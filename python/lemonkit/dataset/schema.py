"""File names and table columns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

FORMAT = 1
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
    }
)


@dataclass(frozen=True)
class Source:
    """An input file. `video` is the id of its content, once that has been read."""

    path: Path
    size: int = 0
    modified_ns: int = 0
    duration: float = 0.0
    video: str | None = None
    error: str | None = None

    def to_row(self) -> dict[str, Any]:
        exact = os.fsencode(self.path)
        return vars(self) | {"path": exact.decode(errors="backslashreplace"), "path_bytes": exact, "case": self.video}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        path = Path(os.fsdecode(row["path_bytes"]))
        return cls(path, row["size"], row["modified_ns"], row["duration"], row["video"], row["error"])
