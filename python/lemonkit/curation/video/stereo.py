"""Recognises stereo footage by its pixels, since recorders do not tag it, and reads its left eye alone."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit._io.images import RGBImage
from lemonkit.plugins.media import MediaFile
from lemonkit.plugins.readers import DecodeSettings

# Each half is compared at this size, in square patches. All are in pixels.
HALF_SIZE = (96, 64)
PATCH_SIDE = 16
MAX_DISPARITY = 16
MAX_ROW_ERROR = 2
MIN_TEXTURE = 0.5  # the standard deviation of a patch's detail, in grey levels
MIN_CORRELATION = 0.8
MIN_TEXTURED_PATCHES = 8
MIN_MATCHING_PATCHES = 0.4  # the fraction of a frame's textured ones
MIN_MATCHING_FRAMES = 0.5  # the fraction of a video's textured ones
# An eye that is narrower or wider than any camera's has been squeezed to half its size.
EYE_ASPECT_RATIOS = (0.95, 2.2)


class StereoLayout(StrEnum):
    """How a frame holds two eyes. Data sets store these values."""

    SIDE_BY_SIDE = "side-by-side"
    HALF_SIDE_BY_SIDE = "half-side-by-side"
    STACKED = "stacked"
    HALF_STACKED = "half-stacked"


def find_stereo_layout(frames: Sequence[RGBImage]) -> StereoLayout | None:
    """Return the layout of some frames of one video, or None if they are not stereo."""
    height, width, _ = frames[0].shape
    if min(height, width) < 2:
        return None
    greys = [np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), np.uint8) for frame in frames]
    narrowest, widest = EYE_ASPECT_RATIOS
    if _halves_match([np.array_split(grey, 2, axis=1) for grey in greys]):
        is_squeezed = width / 2 / height < narrowest
        return StereoLayout.HALF_SIDE_BY_SIDE if is_squeezed else StereoLayout.SIDE_BY_SIDE
    if _halves_match([np.array_split(grey, 2, axis=0) for grey in greys]):
        is_squeezed = 2 * width / height > widest
        return StereoLayout.HALF_STACKED if is_squeezed else StereoLayout.STACKED
    return None


def one_eye_of(media: MediaFile, layout: str | None) -> MediaFile:
    """Return a file whose frames are its left eye, at that eye's true shape. With no layout, it is unchanged."""
    if layout is None:
        return media
    return _LeftEye(media, StereoLayout(layout))


class _LeftEye(MediaFile):
    """A stereo file, read as the left or the upper half of each frame."""

    def __init__(self, both_eyes: MediaFile, layout: StereoLayout) -> None:
        super().__init__(both_eyes.path, both_eyes.reader, both_eyes.requested_settings, both_eyes.short_side)
        info = both_eyes.info
        if layout is StereoLayout.SIDE_BY_SIDE:
            info = replace(info, width=info.width // 2)
        elif layout is StereoLayout.STACKED:
            info = replace(info, height=info.height // 2)
        self._eye_info = info
        self._both_eyes = both_eyes
        self._is_stacked = layout in (StereoLayout.STACKED, StereoLayout.HALF_STACKED)

    @property
    def info(self) -> VideoInfo:
        """What the file's header says, with the size of one eye."""
        return self._eye_info

    @property
    def _decoded_size(self) -> tuple[int, int]:
        width, height = self.size
        return (width, 2 * height) if self._is_stacked else (2 * width, height)

    @property
    def _settings(self) -> DecodeSettings:
        return replace(self.requested_settings, size=self._decoded_size)

    def _checked(self, image: RGBImage) -> RGBImage:
        width, height = self.size
        return super()._checked(image)[:height, :width].copy()


def _halves_match(halves_by_frame: Sequence[Sequence[NDArray[np.uint8]]]) -> bool:
    """Tell whether, in most frames that show anything, one half is the other seen from a little to the side."""
    votes = []
    for first, second in halves_by_frame:
        correlations = _best_correlations(_detail(first), _detail(second))
        if len(correlations) >= MIN_TEXTURED_PATCHES:
            votes.append(np.mean(np.array(correlations) > MIN_CORRELATION) > MIN_MATCHING_PATCHES)
    return bool(votes) and bool(np.mean(votes) > MIN_MATCHING_FRAMES)


def _detail(grey: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return a half's mixed derivative, which ignores the level and upright edges of bars that both halves have."""
    small = cv2.resize(grey, HALF_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(cv2.Sobel(cv2.GaussianBlur(small, (0, 0), 1.2), cv2.CV_32F, 1, 1), np.float32)


def _best_correlations(first: NDArray[np.float32], second: NDArray[np.float32]) -> list[float]:
    """Return, for each textured patch of one half, its highest correlation along the same rows of the other."""
    height, width = first.shape
    correlations = []
    for top in range(0, height, PATCH_SIDE):
        for left in range(0, width, PATCH_SIDE):
            patch = first[top : top + PATCH_SIDE, left : left + PATCH_SIDE]
            if patch.std() < MIN_TEXTURE:
                continue
            rows = slice(max(top - MAX_ROW_ERROR, 0), top + PATCH_SIDE + MAX_ROW_ERROR)
            columns = slice(max(left - MAX_DISPARITY, 0), left + PATCH_SIDE + MAX_DISPARITY)
            correlations.append(float(cv2.matchTemplate(second[rows, columns], patch, cv2.TM_CCOEFF_NORMED).max()))
    return correlations
