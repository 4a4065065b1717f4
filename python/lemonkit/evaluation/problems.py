"""A task, as a head meets it: inputs and targets by row, and predictions in the form that metrics take."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lemonkit.evaluation.features import Maps
from lemonkit.evaluation.tallies import Numbers, Overlaps, Scored
from lemonkit.plugins.evaluation import Features, Rows, Segmentation, Task
from lemonkit.plugins.networks import IGNORE, Fitted, Network

TESTED_AT_ONCE = 16
Lesson = tuple[Any, Tensor]


class Classes:
    """Images with classes. For a sequence head, each video is one lesson."""

    def __init__(self, task: Task, groups: Rows, features: Features, device: str) -> None:
        self.task, self.groups, self.features, self.device = task, groups, features, device
        self.widths = [features.shape[1]]

    def scored(self, rows: Rows, scores: Numbers) -> Scored:
        task = self.task
        return Scored(self.groups[rows], self.groups.max() + 1, task.truth[rows], scores, task.multilabel, task.fps)

    def lessons(self, rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[Lesson]:
        for video in rng.permutation(np.unique(self.groups[rows])):
            own = rows[self.groups[rows] == video]
            inputs, targets = (torch.from_numpy(each[own]).to(self.device) for each in (self.features, self.task.truth))
            yield inputs, targets

    def steps(self, rows: Rows, batch_size: int) -> int:
        return len(np.unique(self.groups[rows]))

    def test(self, network: Network, rows: Rows, quickly: bool = False) -> Scored:
        scores = np.zeros((len(rows), len(self.task.classes)))
        for video in np.unique(self.groups[rows]) if network.shape.reads == "sequence" else [None]:
            own = slice(None) if video is None else self.groups[rows] == video
            scores[own] = Fitted(network)(self.features[rows[own]])
        return self.scored(rows, scores)


class Pixels:
    """Images with masks. Cached maps cannot be augmented, except by turning them with their masks."""

    def __init__(self, task: Segmentation, groups: Rows, maps: Sequence[Maps], size: int, device: str) -> None:
        self._side = size // 2  # masks are learnt and validated at half the input's size, and tested at their own
        self.task, self.groups, self._maps, self.device = task, groups, maps, device
        self.widths = [own.width for own in maps]

    @cached_property
    def _small(self) -> NDArray[np.uint8]:
        return small_masks(self.task, self._side)

    def _inputs(self, rows: Rows) -> list[Tensor]:
        maps = (torch.from_numpy(own[rows]).to(self.device) for own in self._maps)
        return [own.to(torch.float32, memory_format=torch.channels_last) for own in maps]

    def lessons(self, rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[Lesson]:
        for own in np.array_split(rng.permutation(rows), self.steps(rows, batch_size)):
            axes = [axis for axis in (-1, -2) if rng.random() < 0.5]
            masks = torch.from_numpy(self._small[own]).to(self.device)
            yield [maps.flip(axes) for maps in self._inputs(own)], masks.flip(axes)

    def steps(self, rows: Rows, batch_size: int) -> int:
        return -(-len(rows) // batch_size)

    @torch.no_grad()
    def test(self, network: Network, rows: Rows, quickly: bool = False) -> Overlaps:
        mask_of: Callable[[int], NDArray[np.uint8]] = self._small.__getitem__ if quickly else self.task.mask
        counts: list[list[NDArray[np.intp]]] = []
        for own in np.array_split(rows, self.steps(rows, TESTED_AT_ONCE)):
            counts += map(overlap, network.eval()(self._inputs(own)), map(mask_of, own))
        hits, true, predicted = np.array(counts, np.float64).swapaxes(0, 1)
        return Overlaps(self.groups[rows], self.groups.max() + 1, hits, true, predicted, int(self.task.background))


def small_masks(task: Segmentation, side: int) -> NDArray[np.uint8]:
    def small(row: int) -> NDArray[np.uint8]:
        return np.asarray(cv2.resize(task.mask(row), (side, side), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)

    with ThreadPoolExecutor() as pool:
        return np.stack(list(pool.map(small, range(len(task.masks)))))


def mask_from(logits: Tensor, size: Sequence[int]) -> NDArray[np.uint8]:
    """The logits are enlarged, and not the classes."""
    enlarged = functional.interpolate(logits[None], tuple(size), mode="bilinear")[0]
    return enlarged.max(0).indices.to(torch.uint8).cpu().numpy()


def overlap(logits: Tensor, mask: NDArray[np.uint8]) -> list[NDArray[np.intp]]:
    counted = mask != IGNORE
    true, predicted = mask[counted], mask_from(logits, mask.shape)[counted]
    return [np.bincount(own, minlength=len(logits)) for own in (true[true == predicted], true, predicted)]
