"""The rows that a head learns from, is chosen on, and is tested on."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lemonkit.errors import LemonError
from lemonkit.plugins.evaluation import LabelledImages, Rows, Segmentation, Task

HELD_OUT = 1 / 8


@dataclass(frozen=True)
class Fold:
    train: Rows
    validation: Rows
    test: Rows

    def with_validation(self, groups: Rows) -> "Fold":
        """If the benchmark has none, some of the training videos or cases are set aside, whatever the seed."""
        if len(self.validation) or len(own := np.unique(groups[self.train])) < 2:
            return self
        held = np.isin(groups[self.train], np.random.default_rng(0).permutation(own)[: math.ceil(HELD_OUT * len(own))])
        return replace(self, train=self.train[~held], validation=self.train[held])


def folds_of(task: Task | Segmentation, data: LabelledImages, fraction: float, seed: int) -> list[Fold]:
    """Return a task's folds, each with `fraction` of its training labels."""
    folds = _labelled_folds(task, data)
    if not folds:
        raise LemonError(f"the task {task.name!r} has no fold with labels on both sides")
    return [replace(fold, train=_share_of(fold.train, fraction, task, data, seed)) for fold in folds]


def tested_rows(data: LabelledImages) -> Rows:
    """Return the rows that some task is scored on. An image without a label is not among them."""
    is_tested = np.zeros(len(data.paths), bool)
    for task in data.tasks:
        for fold in _labelled_folds(task, data):
            is_tested[fold.test] = True
    return np.flatnonzero(is_tested)


def _labelled_folds(task: Task | Segmentation, data: LabelledImages) -> list[Fold]:
    """Return the folds without the rows that lack a label, and without those folds that then lack a side."""
    labelled = np.ones(len(data.paths), bool)
    if isinstance(task, Task) and not task.multilabel:
        labelled &= task.truth.any(axis=1)
    folds = []
    for number, (train, test) in enumerate(data.folds):
        validation = data.validation[number] if data.validation else np.arange(0)
        train, validation, test = (np.sort(rows[labelled[rows]]) for rows in (train, validation, test))
        if len(train) and len(test):
            folds.append(Fold(train, validation, test))
    return folds


def is_of_videos(data: LabelledImages) -> bool:
    return any(isinstance(task, Task) and (task.fps or "video mAP" in task.metrics) for task in data.tasks)


def _share_of(rows: Rows, fraction: float, task: Task | Segmentation, data: LabelledImages, seed: int) -> Rows:
    """Whole videos where they are labelled throughout, and otherwise images, by class. A smaller share is a subset."""

    def first_of(items: Rows) -> Rows:
        return np.random.default_rng(seed).permutation(items)[: max(1, round(fraction * len(items)))]

    if is_of_videos(data):
        return rows[np.isin(data.groups[rows], first_of(np.unique(data.groups[rows])))]
    if isinstance(task, Task) and not task.multilabel:
        return np.sort(np.concatenate([first_of(rows[own]) for own in task.truth[rows].T]))
    return np.sort(first_of(rows))
