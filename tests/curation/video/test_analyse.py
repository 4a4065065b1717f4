"""Screening and analysis, with stand-in filters and no model."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import lemon_core as lc
from lemonkit._io.files import UnusableFileError
from lemonkit.curation.video.analyse import analyse_frames, screen_video
from lemonkit.curation.video.faults import ComponentError
from lemonkit.curation.video.regions import find_boxes
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.dataset.results import CurationReason
from lemonkit.plugins.filters import FrameFilter, MaskFilter, RegionFilter, Screening, VideoFilter

WIDTH = 30
HEIGHT = 4
FULL_MASK = np.ones((HEIGHT, WIDTH), bool)


class BoxAsWideAsTheValue(RegionFilter):
    def find(self, pictures, mask):
        return [[(0, 0, image[0, 0, 0], 1)] for image in pictures]


class CountBlackPixels(FrameFilter):
    def score(self, frames):
        return [(image.max(axis=2) == 0).sum() for image in frames.pictures]

    def judge(self, scores, times):
        return [None] * len(scores)


class RejectEveryVideo(VideoFilter):
    def screen(self, video):
        return Screening(0.25, "lecture")


class RemoveColumns(MaskFilter):
    count: int

    def narrow(self, examples, mask):
        narrowed = mask.copy()
        narrowed[:, : self.count] = False
        return narrowed


def flat_frames(values):
    """Return frames that are filled with these values, which are also their times."""
    return [lc.Frame(np.full((HEIGHT, WIDTH, 3), value, np.uint8), value) for value in values]


def stand_in_embedder():
    return Mock(batch_size=8, side_effect=lambda images: np.ones((len(images), 1), np.float32))


def stand_in_video(is_still=False):
    storyboard = [frame.pixels for frame in flat_frames([9])]
    return SimpleNamespace(info=None, size=(WIDTH, HEIGHT), storyboard=storyboard, skim=None, is_still=is_still)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_boxes_are_dilated_to_neighbouring_frames(count):
    filters = [BoxAsWideAsTheValue(linger=0), BoxAsWideAsTheValue(linger=2)]
    found = find_boxes(flat_frames(range(count)), FULL_MASK, filters, batch_size=8)
    widths = [boxes[:, 2].tolist() for _, boxes in found]
    assert widths == [list(range(max(0, number - 2), min(count, number + 3))) for number in range(count)]


def test_frames_are_painted_before_they_are_embedded_and_scored():
    embedder = stand_in_embedder()
    scorer = CountBlackPixels()
    renderer = FrameRenderer(FULL_MASK, jpeg_quality=90)
    analysis = analyse_frames(flat_frames([3, 5]), renderer, [BoxAsWideAsTheValue()], [scorer], embedder)
    assert analysis.scores[scorer.name].tolist() == [3, 5]
    [embedded] = embedder.call_args.args
    assert [image[0, :3].max() for image in embedded] == [0, 0]


def test_a_video_without_frames_is_unusable():
    with pytest.raises(UnusableFileError, match="none of its sampled frames"):
        analyse_frames([], FrameRenderer(FULL_MASK, jpeg_quality=90), [], [], stand_in_embedder())


def test_a_region_filter_that_skips_a_frame_fails_as_a_component(monkeypatch):
    monkeypatch.setattr(BoxAsWideAsTheValue, "find", lambda *_: [[]])
    with pytest.raises(ComponentError):
        list(find_boxes(flat_frames([1, 2]), FULL_MASK, [BoxAsWideAsTheValue()], batch_size=8))


def test_a_video_filter_rejects_neither_an_overruled_video_nor_a_still():
    filters = ([RejectEveryVideo()], [RemoveColumns(count=10)])
    assert screen_video(stand_in_video(), None, *filters).reason == "lecture"
    assert screen_video(stand_in_video(is_still=True), None, *filters).reason is None

    overruled = screen_video(stand_in_video(), None, *filters, overruled=True)
    assert overruled.reason is None
    assert list(overruled.scores.values()) == [0.25]
    assert overruled.mask.sum() == HEIGHT * (WIDTH - 10)


def test_an_empty_mask_rejects_the_video():
    screening = screen_video(stand_in_video(), None, [], [RemoveColumns(count=WIDTH)])
    assert screening.reason == CurationReason.EMPTY_MASK == "no-picture"
