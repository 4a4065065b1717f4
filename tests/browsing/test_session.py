"""The review page's requests, without a browser. The data set's source files have gone."""

import io

import numpy as np
import pytest
from PIL import Image

import lemonkit
from lemonkit.browsing.session import ReviewSession, VerdictRequest


@pytest.fixture
def session(small_copy):
    return ReviewSession(lemonkit.open_dataset(small_copy), "SMITH")


def position_of(dataset, row):
    video = int(dataset.video_numbers[row])
    return video, row - dataset.rows_of(video).start


def test_the_most_uncertain_frame_comes_first_until_it_has_a_verdict(small_dataset, session):
    queue = session.overview()["uncertain"]
    uncertainty = small_dataset.frames["doubt"].to_numpy()
    ranked = [uncertainty[small_dataset.rows_of(video)[frame]] for video, frame in queue]
    assert len(ranked) > 1
    assert ranked == sorted(ranked, reverse=True)

    video, frame = queue[0]
    session.add_verdict(video, VerdictRequest(action="reject", frames=(frame, frame)))
    assert session.overview()["uncertain"] == queue[1:]
    session.undo_verdict(video)
    assert session.overview()["uncertain"] == queue


def test_without_its_file_only_a_kept_frame_has_an_image(small_dataset, session):
    kept = small_dataset.frames["kept"].to_numpy()
    video, frame = position_of(small_dataset, np.flatnonzero(kept)[0])
    with Image.open(io.BytesIO(session.image(video, frame))) as image:
        assert (image.height, image.width) == small_dataset.mask(video).shape
    with pytest.raises(lemonkit.LemonError, match="moved, changed or deleted"):
        session.image(*position_of(small_dataset, np.flatnonzero(~kept)[0]))


def test_numbers_beyond_the_data_set_are_refused(session):
    with pytest.raises(lemonkit.LemonError, match="no such video"):
        session.video_state(2)
    with pytest.raises(lemonkit.LemonError, match="no such frame"):
        session.image(0, 13)
