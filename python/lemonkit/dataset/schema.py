"""File names and table columns."""

import pyarrow as pa

FORMAT = 3
MANIFEST = "dataset.json"
SOURCES = "sources.parquet"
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
        "named_cases": pa.list_(pa.string()),
        "analysis": pa.string(),
        "missing_filters": pa.list_(pa.string()),
        "outdated_filters": pa.list_(pa.string()),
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
        "checksum": pa.int64(),
    }
)


def completed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add, as nulls, the columns that an earlier format lacks."""
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table
