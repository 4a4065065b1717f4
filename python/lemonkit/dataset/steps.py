"""One video's stored results. Each step is a folder, named by what it depends on, that appears whole."""

import errno
import fcntl
import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from lemon_core import VideoInfo
from lemonkit.dataset.schema import FRAMES_SCHEMA, VIDEOS
from lemonkit.errors import LemonError
from lemonkit.files import LOCK, atomic, discard, read_json
from lemonkit.images import Boxes, as_boxes

_LOOKS, _SPANS = TypeAdapter(list[tuple[int, str]]), TypeAdapter(list[tuple[float, float]])


class _Screening(BaseModel):
    info: VideoInfo
    scores: dict[str, float]
    reason: str | None


@dataclass(frozen=True)
class Screened:
    """The verdict on a whole video and, unless it has a `reason` against it, the pixels to keep."""

    info: VideoInfo
    scores: dict[str, float]
    reason: str | None
    mask: NDArray[np.bool_]


@dataclass(frozen=True)
class Analysis:
    """The sampled frames' times, the scores that needed their pixels, the damaged spans, and each frame's boxes."""

    times: NDArray[np.float64]
    scores: dict[str, NDArray[np.float32]]
    damage: list[tuple[float, float]]
    boxes: list[Boxes]


@dataclass(frozen=True)
class StoredFrame:
    """A JPEG in a shard. `look` names all that decided its pixels."""

    number: int
    look: str
    offset: int
    length: int
    shard: Path

    def read(self) -> bytes:
        with self.shard.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


class DamagedStepError(LemonError):
    """A stored step cannot be read. Its video can be put through it again."""

    def __init__(self, step: Path) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return f"{self.step}: damaged"


@contextmanager
def _reading(step: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # JSON, NumPy, zip and Parquet each have their own
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EINVAL):
            raise  # the fault is not in the file
        raise DamagedStepError(step) from error


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("the step's files do not agree")


def _shard_index(step: Path) -> tuple[NDArray[np.int64], list[tuple[int, str]]]:
    """Each JPEG's offset and length, and its number and look. They must fit the layout of the tar file."""
    with _reading(step):
        index, looks = np.array(np.load(step / "index.npy", mmap_mode="r")), read_json(step / "looks.json")
        _require(index.dtype == np.int64 and index.shape == (len(looks), 2) and (index > 0).all())
        ends = np.cumsum([0, *(tarfile.BLOCKSIZE + -(-index[:, 1] // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE)])
        _require((index[:, 0] == ends[:-1] + tarfile.BLOCKSIZE).all())
        _require(ends[-1] <= (step / "frames.tar").stat().st_size)
        return index, _LOOKS.validate_python(looks)


def frame_name(video: str, number: int) -> str:
    return f"{video}_{number:07d}.jpg"


def box_column(boxes: Iterable[Boxes]) -> pa.Array:
    return pa.array([each.tolist() for each in boxes], FRAMES_SCHEMA.field("boxes").type)


@contextmanager
def holding_videos(root: Path, first: int = 0, count: int = 0) -> Iterator[None]:
    """Locks a byte of one file for each video, and by default all of them."""
    with (root / f".{VIDEOS}{LOCK}").open("ab") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, count, first)
        yield


class VideoSteps:
    """The `read_*` methods give None for a step that has not been done with that key."""

    def __init__(self, root: Path, video: str) -> None:
        self.video = video
        self._root, self._folder = root, root / VIDEOS / video
        self._in_use: dict[str, Path] = {}

    def held(self) -> AbstractContextManager[None]:
        """A worker that was given up for lost may still be writing, so each waits for the video to be free."""
        return holding_videos(self._root, int(self.video[:7], 16), 1)

    def _step(self, name: str, key: str) -> Path:
        self._in_use[name] = self._folder / f"{name}-{key}"
        return self._in_use[name]

    def read_screening(self, key: str) -> Screened | None:
        if not (step := self._step("screening", key)).exists():
            return None
        with _reading(step), np.load(step / "mask.npz") as arrays:
            facts = _Screening.model_validate(read_json(step / "video.json"))
            _require(arrays["mask"].dtype == bool and arrays["mask"].ndim == 2)
            return Screened(facts.info, facts.scores, facts.reason, arrays["mask"])

    def write_screening(self, key: str, screened: Screened) -> None:
        facts = {"info": asdict(screened.info), "scores": screened.scores, "reason": screened.reason}
        with atomic(self._step("screening", key)) as step:
            step.mkdir()
            (step / "video.json").write_text(json.dumps(facts))
            np.savez_compressed(step / "mask.npz", mask=screened.mask)

    def has_analysis(self, key: str) -> bool:
        return (self._folder / f"analysis-{key}").exists()

    def read_analysis(self, key: str) -> Analysis | None:
        if not (step := self._step("analysis", key)).exists():
            return None
        with _reading(step):
            table, damage = pq.read_table(step / "scores.parquet"), read_json(step / "damage.json")
            scores = {name.removeprefix("score_"): table[name].to_numpy() for name in table.column_names[2:]}
            boxes, embeddings = list(map(as_boxes, table["boxes"].to_pylist())), self.embeddings()
            _require(embeddings.dtype == np.float16 and embeddings.ndim == 2 and len(embeddings) == len(table))
            return Analysis(table["time"].to_numpy(), scores, _SPANS.validate_python(damage), boxes)

    def write_analysis(self, key: str, analysis: Analysis, embeddings: NDArray[np.float16]) -> None:
        scores = {f"score_{name}": values for name, values in analysis.scores.items()}
        with atomic(self._step("analysis", key)) as step:
            step.mkdir()
            pq.write_table(
                pa.table({"time": analysis.times, "boxes": box_column(analysis.boxes), **scores}),
                step / "scores.parquet",
            )
            (step / "damage.json").write_text(json.dumps(analysis.damage))
            np.save(step / "embeddings.npy", embeddings)

    def read_shard_index(self, key: str) -> NDArray[np.int64] | None:
        """The offset and length of each JPEG in the shard."""
        step = self._step("frames", key)
        return _shard_index(step)[0] if step.exists() else None

    def stored_frames(self) -> list[StoredFrame]:
        """What the video's shards hold, whichever options made them."""
        return [
            StoredFrame(number, look, offset, length, looks_file.with_name("frames.tar"))
            for looks_file in self._folder.glob("frames-*/looks.json")
            for index, looks in [_shard_index(looks_file.parent)]
            for (offset, length), (number, look) in zip(index.tolist(), looks, strict=True)
        ]

    def write_shard(self, key: str, jpegs: Iterable[tuple[int, str, bytes]]) -> NDArray[np.int64]:
        """Store JPEGs, each with its number among the video's sampled frames and its look, and return the index."""
        places, looks = [], []
        with atomic(self._step("frames", key)) as step:
            step.mkdir()
            with tarfile.open(step / "frames.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
                for number, look, jpeg in jpegs:
                    member = tarfile.TarInfo(frame_name(self.video, number))
                    member.size = len(jpeg)
                    places.append((shard.offset + tarfile.BLOCKSIZE, len(jpeg)))
                    looks.append((number, look))
                    shard.addfile(member, io.BytesIO(jpeg))
            index = np.array(places, np.int64).reshape(-1, 2)
            np.save(step / "index.npy", index)
            (step / "looks.json").write_text(json.dumps(looks))
        return index

    def embeddings(self) -> NDArray[np.float16]:
        """Those of the analysis in use, one for each sampled frame."""
        embeddings: NDArray[np.float16] = np.load(self._in_use["analysis"] / "embeddings.npy", mmap_mode="r")
        return embeddings

    def file_columns(self) -> dict[str, Any]:
        """Where the files in use are, for the videos table."""
        files = {
            "mask": ("screening", "mask.npz"),
            "embeddings": ("analysis", "embeddings.npy"),
            "shard": ("frames", "frames.tar"),
        }
        return {
            column: (self._in_use[step] / name).relative_to(self._root).as_posix()
            for column, (step, name) in files.items()
            if step in self._in_use
        }

    def discard_shards(self) -> None:
        for step in list(self._folder.glob("*frames-*")):
            discard(step)

    def remove_unused(self) -> None:
        """Delete steps done under other options: their shards may hold frames that are now rejected."""
        for step in set(self._folder.iterdir()) - set(self._in_use.values()):
            discard(step)
