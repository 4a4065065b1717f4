"""One video's stored results. Each step is a folder, named by what it depends on, that appears whole."""

import io
import json
import tarfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit.dataset.schema import VIDEOS
from lemonkit.files import atomic, discard, read_json


@dataclass(frozen=True)
class Screened:
    """The verdict on a whole video and, unless it has a `reason` against it, the pixels to keep."""

    info: VideoInfo
    scores: dict[str, float]
    reason: str | None
    mask: NDArray[np.bool_]


@dataclass(frozen=True)
class Analysis:
    """The times of the sampled frames, each frame filter's scores, and the damaged spans."""

    times: NDArray[np.float64]
    scores: dict[str, NDArray[np.float32]]
    damage: list[tuple[float, float]]


class VideoSteps:
    """The `read_*` methods give None for a step that has not been done with that key."""

    def __init__(self, root: Path, video: str) -> None:
        self.video = video
        self._root, self._folder = root, root / VIDEOS / video
        self._in_use: dict[str, Path] = {}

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
        scores = {name.removeprefix("score_"): table[name].to_numpy() for name in table.column_names[1:]}
        return Analysis(table["time"].to_numpy(), scores, read_json(step / "damage.json"))

    def write_analysis(self, key: str, analysis: Analysis, embeddings: NDArray[np.float16]) -> None:
        scores = {f"score_{name}": values for name, values in analysis.scores.items()}
        with atomic(self._step("analysis", key)) as step:
            step.mkdir()
            pq.write_table(pa.table({"time": analysis.times, **scores}), step / "scores.parquet")
            (step / "damage.json").write_text(json.dumps(analysis.damage))
            np.save(step / "embeddings.npy", embeddings)

    def read_shard_index(self, key: str) -> NDArray[np.int64] | None:
        """The offset and length of each JPEG in the shard."""
        step = self._step("frames", key)
        return np.load(step / "index.npy") if step.exists() else None

    def write_shard(self, key: str, jpegs: Iterable[tuple[int, bytes]]) -> NDArray[np.int64]:
        """Store JPEGs, each under its number among the video's sampled frames, and return the index."""
        places = []
        with atomic(self._step("frames", key)) as step:
            step.mkdir()
            with tarfile.open(step / "frames.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
                for number, jpeg in jpegs:
                    member = tarfile.TarInfo(f"{self.video}_{number:07d}.jpg")
                    member.size = len(jpeg)
                    places.append((shard.offset + tarfile.BLOCKSIZE, len(jpeg)))
                    shard.addfile(member, io.BytesIO(jpeg))
            index = np.array(places, np.int64).reshape(-1, 2)
            np.save(step / "index.npy", index)
        return index

    def embeddings(self) -> NDArray[np.float16]:
        """Those of the analysis in use, one for each sampled frame."""
        embeddings: NDArray[np.float16] = np.load(self._in_use["analysis"] / "embeddings.npy", mmap_mode="r")
        return embeddings

    def file_columns(self) -> dict[str, Any]:
        """Where the files in use are, for the videos table."""
        files = {"embeddings": ("analysis", "embeddings.npy"), "shard": ("frames", "frames.tar")}
        return {
            column: (self._in_use[step] / name).relative_to(self._root).as_posix()
            for column, (step, name) in files.items()
            if step in self._in_use
        }

    def remove_unused(self) -> None:
        """Delete steps done under other options: their shards may hold frames that are now rejected."""
        for step in set(self._folder.iterdir()) - set(self._in_use.values()):
            discard(step)
