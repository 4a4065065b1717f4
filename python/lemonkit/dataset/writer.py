"""Creates and updates a data set."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lemonkit.dataset.schema import (
    FORMAT,
    FRAMES_SCHEMA,
    MANIFEST,
    SOURCES_SCHEMA,
    VIDEOS,
    VIDEOS_SCHEMA,
    Catalogue,
    Source,
)
from lemonkit.dataset.steps import holding_videos
from lemonkit.errors import LemonError
from lemonkit.files import atomic, discard, read_manifest, write_json


def read_sources(path: Path) -> tuple[list[Source], Catalogue]:
    """The files met by earlier runs. Refuses a folder that holds something other than a data set."""
    if (path / MANIFEST).exists():
        read_manifest(path / MANIFEST, FORMAT)
    elif path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise LemonError(f"{path}: not a data set and not empty; choose a new folder")
    if not (path / "sources.parquet").exists():
        return [], Catalogue()
    with (path / "sources.parquet").open("rb") as file:
        try:
            table = pq.ParquetFile(file).read(use_threads=False)
            catalogue = json.loads((table.schema.metadata or {}).get(b"catalogue", "{}"))
            return [Source.from_row(row) for row in table.to_pylist()], Catalogue(**catalogue)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
            raise LemonError(f"{file.name}: damaged ({error}); restore it from a copy") from None


def settled_videos(path: Path, rules: str) -> dict[str, dict[str, Any]]:
    """The case and labels of each video, if all are whole as these rules left them. Otherwise nothing."""
    with suppress(OSError, KeyError, ValueError, pa.ArrowException):
        if read_manifest(path / MANIFEST, FORMAT).get("settled") == rules:
            table = pq.read_table(path / "videos.parquet")
            pq.read_metadata(path / "frames.parquet")
            files = (name for column in ("mask", "embeddings", "shard") for name in table[column].to_pylist())
            if all(os.access(f"{path}/{name}", os.F_OK) for name in filter(None, files)):
                rows = table.select(["video", "case", "procedures", "robotic"]).to_pylist()
                return {row.pop("video"): row for row in rows}
    return {}


class DatasetWriter:
    """The caller holds the folder's lock. An earlier state stays readable until `commit`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).exists():
            write_json(path / MANIFEST, {"format": FORMAT, "fingerprint": None})
        self.manifest = read_manifest(path / MANIFEST, FORMAT)
        with holding_videos(path):
            pass  # the workers of a command that was killed may outlive it by a moment

    @property
    def has_tables(self) -> bool:
        with suppress(OSError, pa.ArrowException):
            return all(pq.read_metadata(self.path / f"{name}.parquet") for name in ("videos", "frames"))
        return False

    def settle(self, rules: str | None) -> None:
        """Note that the folder holds what the tables name and nothing more, or with None that it may not."""
        if self.manifest.get("settled") != rules:
            self.describe(settled=rules)

    def erase(self, video: str) -> None:
        """Delete a video's frames, embeddings and all else."""
        folder = self.path / VIDEOS / video
        for leftover in [*folder.parent.glob(f".{video}.*"), *[folder] * folder.exists()]:
            discard(leftover)

    def write_sources(self, sources: Iterable[Source], catalogue: Catalogue) -> None:
        rows = [source.to_row() for source in sorted(sources, key=lambda source: (source.path, source.modified_ns))]
        schema = SOURCES_SCHEMA.with_metadata({"catalogue": json.dumps(asdict(catalogue))})
        self._write("sources", pa.Table.from_pylist(rows, schema))

    def commit(self, videos: list[dict[str, Any]], frames: Mapping[str, Any], **description: Any) -> None:
        """Replace the tables. `frames` maps each column's name to its values."""
        scores = [pa.field(name, pa.float32()) for name in frames if name.startswith("score_")]
        self.describe(**description | {"fingerprint": None, "settled": None})
        self._write("videos", pa.Table.from_pylist(videos, VIDEOS_SCHEMA))
        self._write("frames", pa.table(dict(frames), pa.schema([*FRAMES_SCHEMA, *scores])))
        self.describe(**description)

    def describe(self, **description: Any) -> None:
        """Change the manifest's `fingerprint`, `recipe`, `settings` or `review`."""
        manifest = self.manifest | {"format": FORMAT, "lemonkit": metadata.version("lemonkit")} | description
        if manifest != self.manifest:
            write_json(self.path / MANIFEST, manifest)
            self.manifest = manifest

    def _write(self, name: str, table: pa.Table) -> None:
        with atomic(self.path / f"{name}.parquet") as partial:
            pq.write_table(table, partial)
