"""The callbacks with which pretraining scores its checkpoints, to choose the best.

EndoDINO chooses its checkpoint by a downstream score too, and not by the loss. The callbacks are sent to other
processes, so they must pickle.
"""

import math
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lemonkit._nn.devices import Precision, trains_in_bf16
from lemonkit.dataset import Dataset, FrameImages
from lemonkit.evaluation.bootstrap import pool_folds, validation_score
from lemonkit.evaluation.cache import validation_identity
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.evaluate import BenchmarkData
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.head_training import prepare_frozen_heads
from lemonkit.evaluation.images import StoredImages
from lemonkit.evaluation.label_free import effective_rank
from lemonkit.evaluation.leakage import case_names, content_keys
from lemonkit.plugins.evaluation import LabelledImages
from lemonkit.training import Validation, ValidationContext


def effective_rank_callback(
    dataset: Dataset, max_frames: int, precision: Precision
) -> Callable[[ValidationContext], float]:
    """Return a function that gives the effective rank of an encoder's features of evenly spread selected frames.

    `precision` is the training's. Ranks are only compared with each other, and in fp32 a few frames cost a bf16 step.
    """
    rows = dataset.rows("selected")
    stride = max(1, math.ceil(len(rows) / max_frames))
    return partial(_effective_rank_on, dataset.images(rows[::stride]), precision)


def benchmark_validation(benchmark: BenchmarkData, evaluation: Evaluation) -> Validation:
    """Return a validation that scores a frozen checkpoint by the mean primary metric over tasks and heads.

    A benchmark that has a validation set is scored on that, and its test set is never read.
    """
    name = benchmark.benchmark.name
    data = benchmark.load()
    if data.validation and all(len(rows) for rows in data.validation):
        data = _validation_as_test(data)
    evaluation.task_setups(data)  # refuses heads and metrics that do not suit, before any file is hashed
    image_keys = content_keys(data.paths)
    cases = []
    # A published data set's patients are told by their files, and another may use the same names.
    if not benchmark.benchmark.public_names:
        cases = sorted(case_names(data, np.arange(len(data.paths))))
    identity = validation_identity(name, data, image_keys, evaluation)
    return Validation(name, identity, sorted(set(image_keys)), partial(_score_frozen, data, evaluation), cases)


def _validation_as_test(data: LabelledImages) -> LabelledImages:
    """Return a benchmark without its test images, in which each fold is tested on its validation rows."""
    splits = []
    for (train, _), validation in zip(data.folds, data.validation, strict=True):
        splits.append((train, validation))
    rows = np.unique(np.concatenate([np.concatenate(split) for split in splits]))
    return replace(
        data,
        paths=[data.paths[row] for row in rows],
        groups=data.groups[rows],
        times=None if data.times is None else data.times[rows],
        tasks=[task.subset(rows) for task in data.tasks],
        folds=[(np.searchsorted(rows, train), np.searchsorted(rows, validation)) for train, validation in splits],
        validation=(),
    )


def _effective_rank_on(frames: FrameImages, precision: Precision, context: ValidationContext) -> float:
    bf16 = trains_in_bf16(precision, context.rank.device)
    features = FeatureExtractor.in_training(context, bf16).uncached_features(StoredImages(frames))
    return context.rank.run_on_zero(lambda: effective_rank(features))


def _score_frozen(data: LabelledImages, evaluation: Evaluation, context: ValidationContext) -> float:
    """Train each task's heads on an encoder's features, and return the mean of their primary metrics.

    The ranks extract the features together, and then each trains some of the heads.
    """
    rank = context.rank
    setups = evaluation.task_setups(data)
    extractor = FeatureExtractor.in_training(context, evaluation.bf16)
    own_numbers = rank.share_of(range(len(setups)))
    trainings = {}
    for number, setup in enumerate(setups):
        train = prepare_frozen_heads(extractor, data, setup, evaluation)
        if number in own_numbers:
            trainings[number] = train

    def score_share() -> dict[int, float]:
        scores = {}
        for number, train in trainings.items():
            folds = pool_folds([head.predictions for head in train()], data)
            scores[number] = float(np.mean([validation_score(setups[number].primary_metric, fold) for fold in folds]))
        return scores

    scores = ChainMap(*rank.run_on_all(score_share))
    return float(np.mean([scores[number] for number in range(len(setups))]))
