"""iBOT's loss and its blockwise masking: the student predicts the teacher's output for patches that it cannot see.

Zhou et al. 2022, "iBOT: Image BERT Pre-Training with Online Tokenizer", section 3.1.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lemonkit.builtin.objectives.losses.cross_entropy import CrossEntropy, rows_per_chunk

_BLOCKS_PER_IMAGE = 24  # the first few usually cover as many patches as are needed
_MIN_BLOCK_PATCHES = 4
_MAX_ASPECT_RATIO = 1 / 0.3


class IbotLoss(nn.Module):
    """The cross-entropy of the masked patches, averaged within each image and then over all images."""

    def __init__(self, student_temperature: float) -> None:
        super().__init__()
        self.cross_entropy = CrossEntropy(student_temperature)

    def forward(self, student_logits: Tensor, teacher_probabilities: Iterable[Tensor], weights: Tensor) -> Tensor:
        """Return the loss, and overwrite the logits, which are masked patches x prototypes.

        The probabilities come in chunks, as from `Centering.in_chunks`, and `weights` are those of `PatchMasks`.
        """
        chunks = zip(teacher_probabilities, weights.split(rows_per_chunk(student_logits)), strict=True)
        targets = (probabilities * their_weights[:, None] for probabilities, their_weights in chunks)
        loss: Tensor = self.cross_entropy(student_logits, targets)
        return loss


class PatchMasks(NamedTuple):
    """Says which patches of a batch are masked.

    Attributes:
        is_masked: Images x patches booleans.
        indices: The flat indices of its true entries.
        weights: For each of those, its weight in the loss.
    """

    is_masked: Tensor
    indices: Tensor
    weights: Tensor


def draw_block_masks(
    images: int, grid: tuple[int, int], image_fraction: float, mask_ratios: tuple[float, float], device: torch.device
) -> PatchMasks:
    """Mask a random `image_fraction` of the images, at ratios that are evenly spread over the range `mask_ratios`.

    The masks are drawn on the device and their total is fixed, so nothing waits for the device or is compiled again.
    """
    patches = math.prod(grid)
    masked_images = max(1, round(image_fraction * images))
    min_count = max(1, round(mask_ratios[0] * patches))
    max_count = max(1, round(mask_ratios[1] * patches))

    def evenly_spread_counts(device: torch.device | str) -> Tensor:
        midpoints = 2 * torch.arange(masked_images, device=device) + 1
        return min_count + (max_count - min_count) * midpoints // (2 * masked_images)

    counts = torch.zeros(images, 1, dtype=torch.int64, device=device)
    chosen_images = torch.rand(images, device=device).argsort()[:masked_images]
    counts[chosen_images, 0] = evenly_spread_counts(device)

    # Each image masks its patches in the order in which random blocks cover them, up to its count.
    turn_of_patch = _first_covering_block(counts, grid).argsort(stable=True).argsort()
    is_masked = turn_of_patch < counts

    # `nonzero` would wait for the device, so the total is worked out on the CPU.
    total = int(evenly_spread_counts("cpu").sum())
    indices = is_masked.flatten().to(torch.uint8).argsort(descending=True, stable=True)[:total]
    weights = 1 / (images * counts[indices // patches, 0])
    return PatchMasks(is_masked, indices, weights)


def _first_covering_block(counts: Tensor, grid: tuple[int, int]) -> Tensor:
    """Draw random blocks for each image, and return for each patch the number of the first that covers it."""
    area_draw, aspect_draw, top_draw, left_draw = torch.rand(4, len(counts), _BLOCKS_PER_IMAGE, 1, device=counts.device)
    area = _MIN_BLOCK_PATCHES + area_draw * (counts[:, None] - _MIN_BLOCK_PATCHES).clamp(min=0)
    aspect_ratio = _MAX_ASPECT_RATIO ** (2 * aspect_draw - 1)
    in_rows = _span(grid[0], (area * aspect_ratio).sqrt(), top_draw)
    in_columns = _span(grid[1], (area / aspect_ratio).sqrt(), left_draw)
    is_covered = (in_rows[..., None] & in_columns[..., None, :]).flatten(2)
    block_numbers = torch.arange(_BLOCKS_PER_IMAGE, device=counts.device)[:, None]
    return torch.where(is_covered, block_numbers, _BLOCKS_PER_IMAGE).amin(1)


def _span(side: int, length: Tensor, position: Tensor) -> Tensor:
    """Tell which of a side's patches lie in a block of this length, at a position from 0 to 1."""
    length = length.round().clamp(1, side)
    start = (position * (side - length + 1)).floor()
    offsets = torch.arange(side, device=length.device) - start
    return (offsets >= 0) & (offsets < length)
