"""The segmentation metrics against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

from lemonkit.evaluation.head_inputs import count_pixels
from lemonkit.plugins.metrics import MaskPredictions, Metric
from lemonkit.plugins.networks import IGNORE


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("mDice", sklearn_metrics.f1_score),
        ("mIoU", sklearn_metrics.jaccard_score),
        ("precision", sklearn_metrics.precision_score),
        ("recall", sklearn_metrics.recall_score),
    ],
)
def test_mask_scores_equal_scikit_learn_and_skip_ignored_pixels(name, reference):
    rng = np.random.default_rng(0)
    masks = rng.choice([0, 1, IGNORE], (4, 9, 9)).astype(np.uint8)
    all_logits = rng.random((4, 3, 9, 9))
    all_logits[1:, 2] = -1  # the third class is in no mask, and in one prediction

    counts = []
    expected_by_image = []
    for logits, mask in zip(all_logits, masks, strict=True):
        counts.append(count_pixels(torch.tensor(logits), mask))
        is_counted = mask != IGNORE
        expected_by_image.append(reference(mask[is_counted], logits.argmax(0)[is_counted], labels=[0, 1], average=None))
    predictions = MaskPredictions(np.arange(4), 4, *np.array(counts, float).swapaxes(0, 1))
    [by_class] = Metric.create(name).scorer(predictions)(np.ones((1, 4)))
    np.testing.assert_allclose(by_class, [*np.mean(expected_by_image, axis=0), 0])
