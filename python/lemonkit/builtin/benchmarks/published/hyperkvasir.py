"""HyperKvasir (Borgli et al., Simula): anatomical landmarks, and three grades of ulcerative colitis."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit.builtin.benchmarks.published.base import PublishedBenchmark, sanderson_split, size_caveat
from lemonkit.builtin.benchmarks.search import DataSearch
from lemonkit.plugins import LabelledImages, LemonError, Published, Task, read_records

METRICS = ("macro F1", "micro F1")
RELEASED_LANDMARK_IMAGES = 4104
RELEASED_MAYO_IMAGES = 777
# The EndoDINO paper's linear probes, in the order of METRICS.
LANDMARK_SCORES = {"EndoDINO": (0.833, 0.998)}
MAYO_SCORES = {"EndoDINO ViT-B": (0.740, 0.776), "EndoDINO ViT-g": (0.748, 0.779), "DINOv2 ViT-B": (0.704, 0.741)}

FOLDS_FILE = "2_fold_split.csv"
FOLDS_HEADINGS = {"file-name": ("filename",), "split-index": ("splitindex",), "class-name": ("classname",)}


class HyperKvasirLandmarks(PublishedBenchmark):
    """Classifies six anatomical landmarks of the upper and lower gastrointestinal tract.

    HyperKvasir is by Borgli et al. (Simula). The split is Sanderson and Matuszewski's, and is not by patient.
    """

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the anatomical-landmarks/ folder of each tract."""
        class_folders = []
        for tract in "lower-gi-tract", "upper-gi-tract":
            landmarks = search.find(search.find(folder, tract), "anatomical-landmarks")
            class_folders += [entry for entry in search.entries(landmarks) if entry.is_dir()]
        paths, task = _read_class_folders(search, "landmark", class_folders)

        split = sanderson_split(len(paths))
        protocol = f"Sanderson's split, {split.sizes()}, which knows no patients"
        protocol += size_caveat(len(paths), RELEASED_LANDMARK_IMAGES, "images")
        published = []
        if len(paths) == RELEASED_LANDMARK_IMAGES:
            protocol += "; it tests one ileum image, which alone moves macro F1 by a sixth"
            published = _published_scores(task, LANDMARK_SCORES)
        return LabelledImages(
            paths,
            groups=np.arange(len(paths)),
            folds=[(split.train, split.test)],
            tasks=[task],
            protocol=protocol,
            validation=[split.validation],
            published=published,
        )


class HyperKvasirMayo(PublishedBenchmark):
    """Grades ulcerative colitis as Mayo 1, 2 or 3, on the two official folds.

    HyperKvasir is by Borgli et al. (Simula). Its grades in between, such as 1-2, are left out.
    """

    def read(self, folder: Path, search: DataSearch) -> LabelledImages:
        """Read the three grades' folders, and the file of the official folds."""
        findings = search.find(search.find(folder, "lower-gi-tract"), "pathological-findings")
        class_folders = [search.find(findings, f"ulcerative-colitis-grade-{grade}") for grade in (1, 2, 3)]
        paths, task = _read_class_folders(search, "mayo", class_folders)

        folds_file = search.find(folder, FOLDS_FILE, "copy it there from official_splits/ in HyperKvasir's repository")
        fold_of_row = _read_folds(folds_file, paths, task.classes, findings)
        first = np.flatnonzero(fold_of_row == 0)
        second = np.flatnonzero(fold_of_row == 1)
        caveat = size_caveat(len(paths), RELEASED_MAYO_IMAGES, "images")
        return LabelledImages(
            paths,
            groups=np.arange(len(paths)),
            folds=[(first, second), (second, first)],
            tasks=[task],
            protocol=f"the mean of the two official folds, which know no patients{caveat}",
            pooled=False,
            published=_published_scores(task, MAYO_SCORES) if len(paths) == RELEASED_MAYO_IMAGES else [],
        )


def _read_class_folders(search: DataSearch, task_name: str, folders: Sequence[Path]) -> tuple[list[Path], Task]:
    """Return the images in some folders, and the task of telling each image's folder."""
    paths = []
    class_ids = []
    for class_id, folder in enumerate(folders):
        images = search.images_under(folder)
        if not images:
            raise LemonError(f"{folder}: holds no images")
        paths += images
        class_ids += [class_id] * len(images)
    classes = [folder.name.casefold() for folder in folders]
    labels = np.eye(len(classes), dtype=bool)[class_ids]
    return paths, Task(task_name, classes, labels, multilabel=False, metrics=METRICS)


def _read_folds(file: Path, paths: Sequence[Path], classes: Sequence[str], findings: Path) -> NDArray[np.int64]:
    """Return each image's official fold, 0 or 1. The file must list just the images that these classes have."""
    image_names = {path.name.casefold() for path in paths}
    fold_of_name = {}
    for location, cells in read_records(file, FOLDS_HEADINGS):
        name = cells["file-name"].casefold()
        if cells["split-index"] not in ("0", "1"):
            raise LemonError(f"{location}: the split-index must be 0 or 1, not {cells['split-index']!r}")
        if cells["class-name"].casefold() in classes and name not in image_names:
            raise LemonError(f"{location}: {cells['file-name']} is not under {findings}")
        fold_of_name[name] = int(cells["split-index"])
    for path in paths:
        if path.name.casefold() not in fold_of_name:
            raise LemonError(f"{file}: does not list {path}")
    return np.array([fold_of_name[path.name.casefold()] for path in paths])


def _published_scores(task: Task, scores: Mapping[str, Sequence[float]]) -> list[Published]:
    published = []
    for backbone, values in scores.items():
        for metric, value in zip(METRICS, values, strict=True):
            published.append(Published(task.name, "linear", metric, backbone, value, "EndoDINO paper"))
    return published
