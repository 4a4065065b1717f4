"""The batches of a run. Each depends on the seed and its step alone, so resuming needs no saved state."""

import signal
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lemonkit.errors import LemonError
from lemonkit.images import Picture
from lemonkit.plugins.training import Augmentation
from lemonkit.training.frames import TrainingFrames


@lru_cache(maxsize=2)
def _shuffled(frames: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(frames)


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Batch(NamedTuple):
    """One B x 3 x H x W tensor a view, and the share of companions that come from another video."""

    views: list[Tensor]
    cross_video: float | None


@dataclass(frozen=True)
class Batches(Dataset[Batch | LemonError]):
    """Item `step` is a rank's share of that step's batch. `pools` is the file of the companions' pools."""

    frames: TrainingFrames
    augmentation: Augmentation
    pools: Path
    batch_size: int
    seed: int
    rank: int = 0
    ranks: int = 1

    def drawn(self, draws: Sequence[int]) -> NDArray[np.int64]:
        """For each draw, its frame and then that frame's companions."""
        anchors, companions = self.frames.anchors, self.augmentation.companions
        pools = np.load(self.pools, mmap_mode="r") if companions else np.empty((len(anchors), 0), np.int64)
        drawn = []
        for draw in draws:
            epoch, place = divmod(draw, len(anchors))
            anchor = _shuffled(len(anchors), self.seed, epoch)[place]
            others = np.random.default_rng([self.seed, draw, 1]).permutation(pools[anchor])[:companions]
            drawn.append([anchors[anchor], *others])
        return np.array(drawn)

    def views(self, draw: int, frames: NDArray[np.int64]) -> Sequence[Picture]:
        images = self.frames.images
        try:
            return self.augmentation.views_of([images.jpeg(frame) for frame in frames], derived_seed(self.seed, draw))
        except Exception as error:  # a plugin may raise anything
            names = " or ".join(map(images.name, frames))
            raise LemonError(f"{names}: the augmentation {self.augmentation.name} failed: {error!r}") from error

    def __getitem__(self, step: int) -> Batch | LemonError:
        """An error is returned, because the loader would put a traceback in its message."""
        draws = range(step * self.batch_size, (step + 1) * self.batch_size)[self.rank :: self.ranks]
        drawn = self.drawn(draws)
        try:
            samples = list(map(self.views, draws, drawn))
        except LemonError as error:
            return error
        if len({tuple(view.shape for view in sample) for sample in samples}) > 1:
            return LemonError(
                f"the augmentation {self.augmentation.name} must give every frame views of the same sizes"
            )
        views = [np.array([picture.transpose(2, 0, 1) for picture in view]) for view in zip(*samples, strict=True)]
        videos = self.frames.videos[drawn]
        cross_video = float((videos[:, 1:] != videos[:, :1]).mean()) if self.augmentation.companions else None
        return Batch(list(map(torch.from_numpy, views)), cross_video)

    def load(self, steps: range, workers: int, device: torch.device) -> Generator[Batch]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            worker_init_fn=_leave_sigterm_to_the_trainer,
            pin_memory=device.type == "cuda",
        )
        for batch in loader:
            if isinstance(batch, LemonError):
                raise batch
            yield Batch([view.to(device, non_blocking=True) for view in batch.views], batch.cross_video)


def _leave_sigterm_to_the_trainer(_worker: int) -> None:
    """Schedulers signal every process of a job, and the trainer needs its workers until it has saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
