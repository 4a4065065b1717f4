"""Trains a head on a frozen backbone's features, once for each fold, and predicts that fold's test images.

Validation data alone chooses a head's hyperparameters and its epoch.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lemonkit._io.progress import progress_bar
from lemonkit.errors import LemonError
from lemonkit.evaluation.bootstrap import validation_score
from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.head_inputs import (
    ClassificationInputs,
    HeadInputs,
    PoolingInputs,
    class_predictions,
    extract_head_inputs,
)
from lemonkit.plugins.evaluation import Head, LabelledImages, Rows, Segmentation, Task, fits_maps, shape_for
from lemonkit.plugins.metrics import Predictions
from lemonkit.plugins.networks import Fitted, Network, SequenceNetwork

VALIDATION_FRACTION = 1 / 8  # of the training groups, if a head trains by epochs and there is no validation set
MIN_STEPS = 200  # a small training set gets more epochs
MAX_VALIDATIONS = 30
WARMUP_FRACTION = 0.1
MIN_SCHEDULE_STEPS = 20  # the one-cycle schedule needs two steps of warm-up


@dataclass(frozen=True)
class Fold:
    """The rows that a head is trained, validated and tested on."""

    train: Rows
    validation: Rows
    test: Rows

    def with_validation(self, groups: Rows) -> Self:
        """Return a fold with validation rows. If it has none, some training groups are set aside, whatever the seed."""
        train_groups = np.unique(groups[self.train])
        if len(self.validation) or len(train_groups) < 2:
            return self
        count = math.ceil(VALIDATION_FRACTION * len(train_groups))
        validation_groups = np.random.default_rng(0).permutation(train_groups)[:count]
        is_validation = np.isin(groups[self.train], validation_groups)
        return replace(self, train=self.train[~is_validation], validation=self.train[is_validation])


@dataclass(frozen=True)
class TrainedHead:
    """The outcome of training a head on one fold.

    Attributes:
        predictions: For the fold's test images.
        network: None if the head is no network, as k-NN is not.
        chosen: What validation chose.
        finetuned_backbone: The folder of the backbone, if it was fine-tuned.
    """

    predictions: Predictions
    network: Network | None
    chosen: dict[str, Any]
    finetuned_backbone: Path | None = None


def train_frozen_heads(
    extractor: FeatureExtractor, data: LabelledImages, setup: TaskSetup, evaluation: Evaluation
) -> list[TrainedHead]:
    """Extract the features that a task's head reads, and train the head on each fold."""
    return prepare_frozen_heads(extractor, data, setup, evaluation)()


def prepare_frozen_heads(
    extractor: FeatureExtractor, data: LabelledImages, setup: TaskSetup, evaluation: Evaluation
) -> Callable[[], list[TrainedHead]]:
    """Extract the features that a task's head reads, and return a function that trains the head on each fold."""
    folds = make_folds(setup.task, data, evaluation.options.label_fraction, evaluation.seed)
    inputs = extract_head_inputs(extractor, data, setup, evaluation, others=evaluation.task_setups(data))
    return lambda: [train_head(setup, inputs, fold, evaluation.seed) for fold in folds]


def train_head(setup: TaskSetup, inputs: HeadInputs, fold: Fold, seed: int) -> TrainedHead:
    """Train a head on a fold's training rows, and predict its test rows."""
    if trains_by_epochs(setup):
        network, chosen = train_network(setup, inputs, fold.with_validation(inputs.groups), seed)
        return TrainedHead(inputs.predict(network, fold.test), network, chosen)
    return _fit_best_variant(setup, inputs, fold, seed)


def trains_by_epochs(setup: TaskSetup) -> bool:
    """Return whether a head's network is trained here with AdamW, and not by the head's `fit` or `fit_maps`."""
    fits_features = setup.reads == "features" and isinstance(setup.task, Task)
    return not (fits_features or fits_maps(setup.head, setup.task))


def _fit_best_variant(setup: TaskSetup, inputs: HeadInputs, fold: Fold, seed: int) -> TrainedHead:
    """Fit each of a head's hyperparameter settings, and keep the best on the validation rows."""
    variants = setup.head.variants()
    if not len(fold.validation):
        variants = variants[:1]
    fitted = [fit_variant(variant, inputs, fold.train, seed) for variant in variants]

    best = 0
    chosen = {}
    if len(variants) > 1:
        scores = [validation_score(setup.primary_metric, predict(fold.validation)) for predict, _ in fitted]
        best = int(np.argmax(scores))
        chosen = changed_options(variants[best], setup.head)

    predict, network = fitted[best]
    return TrainedHead(predict(fold.test), network, chosen)


def fit_variant(
    variant: Head, inputs: HeadInputs, rows: Rows, seed: int
) -> tuple[Callable[[Rows], Predictions], Network | None]:
    """Call a head's `fit` or `fit_maps` on some rows. Return a function that predicts other rows, and any network."""
    task = inputs.task
    assert isinstance(task, Task)
    torch.manual_seed(seed)
    if isinstance(inputs, PoolingInputs):
        network = variant.fit_maps(lambda indices: inputs.load_maps(rows[indices]), task.truth[rows], task.multilabel)
        return partial(inputs.predict, network), network

    assert isinstance(inputs, ClassificationInputs)
    predictor = variant.fit(inputs.features[rows], task.truth[rows], task.multilabel)

    def predict(other_rows: Rows) -> Predictions:
        return class_predictions(task, inputs.groups, other_rows, predictor(inputs.features[other_rows]))

    return predict, predictor.network if isinstance(predictor, Fitted) else None


def changed_options(variant: Head, head: Head) -> dict[str, Any]:
    """Return the options in which a variant differs from its head."""
    return {name: value for name, value in variant if value != getattr(head, name)}


@torch.enable_grad()
def train_network(
    setup: TaskSetup, inputs: HeadInputs, fold: Fold, seed: int, epochs: int | None = None
) -> tuple[Network, dict[str, Any]]:
    """Train a head's network with AdamW. Return it at its best epoch on any validation rows, and that choice.

    `epochs` replaces the number that the head's schedule gives.
    """
    head = setup.head
    torch.manual_seed(seed)
    network = head.network(shape_for(setup.task, setup.reads, inputs.widths))
    if network is None:
        raise LemonError(f"the head {head.name!r} reads {setup.reads}, so it must have a network")
    network.to(inputs.device)
    schedule = head.schedule()
    rng = np.random.default_rng(seed)
    if isinstance(network, SequenceNetwork) and isinstance(inputs, ClassificationInputs):
        network.balance(torch.from_numpy(inputs.task.truth[fold.train].mean(axis=0)))

    steps_per_epoch = inputs.steps_per_epoch(fold.train, schedule.batch_size)
    epochs = epochs or max(schedule.epochs, math.ceil(MIN_STEPS / steps_per_epoch))
    total_steps = epochs * steps_per_epoch
    validation_interval = math.ceil(epochs / MAX_VALIDATIONS)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=schedule.weight_decay)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, schedule.learning_rate, max(total_steps, MIN_SCHEDULE_STEPS), pct_start=WARMUP_FRACTION
    )

    chosen: dict[str, Any] = {}
    best_weights = None
    with progress_bar(f"Training {head.name}", total_steps) as bar:
        for epoch in range(1, epochs + 1):
            network.train()
            for batch, targets in inputs.batches(fold.train, schedule.batch_size, rng):
                optimiser.zero_grad()
                loss = network.loss(batch, targets)
                loss.backward()
                optimiser.step()
                scheduler.step()
                bar.advance()
            if not loss.isfinite():
                raise LemonError(f"the loss of the head is not finite; lower head.{head.name}.learning_rate")

            # Counted from the end, so that the last epoch is validated.
            if len(fold.validation) and (epochs - epoch) % validation_interval == 0:
                predictions = inputs.predict(network, fold.validation, low_resolution=True)
                score = validation_score(setup.primary_metric, predictions)
                if score >= chosen.get("validation", -math.inf):
                    chosen = {"epoch": epoch, "validation": score}
                    best_weights = copy.deepcopy(network.state_dict())
    if best_weights is not None:
        network.load_state_dict(best_weights)
    return network, chosen


def make_folds(task: Task | Segmentation, data: LabelledImages, label_fraction: float, seed: int) -> list[Fold]:
    """Return a task's folds, each with a fraction of its training labels."""
    folds = _labelled_folds(task, data)
    if not folds:
        raise LemonError(f"the task {task.name!r} has no fold with labels on both sides")
    return [replace(fold, train=_subsample(fold.train, label_fraction, task, data, seed)) for fold in folds]


def tested_rows(data: LabelledImages) -> Rows:
    """Return the rows that some task is scored on. An image without a label is not among them."""
    is_tested = np.zeros(len(data.paths), bool)
    for task in data.tasks:
        for fold in _labelled_folds(task, data):
            is_tested[fold.test] = True
    return np.flatnonzero(is_tested)


def is_video_benchmark(data: LabelledImages) -> bool:
    """Return whether a benchmark's groups are videos that are labelled throughout."""
    return any(isinstance(task, Task) and (task.fps or "video mAP" in task.metrics) for task in data.tasks)


def labelled_rows(task: Task | Segmentation, rows: Rows) -> Rows:
    """Return those of some rows that have a label, in order."""
    if isinstance(task, Task) and not task.multilabel:
        rows = rows[task.truth[rows].any(axis=1)]
    return np.sort(rows)


def _labelled_folds(task: Task | Segmentation, data: LabelledImages) -> list[Fold]:
    """Return the folds without the rows that lack a label, and without those folds that then lack a side."""
    folds = []
    for number, (train, test) in enumerate(data.folds):
        validation = data.validation[number] if data.validation else np.arange(0)
        fold = Fold(labelled_rows(task, train), labelled_rows(task, validation), labelled_rows(task, test))
        if len(fold.train) and len(fold.test):
            folds.append(fold)
    return folds


def _subsample(rows: Rows, fraction: float, task: Task | Segmentation, data: LabelledImages, seed: int) -> Rows:
    """Return a fraction of some rows: whole videos, or else images of each class. A smaller fraction is a subset."""

    def sample(items: Rows) -> Rows:
        count = max(1, round(fraction * len(items)))
        return np.random.default_rng(seed).permutation(items)[:count]

    if is_video_benchmark(data):
        videos = sample(np.unique(data.groups[rows]))
        return rows[np.isin(data.groups[rows], videos)]
    if isinstance(task, Task) and not task.multilabel:
        rows_by_class = [sample(rows[has_class]) for has_class in task.truth[rows].T]
        return np.sort(np.concatenate(rows_by_class))
    return np.sort(sample(rows))
