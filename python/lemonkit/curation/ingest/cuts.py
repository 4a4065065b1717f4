"""Tells from their pixels whether one file goes on where another ends. Numbers alone also run on between patients."""

from collections.abc import Sequence
from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage
from lemonkit.plugins.media import MediaFile

SHORT_SIDE = 180  # of the frames that are compared
CENTRE_SIZE = 48  # pixels, of the middle of a frame once it is shrunk
MAX_SHIFT = 8  # of those pixels
MIN_CORRELATION = 0.8
MIN_TEXTURE = 0.3  # the standard deviation of the detail, in grey levels
COLOUR_GRID = 12
# Mean differences of colours, in grey levels:
MIN_CHANGE = 0.5  # between a live scene's frames a second apart
MAX_DIFFERENCE = 10  # across a cut


class Comparison(StrEnum):
    """How the start of a file relates to the end of another. The private folder stores these values."""

    DIFFERENT = "different"
    SAME_FORMAT = "same-format"
    SAME_SCENE = "same-scene"  # and the same format


def compare(earlier: MediaFile, later: MediaFile) -> Comparison:
    """Tell whether a file has another's format, and whether it begins with the live scene on which that one ends."""
    if _format_of(earlier) != _format_of(later):
        return Comparison.DIFFERENT
    try:
        before_last, last = _last_frames(earlier)
        is_same_scene = scene_goes_on(before_last, last, later.first_frame)
    except UnusableFileError:
        is_same_scene = False
    return Comparison.SAME_SCENE if is_same_scene else Comparison.SAME_FORMAT


def scene_goes_on(before_last: RGBImage, last: RGBImage, following: RGBImage) -> bool:
    """Tell whether a frame follows on from a video's last one, given also the frame a second before that."""
    centres = [_centre(frame) for frame in (before_last, last, following)]
    change_in_a_second = _difference(centres[0], centres[1])
    # A title card, or a screen with no signal, is the same for every patient.
    if change_in_a_second < MIN_CHANGE:
        return False
    # The detail fails in a blurred frame, and the colours in a quick movement.
    has_same_colours = _difference(centres[1], centres[2]) <= min(change_in_a_second, MAX_DIFFERENCE)
    return has_same_colours or _correlation(centres[1], centres[2]) >= MIN_CORRELATION


def _difference(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Return the mean difference between the coarse colours of two frames' centres."""
    coarse = cv2.resize(first - second, (COLOUR_GRID, COLOUR_GRID), interpolation=cv2.INTER_AREA)
    return float(np.abs(coarse).mean())


def _correlation(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Return how well the detail of two frames' centres agrees, at the best of some small shifts."""
    template = _detail(first)[MAX_SHIFT:-MAX_SHIFT, MAX_SHIFT:-MAX_SHIFT]
    if template.std() < MIN_TEXTURE:
        return 0.0
    return float(cv2.matchTemplate(_detail(second), template, cv2.TM_CCOEFF_NORMED).max())


def _format_of(video: MediaFile) -> tuple[int, int, str]:
    return video.info.width, video.info.height, video.info.codec


def _last_frames(video: MediaFile) -> Sequence[RGBImage]:
    """Return the frame a second before a video's end, and its last one."""
    try:
        return _frames_before(video, video.info.duration)
    except UnusableFileError:  # the header may promise more than there is
        return _frames_before(video, video.scan().duration)


def _frames_before(video: MediaFile, end: float) -> Sequence[RGBImage]:
    last_time = end - 0.5 / video.info.fps
    frames = [frame.pixels for frame in video.frames_at([max(last_time - 1, 0), last_time])]
    if len(frames) < 2:
        raise UnusableFileError("its last frames cannot be decoded", video.path)
    return frames


def _centre(image: RGBImage) -> NDArray[np.float32]:
    """Return the middle of a frame, shrunk. It leaves out the border, which all of a recorder's files share."""
    height, width, _ = image.shape
    middle = image[height // 5 : height - height // 5, width // 4 : width - width // 4]
    small = cv2.resize(middle, (CENTRE_SIZE, CENTRE_SIZE), interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.float32)


def _detail(centre: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a grey image without noise, and without the fall of light that all scopes have."""
    grey = cv2.cvtColor(centre, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3), np.float32)
