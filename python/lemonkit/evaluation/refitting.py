"""Refits a scored head on all the labels of its benchmark, for use on new footage. No score comes from such a head."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.head_inputs import extract_head_inputs
from lemonkit.evaluation.head_training import (
    Fold,
    changed_options,
    fit_variant,
    labelled_rows,
    make_folds,
    train_network,
    trains_by_epochs,
)
from lemonkit.plugins.evaluation import Head, LabelledImages
from lemonkit.plugins.networks import Network


def refits_heads(evaluation: Evaluation) -> bool:
    """Return whether an evaluation refits the heads that it stores.

    Fine-tuning again would double its cost, and what validation chose for a fraction of the labels does not suit all.
    """
    options = evaluation.options
    return options.refit and not options.finetune and options.label_fraction == 1


def refit_head(
    extractor: FeatureExtractor,
    data: LabelledImages,
    setup: TaskSetup,
    choices: Sequence[Mapping[str, Any]],
    evaluation: Evaluation,
) -> Network | None:
    """Train a head on the training, validation and test rows together, and return its network, if it is one.

    `choices` are what validation chose, in each fold where it chose anything. Their median epoch, or their most
    frequent variant, is used.
    """
    splits = [rows for fold in data.folds for rows in fold]
    rows = labelled_rows(setup.task, np.unique(np.concatenate([*splits, *data.validation])))
    inputs = extract_head_inputs(extractor, data, setup, evaluation)
    if trains_by_epochs(setup):
        epochs = statistics.median_high(choice["epoch"] for choice in choices) if choices else None
        fold = Fold(train=rows, validation=np.arange(0), test=np.arange(0))
        trained, _ = train_network(setup, inputs, fold, evaluation.seed, epochs)
        return trained

    folds = make_folds(setup.task, data, label_fraction=1, seed=evaluation.seed)
    num_validated = sum(len(fold.validation) > 0 for fold in folds)
    variant = _most_chosen_variant(setup.head, choices, num_validated)
    _, network = fit_variant(variant, inputs, rows, evaluation.seed)
    return network


def _most_chosen_variant(head: Head, choices: Sequence[Mapping[str, Any]], num_validated: int) -> Head:
    """Return the variant that most of the validated folds chose, or the first of several such."""
    # A fold that kept the head's options has recorded nothing.
    votes = to_jsonable_python(choices) + [{}] * (num_validated - len(choices))
    return max(head.variants(), key=lambda variant: votes.count(to_jsonable_python(changed_options(variant, head))))
