"""DINO's multi-crop augmentation: two global views of a frame, and several smaller local ones.

Caron et al. 2021, "Emerging Properties in Self-Supervised Vision Transformers", section 3.1. The defaults are DINOv2's.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pydantic import Field

import lemon_core as lc
from lemonkit.plugins import Augmentation, RGBImage

MIN_CROP_AREA = 0.05  # as a fraction of the frame


class MultiCrop(Augmentation):
    """Two global and several local random crops, with flips, colour jitter, greyscale, blur and solarisation.

    An objective that uses only one view gets a global crop with only a flip.

    `global_size` and `local_size` are the sides of the global and the local views, in pixels.
    `local_views` is the number of local views.
    `area_split` is the fraction of the frame's area that global crops cover at least, and local crops at most.
    `hue` is the strength of the hue jitter.
    """

    global_size: int = Field(224, ge=16, le=2048)
    local_size: int = Field(98, ge=16, le=2048)
    local_views: int = Field(8, ge=0, le=256)
    area_split: float = Field(0.32, gt=MIN_CROP_AREA, le=1)
    hue: float = Field(0.1, ge=0, le=0.5)

    def views(self, picture: RGBImage, seed: int) -> Sequence[RGBImage]:
        """Return the global and then the local views of an image."""
        return lc.multi_crop(picture, self._all_views, seed)

    def views_of(self, jpegs: Sequence[bytes], seed: int) -> Sequence[RGBImage]:
        """Return the same views of a JPEG, which the core decodes."""
        return lc.multi_crop(jpegs[0], self._all_views, seed)

    def first_views_of(self, jpegs: Sequence[bytes], seed: int, count: int) -> Sequence[RGBImage]:
        """Make only the first views. A single view is left undistorted."""
        if count == 1:
            # The distortions make two views of a frame differ. On one view, they only spoil the target.
            return lc.multi_crop(jpegs[0], [replace(self._global_view, jitter=0.0, grey=0.0, blur=0.0)], seed)
        return lc.multi_crop(jpegs[0], self._all_views[:count], seed)

    @cached_property
    def _global_view(self) -> lc.View:
        max_sigma = 2.0 * self.global_size / 224  # the published blur is meant for views of 224 pixels
        return lc.View(
            self.global_size,
            area=(self.area_split, 1.0),
            strengths=(0.4, 0.4, 0.2, self.hue),
            sigma=(max_sigma / 20, max_sigma),
        )

    @cached_property
    def _local_view(self) -> lc.View:
        return replace(self._global_view, size=self.local_size, area=(MIN_CROP_AREA, self.area_split))

    @cached_property
    def _all_views(self) -> list[lc.View]:
        first = replace(self._global_view, blur=1.0)
        second = replace(self._global_view, blur=0.1, solarise=0.2)
        return [first, second] + [self._local_view] * self.local_views
