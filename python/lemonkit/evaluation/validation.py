"""The probes that the trainer calls, and the wall between the data that chooses and the data that tests."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from lemonkit.dataset import Dataset, FrameImages
from lemonkit.errors import LemonError
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.features import embed_in_batches
from lemonkit.evaluation.label_free import effective_rank
from lemonkit.evaluation.metrics import macro_f1, mean_average_precision
from lemonkit.evaluation.probes import labels_key, predict
from lemonkit.files import content_key, key_of
from lemonkit.images import Picture, read_image
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.evaluation import Features, LabelledImages
from lemonkit.training import Validation


def rank_probe(dataset: Dataset, frames: int) -> Callable[[Encoder], float]:
    """The effective rank of the features of evenly spread selected frames."""
    rows = dataset.rows("selected")
    return partial(_rank_on, dataset.images(rows[:: max(1, -(-len(rows) // frames))]))


def validation_probe(name: str, data: LabelledImages, evaluation: Evaluation) -> Validation:
    """Its score is the mean over tasks and heads of mAP, or of macro F1 where an image has one class."""
    with ThreadPoolExecutor() as pool:
        images = list(pool.map(content_key, data.paths))
    heads = [head.record() for head in evaluation.heads]
    identity = {"benchmark": name, "data": key_of(images, labels_key(data)), "heads": heads}
    return Validation(name, identity, images, partial(_score_on, data, evaluation))


def refuse_overlap(chosen_on: Collection[str], test: LabelledImages, remedy: str) -> None:
    """`chosen_on` are the content keys of validation images."""
    if seen := set(chosen_on):
        for row in np.concatenate([rows for _, rows in test.folds]):
            if content_key(test.paths[row]) in seen:
                cause = "is in the validation data that chooses the backbone, so it cannot also test it"
                raise LemonError(f"{test.paths[row]}: {cause}; {remedy}")


def _features(encoder: Encoder, count: int, picture: Callable[[int], Picture]) -> Features:
    return embed_in_batches(encoder, range(count), picture, "in training")


def _rank_on(images: FrameImages, encoder: Encoder) -> float:
    return effective_rank(_features(encoder, len(images), images.__getitem__))


def _score_on(data: LabelledImages, evaluation: Evaluation, encoder: Encoder) -> float:
    features = _features(encoder, len(data.paths), lambda row: read_image(data.paths[row]))
    scores = []
    for task in data.tasks:
        metric = mean_average_precision if task.multilabel else macro_f1
        for head in evaluation.heads:
            tested, predicted = predict(task, head, features, data)
            scores.append(metric(task.truth[tested], predicted, np.ones((1, len(tested))))[0])
    return float(np.mean(scores))
