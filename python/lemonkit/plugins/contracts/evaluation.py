"""The contracts of heads and benchmarks."""

from pathlib import Path

import numpy as np
import torch

from lemonkit.plugins.contracts.common import expect
from lemonkit.plugins.evaluation import Benchmark, Head, Segmentation, Task
from lemonkit.plugins.networks import Reads, Shape

CLASSES, WIDTH = ["a", "b", "c", "never seen"], 16


def check_head(part: Head) -> None:
    truth = np.eye(len(CLASSES), dtype=bool)[np.arange(120) % 3]
    tasks: list[Task | Segmentation] = [Task("task", CLASSES, truth, flag, fps=1.0) for flag in (False, True)]
    suited = [(task, reads) for task in [*tasks, Segmentation("task", CLASSES, [])] if (reads := part.reads(task))]
    expect(suited, "`reads` must accept some task")
    for task, reads in suited:
        if isinstance(task, Task) and reads == "features":
            for variant in part.variants():
                _check_fit(variant, task)
        _check_network(part, reads, isinstance(task, Task) and task.multilabel)


def _check_fit(part: Head, task: Task) -> None:
    noise = np.random.default_rng(0).standard_normal((len(task.truth), WIDTH))
    features = (task.truth @ np.eye(len(CLASSES), WIDTH).repeat(4, 1)[:, :WIDTH] * 5 + noise).astype(np.float32)
    given = features.copy()
    scores = np.asarray(part.fit(given[:90], task.truth[:90], task.multilabel)(given[90:]))
    expect(np.array_equal(given, features), "it must not change the features")
    expect(scores.shape == (30, len(CLASSES)), "it must score every class, also one with no example")
    expect(((scores >= 0) & (scores <= 1 + 1e-9)).all(), "its scores must lie from 0 to 1")
    right = scores.argmax(axis=1) == task.truth[90:].argmax(axis=1)
    expect(right.mean() > 0.8, "it must learn classes that lie far apart")


def _check_network(part: Head, reads: Reads, multilabel: bool) -> None:
    of_maps = "map" in reads
    widths = [WIDTH] * (4 if reads.endswith("maps") else 1)
    network = part.network(Shape(reads, widths, len(CLASSES), multilabel))
    if network is None:
        expect(reads == "features", f"a head that reads {reads} must have a `network`")
        return
    inputs = [torch.randn(4, width, 8, 8) for width in widths] if of_maps else torch.randn(4, WIDTH)
    expect(network(inputs).shape[:2] == (4, len(CLASSES)), "its network must give a logit for each class")
    loss = network.loss(inputs, torch.ones(4, 16, 16) if of_maps else torch.eye(4, len(CLASSES)))
    expect(loss.isfinite() and loss.requires_grad, "its network must give a finite loss, with a gradient")
    expect(part.schedule().epochs > 0, "its `schedule` must have an epoch")
    if reads == "sequence":
        early = network.eval()(inputs[:2])
        expect(torch.allclose(early, network(inputs)[:2], atol=1e-4), "its network must never see a later frame")


def check_benchmark(part: Benchmark, folder: Path) -> None:
    data = part.load(folder)
    count = len(data.paths)
    expect(count and all(path.is_file() for path in set(data.paths)), "it must give paths, of files that exist")
    expect(len(data.groups) == count, "`groups` must have a number for each path")
    expect(data.tasks and data.folds, "it must have a task and a fold")
    for task in data.tasks:
        fits = task.truth.shape == (count, len(task.classes)) if isinstance(task, Task) else len(task.masks) == count
        expect(fits, f"the task {task.name} must have a label for each path")
    for (train, test), validation in zip(
        data.folds, data.validation or [np.empty(0, np.intp)] * len(data.folds), strict=True
    ):
        expect(len(train) and len(test), "a fold must have training and test rows")
        sides = [set(data.groups[rows].tolist()) for rows in (train, validation, test)]
        expect(sum(map(len, sides)) == len(set().union(*sides)), "no group may be on two sides of a fold")
    tested = np.concatenate([test for _, test in data.folds])
    expect(not data.pooled or len(tested) == len(set(tested.tolist())), "if `pooled`, no row may be tested twice")
