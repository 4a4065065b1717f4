"""Packs, in which hundreds of still images are stored together. A folder for each would be larger than its image.

A pack is a folder under `stills/`, with a tar file of the kept images and an index of their results, masks and
embeddings. The embeddings of its rejected images lie in the private folder. An image that needs more, such as one
with a reviewer's verdict, gets a folder as a video does, and that overrules any pack.
"""

import json
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lemonkit._io.files import atomic, discard
from lemonkit._io.hashing import key_of
from lemonkit.dataset.integrity import DamagedFileError, damaged, read_checked_table, write_checked_table
from lemonkit.dataset.results import PACK_INDEX, PIXEL_HASH_COLUMN, SHARD, VideoResult
from lemonkit.dataset.schema import STILLS_FOLDER
from lemonkit.dataset.shards import StoredFrame

MAX_STILLS_PER_PACK = 500
ERASED_MEMBER = "erased"  # the name that an image's place in the tar file has once it is zeroed
_STILL_COLUMNS = ["video", "description", "mask", "embedding"]  # the index's other columns are the results' frames


@dataclass(frozen=True)
class PackedStill:
    """All that is stored of a still image, besides its JPEG.

    Attributes:
        packed_mask: Its mask, from `pack_mask`.
        embedding: Its 1 x D embedding. None if it has none, or if it is rejected and the private folder is gone.
    """

    result: VideoResult
    packed_mask: bytes
    embedding: NDArray[np.float16] | None

    @property
    def mask(self) -> NDArray[np.bool_]:
        """The pixels that the mask filters left."""
        return np.asarray(cv2.imdecode(np.frombuffer(self.packed_mask, np.uint8), cv2.IMREAD_GRAYSCALE), bool)

    def stored_frame(self, dataset: Path) -> StoredFrame | None:
        """Return where its JPEG lies, or None if it is rejected."""
        if self.result.frames is None or not self.result.kept.any():
            return None
        assert self.result.pack
        [row] = self.result.frames.select([PIXEL_HASH_COLUMN, "offset", "length", "checksum"]).to_pylist()
        return StoredFrame(0, row.pop(PIXEL_HASH_COLUMN), **row, shard=dataset / self.result.pack / SHARD)


def pack_mask(mask: NDArray[np.bool_]) -> bytes:
    """Return a mask as a PNG file with one bit a pixel."""
    _, encoded = cv2.imencode(
        ".png", mask.astype(np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_COMPRESSION, 6]
    )
    return encoded.tobytes()


def write_pack(dataset: Path, private: Path, stills: Sequence[PackedStill], tar: bytes) -> list[VideoResult]:
    """Store stills with the tar file of their JPEGs, and return their results, which now name the pack."""
    name = key_of([(still.result.video, still.result.steps) for still in stills])
    pack = Pack(dataset, private, name)
    rejected = [still for still in stills if still.embedding is not None and not still.result.kept.any()]
    if rejected:
        columns = {"video": [still.result.video for still in rejected], "embedding": map(_embedding_bytes, rejected)}
        write_checked_table(pack.private_file, pa.table({key: list(values) for key, values in columns.items()}), {})
    with atomic(pack.folder) as folder:
        folder.mkdir()
        (folder / SHARD).write_bytes(tar)
        write_checked_table(folder / PACK_INDEX, _index_of(stills), {})
    return [replace(still.result, pack=pack.relative_path) for still in stills]


def _index_of(stills: Sequence[PackedStill]) -> pa.Table:
    """Return a table with a row for each still. One that was rejected before it was analysed has nulls for a frame."""
    no_frame = pa.table({"time": pa.nulls(1, pa.float64())})
    frames = [no_frame if still.result.frames is None else still.result.frames for still in stills]
    index = pa.concat_tables(frames, promote_options="default").combine_chunks()
    embeddings = [_embedding_bytes(still) if still.result.kept.any() else None for still in stills]
    columns = [
        pa.array([still.result.video for still in stills]),
        pa.array([json.dumps(still.result.description()) for still in stills]),
        pa.array([still.packed_mask for still in stills]),
        pa.array(embeddings, pa.binary()),
    ]
    for name, column in zip(_STILL_COLUMNS, columns, strict=True):
        index = index.append_column(name, column)
    return index


def _embedding_bytes(still: PackedStill) -> bytes:
    assert still.embedding is not None
    return still.embedding.tobytes()


class Pack:
    """One stored pack. Its files are read once, when they are first needed."""

    def __init__(self, dataset: Path, private: Path, name: str) -> None:
        self.relative_path = f"{STILLS_FOLDER}/{name}"
        self.folder = dataset / self.relative_path
        self.private_file = private / f"{self.relative_path}.parquet"

    @cached_property
    def damage(self) -> DamagedFileError | None:
        """The error that reading its index gives, if any. It then has no stills."""
        return self._index if isinstance(self._index, DamagedFileError) else None

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each still in the index, by its id."""
        if isinstance(self._index, DamagedFileError):
            return {}
        return {video: row for row, video in enumerate(self._index["video"].to_pylist())}

    @cached_property
    def version(self) -> str:
        """A key that changes whenever one of its files is written, replaced or deleted."""
        files = [file for file in (self.folder / SHARD, self.folder / PACK_INDEX, self.private_file) if file.exists()]
        return key_of([(file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in files])

    def still(self, video: str) -> PackedStill:
        """Return one of its stills, or raise DamagedFileError."""
        if isinstance(self._index, DamagedFileError):
            raise self._index
        if video not in self.rows:
            raise damaged(self.folder / PACK_INDEX, detail=f": it lacks {video}")
        row = self.rows[video]
        description, mask, embedding = (self._index[name][row].as_py() for name in _STILL_COLUMNS[1:])
        result = VideoResult.from_description(video, json.loads(description), self._frames.slice(row, 1))
        embedding = embedding or self._private_embeddings.get(video)
        as_array = np.frombuffer(embedding, np.float16)[None] if embedding else None
        return PackedStill(replace(result, pack=self.relative_path), mask, as_array)

    def videos(self) -> set[str]:
        """Return the ids of its stills. If the index is damaged, these are the ones that the tar file names."""
        return set(self._members() if self.damage else self.rows)

    def erase(self, videos: Collection[str]) -> None:
        """Delete all that it holds of some stills. The others stay at their offsets, so the tables still hold."""
        if self.videos() <= set(videos):
            self.private_file.unlink(missing_ok=True)
            discard(self.folder)
            return
        self._zero_jpegs(videos)
        _drop_rows(self.private_file, videos)
        _drop_rows(self.folder / PACK_INDEX, videos)  # last, so that a killed command finds them again

    def _zero_jpegs(self, videos: Collection[str]) -> None:
        shard = self.folder / SHARD
        if not shard.exists():
            return
        content = bytearray(shard.read_bytes())
        for video, (offset, length) in self._members().items():
            if video in videos and offset <= len(content):
                header = tarfile.TarInfo(ERASED_MEMBER)
                header.size = length
                content[offset - tarfile.BLOCKSIZE : offset] = header.tobuf(tarfile.USTAR_FORMAT)
                content[offset : offset + length] = bytes(length)
        with atomic(shard) as partial:
            partial.write_bytes(content)

    def _members(self) -> dict[str, tuple[int, int]]:
        """Return the offset and length of each JPEG, by its still's id: from the index, or else from the tar file."""
        if isinstance(self._index, DamagedFileError):
            return _scan_members(self.folder / SHARD)
        if "offset" not in self._index.column_names:
            return {}
        rows = self._index.select(["video", "offset", "length"]).drop_null().to_pylist()
        return {row["video"]: (row["offset"], row["length"]) for row in rows}

    @cached_property
    def _index(self) -> pa.Table | DamagedFileError:
        try:
            index, _ = read_checked_table(self.folder / PACK_INDEX)
        except FileNotFoundError:
            return damaged(self.folder / PACK_INDEX, detail=": it is missing")
        except DamagedFileError as error:
            return error
        return index

    @cached_property
    def _frames(self) -> pa.Table:
        assert not isinstance(self._index, DamagedFileError)
        return self._index.drop_columns(_STILL_COLUMNS)

    @cached_property
    def _private_embeddings(self) -> Mapping[str, bytes]:
        try:
            table, _ = read_checked_table(self.private_file)
        except (FileNotFoundError, PermissionError, DamagedFileError):
            return {}
        return dict(zip(table["video"].to_pylist(), table["embedding"].to_pylist(), strict=True))


def _scan_members(shard: Path) -> dict[str, tuple[int, int]]:
    """Return the offset and length of each JPEG whose header can be read in a tar file, by its still's id."""
    members = {}
    with suppress(tarfile.TarError, FileNotFoundError), tarfile.open(shard, "r:", ignore_zeros=True) as tar:
        for member in tar:
            if member.name != ERASED_MEMBER:
                members[member.name.partition("_")[0]] = member.offset_data, member.size
    return members


def _drop_rows(file: Path, videos: Collection[str]) -> None:
    """Write a table again without some stills. A damaged one is deleted, since it may hold them."""
    try:
        table, description = read_checked_table(file)
    except (FileNotFoundError, DamagedFileError):
        file.unlink(missing_ok=True)
        return
    write_checked_table(file, table.filter(~pc.field("video").isin(sorted(videos))), description)


class Packs:
    """The packs of a data set. A still is in more than one only while a curation that replaces it is unfinished."""

    def __init__(self, dataset: Path, private: Path) -> None:
        self._dataset = dataset
        self._private = private
        self._opened: dict[str, Pack] = {}
        self._by_video: dict[str, list[Pack]] | None = None

    def __iter__(self) -> Iterator[Pack]:
        folders = sorted((self._dataset / STILLS_FOLDER).glob("[!.]*"))
        return iter([self.at(f"{STILLS_FOLDER}/{folder.name}") for folder in folders])

    def at(self, path: str) -> Pack:
        """Return the pack of a path within the data set, such as the videos table has. It may be of a file in it."""
        name = path.split("/")[1]
        if name not in self._opened:
            self._opened[name] = Pack(self._dataset, self._private, name)
        return self._opened[name]

    def holding(self, video: str) -> list[Pack]:
        """Return the packs that have a still's result."""
        if self._by_video is None:
            self._by_video = {}
            for pack in self:
                for packed in pack.rows:
                    self._by_video.setdefault(packed, []).append(pack)
        return self._by_video.get(video, [])

    def videos(self) -> set[str]:
        """Return the ids of all stills that are in a pack."""
        return {video for pack in self for video in pack.videos()}

    def erase(self, videos_by_pack: Mapping[Pack, Collection[str]]) -> None:
        """Delete stills from packs, and with them the packs that are then empty, and what killed commands left."""
        for pack, videos in videos_by_pack.items():
            if videos or not pack.videos():
                pack.erase(videos)
        self.refresh()
        private_files = {pack.private_file for pack in self}
        leftovers = [*self._dataset.glob(f"{STILLS_FOLDER}/.*"), *self._dataset.glob(f"{STILLS_FOLDER}/*/.*")]
        leftovers += [file for file in self._private.glob(f"{STILLS_FOLDER}/*") if file not in private_files]
        for leftover in leftovers:
            if leftover.exists():
                discard(leftover)

    def refresh(self) -> None:
        """Forget what has been read, since packs have been written or changed."""
        self._opened = {}
        self._by_video = None


def is_in_pack(path: str | None) -> bool:
    """Tell whether a path of the videos table leads into a pack."""
    return path is not None and path.startswith(f"{STILLS_FOLDER}/")
