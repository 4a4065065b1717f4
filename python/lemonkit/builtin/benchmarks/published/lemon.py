"""LEMON's two tasks on whole videos (Che et al.): which procedure it is, and whether it is robotic."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, PositiveInt

from lemonkit.builtin.benchmarks.published.base import PublishedBenchmark, SplitRows, size_caveat
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.plugins import PROCEDURES, LabelledImages, LemonError, Task, WholeVideos, read_json_as

RELEASED_VIDEOS = 4194
SPLIT_FILE = "video_classification_validation_testing_set.json"
SPLIT_HINT = "it is in task_annotation/ at commit d9ba236 of LEMON's repository"
VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm")


class _LemonLabels(BaseModel):
    """One video's entry in labels.json."""

    id: str = Field(alias="youtubeId")
    procedures: list[str] = Field(alias="procedureName")
    robotic: bool


class _HeldOutIds(BaseModel):
    """The file of the authors' split. Videos that it does not name are for training."""

    validation: set[str]
    testing: set[str]


class LemonVideos(PublishedBenchmark):
    """Classifies whole surgical videos by their procedures, and as robotic or not, on the authors' split.

    LEMON is by Che et al. Videos that are missing from the folder are left out, and counted. As in LemonFM-Vid, a
    video's features are the mean of its frames', weighted by typicality.

    `fps` is the rate at which frames are sampled.
    `neighbours` sets a frame's typicality, which is the inverse of its mean cosine distance to this many nearest frames
    of the same video. The paper gives no number.
    """

    fps: float = Field(1.0, gt=0, le=120)
    neighbours: PositiveInt = 20

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read labels.json and the split, and find each video by its id."""
        labels_file = search.find(folder, "labels.json")
        listed = read_json_as(labels_file, list[_LemonLabels])
        split_file = search.find_optional(folder, "split.json")
        if split_file is None:
            split_file = search.find(folder, SPLIT_FILE, SPLIT_HINT)
        held_out = read_json_as(split_file, _HeldOutIds)
        for number, video in enumerate(listed, 1):
            unknown = set(video.procedures) - set(PROCEDURES)
            if unknown:
                raise LemonError(f"{labels_file}, item {number}: unknown procedure {min(unknown)!r}")

        files = {file.stem: file for file in search.files_under(folder) if file.suffix.lower() in VIDEO_SUFFIXES}
        videos = [video for video in listed if video.id in files]
        split = _split(videos, held_out, folder)
        protocol = (
            f"the authors' split, {split.sizes()} videos, each the mean of its frames weighted by typicality; "
            f"F1 is by class at 0.5{size_caveat(len(videos), RELEASED_VIDEOS, 'videos')}"
        )
        return LabelledImages(
            paths=[files[video.id] for video in videos],
            groups=np.arange(len(videos)),
            folds=[(split.train, split.test)],
            tasks=_tasks(videos),
            protocol=protocol,
            validation=[split.validation],
            whole_videos=WholeVideos(self.fps, self.neighbours),
        )


def _split(videos: Sequence[_LemonLabels], held_out: _HeldOutIds, folder: Path) -> SplitRows:
    is_test = np.array([video.id in held_out.testing for video in videos], bool)
    is_validation = np.array([video.id in held_out.validation for video in videos], bool) & ~is_test
    is_train = ~is_test & ~is_validation
    for name, is_member in ("training", is_train), ("test", is_test):
        if not is_member.any():
            raise LemonError(f"{folder}: holds no {name} video, named by its youtubeId")
    return SplitRows(np.flatnonzero(is_train), np.flatnonzero(is_validation), np.flatnonzero(is_test))


def _tasks(videos: Sequence[_LemonLabels]) -> list[Task]:
    procedures = np.array([[name in video.procedures for name in PROCEDURES] for video in videos])
    robotic = np.array([[not video.robotic, video.robotic] for video in videos])
    return [
        Task("procedure", PROCEDURES, procedures, multilabel=True, metrics=("mAP", "F1")),
        Task("robotic", ["not robotic", "robotic"], robotic, multilabel=False, metrics=("accuracy", "macro F1")),
    ]
