"""The batches of a run. Each depends on the seed and its step alone, so resuming needs no saved state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lemonkit.dataset import FrameImages
from lemonkit.plugins.training import Augmentation
from lemonkit.training.ranks import Rank


@lru_cache(maxsize=2)
def _shuffled(frames: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(frames)


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@dataclass(frozen=True)
class Batches(Dataset[list[Tensor]]):
    """Item `step` is this rank's share of that step's batch: one B x 3 x H x W tensor a view."""

    images: FrameImages
    augmentation: Augmentation
    batch_size: int
    seed: int
    rank: Rank

    def __getitem__(self, step: int) -> list[Tensor]:
        samples = []
        for draw in range(step * self.batch_size, (step + 1) * self.batch_size)[self.rank.number :: self.rank.count]:
            epoch, place = divmod(draw, len(self.images))
            picture = self.images[_shuffled(len(self.images), self.seed, epoch)[place]]
            samples.append(self.augmentation.views(picture, derived_seed(self.seed, draw)))
        return [torch.from_numpy(np.stack(view)).permute(0, 3, 1, 2) for view in zip(*samples, strict=True)]

    def load(self, steps: range, workers: int) -> Iterator[list[Tensor]]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            pin_memory=self.rank.device.type == "cuda",
        )
        for views in loader:
            yield [view.to(self.rank.device, non_blocking=True) for view in views]
