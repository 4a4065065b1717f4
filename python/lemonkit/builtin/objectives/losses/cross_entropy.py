"""The cross-entropy of logits over many prototypes, a few rows at a time.

Autograd would hold several fp32 copies of the logits, which take over a gigabyte each in DINOv2's patch loss.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

# A chunk should stay in a CPU's cache, and keep a GPU busy for much longer than a kernel takes to launch.
_CPU_CHUNK_ELEMENTS = 1 << 20
_GPU_CHUNK_ELEMENTS = 1 << 25


def rows_per_chunk(logits: Tensor) -> int:
    """Return how many rows of samples x prototypes logits to work on at once."""
    elements = _CPU_CHUNK_ELEMENTS if logits.is_cpu else _GPU_CHUNK_ELEMENTS
    return max(1, elements // logits.shape[-1])


class CrossEntropy(nn.Module):
    """The sum of the rows' cross-entropies at a temperature. It overwrites the logits with their gradient."""

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.kernel = _LossAndGradient(temperature)

    def forward(self, logits: Tensor, targets: Iterable[Tensor]) -> Tensor:
        """Return the loss of samples x prototypes logits.

        `targets` yields the rows' targets in chunks, each row already multiplied by its weight in the loss.
        """
        loss: Tensor = _OverwritingLoss.apply(logits, targets, self.kernel)
        return loss


class _LossAndGradient(nn.Module):
    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def forward(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return a chunk's loss and its gradient."""
        log_probabilities = (logits.float() / self.temperature).log_softmax(-1)
        loss = -(targets * log_probabilities).sum()
        gradient = log_probabilities.exp_().mul_(targets.sum(-1, keepdim=True)).sub_(targets).div_(self.temperature)
        return loss, gradient.to(logits.dtype)


class _OverwritingLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Iterable[Tensor], kernel: nn.Module) -> Tensor:
        """Return the loss, and keep the gradient where the logits were. A linear layer's backward pass needs none."""
        rows = logits.detach()
        losses = []
        start = 0
        for chunk_targets in targets:
            chunk = rows[start : start + len(chunk_targets)]
            loss, gradient = kernel(chunk, chunk_targets)
            chunk.copy_(gradient)
            losses.append(loss)
            start += len(chunk)
        context.save_for_backward(rows)
        return torch.stack(losses).sum()

    @staticmethod
    def backward(context: Any, *loss_gradients: Tensor) -> tuple[Tensor, None, None]:
        """Return the kept gradient, times the loss's weight."""
        [gradient] = context.saved_tensors
        return gradient * loss_gradients[0], None, None
