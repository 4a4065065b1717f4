"""An input file as the filters see it, and the network that embeds its frames."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch

import lemon_core as lc
from lemonkit.curation.inputs import GONE, UnusableSourceError, is_image, is_unchanged, probe
from lemonkit.dataset import Source
from lemonkit.decoding import decode, stream
from lemonkit.errors import LemonError
from lemonkit.images import Boxes, Picture, as_boxes, bounds, read_image, resize
from lemonkit.plugins.backbones import Backbone, Encoder, has_fast_bf16
from lemonkit.plugins.filters import Embeddings, Mask

GRID = 4
LONGEST_SIDE = 4096  # only a picture like a ribbon meets this; four must fit a storyboard


def shrunk_size(info: lc.VideoInfo, short_side: int) -> tuple[int, int]:
    sides = info.width, info.height
    scale = min(1, short_side / min(sides), LONGEST_SIDE / max(sides))
    return max(1, round(sides[0] * scale)), max(1, round(sides[1] * scale))


def storyboard(path: Path, tile: tuple[int, int]) -> Picture:
    """Here and below, the decoder gets this worker's share of the cores."""
    return decode(lc.storyboard, path, (GRID, GRID), (GRID * tile[0], GRID * tile[1]), False, torch.get_num_threads())


def batch_size_on(device: str) -> int:
    return 8 if device == "cpu" else 128


class Embedder:
    """Loads its weights on first use, so that a run with nothing to do loads none."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        self._backbone, self._device = backbone, device
        self.batch_size = batch_size_on(device)

    @cached_property
    def _encoder(self) -> Encoder:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every worker must have the same weights, even random ones
            return self._backbone.load().to(self._device).eval()

    def size(self) -> int:
        return self._encoder.size

    def __call__(self, pictures: Sequence[Picture]) -> Embeddings:
        starts = range(0, len(pictures), self.batch_size)
        device, encoder = torch.device(self._device), self._encoder
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device)):
            features = np.concatenate([encoder.embed(pictures[i : i + self.batch_size]) for i in starts])
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        return features


class Footage:
    """Implements `plugins.filters.Video`."""

    def __init__(self, path: Path, short_side: int, embedder: Embedder | None) -> None:
        self.path, self._embedder = path, embedder
        self.info = probe(path)
        self.size = shrunk_size(self.info, short_side)
        self.damage: list[tuple[float, float]] = []

    @cached_property
    def storyboard(self) -> Sequence[Picture]:
        board = storyboard(self.path, self.size)
        return [np.ascontiguousarray(tile) for row in np.vsplit(board, GRID) for tile in np.hsplit(row, GRID)]

    def skim(self, interval: float) -> Iterator[Picture]:
        return (frame.pixels for frame in self.sample(1 / interval, interval / 2))

    def embed(self, pictures: Sequence[Picture]) -> Embeddings:
        assert self._embedder
        return self._embedder(pictures)

    def sample(self, fps: float, tolerance: float) -> Iterator[lc.Frame]:
        """At its end, `damage` is filled in."""
        threads = torch.get_num_threads()
        self.damage = yield from stream(lc.sample_frames, self.path, fps, self.size, tolerance, threads)

    def frames_at(self, times: Iterable[float]) -> Iterator[lc.Frame]:
        return stream(lc.stream_frames, self.path, list(times), self.size, torch.get_num_threads())


class Still(Footage):
    """An image, as a video of one frame."""

    @cached_property
    def storyboard(self) -> Sequence[Picture]:
        try:
            return [resize(read_image(self.path), *self.size)]
        except LemonError:
            raise UnusableSourceError("not a readable image") from None

    def sample(self, fps: float, tolerance: float) -> Iterator[lc.Frame]:
        return self.frames_at([0])

    def frames_at(self, times: Iterable[float]) -> Iterator[lc.Frame]:
        return (lc.Frame(self.storyboard[0], 0.0) for _ in times)


def open_footage(source: Source, short_side: int, embedder: Embedder | None = None) -> Footage:
    if not is_unchanged(source):
        raise UnusableSourceError(GONE)
    return (Still if is_image(source.path) else Footage)(source.path, short_side, embedder)


class Crop:
    """Cuts a picture to a mask's bounding box, and paints black what the mask leaves out."""

    def __init__(self, mask: Mask) -> None:
        self._box = bounds(mask)
        self.mask = mask[self._box]

    def __call__(self, picture: Picture) -> Picture:
        return np.asarray(cv2.copyTo(picture[self._box], self.mask.view(np.uint8)), np.uint8)

    def moved(self, boxes: Boxes) -> Boxes:
        """Boxes on a whole frame, as they lie on the cropped one."""
        return as_boxes(boxes - np.array([self._box[1].start, self._box[0].start] * 2))
