"""The random views of a picture that DINO and its relatives train on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lemon_core import _native
from lemon_core._arguments import whole

Pixels = NDArray[np.uint8]
LARGEST_SIZE = 4096


@dataclass(frozen=True)
class View:
    """A square of `size`, from a crop of a share of the picture's `area`.

    `flip`, `jitter`, `grey`, `blur`, `noise` and `solarise` are probabilities, in the order in which they apply.
    `strengths` are the jitter's brightness, contrast, saturation and hue; `sigma` is the blur's range.
    """

    size: int
    area: tuple[float, float] = (0.08, 1.0)
    flip: float = 0.5
    jitter: float = 0.8
    strengths: tuple[float, float, float, float] = (0.4, 0.4, 0.2, 0.1)
    grey: float = 0.2
    blur: float = 0.5
    sigma: tuple[float, float] = (0.1, 2.0)
    noise: float = 0.0
    solarise: float = 0.0

    def __post_init__(self) -> None:
        whole("size", self.size, 1, LARGEST_SIZE)
        shares = *self.area, *self.strengths, self.flip, self.jitter, self.grey, self.blur, self.noise, self.solarise
        if not all(0 <= share <= 1 for share in shares):
            raise ValueError("areas, strengths and probabilities must be from 0 to 1")
        if not all(0 < sigma < math.inf for sigma in self.sigma):
            raise ValueError("sigma must be positive")


class ViewPlan(NamedTuple):
    """A view with its chances decided. `crop` is left, top, width and height; `steps` are names with amounts."""

    size: int
    crop: tuple[int, int, int, int]
    flip: bool = False
    steps: Sequence[tuple[str, float]] = ()


def multi_crop(picture: bytes | Pixels, views: Sequence[View], seed: int = 0) -> list[Pixels]:
    """H x W x 3 views of a JPEG's bytes or of an RGB array. In memory each is 3 x H x W, as networks take it."""
    planes = _native.multi_crop(_checked(picture), views, whole("seed", seed))
    return [_shaped(flat, view.size) for flat, view in zip(planes, views, strict=True)]


def plan_views(size: tuple[int, int], views: Sequence[View], seed: int = 0) -> list[ViewPlan]:
    """What `multi_crop` does to a picture of (width, height) with that seed."""
    width, height = (whole("size", side, 1, 2**31) for side in size)
    return [ViewPlan(*plan) for plan in _native.plan_views((width, height), views, whole("seed", seed))]


def render_view(picture: bytes | Pixels, plan: ViewPlan) -> Pixels:
    """One view, from a plan."""
    for number in plan.size, *plan.crop:
        whole("a plan's size and crop", number, 0, 2**30)
    return _shaped(_native.render_view(_checked(picture), plan), plan.size)


def _checked(picture: bytes | Pixels) -> bytes | Pixels:
    if isinstance(picture, bytes):
        return picture
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
        raise ValueError(f"a picture must be H x W x 3 bytes, not {picture.shape} of {picture.dtype}")
    return np.ascontiguousarray(picture)


def _shaped(planes: Pixels, size: int) -> Pixels:
    return planes.reshape(3, size, size).transpose(1, 2, 0)
