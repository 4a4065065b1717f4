"""Cuts the same random part out of an image and out of the teacher's feature map of it."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_BRIGHTNESS_CHANGE = 0.2
MAX_CHANNEL_CHANGE = 0.1


class RandomCrops:
    """A square crop for each image of a batch, with a flip for half of them. `side` is a fraction of the image's."""

    def __init__(self, count: int, side: float, device: torch.device) -> None:
        is_flipped = torch.rand(count, device=device) < 0.5
        # Each maps the crop's coordinates to the image's. Both run from -1 to 1.
        self._transforms = torch.zeros(count, 2, 3, device=device)
        self._transforms[:, 0, 0] = torch.where(is_flipped, -side, side)
        self._transforms[:, 1, 1] = side
        self._transforms[:, :, 2] = _uniform((count, 2), 1 - side, device)

    def cut(self, maps: Tensor, side: int) -> Tensor:
        """Return the crops of B x C x H x W images or feature maps of any resolution, resampled to `side` x `side`."""
        size = [len(maps), 1, side, side]
        with torch.autocast(maps.device.type, enabled=False):  # bf16 cannot tell neighbouring pixels apart
            grid = functional.affine_grid(self._transforms, size, align_corners=False)
            return functional.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)


def random_gains(pixels: Tensor) -> Tensor:
    """Scale each image's brightness, and each of its channels, as another scope and lamp would."""
    brightness = 1 + _uniform((len(pixels), 1, 1, 1), MAX_BRIGHTNESS_CHANGE, pixels.device)
    channels = 1 + _uniform((len(pixels), 3, 1, 1), MAX_CHANNEL_CHANGE, pixels.device)
    return (pixels * brightness * channels).clamp(0, 255)


def _uniform(shape: tuple[int, ...], limit: float, device: torch.device) -> Tensor:
    return limit * (2 * torch.rand(shape, device=device) - 1)
