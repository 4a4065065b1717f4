"""Centering and sharpening, which turn the teacher's logits into probabilities that do not collapse.

Centering keeps one prototype from taking all the mass, and sharpening keeps the output from going flat: Caron et al.
2021, "Emerging Properties in Self-Supervised Vision Transformers", sections 3.1 and 5.3. Sinkhorn-Knopp centering is
from Oquab et al. 2024, "DINOv2: Learning Robust Visual Features without Supervision", section 4.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from lemonkit.builtin.objectives.losses.cross_entropy import rows_per_chunk
from lemonkit.plugins import gather_from_ranks

SINKHORN_ITERATIONS = 3


class Centering(nn.Module, ABC):
    """Subtracts an offset from each prototype's logit, and takes a softmax at the teacher's temperature."""

    def __init__(self) -> None:
        super().__init__()
        self.softmax = _SharpenedSoftmax()

    def forward(self, logits: Tensor, temperature: Tensor) -> Tensor:
        """Return the teacher's probabilities for logits of any shape that ends in the prototypes."""
        return torch.cat(list(self.in_chunks(logits.flatten(0, -2), temperature))).view(logits.shape)

    def in_chunks(self, logits: Tensor, temperature: Tensor) -> Iterator[Tensor]:
        """Return the probabilities of samples x prototypes logits, a few rows at a time, each made when it is read."""
        chunks = logits.split(rows_per_chunk(logits))
        offsets = self.offsets(chunks, temperature)
        return (self.softmax(chunk, temperature, offsets) for chunk in chunks)

    @abstractmethod
    def offsets(self, chunks: Sequence[Tensor], temperature: Tensor) -> Tensor:
        """Return what to subtract from each prototype after the temperature, given all the chunks of logits."""

    def after_step(self) -> None:
        """Update any state, once for each optimiser step."""

    def compile_kernels(self) -> None:
        """Fuse the passes over the logits. The exchanges between ranks stay outside the compiled code."""
        for kernel in self.children():
            kernel.compile(dynamic=False)


class EmaCentering(Centering):
    """DINO's centering, by an EMA of the batch mean. The centre moves once a step, so all microbatches share it.

    A `warm` centre starts at the first batch's mean. Pretrained features of one domain share a large mean, and with a
    centre that started at 0 the student would learn only that.
    """

    centre: Tensor

    def __init__(self, prototypes: int, momentum: float, warm: bool) -> None:
        super().__init__()
        self._momentum = momentum
        self._microbatch_means: list[Tensor] = []
        # NaN marks a warm centre that has seen no batch yet.
        self.register_buffer("centre", torch.full((prototypes,), math.nan if warm else 0.0))

    def offsets(self, chunks: Sequence[Tensor], temperature: Tensor) -> Tensor:
        """Return the centre, and note the mean of these logits for its next update."""
        total = reduce(torch.add, (chunk.sum(0, dtype=torch.float32) for chunk in chunks))
        mean = gather_from_ranks(total / sum(map(len, chunks))).mean(0)
        self._microbatch_means.append(mean)
        self.centre.copy_(torch.where(self.centre.isnan(), mean, self.centre))
        return self.centre / temperature

    def after_step(self) -> None:
        """Move the centre towards the mean of the step's logits."""
        self.centre.lerp_(torch.stack(self._microbatch_means).mean(0), 1 - self._momentum)
        self._microbatch_means.clear()


class SinkhornKnopp(Centering):
    """Gives every prototype the same mass over the samples of all ranks. It works on logarithms, against overflow."""

    def __init__(self) -> None:
        super().__init__()
        self.log_mass = _LogMass()

    def offsets(self, chunks: Sequence[Tensor], temperature: Tensor) -> Tensor:
        """Normalise prototypes and samples in turn. The softmax that follows is the samples' last normalisation."""
        offsets = None
        for _ in range(SINKHORN_ITERATIONS):
            on_this_rank = reduce(torch.logaddexp, (self.log_mass(chunk, temperature, offsets) for chunk in chunks))
            offsets = gather_from_ranks(on_this_rank).logsumexp(0)
        assert offsets is not None
        return offsets


class _SharpenedSoftmax(nn.Module):
    def forward(self, logits: Tensor, temperature: Tensor, offsets: Tensor) -> Tensor:
        """Return the probabilities of the sharpened and offset logits."""
        return (logits.float() / temperature - offsets).softmax(-1)


class _LogMass(nn.Module):
    def forward(self, logits: Tensor, temperature: Tensor, offsets: Tensor | None) -> Tensor:
        """Return the log of each prototype's mass, once each sample is normalised under any earlier offsets."""
        sharpened = logits.float() / temperature
        if offsets is not None:
            sharpened = sharpened - (sharpened - offsets).logsumexp(1, keepdim=True)
        return sharpened.logsumexp(0)
