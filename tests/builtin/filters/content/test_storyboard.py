"""The `storyboard` filter passes a video that shows a body's inside, even between the tiles."""

from types import SimpleNamespace

import numpy as np
import pytest

from clips import encode
from lemonkit.builtin.filters.content.out_of_body import OutOfBodyClassifier
from lemonkit.builtin.filters.content.storyboard import Storyboard
from lemonkit.curation import Embedder
from lemonkit.demo.footage import inside, slide
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Filter, FilterReason
from lemonkit.plugins.media import open_media

INSIDE = 1
OUTSIDE = -1


def stand_in_video(tiles, skimmed=(), duration=60):
    """Return a video whose frames are INSIDE or OUTSIDE, with embeddings that the shipped classifier scores so."""
    weights = np.array(OutOfBodyClassifier.read(Storyboard.shipped_file("dinov2-fast")).weights, np.float32)
    direction = weights / np.linalg.norm(weights)
    return SimpleNamespace(
        info=SimpleNamespace(duration=duration),
        storyboard=tiles,
        skim=lambda interval: skimmed,
        embed=lambda frames: np.outer(frames, direction),
    )


@pytest.mark.parametrize(
    ("inside_tiles", "min_fraction", "reason"),
    [(0, 0, FilterReason.NOT_ENDOSCOPY), (1, 0, None), (7, 0.5, FilterReason.NOT_ENDOSCOPY), (8, 0.5, None)],
)
def test_enough_of_the_tiles_must_be_inside(inside_tiles, min_fraction, reason):
    video = stand_in_video([INSIDE] * inside_tiles + [OUTSIDE] * (16 - inside_tiles))
    screening = Filter.create("storyboard", {"least_share": min_fraction}).screen(video)
    assert screening.reason == reason
    assert list(screening.examples) == [INSIDE] * inside_tiles


def test_skimming_stops_once_the_mask_filters_have_enough_examples():
    skimmed = iter([INSIDE] * 100)
    screening = Filter.create("storyboard").screen(stand_in_video([INSIDE] + [OUTSIDE] * 15, skimmed, duration=1000))
    assert len(screening.examples) == 16
    assert len(list(skimmed)) == 85


@pytest.mark.slow
def test_surgery_between_two_tiles_is_found(tmp_path):
    # A frame lasts 4 s, so the surgery runs from 24 s to 36 s of 896 s.
    tissue = inside("bowel", 4)
    frames = [slide(0)] * 6 + [tissue(0), tissue(4), tissue(8)] + [slide(0)] * 215
    media = open_media(encode(tmp_path / "idle.avi", np.stack(frames), "-c:v mjpeg -q:v 3", fps=0.25))
    embedder = Embedder(Backbone.create("dinov2-fast"), "cpu")
    embeddings = {}

    def embed_each_distinct_image_once(images):
        for image in images:
            if image.tobytes() not in embeddings:
                embeddings[image.tobytes()] = embedder([image])[0]
        return np.stack([embeddings[image.tobytes()] for image in images])

    video = SimpleNamespace(
        info=media.info, storyboard=media.storyboard, skim=media.skim, embed=embed_each_distinct_image_once
    )
    assert Filter.create("storyboard", {"skim_interval": 1000}).screen(video).reason == FilterReason.NOT_ENDOSCOPY
    assert Filter.create("storyboard").screen(video).reason is None
