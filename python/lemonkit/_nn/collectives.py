"""Exchanges tensors between the ranks of a training. Every rank must make the same calls, in the same order.

Without a process group, each function acts as if there were one rank.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn


def gather_from_ranks(values: Tensor) -> Tensor:
    """Return every rank's tensor, stacked along a new first dimension. No gradient flows through it."""
    if not dist.is_initialized():
        return values.detach()[None]
    values = values.detach().contiguous()  # as NCCL needs
    gathered = [torch.empty_like(values) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, values)
    return torch.stack(gathered)


def mean_over_ranks(scalars: dict[str, Tensor | float], device: torch.device) -> dict[str, float]:
    """Return each scalar's mean over the ranks, with one exchange and one wait for the device."""
    tensors = []
    for value in scalars.values():
        if not isinstance(value, Tensor):
            value = torch.full((), float(value), device=device)
        tensors.append(value)
    means = torch.stack(tensors)
    if dist.is_initialized():
        means /= dist.get_world_size()
        dist.all_reduce(means)
    return dict(zip(scalars, means.tolist(), strict=True))


def is_sharded(tensor: Tensor) -> bool:
    """Tell whether this is a DTensor, of which each rank holds some rows, as under FSDP."""
    # Importing DTensor for `isinstance` would slow the start of every command.
    return hasattr(tensor, "to_local")


def local_shard(tensor: Tensor) -> Tensor:
    """Return the rows of a sharded tensor that this rank holds, or else the tensor itself."""
    if not is_sharded(tensor):
        return tensor
    shard: Tensor = tensor.to_local()  # type: ignore[attr-defined]
    return shard


def full_tensor(tensor: Tensor) -> Tensor:
    """Return all the rows of a sharded tensor, gathered from the ranks, or else the tensor itself."""
    if not is_sharded(tensor):
        return tensor
    gathered: Tensor = tensor.full_tensor()  # type: ignore[attr-defined]
    return gathered


def copy_full_state(source: nn.Module, target: nn.Module) -> None:
    """Copy the state of a module, which may be sharded, into a plain one, gathering one tensor at a time."""
    target_state = target.state_dict()
    for name, tensor in source.state_dict().items():
        target_state[name].copy_(full_tensor(tensor))
