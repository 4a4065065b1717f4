"""LemonFM's augmented distillation: besides DINO's views, the student sees two frames that resemble the teacher's.

Che et al., the LEMON paper, where these two companion frames are the set W_i.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

import lemon_core as lc
from lemonkit.builtin.augmentations.multicrop import MIN_CROP_AREA, MultiCrop
from lemonkit.builtin.augmentations.neighbours import neighbour_pools
from lemonkit.plugins import Frames, KeptVideo, RGBImage

_NOISE_PROBABILITY = 0.2
_LOCAL_VIEWS_PER_COMPANION = 2


class AugmentedDistillation(MultiCrop):
    """Multi-crop, with one global and two local views of each of two similar frames, the companions, as in LemonFM.

    Companions are the frame's nearest neighbours from other cases (patients), or else frames that are adjacent in time.

    `reach` limits the neighbours: their distance from the frame must be below `reach` times that of the adjacent frame.
    `global_size`, `local_size`, `local_views`, `area_split` and `hue` mean the same as in `multicrop`.
    """

    companions: ClassVar[int] = 2
    local_size: int = Field(96, ge=16, le=2048)
    area_split: float = Field(0.4, gt=MIN_CROP_AREA, le=1)
    hue: float = Field(0.0, ge=0, le=0.5)
    reach: NonNegativeFloat = 3.0

    def pools(self, videos: Sequence[KeptVideo], anchors: Frames) -> Frames:
        """Return four neighbours of each anchor."""
        return neighbour_pools(videos, anchors, self.reach)

    def views(self, picture: RGBImage, seed: int) -> Sequence[RGBImage]:
        """Return the views of an image that stands in for its companions too."""
        return self._make_views([picture] * (1 + self.companions), seed)

    def views_of(self, jpegs: Sequence[bytes], seed: int) -> Sequence[RGBImage]:
        """Return the views of a frame and its companions."""
        return self._make_views(jpegs, seed)

    def first_views_of(self, jpegs: Sequence[bytes], seed: int, count: int) -> Sequence[RGBImage]:
        """Return the first of those views."""
        return self._make_views(jpegs, seed)[:count]

    def _make_views(self, frames: Sequence[bytes | RGBImage], seed: int) -> list[RGBImage]:
        """Return the teacher's two views, the other global ones, and the local ones, so that each size is one pass."""
        anchor, *companions = frames
        anchor_seed, *companion_seeds = np.random.SeedSequence(seed).generate_state(len(frames)).tolist()
        first, second, *local_views = lc.multi_crop(anchor, self._anchor_views, anchor_seed)
        global_views = [first, second]
        for companion, companion_seed in zip(companions, companion_seeds, strict=True):
            global_view, *companion_local_views = lc.multi_crop(companion, self._companion_views, companion_seed)
            global_views.append(global_view)
            local_views.extend(companion_local_views)
        return global_views + local_views

    @cached_property
    def _anchor_views(self) -> list[lc.View]:
        first, second, *local_views = self._all_views
        return [first, replace(second, noise=_NOISE_PROBABILITY), *local_views]

    @cached_property
    def _companion_views(self) -> list[lc.View]:
        global_view = replace(self._global_view, noise=_NOISE_PROBABILITY)
        return [global_view] + [self._local_view] * _LOCAL_VIEWS_PER_COMPANION
