"""One video's stored results. Each step is a folder, named by what it depends on, that appears whole."""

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

from lemon_core import VideoInfo
from lemonkit.dataset.schema import FRAMES_SCHEMA, VIDEOS
from lemonkit.files import LOCK, atomic, discard, read_json
from lemonkit.images import Boxes, as_boxes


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
        facts = read_json(step / "video.json")
        with np.load(step / "mask.npz") as arrays:
            return Screened(VideoInfo(**facts["info"]), facts["scores"], facts["reason"], arrays["mask"])

    def write_screening(self, key: str, screened: Screened) -> None:
        facts = {"info": asdict(screened.info), "scores": screened.scores, "reason": screened.reason}
        with atomic(self._step("screening", key)) as step:
            step.mkdir()
            (step / "video.json").write_text(json.dumps(facts))
            np.savez_compressed(step / "mask.npz", mask=screened.mask)

    def read_analysis(self, key: str) -> Analysis | None:
        if not (step := self._step("analysis", key)).exists():
            return None
        table = pq.read_table(step / "scores.parquet")
        scores = {name.removeprefix("score_"): table[name].to_numpy() for name in table.column_names[2:]}
        boxes = list(map(as_boxes, table["boxes"].to_pylist()))
        return Analysis(table["time"].to_numpy(), scores, read_json(step / "damage.json"), boxes)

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
        return np.load(step / "index.npy") if step.exists() else None

    def stored_frames(self) -> list[StoredFrame]:
        """What the video's shards hold, whichever options made them."""
        return [
            StoredFrame(number, look, offset, length, looks.with_name("frames.tar"))
            for looks in self._folder.glob("frames-*/looks.json")
            for (number, look), (offset, length) in zip(
                read_json(looks), np.load(looks.with_name("index.npy")).tolist(), strict=True
            )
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

    def remove_unused(self) -> None:
        """Delete steps done under other options: their shards may hold frames that are now rejected."""
        for step in set(self._folder.iterdir()) - set(self._in_use.values()):
            discard(step)
