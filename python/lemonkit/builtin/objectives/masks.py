"""iBOT's block masks. They are drawn on the device, and their total is fixed, so nothing waits or recompiles."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

BLOCKS = 24  # drawn for each picture, of which the first few usually fill its count
SMALLEST_BLOCK = 4  # patches
LONGEST_ASPECT = 1 / 0.3


class Masks(NamedTuple):
    """`hidden` is pictures x patches, and `places` are its flat indices. `weights` average within each picture."""

    hidden: Tensor
    places: Tensor
    weights: Tensor


def draw_masks(
    pictures: int, grid: tuple[int, int], share: float, extent: tuple[float, float], device: torch.device
) -> Masks:
    """Masks for a `share` of the pictures, which hide shares of the patches evenly spread over `extent`."""
    patches, masked = math.prod(grid), max(1, round(share * pictures))
    least, most = (max(1, round(part * patches)) for part in extent)

    def counts_on(device: torch.device | str) -> Tensor:
        return least + (most - least) * (2 * torch.arange(masked, device=device) + 1) // (2 * masked)

    counts = torch.zeros(pictures, 1, dtype=torch.int64, device=device)
    counts[torch.rand(pictures, device=device).argsort()[:masked], 0] = counts_on(device)
    hidden = _covering_order(counts, grid).argsort(stable=True).argsort() < counts
    places = hidden.flatten().to(torch.uint8).argsort(descending=True, stable=True)[: int(counts_on("cpu").sum())]
    return Masks(hidden, places, 1 / (pictures * counts[places // patches, 0]))


def _covering_order(counts: Tensor, grid: tuple[int, int]) -> Tensor:
    """For each patch, the number of the first random block that covers it."""
    area, aspect, *corners = torch.rand(4, len(counts), BLOCKS, 1, device=counts.device)
    area = SMALLEST_BLOCK + area * (counts[:, None] - SMALLEST_BLOCK).clamp(min=0)
    aspect = LONGEST_ASPECT ** (2 * aspect - 1)
    spans = []
    for side, squared, corner in zip(grid, (area * aspect, area / aspect), corners, strict=True):
        length = squared.sqrt().round().clamp(1, side)
        offsets = torch.arange(side, device=counts.device) - (corner * (side - length + 1)).floor()
        spans.append((offsets >= 0) & (offsets < length))
    covered = (spans[0][..., None] & spans[1][..., None, :]).flatten(2)
    return torch.where(covered, torch.arange(BLOCKS, device=counts.device)[:, None], BLOCKS).amin(1)
