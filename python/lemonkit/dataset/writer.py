"""Creates and updates a data set."""

import functools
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
from lemonkit.files import atomic, discard, key_of, read_manifest, write_json

UNREADABLE = (OSError, KeyError, ValueError, TypeError, pa.ArrowException)
_read_table = functools.partial(pq.read_table, page_checksum_verification=True)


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
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
            stored = table.schema.metadata or {}
            catalogue = json.loads(stored.get(b"catalogue", "{}"))
            catalogue["earlier_tables"] = json.loads(stored.get(b"earlier_tables", "[]"))
            return [Source.from_row(row) for row in table.to_pylist()], Catalogue(**catalogue)
        except UNREADABLE as error:
            raise LemonError(f"{file.name}: damaged ({error}); restore it from a copy") from None


def settled_videos(path: Path, rules: str) -> dict[str, dict[str, Any]]:
    """The case and labels of each video, if all are whole as these rules left them. Otherwise nothing."""
    with suppress(*UNREADABLE):
        if (settled := read_manifest(path / MANIFEST, FORMAT).get("settled")) and settled == _seal(path, rules):
            rows = _read_table(path / "videos.parquet", columns=["video", "case", "procedures", "robotic"])
            return {row.pop("video"): row for row in rows.to_pylist()}
    return {}


def _seal(path: Path, rules: str) -> str:
    """The files' sizes are in it, so a copy that was cut short breaks it."""
    table = _read_table(path / "videos.parquet", columns=["mask", "embeddings", "shard"])
    names = ["frames.parquet", *(name for column in table.columns for name in column.drop_null().to_pylist())]
    return key_of(rules, sum(os.stat(f"{path}/{name}").st_size for name in names))  # noqa: PTH116 (Path is slow)


class DatasetWriter:
    """The caller holds the folder's lock. An earlier state stays readable until `commit`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).exists():
            write_json(path / MANIFEST, {"format": FORMAT, "fingerprint": None})
        self.manifest = read_manifest(path / MANIFEST, FORMAT)
        with holding_videos(path):
            pass  # the workers of a command that was killed may outlive it by a moment

    def listed_videos(self) -> set[str]:
        with suppress(*UNREADABLE):
            return set(_read_table(self.path / "videos.parquet")["video"].to_pylist())
        return set()

    def has_places(self, places: pa.Table) -> bool:
        """Whether the tables can be read, and give these offsets and lengths."""
        with suppress(*UNREADABLE):
            stored = _read_table(self.path / "frames.parquet", columns=places.column_names)
            return bool(self.listed_videos() and stored.cast(places.schema).equals(places))
        return False

    def settle(self, rules: str | None) -> None:
        """Note that the folder holds what the tables name and nothing more, or with None that it may not."""
        if self.manifest.get("settled") != (seal := rules and _seal(self.path, rules)):
            self.describe(settled=seal)

    def erase(self, video: str) -> None:
        """Delete a video's frames, embeddings and all else."""
        folder = self.path / VIDEOS / video
        for leftover in [*folder.parent.glob(f".{video}.*"), *[folder] * folder.exists()]:
            discard(leftover)

    def write_sources(self, sources: Iterable[Source], catalogue: Catalogue) -> None:
        rows = [source.to_row() for source in sorted(sources, key=lambda source: (source.path, source.modified_ns))]
        fields = asdict(catalogue)
        # Apart, since other releases of this format refuse a catalogue with a further key.
        stored = {"earlier_tables": json.dumps(fields.pop("earlier_tables")), "catalogue": json.dumps(fields)}
        schema = SOURCES_SCHEMA.with_metadata(stored)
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
            pq.write_table(table, partial, write_page_checksum=True)
