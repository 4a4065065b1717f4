"""What curation makes of one video: the output of each step, the reasons for its decisions, and the final result.

The data set's tables are the videos' results, joined, plus the selection over them. A result names its steps and
records the filters that made them, so a video can be kept with neither its file nor the private folder.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit._io.images import Boxes
from lemonkit.dataset.integrity import RESTORE, read_checked_table, write_checked_table
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.schema import FRAMES_SCHEMA, VIDEOS_FOLDER, score_column
from lemonkit.dataset.shards import StoredFrame

Record = dict[str, Any]  # a component's name, package, version and options

# The files of steps that the videos table points to.
MASK = "mask.npz"
EMBEDDINGS = "embeddings.npy"
SHARD = "frames.tar"
PACK_INDEX = "index.parquet"

LOCATION_COLUMNS = ("offset", "length", "checksum")
PIXEL_HASH_COLUMN = "look"
UNCERTAINTY_COLUMN = "doubt"


class StepKind(StrEnum):
    """The kinds of stored step. A step's folder is named `KIND-KEY`."""

    SCREENING = "screening"
    ANALYSIS = "analysis"
    FRAMES = "frames"  # the shard of kept frames
    RESERVE = "reserve"  # a shard of frames that filters have rejected since their file has gone


# These hold data of rejected frames, so they lie in the private folder.
PRIVATE_STEPS = (StepKind.ANALYSIS, StepKind.RESERVE)


class CurationReason(StrEnum):
    """The reasons for which curation itself, and not a filter, rejects a frame or a video."""

    REVIEW = "review"  # a reviewer rejected it
    EMPTY_MASK = "no-picture"  # the mask filters left no pixel of the video
    SOURCE_GONE = "source-gone"  # the filters pass it, but it is not stored and its file has gone
    NOT_EXPORTED = "not-exported"  # the export that made this data set left it out
    DAMAGED = "damaged"  # the filters pass it, but its JPEG is damaged and its file has gone


class SelectionReason(StrEnum):
    """What selection did with a kept frame, as the `reason` column of the frames table has it."""

    SELECTED = "selected"
    NOT_SAMPLED = "not-sampled"
    NEAR_DUPLICATE = "near-duplicate"


class RejectedBy(StrEnum):
    """The values of the `rejected_by` column that are not the name of a filter."""

    REVIEW = "review"
    SOURCE = "source"
    EXPORT = "export"


@dataclass(frozen=True)
class ScreeningResult:
    """The video filters' scores, and either a `reason` to reject the whole video or the `masks` of pixels to keep.

    `stereo` is the layout of a file of which one eye is read.
    """

    info: VideoInfo
    scores: dict[str, float]
    reason: str | None
    masks: VideoMasks
    stereo: str | None = None


@dataclass(frozen=True)
class Analysis:
    """The models' output for each sampled frame: its time, the boxes to paint out, its embedding and its scores.

    `scores` is by filter name. `damage` has the start and end, in seconds, of each span that could not be decoded.
    `found` has the kinds of thing, such as "text", that the region filters saw in each frame.
    """

    times: NDArray[np.float64]
    boxes: list[Boxes]
    embeddings: NDArray[np.float16]
    scores: dict[str, NDArray[np.float32]]
    found: list[list[str]]
    damage: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class FrameSpec:
    """A sampled frame to render: its index, its time, and the boxes that filters found and that a reviewer drew."""

    number: int
    time: float
    filter_boxes: Boxes
    reviewer_boxes: Boxes

    @property
    def boxes(self) -> Boxes:
        """All boxes to paint out."""
        return np.concatenate([self.filter_boxes, self.reviewer_boxes])


@dataclass(frozen=True)
class VideoResult:
    """The decisions on one video, and the steps that hold its data.

    Attributes:
        video: The video's id.
        info: What its header says.
        reason: Why the whole video was rejected, if it was.
        steps: The name of each step's folder, by `StepKind`.
        rules: A key of the settings and verdicts that the steps follow. None if they were not made from the file.
        filters: The records of the filters that made the steps.
        embedder: The record of the embedder of the analysis.
        shard_embedder: The record of the embedder of the kept frames.
        damage: The spans of the file that could not be decoded, in seconds.
        missing_filters: The data set's filters that never saw this video.
        outdated_filters: Those that saw it in another version, or with other options.
        frames: A row for each sampled frame. None if the video was rejected before it was sampled.
        pack: The pack that holds all of this in place of step folders, if it is a still image that is in one.
        stereo: How its file holds two eyes, if it does. `info` then has the size of one.
        fields_of_view: The number of its masks.
        visible_fraction: The fraction of a frame that any of its masks keeps.
        timeline: A key of the decisions that it has from its recording, if it was judged as a piece of one.
    """

    video: str
    info: VideoInfo
    reason: str | None
    steps: dict[str, str]
    rules: str | None
    filters: list[Record]
    embedder: Record
    shard_embedder: Record
    damage: list[list[float]] = field(default_factory=list)
    missing_filters: list[str] = field(default_factory=list)
    outdated_filters: list[str] = field(default_factory=list)
    frames: pa.Table | None = None
    pack: str | None = None
    stereo: str | None = None
    fields_of_view: int | None = None
    visible_fraction: float | None = None
    timeline: str | None = None

    @property
    def kept(self) -> NDArray[np.bool_]:
        """For each sampled frame, whether it is kept."""
        if self.frames is None:
            return np.zeros(0, bool)
        return np.asarray(self.frames["reason"].is_null(), bool)

    def row(self) -> dict[str, Any]:
        """Return this video's row of the videos table, apart from its case and labels."""
        row = {"video": self.video, **vars(self.info), "reason": self.reason, "damage": self.damage}
        if StepKind.SCREENING in self.steps:
            row["mask"] = f"{self._step_path(StepKind.SCREENING)}/{PACK_INDEX if self.pack else MASK}"
        if StepKind.FRAMES in self.steps:
            row["embeddings"] = f"{self._step_path(StepKind.FRAMES)}/{PACK_INDEX if self.pack else EMBEDDINGS}"
            row["shard"] = f"{self._step_path(StepKind.FRAMES)}/{SHARD}"
        if StepKind.ANALYSIS in self.steps and self.embedder == self.shard_embedder:
            row["analysis"] = self._step_path(StepKind.ANALYSIS)
        row["missing_filters"] = self.missing_filters
        row["outdated_filters"] = self.outdated_filters
        row["stereo"] = self.stereo
        row["fields_of_view"] = self.fields_of_view
        row["visible_fraction"] = self.visible_fraction
        return row

    def frame_rows(self) -> pa.Table:
        """Return this video's rows of the frames table, before selection."""
        assert self.frames is not None
        rows = self.frames.drop_columns(PIXEL_HASH_COLUMN)
        for name in LOCATION_COLUMNS:
            # Only the result remembers where a damaged frame lies, in case its shard is restored.
            only_kept = pc.if_else(self.kept, rows[name], None)
            rows = rows.set_column(rows.column_names.index(name), name, only_kept)
        return rows.append_column("video", pa.repeat(self.video, len(rows)))

    def description(self) -> dict[str, Any]:
        """Return, as JSON, all but its frames and what its place tells."""
        description = vars(self) | {"info": vars(self.info), "frames": self.frames is not None}
        del description["video"], description["pack"]
        return description

    @classmethod
    def from_description(cls, video: str, description: Mapping[str, Any], frames: pa.Table) -> Self:
        """Put a result together again."""
        parts = {"info": VideoInfo(**description["info"]), "frames": frames if description["frames"] else None}
        return cls(video, **{**description, **parts})

    def write(self, path: Path) -> None:
        """Write the result as a Parquet file of its frames, with all else in the footer."""
        table = pa.table({}) if self.frames is None else self.frames
        write_checked_table(path, table, self.description())

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file that `write` wrote, or raise DamagedFileError."""
        table, description = read_checked_table(path, f"bring back the video's file, or {RESTORE}")
        return cls.from_description(path.parent.name, description, table)

    def _step_path(self, kind: StepKind) -> str:
        """Return a step's folder, relative to the data set or to its private folder."""
        return self.pack or f"{VIDEOS_FOLDER}/{self.video}/{self.steps[kind]}"


def box_column(boxes_by_frame: Iterable[Boxes]) -> pa.Array:
    """Return the column of a result that has each frame's boxes."""
    return pa.array([boxes.tolist() for boxes in boxes_by_frame], FRAMES_SCHEMA.field("boxes").type)


def found_column(found_by_frame: Iterable[Sequence[str]]) -> pa.Array:
    """Return the column of a result that has the kinds of thing that were found in each frame."""
    return pa.array(found_by_frame, FRAMES_SCHEMA.field("found").type)


def found_in(frames: pa.Table) -> list[list[str]]:
    """Return what `found_column` stored in a table. One that is older than that column gives empty lists."""
    if "found" not in frames.column_names:
        return [[] for _ in range(len(frames))]
    return list(frames["found"].to_pylist())


def with_columns(frames: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return a result's frames with some of their columns replaced."""
    return pa.table({name: columns.get(name, frames[name]) for name in frames.column_names})


def columns_of_scores(scores: Mapping[str, NDArray[np.float32]]) -> dict[str, NDArray[np.float32]]:
    """Return the columns of a result that have the scores, which are given by filter name."""
    return {score_column(name): values for name, values in scores.items()}


def location_columns(stored: Sequence[StoredFrame], sampled_count: int) -> dict[str, pa.Array]:
    """Return the columns of a result that say where each sampled frame is stored. They are null for the others."""
    by_number = {frame.number: frame for frame in stored}
    frames = [by_number.get(number) for number in range(sampled_count)]

    def column(attribute: str, data_type: pa.DataType) -> pa.Array:
        return pa.array([getattr(frame, attribute, None) for frame in frames], data_type)

    columns = {name: column(name, FRAMES_SCHEMA.field(name).type) for name in LOCATION_COLUMNS}
    columns[PIXEL_HASH_COLUMN] = column("pixel_hash", pa.string())
    return columns
