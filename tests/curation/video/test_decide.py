"""What a rejection and a reviewer's "keep" mean for the frames around them."""

import numpy as np
import pytest

from lemonkit.curation.video.decide import FrameDecisions
from lemonkit.dataset import Verdict, Verdicts
from lemonkit.plugins.filters import Filter, NonSurgical

TIMES = np.arange(12.0)


def decide(*rejections, verdicts=()):
    """Apply LEMON's timeline rules after frame filters, each of which is given as {frame: reason}."""
    decisions = FrameDecisions(TIMES)
    for reasons in rejections:
        decisions.reject("some filter", [reasons.get(frame) for frame in range(len(TIMES))])
    timeline_filters = [Filter.create("trim"), Filter.create("surgical-share")]
    decisions.finish(timeline_filters, 1, Verdicts(verdicts))
    return decisions


def rejected_frames(*rejections, verdicts=()):
    return np.flatnonzero(~decide(*rejections, verdicts=verdicts).kept).tolist()


def test_a_rejection_for_quality_costs_only_its_frames():
    frames = [1, 5, 6, 7, 10]
    assert rejected_frames(dict.fromkeys(frames, "glare")) == frames


@pytest.mark.parametrize("reason", ["outside", "non-surgical", NonSurgical("slide")])
def test_a_rejection_that_means_no_surgery_counts_even_after_one_for_quality(reason):
    assert rejected_frames({1: "glare"}, {1: reason}) == [0, 1]
    assert decide({5: "glare", 6: "glare"}, {5: reason, 6: reason}).video_reason == "too-much-non-surgical"


def test_a_reviewers_rejection_neither_trims_nor_lets_in_other_frames():
    reject = Verdict(action="reject", span=(1, 1))
    assert rejected_frames(verdicts=[reject]) == [1]
    assert rejected_frames({1: "outside"}, verdicts=[reject]) == [0, 1]


def test_a_rejected_video_is_stored_with_the_reason_review():
    decisions = decide({0: "glare"}, verdicts=[Verdict(action="reject")])
    assert decisions.video_reason == "review"
    assert decisions.columns()["reason"].to_pylist() == ["glare"] + ["review"] * 11
    assert decisions.columns()["rejected_by"].to_pylist() == ["some filter"] + ["review"] * 11


def test_a_keep_covers_what_was_shown_and_an_audit_adds_nothing():
    keep = Verdict(action="keep", span=(0, 3), shown=[0.0, 2.0])
    audit = keep.model_copy(update={"audit": "key"})
    outside = dict.fromkeys(range(4), "outside")
    assert rejected_frames(outside, verdicts=[keep]) == [1, 3]
    assert rejected_frames(outside, verdicts=[audit]) == [0, 1, 2, 3]
