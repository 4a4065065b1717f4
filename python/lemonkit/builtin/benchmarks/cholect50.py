"""The validation set of the CholecTriplet challenge (Nwoye et al.), labelled by surgeons."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from sklearn.model_selection import LeaveOneGroupOut

from lemonkit.errors import LemonError
from lemonkit.images import IMAGE_SUFFIXES
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Task, Truth

# A task's name in the label files, its place in an annotation, and whether a frame may have several.
TASKS = {"tool": ("instrument", 1, True), "verb": ("verb", 7, True), "phase": ("phase", 14, False)}
NONE = -1


class _LabelFile(BaseModel):
    categories: dict[str, dict[int, str]]
    annotations: dict[int, list[Annotated[list[float], Field(min_length=15, max_length=15)]]]


class ChallengeValidation(Benchmark):
    """Reads `videos/VIDnn/000000.png` and `labels/VIDnn.json`."""

    def load(self, folder: Path) -> LabelledImages:
        files = sorted(folder.glob("labels/VID*.json"))
        if len(files) < 2:
            raise LemonError(f"{folder}: expected labels/VIDnn.json for at least two videos, found {len(files)}")
        labels = [_read(file) for file in files]
        paths: list[Path] = []
        for file, video in zip(files, labels, strict=True):
            paths += _frames(folder / "videos" / file.stem, file, sorted(video.annotations))
        groups = np.repeat(np.arange(len(files)), [len(video.annotations) for video in labels])

        tasks = []
        for name, (category, place, multilabel) in TASKS.items():
            names = labels[0].categories.get(category, {})
            truths = [_truth(file, video, name, place, len(names)) for file, video in zip(files, labels, strict=True)]
            tasks.append(Task(name, [names[key] for key in sorted(names)], np.concatenate(truths), multilabel))
        folds = list(LeaveOneGroupOut().split(paths, groups=groups))
        protocol = f"{len(paths)} frames of {len(files)} videos; each video is left out in turn, and scores are pooled"
        return LabelledImages(paths, groups, folds, tasks, protocol)


def _read(file: Path) -> _LabelFile:
    try:
        return _LabelFile.model_validate_json(file.read_text("utf-8-sig", errors="replace"))
    except ValidationError as invalid:
        mistake = invalid.errors()[0]
        where = ".".join(map(str, mistake["loc"]))
        raise LemonError(f"{file}: not a CholecT50 label file: {where} {mistake['msg']}") from None


def _frames(folder: Path, labels: Path, numbers: list[int]) -> list[Path]:
    images = {path.stem: path for path in folder.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES}
    if missing := [number for number in numbers if f"{number:06d}" not in images]:
        raise LemonError(f"{labels}: frame {missing[0]} has no image {missing[0]:06d}.png in {folder}")
    return [images[f"{number:06d}"] for number in numbers]


def _truth(file: Path, video: _LabelFile, task: str, place: int, classes: int) -> Truth:
    truth = np.zeros((len(video.annotations), classes), bool)
    for row, frame in enumerate(sorted(video.annotations)):
        for label in {annotation[place] for annotation in video.annotations[frame]} - {NONE}:
            if label not in range(classes):
                raise LemonError(f"{file}: frame {frame} has the unknown {task} {label:g}")
            truth[row, int(label)] = True
    return truth
