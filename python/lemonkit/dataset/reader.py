"""Reads a finished data set."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lemonkit.dataset.schema import FORMAT, MANIFEST
from lemonkit.errors import LemonError
from lemonkit.files import read_manifest
from lemonkit.images import Picture, decode_image


@dataclass(frozen=True)
class FrameImages:
    """The pictures of some kept frames, read when asked for. Cheap to send to a worker process."""

    shards: list[Path]
    places: NDArray[np.int64]  # shard, offset and length

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, item: int) -> Picture:
        shard, offset, length = self.places[item]
        with self.shards[shard].open("rb") as file:
            file.seek(offset)
            return decode_image(file.read(length), f"{self.shards[shard]} at byte {offset}")


class Dataset:
    """A curated data set. A row number always means a row of `frames`."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.fingerprint: str = manifest["fingerprint"]
        self.recipe: dict[str, Any] = manifest["recipe"]

    @cached_property
    def frames(self) -> pa.Table:
        """One row for each sampled frame, ordered by video and time."""
        return self._table("frames")

    @cached_property
    def videos(self) -> pa.Table:
        """One row for each different, readable video."""
        return self._table("videos")

    @cached_property
    def sources(self) -> pa.Table:
        """One row for each input file. No other part of a data set holds file names."""
        return self._table("sources")

    def rows(self, column: str) -> NDArray[np.intp]:
        """The rows where "kept" or "selected" is true."""
        return np.flatnonzero(self.frames[column].to_numpy())

    def images(self, rows: Sequence[int] | NDArray[np.intp]) -> FrameImages:
        """The pictures of kept frames."""
        frames = self.frames.select(["video", "offset", "length"]).take(pa.array(rows, pa.int64()))
        if frames["offset"].null_count:
            raise ValueError("the pictures of rejected frames are not stored")
        shard = pc.index_in(frames["video"], self.videos["video"])
        places = np.column_stack([column.to_numpy() for column in (shard, frames["offset"], frames["length"])])
        return FrameImages([self.path / (name or "") for name in self.videos["shard"].to_pylist()], places)

    def embeddings(self) -> NDArray[np.float16]:
        """One unit-length embedding for each row."""
        return np.concatenate([np.load(self.path / name) for name in self.videos["embeddings"].to_pylist() if name])

    def counts(self) -> dict[str, int]:
        """Videos, and frames at each step."""
        return {
            "videos": len(self.videos),
            "rejected_videos": len(self.videos) - self.videos["reason"].null_count,
            "sampled": len(self.frames),
            "kept": len(self.rows("kept")),
            "near_duplicates": len(self.frames) - self.frames["duplicate_of"].null_count,
            "selected": len(self.rows("selected")),
        }

    def _table(self, name: str) -> pa.Table:
        path = self.path / f"{name}.parquet"
        try:
            return pq.read_table(pa.py_buffer(path.read_bytes()))
        except pa.ArrowInvalid as error:
            raise LemonError(f"{path}: damaged: {error}") from None


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open what `lemon curate` wrote."""
    folder = Path(path)
    if not (folder / MANIFEST).is_file():
        inner = folder / "dataset"
        hint = f"did you mean {inner}?" if (inner / MANIFEST).is_file() else "`lemon curate` makes one"
        raise LemonError(f"{folder}: not a data set; {hint}")
    manifest = read_manifest(folder / MANIFEST, FORMAT)
    if not manifest.get("fingerprint"):
        raise LemonError(f"{folder}: curation is unfinished; run its command again")
    return Dataset(folder, manifest)
