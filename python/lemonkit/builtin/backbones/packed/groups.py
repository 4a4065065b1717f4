"""What the packed blocks do with their groups: choose samples, join tokens, and add a residual branch."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Kept(NamedTuple):
    """The samples of a group for which a branch is computed, and the factor that keeps the branch's mean."""

    indices: Tensor
    scale: Tensor


def draw_kept(group: Tensor, drop_rate: float) -> Kept | None:
    """Choose random samples to keep, or return None to keep all. Their number is rounded up, and is not random."""
    count = len(group)
    kept_count = count - math.floor(count * drop_rate)
    if kept_count == count:
        return None
    indices = torch.rand(count, device=group.device).argsort()[:kept_count]
    return Kept(indices, torch.full((), count / kept_count, device=group.device))


def take_kept(group: Tensor, kept: Kept | None) -> Tensor:
    """Return the kept samples of a group."""
    return group if kept is None else group.index_select(0, kept.indices)


def add_branch(group: Tensor, branch: Tensor, gain: Tensor | None, kept: Kept | None) -> Tensor:
    """Add a branch of the kept samples to their group, multiplied by any layer scale."""
    if kept is None:
        return group + (branch if gain is None else branch * gain)
    branch = branch * (kept.scale if gain is None else kept.scale * gain)
    dtype = torch.promote_types(group.dtype, branch.dtype)
    return group.to(dtype).index_add(0, kept.indices, branch.to(dtype))


def on_all_tokens(layer: Callable[[Tensor], Tensor], groups: Sequence[Tensor]) -> list[Tensor]:
    """Apply a layer that treats each token by itself to all groups in one call."""
    if len(groups) == 1:
        return [layer(groups[0])]
    tokens = [group.flatten(0, -2) for group in groups]
    outputs = layer(torch.cat(tokens)).split([rows.shape[0] for rows in tokens])
    return [output.unflatten(0, group.shape[:-1]) for output, group in zip(outputs, groups, strict=True)]
