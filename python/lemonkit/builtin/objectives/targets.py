"""Turns a teacher's logits into targets that use every prototype, and so do not collapse."""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn

SINKHORN_ROUNDS = 3


class Targets(nn.Module):
    """Both ways take one number from each prototype's logits, and then a softmax."""

    def forward(self, logits: Tensor, temperature: Tensor) -> Tensor:
        rows = logits.flatten(0, -2)
        return self.softened(rows, temperature, self.offsets(rows, temperature)).view(logits.shape)

    def softened(self, rows: Tensor, temperature: Tensor, offsets: Tensor) -> Tensor:
        return (rows.float() / temperature - offsets).softmax(-1)

    def offsets(self, rows: Tensor, temperature: Tensor) -> Tensor:
        raise NotImplementedError

    def after_step(self) -> None:
        pass


class Centring(Targets):
    """Takes off a moving mean. It moves once a step, so accumulated batches share it."""

    centre: Tensor

    def __init__(self, prototypes: int, momentum: float, warm: bool) -> None:
        super().__init__()
        self._momentum = momentum
        self._means: list[Tensor] = []
        self.register_buffer("centre", torch.full((prototypes,), math.nan if warm else 0.0))

    def offsets(self, rows: Tensor, temperature: Tensor) -> Tensor:
        self._means.append(_of_all_ranks(rows.mean(0, dtype=torch.float32)).mean(0))
        # Pretrained features of one domain share a large mean; a centre that began at 0 would teach only that.
        self.centre.copy_(torch.where(self.centre.isnan(), self._means[-1], self.centre))
        return self.centre / temperature

    def after_step(self) -> None:
        self.centre.lerp_(torch.stack(self._means).mean(0), 1 - self._momentum)
        self._means.clear()


class Sinkhorn(Targets):
    """Sinkhorn-Knopp over all ranks. It works on logarithms, which cannot overflow."""

    def offsets(self, rows: Tensor, temperature: Tensor) -> Tensor:
        row_masses = torch.zeros(len(rows), 1, device=rows.device)
        for remaining in reversed(range(SINKHORN_ROUNDS)):
            offsets = _of_all_ranks(self.log_mass(rows, temperature, row_masses, 0)).logsumexp(0)
            if remaining:
                row_masses = self.log_mass(rows, temperature, offsets, 1)
        return offsets

    def log_mass(self, rows: Tensor, temperature: Tensor, offsets: Tensor, axis: int) -> Tensor:
        return (rows.float() / temperature - offsets).logsumexp(axis, keepdim=True)


def _of_all_ranks(values: Tensor) -> Tensor:
    if not dist.is_initialized():
        return values[None]
    gathered = [torch.empty_like(values) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, values)
    return torch.stack(gathered)
