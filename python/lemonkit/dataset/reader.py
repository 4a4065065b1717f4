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

from lemonkit.dataset.review import Review
from lemonkit.dataset.schema import FORMAT, FRAMES_SCHEMA, MANIFEST, SOURCES_SCHEMA, VIDEOS, VIDEOS_SCHEMA, completed
from lemonkit.errors import LemonError
from lemonkit.files import read_manifest
from lemonkit.images import Picture, decode_image


@dataclass(frozen=True)
class FrameImages:
    """The pictures of some kept frames, read when asked for. Cheap to send to a worker process."""

    shards: Sequence[str | Path]
    places: NDArray[np.int64]  # shard, offset and length

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, item: int) -> Picture:
        return decode_image(self.jpeg(item), self.name(item))

    def jpeg(self, item: int) -> bytes:
        shard, offset, length = map(int, self.places[item])
        with Path(self.shards[shard]).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def name(self, item: int) -> str:
        """For messages."""
        return f"{self.shards[self.places[item, 0]]} at byte {self.places[item, 1]}"


class Dataset:
    """A curated data set. A row number always means a row of `frames`."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.fingerprint: str = manifest["fingerprint"]
        self.recipe: dict[str, Any] = manifest["recipe"]
        self.review = Review(path)
        self._manifest = manifest

    @property
    def is_current(self) -> bool:
        """False if verdicts have been given that the tables and shards do not yet follow."""
        return self._manifest.get("review") == self.review.key()

    @cached_property
    def frames(self) -> pa.Table:
        """One row for each sampled frame, ordered by video and time."""
        return self._table("frames", FRAMES_SCHEMA)

    @cached_property
    def videos(self) -> pa.Table:
        """One row for each different, readable video."""
        return self._table("videos", VIDEOS_SCHEMA)

    @cached_property
    def sources(self) -> pa.Table:
        """One row for each input file. No other part of a data set holds file names."""
        return self._table("sources", SOURCES_SCHEMA)

    def column(self, name: str) -> pa.ChunkedArray:
        """One column of `frames`, without reading the others."""
        table = self.frames if "frames" in vars(self) else self._table("frames", FRAMES_SCHEMA, [name])
        return table[name]

    def rows(self, column: str) -> NDArray[np.intp]:
        """The rows where "kept" or "selected" is true."""
        if column not in ("kept", "selected"):
            raise LemonError(
                f"rows are 'kept' or 'selected', not {column!r}; for others, filter `frames` by its reason"
            )
        return np.flatnonzero(self.column(column).to_numpy())

    @cached_property
    def video_numbers(self) -> NDArray[np.int32]:
        """For each frame, its video's row in `videos`."""
        chunks = self._table("frames", FRAMES_SCHEMA, ["video"], read_dictionary=["video"])["video"].chunks
        numbers = [pc.index_in(chunk.dictionary, self.videos["video"]).take(chunk.indices) for chunk in chunks]
        return np.asarray(pa.chunked_array(numbers, pa.int32()).to_numpy(), np.int32)

    def videos_with_kept_frames(self) -> list[str]:
        return list(self.videos["video"].filter(self._count_by_video("kept") > 0).to_pylist())

    def videos_met(self) -> set[str]:
        """Also those that have been withdrawn or set aside."""
        sources = self.sources["video"].drop_null().to_pylist() if (self.path / "sources.parquet").exists() else []
        stored = (folder.name for folder in self.path.glob(f"{VIDEOS}/*"))
        return {*self.videos["video"].to_pylist(), *self.review.withdrawn(), *sources, *stored}

    def counts_by_video(self) -> dict[str, dict[str, int]]:
        """The frames of each video that were sampled, kept and selected."""
        counts = {"sampled": np.bincount(self.video_numbers, minlength=len(self.videos))}
        counts |= {name: self._count_by_video(name) for name in ("kept", "selected")}
        return dict(zip(self.videos["video"].to_pylist(), pa.table(counts).to_pylist(), strict=True))

    def _count_by_video(self, column: str) -> NDArray[np.intp]:
        return np.bincount(self.video_numbers[self.column(column).to_numpy()], minlength=len(self.videos))

    def rows_of(self, video: int) -> range:
        """The frames of the video in that row of `videos`."""
        return range(*np.searchsorted(self.video_numbers, np.array([video, video + 1], np.int32)))

    def video_embeddings(self, video: int) -> NDArray[np.float16]:
        """Those of one video's frames, mapped from its file."""
        embeddings: NDArray[np.float16] = np.load(self.path / self.videos["embeddings"][video].as_py(), mmap_mode="r")
        return embeddings

    def mask(self, video: int) -> NDArray[np.bool_]:
        """The pixels of a video's sampled frames that the mask filters left."""
        row = self.videos.slice(video, 1).to_pylist()[0]
        # Format 1 does not name the file.
        path = row["mask"] or next((self.path / VIDEOS / row["video"]).glob("screening-*/mask.npz")).absolute()
        with np.load(self.path / path) as arrays:
            return np.asarray(arrays["mask"], bool)

    def images(self, rows: Sequence[int] | NDArray[np.intp]) -> FrameImages:
        """The pictures of kept frames."""
        rows, places = np.asarray(rows, np.int64), np.empty((len(rows), 3), np.int64)
        places[:, 0] = self.video_numbers[rows]
        for place, name in enumerate(["offset", "length"], 1):
            if (column := self.column(name).take(rows)).null_count:
                raise ValueError("the pictures of rejected frames are not stored")
            places[:, place] = column.to_numpy()
        return FrameImages(self.shards, places)

    @cached_property
    def shards(self) -> list[str]:
        """The path of each video's JPEGs."""
        return [f"{self.path}/{name or ''}" for name in self.videos["shard"].to_pylist()]

    def embeddings(self) -> NDArray[np.float16]:
        """One unit-length embedding for each row."""
        return np.concatenate([np.load(self.path / name) for name in self.videos["embeddings"].to_pylist() if name])

    def counts(self) -> dict[str, int]:
        """Videos, and frames at each step."""
        originals = self.column("duplicate_of")
        return {
            "videos": len(self.videos),
            "rejected_videos": len(self.videos) - self.videos["reason"].null_count,
            "sampled": len(originals),
            "kept": len(self.rows("kept")),
            "near_duplicates": len(originals) - originals.null_count,
            "selected": len(self.rows("selected")),
        }

    def _table(self, name: str, schema: pa.Schema, columns: list[str] | None = None, **reading: Any) -> pa.Table:
        path = self.path / f"{name}.parquet"
        with path.open("rb") as file:
            try:
                stored = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True, **reading)
                table = stored.read(columns, use_threads=False)
            except (pa.ArrowException, OSError, ValueError) as error:
                raise LemonError(f"{path}: damaged: {error}") from None
        return completed(table, schema if columns is None else pa.schema(map(schema.field, columns)))


def is_dataset(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def kept_settings(folder: Path) -> dict[str, Any]:
    """The keys of the recipe that last curated a data set. A new one, or one of format 1, has none."""
    settings = read_manifest(folder / MANIFEST, FORMAT).get("settings") if is_dataset(folder) else None
    return settings if isinstance(settings, dict) else {}


def stored_settings(folder: Path) -> dict[str, Any]:
    """The keys of a recipe that would curate a data set again in the same way, even one that was interrupted."""
    manifest = _manifest_of(folder)
    if not (recipe := manifest.get("recipe")):
        raise LemonError(f"{folder}: curation is unfinished; run its command again")
    if "settings" in manifest:
        return dict(manifest["settings"])
    # Format 1 has only the record of its parts.
    names = {"embedder": recipe["embedder"]["name"], "filters": [part["name"] for part in recipe["filters"]]}
    options = {key: value for key, value in recipe.items() if key != "seed"} | names
    filters = {part["name"]: part["options"] for part in recipe["filters"]}
    return {"seed": recipe["seed"], "curate": options, "filter": filters}


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open what `lemon curate` wrote. Raises LemonError if it still holds what a reviewer has rejected."""
    dataset = open_as_stored(Path(path))
    if not dataset.is_current:
        raise LemonError(f"{path}: has verdicts that are not applied; run `lemon review --apply` on it")
    return dataset


def open_as_stored(folder: Path) -> Dataset:
    """Open a data set, even if there are verdicts to apply."""
    manifest = _manifest_of(folder)
    if not manifest.get("fingerprint"):
        again = "`lemon review --apply` on it" if "settings" in manifest else "its command again"
        raise LemonError(f"{folder}: curation is unfinished; run {again}")
    return Dataset(folder, manifest)


def _manifest_of(folder: Path) -> dict[str, Any]:
    if not is_dataset(folder):
        hint = f"did you mean {folder / 'dataset'}?" if is_dataset(folder / "dataset") else "`lemon curate` makes one"
        raise LemonError(f"{folder}: not a data set; {hint}")
    manifest = read_manifest(folder / MANIFEST, FORMAT)
    tables = [manifest.get("recipe", None if manifest.get("fingerprint") else {}), manifest.get("settings", {})]
    if not all(isinstance(table, dict) for table in tables):
        raise LemonError(f"{folder / MANIFEST}: damaged; curate the data set again")
    return manifest
