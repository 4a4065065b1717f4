"""Turns the folds' predictions into scores with intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lemonkit.evaluation.fitting import Trial
from lemonkit.evaluation.metrics import metrics_of
from lemonkit.evaluation.results import Bootstrap, Measured
from lemonkit.evaluation.tallies import Overlaps, Scored
from lemonkit.plugins.evaluation import LabelledImages, Segmentation, Task


def measure(
    task: Task | Segmentation, head: str, trials: Sequence[Trial], data: LabelledImages, resamples: int
) -> Iterator[Measured]:
    folds: list[Any] = [trial.tested for trial in trials]
    present = np.unique(np.concatenate([fold.groups for fold in folds]))
    folds = [replace(fold, groups=np.searchsorted(present, fold.groups), count=len(present)) for fold in folds]
    folds = [joined(folds)] if data.pooled else folds
    # Scores are cached, so they know a group only by its number.
    names = [str(group) for group in present] if data.group_names else []
    bootstrap = Bootstrap(len(present), max(len(fold.groups) for fold in folds), resamples, names)

    views = [(task.name, task.classes[isinstance(task, Segmentation) and task.background :], folds)]
    for name, coarse in task.components.items() if isinstance(task, Task) else ():
        classes = list(dict.fromkeys(coarse))
        views.append((f"{task.name} {name}", classes, [_merged(fold, coarse, classes) for fold in folds]))
    for name, classes_, own in views:
        for title, metric in metrics_of(task).items():
            chosen = [trial.chosen for trial in trials if trial.chosen]
            estimate, resampled = bootstrap.estimate(list(map(metric, own)), classes_, chosen=chosen)
            baseline = bootstrap.value([metric(_guessed(fold)) for fold in own])
            named = {"task": name, "head": head, "metric": title}
            yield Measured(**named, baseline=baseline, estimate=estimate, resampled=resampled.tolist())


def joined(folds: Sequence[Any]) -> Any:
    arrays = [field.name for field in fields(folds[0]) if isinstance(getattr(folds[0], field.name), np.ndarray)]
    return replace(folds[0], **{name: np.concatenate([getattr(fold, name) for fold in folds]) for name in arrays})


def _merged(tested: Scored, coarse: Sequence[str], classes: Sequence[str]) -> Scored:
    """A component takes the highest of the triplets that share it, in truth and in prediction alike."""
    members = [np.array(coarse) == name for name in classes]
    truth, scores = (
        np.column_stack([own[:, some].max(1) for some in members]) for own in (tested.truth, tested.scores)
    )
    return replace(tested, truth=truth, scores=scores)


def _guessed(tested: Scored | Overlaps) -> Scored | Overlaps:
    """Each class at its prevalence, or the largest scored class everywhere."""
    if isinstance(tested, Scored):
        return replace(tested, scores=np.broadcast_to(tested.truth.mean(axis=0), tested.truth.shape))
    largest = tested.first + tested.true[:, tested.first :].sum(axis=0).argmax()
    everywhere = np.arange(tested.true.shape[1]) == largest
    return replace(tested, hits=tested.true * everywhere, predicted=tested.true.sum(axis=1, keepdims=True) * everywhere)
