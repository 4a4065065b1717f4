"""Surgical phase recognition on whole operations, at one frame a second: Cholec80, M2CAI16 and AutoLaparo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lemonkit.builtin.benchmarks.frames import FrameLocations, locate_in_folder, locate_in_video
from lemonkit.builtin.benchmarks.published.base import PublishedBenchmark, VideoSplit, size_caveat
from lemonkit.builtin.benchmarks.search import DataSearch, index_by_number
from lemonkit.plugins import (
    PHASE_NAMES,
    LabelledImages,
    LabelMatrix,
    LemonError,
    PhaseFile,
    Task,
    alphanumeric_key,
    parse_whole_number,
    read_phases,
    read_records,
)

SOURCE_FPS = 25
PER_VIDEO_METRICS = ("video accuracy", "video precision", "video recall", "video Jaccard", "video F1")
POOLED_METRICS = ("accuracy", "macro F1")
RELAXED_METRICS = ("relaxed accuracy", "relaxed precision", "relaxed recall", "relaxed Jaccard")

CHOLEC80_TOOLS = ("Grasper", "Bipolar", "Hook", "Scissors", "Clipper", "Irrigator", "SpecimenBag")
CHOLEC80_SPLITS = {
    "40/8/32": VideoSplit(train=range(1, 41), validation=range(41, 49), test=range(49, 81)),
    "32/8/40": VideoSplit(train=range(1, 33), validation=range(33, 41), test=range(41, 81)),
    "40/40": VideoSplit(train=range(1, 41), validation=(), test=range(41, 81)),
}
# Both of M2CAI16's folders number their videos from 1, so an offset sets the test videos apart.
M2CAI16_OFFSETS = {"train_dataset": 0, "test_dataset": 100}
M2CAI16_SPLIT = VideoSplit(train=range(1, 28), validation=(), test=range(101, 115))
AUTOLAPARO_SPLIT = VideoSplit(train=range(1, 11), validation=range(11, 15), test=range(15, 22))


@dataclass(frozen=True)
class _PhaseVideo:
    """One operation's frames at 1 fps, and the phase of each."""

    name: str
    frames: FrameLocations
    phase_ids: NDArray[np.int64]


@dataclass(frozen=True)
class _ToolFile:
    """One of Cholec80's tool files: the frame numbers, the tools in each frame, and where each is listed."""

    frames: NDArray[np.int64]
    labels: LabelMatrix
    listed_at: list[str]


class Cholec80(PublishedBenchmark):
    """Recognises seven surgical phases and seven tools in 80 cholecystectomies.

    Cholec80 is by Twinanda et al. (CAMMA). The data may be its videos or its extracted frames.

    `split` gives the numbers of training, validation and test videos, which are taken in order.
    `relaxed` adds the scores that forgive errors within 10 s of a phase's boundary.
    """

    split: Literal["40/8/32", "32/8/40", "40/40"] = "40/8/32"
    relaxed: bool = False

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the two folders of annotations, and frames/ or else videos/."""
        phase_files = _find_label_files(search, search.find(folder, "phase_annotations"))
        tool_files = _find_label_files(search, search.find(folder, "tool_annotations"))
        frames_folder = search.find_optional(folder, "frames")
        if frames_folder:
            sources = index_by_number(search.entries(frames_folder))
        else:
            sources = _find_videos(search, search.find(folder, "videos"))

        phases = PHASE_NAMES["cholec80"]
        videos = {}
        tool_labels = []
        for number, phase_file in phase_files.items():
            if number not in sources:
                raise LemonError(f"{phase_file}: has no video, and no frames")
            if number not in tool_files:
                raise LemonError(f"{phase_file}: has no tool file")
            # The last second has no tool row and no image, so the tool file says which frames there are.
            tools = _read_tool_file(tool_files[number])
            if frames_folder:
                frames = locate_in_folder(search, sources[number], tools.frames // SOURCE_FPS + 1, tools.listed_at)
            else:
                frames = locate_in_video(sources[number], tools.frames / SOURCE_FPS, tools.listed_at)
            annotations = read_phases(phase_file)
            phase_ids = annotations.ids(phases)[_rows_of_frames(annotations, tools.frames)]
            videos[number] = _PhaseVideo(f"video{number:02d}", frames, phase_ids)
            tool_labels.append(tools.labels)

        data = _phase_data(folder, videos, phases, CHOLEC80_SPLITS[self.split], f"the {self.split} split", self.relaxed)
        tool_task = Task("tool", CHOLEC80_TOOLS, np.concatenate(tool_labels), multilabel=True)
        return replace(data, tasks=[*data.tasks, tool_task], protocol=f"{data.protocol}; tools are pooled over frames")


class M2cai16(PublishedBenchmark):
    """Recognises eight surgical phases in 41 cholecystectomies, of which 27 are for training and 14 for testing.

    They are from the M2CAI 2016 workflow challenge, by Twinanda et al. and Stauder et al. It has no validation set.

    `relaxed` adds the scores that forgive errors within 10 s of a phase's boundary.
    """

    relaxed: bool = False

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the videos and label files in train_dataset/ and test_dataset/."""
        phases = PHASE_NAMES["m2cai16"]
        subfolders = {offset: search.find(folder, name) for name, offset in M2CAI16_OFFSETS.items()}
        videos = {}
        for offset, subfolder in subfolders.items():
            video_files = _find_videos(search, subfolder)
            for number, file in _find_label_files(search, subfolder).items():
                videos[offset + number] = _read_video(file, video_files.get(number), phases, SOURCE_FPS, count_from=0)
        return _phase_data(folder, videos, phases, M2CAI16_SPLIT, "27/14 videos", self.relaxed)


class AutoLaparo(PublishedBenchmark):
    """Recognises seven surgical phases in 21 laparoscopic hysterectomies, on the official split.

    This is task 1 of AutoLaparo, by Wang et al.
    """

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read videos/ and labels/, whose files have a row for each second."""
        phases = PHASE_NAMES["autolaparo"]
        video_files = _find_videos(search, search.find(folder, "videos"))
        videos = {}
        for number, file in _find_label_files(search, search.find(folder, "labels")).items():
            videos[number] = _read_video(file, video_files.get(number), phases, label_fps=1, count_from=1)
        return _phase_data(folder, videos, phases, AUTOLAPARO_SPLIT, "the official 10/4/7 split", relaxed=False)


def _find_videos(search: DataSearch, folder: Path) -> dict[int, Path]:
    """Return the videos in a folder, by number."""
    return index_by_number(search.files_in(folder, ".mp4"))


def _find_label_files(search: DataSearch, folder: Path) -> dict[int, Path]:
    """Return the label files in a folder, by number, without the time stamps and predictions that lie beside them."""
    tables = search.files_in(folder, ".txt", ".csv", ".tsv")
    files = index_by_number(file for file in tables if not alphanumeric_key(file.stem).endswith(("timestamp", "pred")))
    if not files:
        raise LemonError(f"{folder}: holds no numbered label files")
    return files


def _read_video(
    label_file: Path, video: Path | None, phases: Sequence[str], label_fps: int, count_from: int
) -> _PhaseVideo:
    """Take a frame a second from a file with `label_fps` rows a second. Its frames and phases `count_from` 0 or 1."""
    annotations = read_phases(label_file)
    # One frame more than the file has rows is enough to show that a row is missing, however large its numbers are.
    last_frame = min(annotations.frames[-1], count_from + label_fps * len(annotations.frames))
    frames = np.arange(count_from, max(count_from, last_frame) + 1, label_fps)
    phase_ids = annotations.ids(phases, count_from)
    rows = _rows_of_frames(annotations, frames)
    if video is None:
        raise LemonError(f"{label_file}: has no video")
    seconds = (frames - count_from) / label_fps
    listed_at = [f"{label_file}, line {line}" for line in annotations.lines[rows]]
    return _PhaseVideo(video.stem, locate_in_video(video, seconds, listed_at), phase_ids[rows])


def _rows_of_frames(file: PhaseFile, frames: NDArray[np.int64]) -> NDArray[np.intp]:
    """Find each frame's row by its number, never by its position, so that a missing row cannot shift the labels."""
    rows = np.searchsorted(file.frames, frames).clip(max=len(file.frames) - 1)
    missing = np.flatnonzero(file.frames[rows] != frames)
    if missing.size:
        line = file.lines[rows[missing[0]]]
        raise LemonError(f"{file.path}, line {line}: the row of frame {frames[missing[0]]} is missing")
    return np.asarray(rows)


def _read_tool_file(path: Path) -> _ToolFile:
    """Read a table that has a row for each second, with a frame's number and then a 0 or 1 for each tool."""
    columns = ["Frame", *CHOLEC80_TOOLS]
    labels = {}
    listed_at = {}
    for location, cells in read_records(path, {name: (alphanumeric_key(name),) for name in columns}):
        frame, *presence = (parse_whole_number(cells[name], location) for name in columns)
        if frame in labels or frame % SOURCE_FPS != 0 or max(presence) > 1:
            raise LemonError(f"{location}: expected a new frame that is a multiple of {SOURCE_FPS}, then 0s and 1s")
        labels[frame] = presence
        listed_at[frame] = location
    if not labels:
        raise LemonError(f"{path}: has no rows")

    frames = sorted(labels)
    for second, frame in enumerate(frames):
        if frame != second * SOURCE_FPS:
            raise LemonError(f"{listed_at[frame]}: the row of frame {second * SOURCE_FPS} is missing")
    return _ToolFile(
        frames=np.array(frames),
        labels=np.array([labels[frame] for frame in frames], bool),
        listed_at=[listed_at[frame] for frame in frames],
    )


def _phase_data(
    folder: Path,
    videos_by_number: Mapping[int, _PhaseVideo],
    phases: Sequence[str],
    split: VideoSplit,
    split_name: str,
    relaxed: bool,
) -> LabelledImages:
    """Join the videos into a benchmark with the task of recognising phases."""
    videos = list(videos_by_number.values())
    lengths = [len(video.phase_ids) for video in videos]
    rows = split.rows(np.repeat(list(videos_by_number), lengths), folder)
    labels = np.eye(len(phases), dtype=bool)[np.concatenate([video.phase_ids for video in videos])]

    metrics: tuple[str, ...] = PER_VIDEO_METRICS + POOLED_METRICS
    protocol = (
        f"{split_name}, at 1 fps; video scores are means over videos and then phases, "
        "leaving out those that a video lacks; boundaries are strict"
    )
    if relaxed:
        metrics += RELAXED_METRICS
        protocol += ", except in the relaxed 10 s scores"
    return LabelledImages(
        paths=[path for video in videos for path in video.frames.paths],
        groups=np.repeat(np.arange(len(videos)), lengths),
        folds=[(rows.train, rows.test)],
        tasks=[Task("phase", phases, labels, multilabel=False, metrics=metrics, fps=1)],
        protocol=protocol + size_caveat(len(videos), split.video_count, "videos"),
        validation=[rows.validation] if len(rows.validation) else [],
        group_names=[video.name for video in videos],
        times=np.concatenate([video.frames.times for video in videos]),
    )
