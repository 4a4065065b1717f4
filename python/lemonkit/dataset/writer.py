"""Creates and updates a data set."""

from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lemonkit.dataset.schema import FORMAT, FRAMES_SCHEMA, MANIFEST, SOURCES_SCHEMA, VIDEOS_SCHEMA, Source
from lemonkit.dataset.steps import VideoSteps
from lemonkit.errors import LemonError
from lemonkit.files import atomic, read_manifest, write_json


class DatasetWriter:
    """The caller holds the folder's lock. An earlier state stays readable until `commit`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).exists():
            self._mark_unfinished()
        self.fingerprint: str | None = read_manifest(path / MANIFEST, FORMAT).get("fingerprint")

    @staticmethod
    def known_sources(path: Path) -> list[Source]:
        """The files met by earlier runs. Refuses a folder that holds something else."""
        if not (path / MANIFEST).exists():
            if path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
                raise LemonError(f"{path}: not a data set and not empty; choose a new folder")
            return []
        read_manifest(path / MANIFEST, FORMAT)
        table = path / "sources.parquet"
        return [Source.from_row(row) for row in pq.read_table(table).to_pylist()] if table.exists() else []

    def video(self, video: str) -> VideoSteps:
        return VideoSteps(self.path, video)

    def write_sources(self, sources: Iterable[Source]) -> None:
        self._write("sources", pa.Table.from_pylist([source.to_row() for source in sources], SOURCES_SCHEMA))

    def commit(
        self, fingerprint: str, recipe: Mapping[str, Any], videos: list[dict[str, Any]], frames: Mapping[str, Any]
    ) -> None:
        """Replace the tables. `frames` maps each column's name to its values."""
        scores = [pa.field(name, pa.float32()) for name in frames if name.startswith("score_")]
        self._mark_unfinished()
        self._write("videos", pa.Table.from_pylist(videos, VIDEOS_SCHEMA))
        self._write("frames", pa.table(dict(frames), pa.schema([*FRAMES_SCHEMA, *scores])))
        made_by = {"format": FORMAT, "lemonkit": metadata.version("lemonkit")}
        write_json(self.path / MANIFEST, {**made_by, "fingerprint": fingerprint, "recipe": recipe})

    def _mark_unfinished(self) -> None:
        write_json(self.path / MANIFEST, {"format": FORMAT, "fingerprint": None})

    def _write(self, name: str, table: pa.Table) -> None:
        with atomic(self.path / f"{name}.parquet") as partial:
            pq.write_table(table, partial)
