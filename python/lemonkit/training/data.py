"""Loads the batches of a training. Each depends on the seed and its step alone, so resuming needs no saved state.

A draw is one sample's turn in a batch. Draws are numbered through all epochs, and each epoch is shuffled anew.
Companions are further frames, such as LemonFM's neighbours, from which some of a sample's views are made.
"""

import signal
import traceback
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from lemonkit._io.images import RGBImage
from lemonkit.errors import LemonError, first_line
from lemonkit.plugins.training import Augmentation, Frames, SampleInfo
from lemonkit.runs import FrameIndex


def derive_seed(*numbers: int) -> int:
    """Return a 32-bit seed that depends on all of the numbers."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Batch(NamedTuple):
    """One rank's samples for one step.

    Attributes:
        tensors: What the learner's `forward` gets: the views, or else images and their targets.
        sample_info: Each sample's video, case and time, where they are known.
        cross_video: The fraction of the companions that come from another video, if there are companions.
    """

    tensors: list[Tensor]
    sample_info: SampleInfo | None = None
    cross_video: float | None = None

    def to(self, device: torch.device) -> "Batch":
        """Return the batch on a device, without waiting for the copy."""
        tensors = [tensor.to(device, non_blocking=True) for tensor in self.tensors]
        sample_info = None
        if self.sample_info is not None:
            sample_info = SampleInfo(*(column.to(device, non_blocking=True) for column in self.sample_info))
        return Batch(tensors, sample_info, self.cross_video)

    def microbatch(self, index: int, count: int) -> "Batch":
        """Return one of `count` equal slices of the batch."""
        tensors = [tensor.chunk(count)[index] for tensor in self.tensors]
        sample_info = None
        if self.sample_info is not None:
            sample_info = SampleInfo(*(column.chunk(count)[index] for column in self.sample_info))
        return Batch(tensors, sample_info)


@dataclass(frozen=True)
class BatchLoader(Dataset[Batch | LemonError], ABC):
    """The data loader that the trainer takes. Item `step` is one rank's slice of that step's batch.

    It is sent to other processes, so it must pickle. The trainer sets `rank` and `rank_count`.
    """

    batch_size: int
    seed: int
    rank: int = field(default=0, kw_only=True)
    rank_count: int = field(default=1, kw_only=True)

    @property
    @abstractmethod
    def sample_count(self) -> int:
        """The number of samples in an epoch."""

    @abstractmethod
    def make_batch(self, draws: range) -> Batch:
        """Read and augment the samples of these draws."""

    @abstractmethod
    def preview(self, draw: int) -> Sequence[RGBImage]:
        """Return a draw's image and then its views, for the contact sheet."""

    def sample_index(self, draw: int) -> int:
        """Return the index of the sample that a draw takes."""
        epoch, position = divmod(draw, self.sample_count)
        return int(_shuffled_indices(self.sample_count, self.seed, epoch)[position])

    def __getitem__(self, step: int) -> Batch | LemonError:
        """Return this rank's slice of a step's batch, or the error that prevents it.

        The error is not raised, because torch's DataLoader would put a traceback into its message.
        """
        draws = range(step * self.batch_size, (step + 1) * self.batch_size)
        try:
            batch = self.make_batch(draws[self.rank :: self.rank_count])
            if get_worker_info() is not None:
                _move_to_shared_memory(batch)
            return batch
        except LemonError as error:
            return error
        except OSError as error:
            return LemonError(str(error))

    def batches(self, steps: range, workers: int, device: torch.device) -> Generator[Batch]:
        """Yield the batches of these steps on a device, made ahead of time by worker processes."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            worker_init_fn=_ignore_sigterm,
            pin_memory=device.type == "cuda",
        )
        try:
            for batch in loader:
                if isinstance(batch, LemonError):
                    raise batch
                yield batch.to(device)
        except BaseException as error:
            # Torch ends its workers once nothing refers to them. Otherwise Python would wait for them for ever at
            # its exit, since they ignore SIGTERM.
            traceback.clear_frames(error.__traceback__)
            raise


@dataclass(frozen=True)
class ViewLoader(BatchLoader):
    """Loads pretraining's batches, which hold B x 3 x H x W bytes for each view.

    Attributes:
        view_count: How many views the objective uses, or None for all that the augmentation makes.
    """

    frames: FrameIndex
    augmentation: Augmentation
    view_count: int | None = None

    @property
    def sample_count(self) -> int:
        """The number of selected frames."""
        return self.frames.anchor_count

    def make_batch(self, draws: range) -> Batch:
        """Pick each draw's frames, make their views, and stack them view by view."""
        frames = np.array([self._pick_frames(draw) for draw in draws])
        samples = [self._make_views(draw, row) for draw, row in zip(draws, frames, strict=True)]
        return Batch(self._collate(samples), self._sample_info(frames[:, 0]), self._cross_video_fraction(frames))

    def preview(self, draw: int) -> Sequence[RGBImage]:
        """Return a draw's frame and then its views."""
        frames = self._pick_frames(draw)
        views = self._make_views(draw, frames)
        return [self.frames.images[frames[0]], *views]

    def _pick_frames(self, draw: int) -> Frames:
        """Return a draw's anchor frame, and then its companions."""
        sample = self.sample_index(draw)
        frames = [self.frames.anchors[sample]]
        if self.augmentation.companions:
            pool = np.random.default_rng([self.seed, draw, 1]).permutation(self.frames.pools[sample])
            frames.extend(pool[: self.augmentation.companions])
        return np.array(frames)

    def _make_views(self, draw: int, frames: Frames) -> Sequence[RGBImage]:
        images = self.frames.images
        jpegs = [images.jpeg(frame) for frame in frames]
        seed = derive_seed(self.seed, draw)
        try:
            if self.view_count is None:
                return self.augmentation.views_of(jpegs, seed)
            return self.augmentation.first_views_of(jpegs, seed, self.view_count)
        except Exception as error:  # a plugin may raise anything
            names = " or ".join(images.name(frame) for frame in frames)
            raise LemonError(f"{names}: the augmentation {self.augmentation.name} failed: {error!r}") from error

    def _collate(self, samples: Sequence[Sequence[RGBImage]]) -> list[Tensor]:
        """Turn each sample's views into one channels-first tensor for each view."""
        shapes = [view.shape for view in samples[0]]
        for views in samples:
            if [view.shape for view in views] != shapes:
                name = self.augmentation.name
                raise LemonError(f"the augmentation {name} must give every frame views of the same sizes")
        tensors = []
        for images in zip(*samples, strict=True):
            stacked = np.array([image.transpose(2, 0, 1) for image in images])
            tensors.append(torch.from_numpy(stacked))
        return tensors

    def _sample_info(self, anchors: Frames) -> SampleInfo:
        videos = self.frames.videos[anchors]
        return SampleInfo(
            frame=torch.tensor(anchors),
            video=torch.from_numpy(videos),
            case=torch.from_numpy(self.frames.case_of_video[videos]),
            time=torch.from_numpy(self.frames.times[anchors]),
        )

    def _cross_video_fraction(self, frames: Frames) -> float | None:
        if not self.augmentation.companions:
            return None
        videos = self.frames.videos[frames]
        return float((videos[:, 1:] != videos[:, :1]).mean())


@lru_cache(maxsize=1)
def _shuffled_indices(count: int, seed: int, epoch: int) -> NDArray[np.uint32]:
    indices = np.arange(count, dtype=np.uint32)  # 32 bits, because every worker holds a copy
    np.random.default_rng([seed, epoch]).shuffle(indices)
    return indices


def _move_to_shared_memory(batch: Batch) -> None:
    """Do now what sending a batch would. An error in the sending thread is lost, and the trainer waits for ever."""
    try:
        for tensor in [*batch.tensors, *(batch.sample_info or ())]:
            tensor.share_memory_()
    except RuntimeError as error:
        remedy = "enlarge /dev/shm, as with `docker run --shm-size=16g`, or lower pretrain.workers"
        raise LemonError(f"the batches do not fit in shared memory ({first_line(error)}); {remedy}") from None


def _ignore_sigterm(_worker: int) -> None:
    """Keep a worker alive until the trainer has saved, since schedulers signal every process of a job."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
