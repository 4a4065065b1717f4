"""Checks that heads, benchmarks and metrics keep their contracts."""

import copy
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from lemonkit.plugins.contracts.common import expect
from lemonkit.plugins.evaluation import (
    Benchmark,
    Features,
    Head,
    LabelMatrix,
    Rows,
    Segmentation,
    Task,
    fits_maps,
    shape_for,
)
from lemonkit.plugins.metrics import ClassPredictions, FloatArray, MaskPredictions, Metric, Predictions
from lemonkit.plugins.networks import Fitted, Shape

CLASSES = ["a", "b", "c", "never seen"]
FEATURE_WIDTH = 16
NUM_IMAGES = 120
NUM_TRAINING_IMAGES = 90
NUM_GROUPS = 4


def check_head(head: Head) -> None:
    """Try a head on each kind of task that it suits."""
    labels = np.eye(len(CLASSES), dtype=bool)[np.arange(NUM_IMAGES) % 3]
    tasks: list[Task | Segmentation] = [
        Task("task", CLASSES, labels, multilabel=False, fps=1.0),
        Task("task", CLASSES, labels, multilabel=True, fps=1.0),
        Segmentation("task", CLASSES, []),
    ]
    expect(any(head.reads(task) for task in tasks), "`reads` must accept some task")
    for task in tasks:
        reads = head.reads(task)
        if reads is None:
            continue
        num_inputs = 4 if reads.endswith("maps") else 1
        shape = shape_for(task, reads, [FEATURE_WIDTH] * num_inputs)
        is_fitted_on_maps = fits_maps(head, task)
        if isinstance(task, Task) and (reads == "features" or is_fitted_on_maps):
            for variant in head.variants():
                _check_fit(variant, task, shape)
        if not is_fitted_on_maps:
            _check_network(head, shape)


def _check_fit(head: Head, task: Task, shape: Shape) -> None:
    """Fit a head to three classes that lie far apart, and one that has no example."""
    centres = 5 * np.eye(len(CLASSES)).repeat(FEATURE_WIDTH // len(CLASSES), axis=1)
    noise = np.random.default_rng(0).standard_normal((NUM_IMAGES, FEATURE_WIDTH))
    features = (task.truth @ centres + noise).astype(np.float32)
    original_features = features.copy()
    train_features, test_features = np.split(features, [NUM_TRAINING_IMAGES])
    train_labels, test_labels = np.split(task.truth, [NUM_TRAINING_IMAGES])

    if shape.pools:
        scores = _scores_from_maps(head, shape, features, train_labels)
    else:
        predict = head.fit(train_features, train_labels, task.multilabel)
        scores = np.asarray(predict(test_features))
    expect(np.array_equal(features, original_features), "it must not change the features")
    expect(scores.shape == test_labels.shape, "it must score every class, also one with no example")
    expect(((scores >= 0) & (scores <= 1 + 1e-9)).all(), "its scores must lie from 0 to 1")
    accuracy = np.mean(scores.argmax(axis=1) == test_labels.argmax(axis=1))
    expect(accuracy > 0.8, "it must learn classes that lie far apart")


def _scores_from_maps(head: Head, shape: Shape, features: Features, train_labels: LabelMatrix) -> NDArray[np.float64]:
    """Fit a head to maps that are filled with the features, rebuild it as a saved one is, and score the test images."""

    def read_maps(rows: Rows) -> list[torch.Tensor]:
        batch = torch.from_numpy(features[rows]).to(head.device)
        return [batch[:, :, None, None].repeat(1, 1, 4, 4) for _ in shape.widths]

    weights = head.fit_maps(read_maps, train_labels, shape.multilabel).state_dict()
    network = head.network(shape)
    is_same_kind = network is not None and network.state_dict().keys() == weights.keys()
    expect(is_same_kind, "`network` must build the kind of network that `fit_maps` returns")
    assert network is not None
    network.load_state_dict(weights)
    return Fitted(network.to(head.device))(read_maps(np.arange(NUM_TRAINING_IMAGES, NUM_IMAGES)))


def _check_network(head: Head, shape: Shape) -> None:
    """Run a head's network and its loss on a batch of four."""
    reads = shape.reads
    network = head.network(shape)
    if network is None:
        expect(reads == "features", f"a head that reads {reads} must have a `network`")
        return

    inputs: torch.Tensor | list[torch.Tensor]
    if "map" in reads:
        inputs = [torch.randn(4, width, 8, 8) for width in shape.widths]
    else:
        inputs = torch.randn(4, FEATURE_WIDTH)
    targets = torch.ones(4, 16, 16) if shape.segments else torch.eye(4, len(CLASSES))
    logits = network(inputs)
    expect(logits.shape[:2] == (4, len(CLASSES)), "its network must give a logit for each class")
    expect(logits.ndim == 2 or not shape.pools, "to classify images, its network must pool over the feature maps")
    loss = network.loss(inputs, targets)
    expect(loss.isfinite() and loss.requires_grad, "its network must give a finite loss, with a gradient")
    expect(head.schedule().epochs > 0, "its `schedule` must have an epoch")
    if reads == "sequence":
        network.eval()
        is_causal = torch.allclose(network(inputs[:2]), network(inputs)[:2], atol=1e-4)
        expect(is_causal, "its network must never see a later frame")


def check_benchmark(benchmark: Benchmark, folder: Path) -> None:
    """Load a benchmark's data, and check its labels and its splits."""
    data = benchmark.load(folder)
    num_images = len(data.paths)
    expect(num_images and all(path.is_file() for path in set(data.paths)), "it must give paths, of files that exist")
    expect(len(data.groups) == num_images, "`groups` must have a number for each path")
    expect(data.tasks and data.folds, "it must have a task and a fold")
    for task in data.tasks:
        if isinstance(task, Task):
            is_complete = task.truth.shape == (num_images, len(task.classes))
        else:
            is_complete = len(task.masks) == num_images
        expect(is_complete, f"the task {task.name} must have a label for each path")

    expect(len(data.validation) in (0, len(data.folds)), "`validation` must be empty, or have rows for each fold")
    for number, (train, test) in enumerate(data.folds):
        expect(len(train) and len(test), "a fold must have training and test rows")
        splits = [train, test]
        if data.validation:
            splits.append(data.validation[number])
        groups = np.concatenate([np.unique(data.groups[rows]) for rows in splits])
        expect(len(groups) == len(np.unique(groups)), "no group may be on two sides of a fold")
    if data.pooled:
        test_rows = np.concatenate([test for _, test in data.folds])
        expect(len(test_rows) == len(np.unique(test_rows)), "if `pooled`, no row may be tested twice")


def check_metric(metric: Metric) -> None:
    """Try a metric on perfect and on poor predictions, for each kind of task that it suits."""
    examples = [_mask_example()]
    for num_classes, multilabel in (2, False), (7, False), (7, True):
        examples.append(_class_example(num_classes, multilabel))
    suited = [(perfect, poor) for task, perfect, poor in examples if metric.suits(task)]
    expect(suited, "`suits` must accept some task")
    for perfect, poor in suited:
        gain = _checked_score(metric, perfect) - _checked_score(metric, poor)
        if metric.higher_is_better:
            expect(gain >= 0, "it scores perfect predictions lower than poor ones; set `higher_is_better = False`")
        else:
            expect(gain <= 0, "it scores perfect predictions higher than poor ones, but `higher_is_better` is false")


def _checked_score(metric: Metric, predictions: Predictions) -> float:
    """Check a metric's scorer on a few resamples, and return its score on all the predictions."""
    original = copy.deepcopy(predictions)
    weights: FloatArray = np.array([[1.0, 1, 1, 1], [2, 0, 1, 1], [0, 0, 3, 1]])
    scores = np.asarray(metric.scorer(predictions)(weights))
    is_unchanged = all(map(np.array_equal, astuple(predictions), astuple(original)))
    expect(is_unchanged, "it must not change the labels or the predictions")
    expect(scores.ndim == 2 and len(scores) == len(weights), "its scorer must give a row of scores for each resample")
    expect(np.isfinite(scores[0]).any() and not np.isinf(scores).any(), "it must give a finite score")
    last_alone = metric.scorer(predictions)(weights[-1:])
    expect(np.allclose(last_alone, scores[-1:], equal_nan=True), "a resample's weights alone must decide its score")
    return float(np.nanmean(scores[0]))


def _class_example(num_classes: int, multilabel: bool) -> tuple[Task | Segmentation, Predictions, Predictions]:
    """Return a task of videos that each have every class, with perfect and with random predictions."""
    frames = np.arange(NUM_IMAGES)
    groups = frames * NUM_GROUPS // NUM_IMAGES
    labels = np.eye(num_classes, dtype=bool)[frames // 3 % num_classes]
    task = Task("task", list("abcdefg"[:num_classes]), labels, multilabel, fps=1.0)
    perfect = ClassPredictions(groups, NUM_GROUPS, labels, labels.astype(np.float64), multilabel, task.fps)
    random_scores = np.random.default_rng(0).dirichlet(np.ones(num_classes), NUM_IMAGES)
    return task, perfect, replace(perfect, scores=random_scores)


def _mask_example() -> tuple[Task | Segmentation, Predictions, Predictions]:
    """Return a segmentation task, with perfect predictions and with ones that get half of the pixels right."""
    labelled = np.random.default_rng(0).choice(np.arange(20, 100, 2), (2 * NUM_GROUPS, len(CLASSES))).astype(np.float64)
    groups = np.arange(len(labelled)) % NUM_GROUPS
    perfect = MaskPredictions(groups, NUM_GROUPS, labelled, labelled, labelled, first_class=1)
    return Segmentation("task", CLASSES, []), perfect, replace(perfect, true_positives=labelled / 2)
