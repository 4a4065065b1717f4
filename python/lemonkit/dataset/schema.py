"""The names of a data set's files and folders, and the columns of its tables."""

from pathlib import Path
from typing import Any

import pyarrow as pa

FORMAT = 3
MIN_ID_LENGTH = 8  # of the start of a video's id that stands for it, as the commands print it

# In the data set's folder.
MANIFEST_FILE = "dataset.json"
VIDEOS_FOLDER = "videos"
STILLS_FOLDER = "stills"
REVIEW_FOLDER = "review"
REPORT_FILE = "report.html"
REPORT_DATA_FILE = "report.json"
SEARCH_INDEX_FOLDER = "search-index"
PICKS_FILE = "picks.json"

# In its private folder, which also has a VIDEOS_FOLDER and a STILLS_FOLDER.
SOURCES_FILE = "sources.parquet"
MODEL_PATHS_FILE = "model-paths.json"
VERIFIED_STATE_FILE = "verified.json"
CUTS_FILE = "cuts.json"
REVIEWERS_FILE = "reviewers.json"
RUN_RECORDS_FOLDER = "runs"


VideoRow = dict[str, Any]  # a row of the videos table
_SCORE_PREFIX = "score_"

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
        "guess": pa.string(),  # the label filters' prediction, as JSON
        "columns": pa.string(),  # the cells of the user's tables, as JSON
        "patient_id": pa.string(),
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
        "recording": pa.string(),
        "piece": pa.int32(),
        "stereo": pa.string(),
        "fields_of_view": pa.int32(),
        "visible_fraction": pa.float64(),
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
        "doubt": pa.float32(),  # the filters' uncertainty
        "checksum": pa.int64(),
        "found": pa.list_(pa.string()),
        "masked_fraction": pa.float32(),
    }
)


def video_folder(dataset: Path, video: str) -> Path:
    """Return the folder that holds a video's files in a data set, or in a private folder."""
    return dataset / VIDEOS_FOLDER / video


def score_column(filter_name: str) -> str:
    """Return the name of the column that holds a frame filter's scores."""
    return f"{_SCORE_PREFIX}{filter_name}"


def is_score_column(name: str) -> bool:
    """Return whether a column holds a frame filter's scores."""
    return name.startswith(_SCORE_PREFIX)


def score_columns(table: pa.Table) -> dict[str, str]:
    """Return the names of a table's score columns, by the name of their filter."""
    columns = [name for name in table.column_names if is_score_column(name)]
    return {column.removeprefix(_SCORE_PREFIX): column for column in columns}


def add_missing_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with nulls in the schema's columns that it lacks, as one of an earlier format does.

    The schema's columns come first, in its order.
    """
    for column in schema:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table.select(list(dict.fromkeys([*schema.names, *table.column_names])))
