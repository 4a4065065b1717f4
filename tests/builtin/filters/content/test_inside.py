"""The `inside` filter turns the out-of-body classifier's scores into rejections and uncertainties."""

import numpy as np
import pytest

from lemonkit.plugins.filters import Filter, FilterReason

OUTSIDE = FilterReason.OUTSIDE
NEAR = FilterReason.NEAR_OUTSIDE


def test_an_out_of_body_span_grows_by_hysteresis_and_then_by_the_margin():
    scores = np.array([1, 1, 1, 0.8, 1, 1, 1, 1, 0.8, 0.1, 1, 1, 1], np.float32)
    reasons = Filter.create("inside").judge(scores, np.arange(13.0))
    assert reasons == [None, None, None, None, None, None, NEAR, NEAR, NEAR, OUTSIDE, NEAR, NEAR, None]


@pytest.mark.parametrize(
    ("doubtful", "rejected"),
    [([5], [5]), ([5, 7], [3, 4, 5, 6, 7, 8, 9]), ([1], [0, 1, 2, 3]), ([10], [8, 9, 10, 11])],
    ids=["alone", "with-another", "near-the-start", "near-the-end"],
)
def test_a_doubtful_frame_takes_its_neighbours_unless_it_is_alone_within_the_video(doubtful, rejected):
    scores = np.ones(12, np.float32)
    scores[doubtful] = 0.5
    reasons = Filter.create("inside").judge(scores, np.arange(12.0))
    assert [frame for frame, reason in enumerate(reasons) if reason] == rejected


@pytest.mark.parametrize(
    ("scores", "rejected"),
    [
        ([1] * 11 + [0.94], [11]),  # as for a glove, in a file that ends as the scope comes out
        ([0.94] + [1] * 11, [0]),
        ([0.995] + [1] * 10 + [0.995], []),
        ([1] * 10 + [0.94, 1], []),
        ([1] * 10 + [0.8, 1], [10, 11]),
        ([1, 0.94], [1]),
        ([0.94, 0.96, 0.995] + [0.95] * 9, []),
        ([0.8] * 3, []),
        ([], []),
    ],
    ids=["last", "first", "sure", "small-dip", "large-dip", "short", "unfamiliar-scope", "never-sure", "empty"],
)
def test_an_end_is_rejected_if_the_score_falls_there(scores, rejected):
    reasons = Filter.create("inside").judge(np.array(scores, np.float32), np.arange(float(len(scores))))
    assert [frame for frame, reason in enumerate(reasons) if reason] == rejected


def test_a_frame_that_stays_on_screen_counts_once_towards_the_usual_score():
    scores = np.array([0.94, *[0.999] * 5, 0.94, 0.94], np.float32)
    times = np.array([0.0, *[1.0] * 5, 6.0, 7.0])
    assert Filter.create("inside").judge(scores, times) == [None] * 8


def test_a_frame_whose_score_is_not_a_number_is_rejected():
    scores = np.array([1, np.nan], np.float32)
    assert Filter.create("inside").judge(scores, np.array([0.0, 10.0])) == [None, OUTSIDE]


def test_uncertainty_is_highest_at_the_threshold():
    uncertainty = Filter.create("inside").doubt(np.array([0, 0.5, 0.7, 0.9, 1], np.float32))
    assert uncertainty[2] == pytest.approx(1)
    assert np.sign(np.diff(uncertainty)).tolist() == [1, 1, -1, -1]
