"""The step cache, which reads, writes and deletes everything that is stored for one video.

A step is a folder named `KIND-KEY`, whose key is a hash of all that its content depends on. It is written atomically
and with checksums, so it is either complete or absent, and it is reused only if it is intact. `step_keys` makes the
names.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit._io.files import LOCK_FILE, atomic, discard, read_json
from lemonkit._io.folders import private_folder
from lemonkit._io.hashing import key_of, write_checksums
from lemonkit._io.images import as_boxes
from lemonkit.dataset.integrity import DamagedFileError, verified_file, verify_step
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import (
    EMBEDDINGS,
    LOCATION_COLUMNS,
    MASK,
    PIXEL_HASH_COLUMN,
    PRIVATE_STEPS,
    SHARD,
    Analysis,
    ScreeningResult,
    StepKind,
    VideoResult,
    box_column,
    columns_of_scores,
    found_column,
    found_in,
)
from lemonkit.dataset.schema import VIDEOS_FOLDER, score_columns, video_folder
from lemonkit.dataset.shards import ShardWriter, StoredFrame
from lemonkit.dataset.step_keys import PixelHashes, StepKeys, VerdictsAsJson

RESULT = "result.parquet"
SCREENING_FILE = "video.json"
SCORES_FILE = "scores.parquet"
DAMAGE_FILE = "damage.json"
INDEX = "index.json"


class Steps(Protocol):
    """The steps of one video, as curation reads and writes them. `StepCache` says what each method does."""

    video: str

    def read_screening(self, step: str) -> ScreeningResult | None: ...  # noqa: D102
    def write_screening(self, step: str, screening: ScreeningResult) -> None: ...  # noqa: D102
    def read_analysis(self, step: str) -> Analysis | None: ...  # noqa: D102
    def write_analysis(self, step: str, analysis: Analysis) -> None: ...  # noqa: D102
    def read_shard(self, step: str) -> list[StoredFrame] | None: ...  # noqa: D102
    def find_reusable_frames(self, pixel_hashes: PixelHashes) -> dict[int, StoredFrame]: ...  # noqa: D102
    def write_shard(  # noqa: D102
        self, step: str, pixel_hashes: PixelHashes, jpegs: Iterable[bytes], embeddings: NDArray[np.float16]
    ) -> list[StoredFrame]: ...


class StepCache:
    """Reads, writes and deletes one video's steps, by the names of their folders, and its result.

    The `read_*` methods verify what they read, and return None if it is missing or damaged. `damaged_files` collects
    the damage that they find.
    """

    def __init__(self, root: Path, video: str, private: Path | None = None) -> None:
        self.video = video
        self.damaged_files: list[DamagedFileError] = []
        self._root = root
        self._private_root = private or private_folder(root)

    @cached_property
    def folder(self) -> Path:
        """The video's folder in the data set."""
        return video_folder(self._root, self.video)

    @cached_property
    def private_folder(self) -> Path:
        """The video's folder in the data set's private folder."""
        return video_folder(self._private_root, self.video)

    def path_of(self, step: str) -> Path:
        """Return the folder of a step."""
        if step.startswith(PRIVATE_STEPS):
            return self.private_folder / step
        return self.folder / step

    def lock(self) -> AbstractContextManager[None]:
        """Wait for the video's lock and hold it, since a worker that was given up for lost may still be writing."""
        return lock_videos(self._root, self.video)

    # Screening

    def read_screening(self, step: str) -> ScreeningResult | None:
        """Read a screening."""
        if not self.is_intact(step):
            return None
        folder = self.path_of(step)
        stored = read_json(folder / SCREENING_FILE)
        masks = VideoMasks.read(folder / MASK)
        info = VideoInfo(**stored["info"])
        return ScreeningResult(info, stored["scores"], stored["reason"], masks, stored.get("stereo"))

    def write_screening(self, step: str, screening: ScreeningResult) -> None:
        """Store a screening."""
        stored = {"info": asdict(screening.info), "scores": screening.scores, "reason": screening.reason}
        if screening.stereo:
            stored["stereo"] = screening.stereo
        with self._write_step(step) as folder:
            (folder / SCREENING_FILE).write_text(json.dumps(stored))
            screening.masks.write(folder / MASK)

    # Analysis

    def read_analysis(self, step: str) -> Analysis | None:
        """Read an analysis."""
        if not self.is_intact(step):
            return None
        folder = self.path_of(step)
        table = pq.read_table(folder / SCORES_FILE)
        return Analysis(
            times=table["time"].to_numpy(),
            boxes=[as_boxes(boxes) for boxes in table["boxes"].to_pylist()],
            embeddings=np.load(folder / EMBEDDINGS),
            scores={name: table[column].to_numpy() for name, column in score_columns(table).items()},
            found=found_in(table),
            damage=read_json(folder / DAMAGE_FILE),
        )

    def write_analysis(self, step: str, analysis: Analysis) -> None:
        """Store an analysis."""
        columns = {
            "time": analysis.times,
            "boxes": box_column(analysis.boxes),
            "found": found_column(analysis.found),
            **columns_of_scores(analysis.scores),
        }
        with self._write_step(step) as folder:
            pq.write_table(pa.table(columns), folder / SCORES_FILE)
            (folder / DAMAGE_FILE).write_text(json.dumps(analysis.damage))
            np.save(folder / EMBEDDINGS, analysis.embeddings)

    def embeddings(self, step: str) -> NDArray[np.float16]:
        """Return the embeddings of an analysis or a shard, or raise DamagedFileError.

        There is one for each sampled frame. In a shard, those of the frames that it lacks are zeros.
        """
        embeddings: NDArray[np.float16] = np.load(verified_file(self.path_of(step) / EMBEDDINGS))
        return embeddings

    # Shards

    def read_shard(self, step: str) -> list[StoredFrame] | None:
        """Read the index of a shard."""
        if not self.is_intact(step):
            return None
        return _read_shard_index(self.path_of(step))

    def write_shard(
        self, step: str, pixel_hashes: PixelHashes, jpegs: Iterable[bytes], embeddings: NDArray[np.float16]
    ) -> list[StoredFrame]:
        """Store JPEGs in a tar file, and return where they lie.

        `pixel_hashes` has an entry for each JPEG, in the same order. `embeddings` are those of all sampled frames.
        """
        with self._write_step(step) as folder:
            with (folder / SHARD).open("wb") as file, closing(ShardWriter(file, self.path_of(step) / SHARD)) as shard:
                frames = shard.append_all(self.video, pixel_hashes, jpegs)
            write_shard_index(folder, frames, embeddings)
        return frames

    def find_reusable_frames(self, pixel_hashes: PixelHashes) -> dict[int, StoredFrame]:
        """Return, by frame number, the intact JPEGs with these pixel hashes in any of the video's shards."""
        numbers = {pixel_hash: number for number, pixel_hash in pixel_hashes.items()}
        found = {}
        for folder in [*self.folder.glob(f"{StepKind.FRAMES}-*"), *self.private_folder.glob("*-*")]:
            if not (folder / INDEX).exists() or not self._verify(folder, INDEX):
                continue
            for frame in _read_shard_index(folder):
                if frame.pixel_hash in numbers and frame.is_intact():
                    found[numbers[frame.pixel_hash]] = frame
        return found

    def frames_of(self, result: VideoResult) -> list[StoredFrame]:
        """Return the frames that a result's shard was written with. Some may be damaged."""
        assert result.frames is not None
        step = result.steps[StepKind.FRAMES]
        shard = self.folder / step / SHARD
        if not shard.exists():
            shard = self.private_folder / step / SHARD  # see `make_shards_private`
        frames = []
        for number, row in enumerate(result.frames.select([PIXEL_HASH_COLUMN, *LOCATION_COLUMNS]).to_pylist()):
            pixel_hash = row.pop(PIXEL_HASH_COLUMN)
            if pixel_hash:
                frames.append(StoredFrame(number, pixel_hash, **row, shard=shard))
        return frames

    # The result

    def has_result(self) -> bool:
        """Tell whether a result is stored, intact or not."""
        return (self.folder / RESULT).exists()

    def read_result(self) -> VideoResult | None:
        """Read the video's result."""
        if not self.has_result():
            return None
        try:
            return VideoResult.read(self.folder / RESULT)
        except DamagedFileError as error:
            self._record_damage(error)
            return None

    def write_result(self, result: VideoResult) -> None:
        """Store the video's result, in place of any earlier one."""
        result.write(self.folder / RESULT)

    # Verification

    def is_current(self, result: VideoResult, keys: StepKeys, verdicts: VerdictsAsJson) -> bool:
        """Tell whether a result's steps are intact, and were made from its file under these settings and verdicts."""
        is_intact = True
        for kind, step in result.steps.items():
            if kind in PRIVATE_STEPS and not self.path_of(step).exists():
                continue  # a copy without the private folder is complete
            if not self.is_intact(step):
                is_intact = False  # carry on, so that all damage is reported
        return is_intact and result.rules == keys.rules(verdicts)

    def is_intact(self, step: str, *file_names: str) -> bool:
        """Tell whether a step exists, and its named files, by default all, are as they were written."""
        return self._verify(self.path_of(step), *file_names)

    def version(self) -> str:
        """Return a key that changes whenever one of the video's files is written, replaced, added or deleted."""
        # Paths are strings here, since this runs for every video of every command, and Path is slow.
        folders = [f"{root}/{VIDEOS_FOLDER}/{self.video}" for root in (self._root, self._private_root)]
        return key_of([_file_versions(folder) for folder in folders])

    # Clean-up

    def remove_unused(self, result: VideoResult) -> None:
        """Delete the steps that a result does not name, since their shards may hold frames that are now rejected."""
        in_use = {self.path_of(step) for step in result.steps.values()}
        in_use.add(self.folder / RESULT)
        for path in [*self.folder.glob("*"), *self.private_folder.glob("*")]:
            if path not in in_use:
                discard(path)

    def discard_step(self, step: str) -> None:
        """Delete one step."""
        discard(self.path_of(step))

    def make_shards_private(self) -> None:
        """Move the video's shards into the private folder, from where a later curation takes what may be kept."""
        for folder in list(self.folder.glob(f"{StepKind.FRAMES}-*")):
            with atomic(self.private_folder / folder.name) as partial:
                shutil.copytree(folder, partial)
            discard(folder)

    def erase(self) -> None:
        """Delete all that is stored of the video, including what an interrupted deletion left."""
        for folder in self.folder, self.private_folder:
            for leftover in list(folder.parent.glob(f".{self.video}.*")):
                discard(leftover)
            if folder.exists():
                discard(folder)

    @contextmanager
    def _write_step(self, step: str) -> Iterator[Path]:
        """Yield an empty folder, which gets its checksums and the step's name once it has been filled."""
        with atomic(self.path_of(step)) as folder:
            folder.mkdir()
            yield folder
            write_checksums(folder)

    def _verify(self, folder: Path, *file_names: str) -> bool:
        """Tell whether a step's folder exists and is intact, and record its damage if it has any."""
        if not folder.exists():
            return False
        try:
            verify_step(folder, *file_names)
        except DamagedFileError as error:
            self._record_damage(error)
            return False
        return True

    def _record_damage(self, error: DamagedFileError) -> None:
        if all(error.fault != known.fault for known in self.damaged_files):
            self.damaged_files.append(error)


def videos_with_folders(root: Path) -> set[str]:
    """Return the ids of the videos that have a folder in a data set, whether or not its tables list them."""
    folder = root / VIDEOS_FOLDER
    if not folder.exists():
        return set()
    return {name for name in os.listdir(folder) if not name.startswith(".")}  # noqa: PTH208 (Path is slow)


@contextmanager
def lock_videos(root: Path, video: str | None = None) -> Iterator[None]:
    """Hold the lock of one of a data set's videos, or else of all. Each video's lock is one byte of a common file."""
    first_byte, byte_count = (int(video[:7], 16), 1) if video else (0, 0)
    with (root / f".{VIDEOS_FOLDER}{LOCK_FILE}").open("ab") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, byte_count, first_byte)
        yield


def write_shard_index(folder: Path, frames: Sequence[StoredFrame], embeddings: NDArray[np.float16]) -> None:
    """Write a shard's index, and the embeddings of its frames. The rows of the other sampled frames become zeros."""
    index = [[frame.number, frame.pixel_hash, frame.offset, frame.length, frame.checksum] for frame in frames]
    (folder / INDEX).write_text(json.dumps(index))
    numbers = [frame.number for frame in frames]
    only_stored = np.zeros_like(embeddings)
    only_stored[numbers] = embeddings[numbers]
    np.save(folder / EMBEDDINGS, only_stored)


def _read_shard_index(folder: Path) -> list[StoredFrame]:
    shard = folder / SHARD
    return [
        StoredFrame(number, pixel_hash, offset, length, jpeg_checksum, shard)
        for number, pixel_hash, offset, length, jpeg_checksum in read_json(folder / INDEX)
    ]


def _file_versions(folder: str) -> list[tuple[str, int, int]]:
    """List the files under a folder with their sizes and their ctimes, which no program can set."""
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError:
        return []
    versions = []
    for entry in entries:
        if entry.is_dir():
            versions += _file_versions(entry.path)
        else:
            status = entry.stat()
            versions.append((entry.name, status.st_size, status.st_ctime_ns))
    return sorted(versions)
