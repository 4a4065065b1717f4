"""A video file as the filters see it, and the network that embeds its frames."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import lemon_core as lc
from lemonkit.images import Picture
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.filters import Embeddings, Mask

GRID = 4
LONGEST_SIDE = 4096  # only a picture like a ribbon meets this; four must fit a storyboard


def shrunk_size(info: lc.VideoInfo, short_side: int) -> tuple[int, int]:
    sides = info.width, info.height
    scale = min(1, short_side / min(sides), LONGEST_SIDE / max(sides))
    return max(1, round(sides[0] * scale)), max(1, round(sides[1] * scale))


def batch_size_on(device: str) -> int:
    return 8 if device == "cpu" else 128


class Embedder:
    """Loads its weights on first use, so that a run with nothing to do loads none."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        self._backbone, self._device = backbone, device
        self.batch_size = batch_size_on(device)

    @cached_property
    def _encoder(self) -> Encoder:
        return self._backbone.load().to(self._device).eval()

    def __call__(self, pictures: Sequence[Picture]) -> Embeddings:
        starts = range(0, len(pictures), self.batch_size)
        features = np.concatenate([self._encoder.embed(pictures[i : i + self.batch_size]) for i in starts])
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        return features


class Footage:
    """Implements `plugins.filters.Video`."""

    def __init__(self, path: Path, short_side: int, embedder: Embedder) -> None:
        self.path, self._embedder = path, embedder
        self.info = lc.probe(path)
        self.size = shrunk_size(self.info, short_side)

    @cached_property
    def storyboard(self) -> Sequence[Picture]:
        board = lc.storyboard(self.path, (GRID, GRID), (GRID * self.size[0], GRID * self.size[1]))
        return [np.ascontiguousarray(tile) for row in np.vsplit(board, GRID) for tile in np.hsplit(row, GRID)]

    def skim(self, interval: float) -> Iterator[Picture]:
        return (frame.pixels for frame in self.sample(1 / interval, interval / 2))

    def embed(self, pictures: Sequence[Picture]) -> Embeddings:
        return self._embedder(pictures)

    def sample(self, fps: float, tolerance: float) -> lc.FrameIterator:
        return lc.sample_frames(self.path, fps, self.size, tolerance)


class Crop:
    """Cuts a picture to a mask's bounding box, and paints black what the mask leaves out."""

    def __init__(self, mask: Mask) -> None:
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        self._box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        self.mask = mask[self._box]

    def __call__(self, picture: Picture) -> Picture:
        return picture[self._box] * self.mask[..., None]
