"""The parts of prediction that need no model: its fast paths, its threads and its causal verdicts."""

import threading

import numpy as np
import pytest
import torch

from lemonkit._io.prefetching import prefetched
from lemonkit.builtin.filters.content.inside_fast import InsideFast
from lemonkit.evaluation import logits_to_mask
from lemonkit.prediction.masks import upsampled_mask
from lemonkit.prediction.out_of_body import CausalJudge
from lemonkit.prediction.overlay import COLOURS, MASK_OPACITY, blend_mask


@pytest.mark.parametrize(("classes", "size"), [(2, (48, 85)), (13, (90, 50)), (5, (7, 7)), (3, (1, 5))])
def test_masks_are_those_that_evaluation_scores(classes, size):
    logits = torch.randn(classes, 14, 14, generator=torch.Generator().manual_seed(0))
    np.testing.assert_array_equal(upsampled_mask(logits, *size), logits_to_mask(logits, size))


def test_blending_tints_each_pixel_but_the_background():
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (20, 30, 3), np.uint8)
    mask = rng.integers(0, 20, (20, 30), np.uint8)
    tinted = (1 - MASK_OPACITY) * image + MASK_OPACITY * COLOURS[mask % len(COLOURS)]
    expected = np.where(mask[..., None] > 0, tinted.round(), image)
    blend_mask(image, mask)
    np.testing.assert_array_equal(image, expected)


def test_a_span_outside_ends_after_a_sure_frame_and_the_margin_and_reaches_no_earlier_frame():
    scores = [0.99, 0.8, 0.1, 0.8, 0.8, 0.99, 0.99, 0.8, np.nan]
    judge = CausalJudge(InsideFast(threshold=0.7, sure=0.9, margin=1))
    assert [judge.is_outside(score, time) for time, score in enumerate(scores)] == [0, 0, 1, 1, 1, 1, 0, 0, 1]
    assert [judge.is_outside(score, None) for score in scores] == [0, 0, 1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.71, 0.8, 0.84, 0.87, 0.15], [1, 1, 1, 1, 1]),  # as for a glove, in a file that begins outside
        ([0.8, 0.8, 0.99, 0.99, 0.8], [1, 1, 1, 0, 0]),
        ([0.99, 0.8, 0.8], [0, 0, 0]),
    ],
)
def test_a_video_counts_as_outside_until_its_first_sure_frame(scores, expected):
    judge = CausalJudge(InsideFast(threshold=0.7, sure=0.9, margin=1))
    assert [judge.is_outside(score, time) for time, score in enumerate(scores)] == expected


def test_a_span_outside_lasts_until_a_sure_frame_however_late():
    scores = [0.1] + [0.8] * 100 + [0.99] * 2 + [0.8] * 100
    judge = CausalJudge(InsideFast(threshold=0.7, sure=0.9, margin=1))
    assert [judge.is_outside(score, time) for time, score in enumerate(scores)] == [1] * 102 + [0] * 101


def test_prefetching_keeps_the_order_raises_in_place_and_leaves_no_thread():
    made = []

    def numbers():
        for number in range(50):
            made.append(number)
            yield number
        raise KeyError

    threads_before = threading.active_count()
    with prefetched(numbers(), 3) as items:
        assert [next(items) for _ in range(50)] == list(range(50))
        with pytest.raises(KeyError):
            next(items)
    made.clear()
    with prefetched(numbers(), 3) as items:
        next(items)
    assert len(made) <= 4
    assert threading.active_count() == threads_before
