"""Screening and analysis, with stand-in filters and no model."""

import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import lemon_core as lc
import lemonkit
from lemonkit._io.files import UnusableFileError
from lemonkit.curation.video.analyse import Still, analyse_frames, analyse_stills
from lemonkit.curation.video.faults import ComponentError
from lemonkit.curation.video.regions import find_boxes
from lemonkit.curation.video.render import FrameRenderer, VideoRenderer
from lemonkit.curation.video.screen import screen_video
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import CurationReason
from lemonkit.plugins.filters import FrameFilter, MaskFilter, RegionFilter, Screening, VideoFilter

WIDTH = 30
HEIGHT = 4
UNLUCKY = 13  # the value of a frame on which some filters fail
FULL_MASK = np.ones((HEIGHT, WIDTH), bool)
FULL_RENDERER = VideoRenderer(VideoMasks([FULL_MASK]), jpeg_quality=90)


class BoxAsWideAsTheValue(RegionFilter):
    def find(self, pictures, mask):
        return [[(0, 0, image[0, 0, 0], 1)] for image in pictures]


class CountBlackPixels(FrameFilter):
    def score(self, frames):
        return [(image.max(axis=2) == 0).sum() for image in frames.pictures]

    def judge(self, scores, times):
        return [None] * len(scores)


def refuse_unlucky(images):
    if any(image[0, 0, 0] == UNLUCKY for image in images):
        raise RuntimeError("unlucky")


class UnluckyRegions(RegionFilter):
    def find(self, pictures, mask):
        refuse_unlucky(pictures)
        return [[] for _ in pictures]


class UnluckyScores(CountBlackPixels):
    def score(self, frames):
        refuse_unlucky(frames.originals)
        return super().score(frames)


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


def mean_embedder():
    return Mock(batch_size=8, side_effect=lambda images: np.array([[image.mean()] for image in images]))


def curation_with(*filters):
    return replace(lemonkit.load_recipe().curation(), filters=filters)


def stand_in_video(is_still=False):
    storyboard = [frame.pixels for frame in flat_frames([9])]
    return SimpleNamespace(info=None, size=(WIDTH, HEIGHT), storyboard=storyboard, skim=None, is_still=is_still)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_boxes_are_dilated_to_neighbouring_frames(count):
    filters = [BoxAsWideAsTheValue(linger=0), BoxAsWideAsTheValue(linger=2)]
    found = find_boxes(flat_frames(range(count)), FULL_MASK, filters, batch_size=8)
    widths = [boxes[:, 2].tolist() for _, boxes, _ in found]
    assert widths == [list(range(max(0, number - 2), min(count, number + 3))) for number in range(count)]


def test_frames_are_painted_before_they_are_embedded_and_scored():
    embedder = stand_in_embedder()
    scorer = CountBlackPixels()
    renderer = FULL_RENDERER
    analysis = analyse_frames(flat_frames([3, 5]), renderer, [BoxAsWideAsTheValue()], [scorer], embedder)
    assert analysis.scores[scorer.name].tolist() == [3, 5]
    [embedded] = embedder.call_args.args
    assert [image[0, :3].max() for image in embedded] == [0, 0]


@pytest.mark.parametrize("count", [1, 8, 9, 50])
def test_the_threads_give_what_a_plain_loop_gives(count):
    frames = flat_frames(np.random.default_rng(count).integers(1, WIDTH, count).tolist())
    renderer = FULL_RENDERER
    region_filters = [BoxAsWideAsTheValue(linger=1)]
    scorer = CountBlackPixels()
    seen = []
    analysis = analyse_frames(
        frames, renderer, region_filters, [scorer], mean_embedder(), lambda _, image: seen.append(image)
    )

    for number, (frame, boxes, _) in enumerate(find_boxes(frames, FULL_MASK, region_filters, batch_size=1)):
        image = renderer.at(frame.time).render(frame.pixels, boxes)
        assert np.array_equal(seen[number], image)
        assert analysis.times[number] == frame.time
        assert np.array_equal(analysis.boxes[number], boxes)
        assert analysis.embeddings[number, 0] == np.float16(image.mean())
        assert analysis.scores[scorer.name][number] == (image.max(axis=2) == 0).sum()
    assert len(analysis.times) == count


@pytest.mark.parametrize("stage", ["reading", "regions", "scores"])
def test_an_error_in_any_stage_is_raised_and_leaves_no_thread(stage):
    def frames():
        yield from flat_frames([1] * 40)
        if stage == "reading":
            raise UnusableFileError("it is cut short")
        yield from flat_frames([UNLUCKY] + [1] * 100)

    region_filters = [UnluckyRegions()] if stage == "regions" else []
    before = (threading.active_count(), torch.get_num_threads())
    with pytest.raises(UnusableFileError, match="cut short" if stage == "reading" else "unlucky"):
        analyse_frames(frames(), FULL_RENDERER, region_filters, [UnluckyScores()], mean_embedder())
    assert (threading.active_count(), torch.get_num_threads()) == before


def numbered_stills(count):
    """Return stills that are filled with the numbers from 1 up, each with a different mask."""
    stills = []
    for frame in flat_frames(range(1, count + 1)):
        mask = RemoveColumns(count=frame.time % 5).narrow([], FULL_MASK)
        stills.append(Still(str(frame.time), frame, FrameRenderer(mask, jpeg_quality=90)))
    return stills


def test_stills_in_batches_are_analysed_as_each_is_alone():
    stills = numbered_stills(20)
    filters = ([BoxAsWideAsTheValue(linger=2)], [CountBlackPixels()])
    embedder = mean_embedder()
    outcomes = list(analyse_stills(stills, *filters, embedder))
    assert embedder.call_count == 3

    for expected_still, (still, (analysis, jpeg)) in zip(stills, outcomes, strict=True):
        alone = analyse_frames(
            [still.frame], VideoRenderer(VideoMasks([still.renderer.mask]), 90), *filters, mean_embedder()
        )
        assert still is expected_still
        assert np.array_equal(analysis.boxes, alone.boxes)
        assert np.array_equal(analysis.embeddings, alone.embeddings)
        assert analysis.scores == alone.scores
        assert jpeg == still.renderer.encode(still.renderer.render(still.frame.pixels, alone.boxes[0]))


@pytest.mark.parametrize("filters", [([UnluckyRegions()], []), ([], [UnluckyScores()])], ids=["regions", "scores"])
def test_a_still_on_which_a_filter_fails_spares_its_batch(filters):
    outcomes = list(analyse_stills(numbered_stills(20), *filters, mean_embedder()))
    assert len(outcomes) == 20
    assert [still.name for still, outcome in outcomes if isinstance(outcome, ComponentError)] == [str(UNLUCKY)]


def test_a_video_without_frames_is_unusable():
    with pytest.raises(UnusableFileError, match="none of its sampled frames"):
        analyse_frames([], FULL_RENDERER, [], [], stand_in_embedder())


def test_a_region_filter_that_skips_a_frame_fails_as_a_component(monkeypatch):
    monkeypatch.setattr(BoxAsWideAsTheValue, "find", lambda *_: [[]])
    with pytest.raises(ComponentError):
        list(find_boxes(flat_frames([1, 2]), FULL_MASK, [BoxAsWideAsTheValue()], batch_size=8))


def test_a_video_filter_rejects_neither_an_overruled_video_nor_a_still():
    curation = curation_with(RejectEveryVideo(), RemoveColumns(count=10))
    assert screen_video(stand_in_video(), None, curation).reason == "lecture"
    assert screen_video(stand_in_video(is_still=True), None, curation).reason is None

    overruled = screen_video(stand_in_video(), None, curation, overruled=True)
    assert overruled.reason is None
    assert list(overruled.scores.values()) == [0.25]
    assert overruled.masks.union.sum() == HEIGHT * (WIDTH - 10)


def test_an_empty_mask_rejects_the_video():
    screening = screen_video(stand_in_video(), None, curation_with(RemoveColumns(count=WIDTH)))
    assert screening.reason == CurationReason.EMPTY_MASK == "no-picture"
