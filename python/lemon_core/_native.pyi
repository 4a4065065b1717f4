"""The interface of the Rust extension. Its functions are documented in lemon_core/src."""

from collections.abc import Callable, Sequence
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from lemon_core.views import View

__all__ = [
    "HAS_VIDEO",
    "Sampler",
    "VideoError",
    "assign",
    "balanced_sample",
    "frames_at",
    "hierarchical_kmeans",
    "kmeans",
    "multi_crop",
    "plan_views",
    "probe",
    "render_view",
    "representatives",
    "scan",
    "storyboard",
]

_File: TypeAlias = tuple[str, Sequence[tuple[int, int]] | None]
_Size: TypeAlias = tuple[int, int]
_Spans: TypeAlias = list[tuple[float, float]]
_Pixels: TypeAlias = NDArray[np.uint8]
_Floats: TypeAlias = NDArray[np.float32]
_Shards: TypeAlias = Sequence[NDArray[np.float16 | np.float32]]
_Indices: TypeAlias = NDArray[np.uint32]
_Level: TypeAlias = tuple[_Floats, _Indices, _Floats]
_OnProgress: TypeAlias = Callable[[float], object] | None
_Plan: TypeAlias = tuple[int, tuple[int, int, int, int], bool, Sequence[tuple[str, float]]]

HAS_VIDEO: bool

class VideoError(Exception):
    """A video cannot be read."""

    cause: str  # the message without the file's name

@final
class Sampler:
    """Frames that are being decoded in the background."""

    def __new__(
        cls, file: _File, fps: float, size: _Size | None, tolerance: float, threads: int | None, skip_deblocking: bool
    ) -> Self: ...
    @staticmethod
    def at(
        file: _File, times: list[float], size: _Size | None, threads: int | None, skip_deblocking: bool
    ) -> Sampler: ...
    @property
    def planned(self) -> int: ...
    def next_frame(self) -> tuple[_Pixels, float] | None: ...
    def damage(self) -> _Spans: ...

def probe(file: _File) -> tuple[int, int, float, float, str, str, bool]: ...
def scan(file: _File) -> tuple[int, int, float, _Spans]: ...
def frames_at(
    file: _File, times: Sequence[float], size: _Size | None, tolerance: float, threads: int | None
) -> tuple[list[tuple[_Pixels, float]], _Spans]: ...
def storyboard(file: _File, grid: _Size, size: _Size, exact: bool, threads: int | None) -> tuple[_Pixels, _Spans]: ...
def kmeans(x: _Shards, k: int, iterations: int, seed: int, threads: int | None, progress: _OnProgress) -> _Level: ...
def assign(x: _Shards, centroids: _Floats, threads: int | None, progress: _OnProgress) -> _Indices: ...
def hierarchical_kmeans(
    x: _Shards,
    levels: Sequence[int],
    options: tuple[int, int, bool | None, int],  # iterations, resamplings, two_step, seed
    threads: int | None,
    progress: _OnProgress,
) -> list[_Level]: ...
def balanced_sample(labels: Sequence[_Indices], distances: _Floats | None, n: int, seed: int) -> _Indices: ...
def representatives(x: _Shards, threshold: float, threads: int | None, progress: _OnProgress) -> _Indices: ...
def multi_crop(picture: bytes | _Pixels, views: Sequence[View], seed: int) -> list[_Pixels]: ...
def plan_views(size: _Size, views: Sequence[View], seed: int) -> list[_Plan]: ...
def render_view(picture: bytes | _Pixels, plan: _Plan) -> _Pixels: ...
