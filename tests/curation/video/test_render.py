"""Painting, cropping and encoding."""

from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

import lemon_core as lc
from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import as_boxes, decode_image
from lemonkit.curation.video import render
from lemonkit.curation.video.render import FrameRenderer, JpegSpool, VideoRenderer, redact, render_frames
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import FrameSpec

WHITE = np.full((32, 48, 3), 255, np.uint8)
NO_BOXES = as_boxes([])


@pytest.fixture
def mask():
    """Return a mask of 24 rows and 32 columns, with a notch in one corner."""
    mask = np.zeros((32, 48), bool)
    mask[8:, 16:] = True
    mask[28:, 44:] = False
    return mask


def test_redaction_paints_the_boxes_and_the_outside_of_the_mask_on_a_copy(mask):
    expected = mask.copy()
    expected[10:14, 20:30] = False
    assert np.array_equal(redact(WHITE, as_boxes([(20, 10, 30, 14)]), mask).any(axis=2), expected)
    assert WHITE.all()


@pytest.mark.parametrize("box", [(20, 10, 30, 14), (0, 0, 20, 12), (0, 0, 8, 4), (40, 20, 99, 99)])
def test_cropping_moves_no_box_off_its_target(mask, box):
    renderer = FrameRenderer(mask, jpeg_quality=90)
    image = renderer.render(WHITE, as_boxes([box]))
    assert image.shape == (24, 32, 3)
    assert np.array_equal(renderer.uncrop(image), redact(WHITE, as_boxes([box]), mask))


def test_only_frames_that_are_not_rendered_yet_are_decoded(mask):
    frames = [FrameSpec(0, 0.0, NO_BOXES, NO_BOXES), FrameSpec(1, 0.5, NO_BOXES, as_boxes([(0, 0, 32, 32)]))]
    video = Mock(frames_at=Mock(return_value=iter([lc.Frame(WHITE, 0.5)])))
    reused, decoded = render_frames(
        frames, {0: lambda: b"stored"}, video, VideoRenderer(VideoMasks([mask]), jpeg_quality=90)
    )
    video.frames_at.assert_called_once_with([0.5])
    assert reused == b"stored"
    image = decode_image(decoded, "the rendered frame")
    assert image[:, :16].max() < 8
    assert image[:16, 16:].min() > 240


@pytest.mark.parametrize("decoded", [[], [lc.Frame(WHITE, 0.6)]], ids=["missing", "shifted"])
def test_a_frame_other_than_the_scored_one_is_never_stored(mask, decoded):
    video = Mock(frames_at=Mock(return_value=iter(decoded)))
    with pytest.raises(UnusableFileError, match="no longer decodes"):
        list(
            render_frames(
                [FrameSpec(0, 0.5, NO_BOXES, NO_BOXES)], {}, video, VideoRenderer(VideoMasks([mask]), jpeg_quality=90)
            )
        )


def test_the_spool_returns_its_jpegs_after_it_has_outgrown_memory(monkeypatch):
    monkeypatch.setattr(render, "MAX_SPOOL_BYTES_IN_MEMORY", 8)
    jpegs = [b"first", b"the second", b"third"]
    with closing(JpegSpool()) as spool:
        for jpeg in jpegs:
            spool.append(jpeg)
            assert spool.read(0) == b"first"
        assert [spool.read(number) for number in range(len(spool))] == jpegs
