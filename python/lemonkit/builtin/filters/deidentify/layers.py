"""The layer that the lettering network and the inset network are built of, and the loading of their weights."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Network = TypeVar("Network", bound=nn.Module)


class ConvBlock(nn.Module):
    """A convolution with batch normalisation and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Return the block's activations."""
        return torch.relu_(self.norm(self.convolution(features)))

    def fold_norm(self) -> None:
        """Merge the normalisation into the convolution, which makes inference faster."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.convolution = fuse_conv_bn_eval(self.convolution, self.norm)
        self.norm = nn.Identity()


def load_for_inference(build: Callable[[], Network], weights: Path, device: str) -> Network:
    """Build a network, load its weights, and fold its batch norms."""
    # On the meta device, building it draws none of torch's random numbers.
    with torch.device("meta"):
        network = build()
    network.load_state_dict(load_file(weights), assign=True)
    network.float().eval()
    for block in [module for module in network.modules() if isinstance(module, ConvBlock)]:
        block.fold_norm()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
