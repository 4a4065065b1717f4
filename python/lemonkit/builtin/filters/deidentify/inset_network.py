"""The inset network, which marks what has been laid over an endoscope's image, whatever its outline.

It is the first part of MobileNetV4-Conv-S with a small decoder. `tools/train_insets.py` trains it, and docs/insets.md
is its model card.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lemonkit.builtin.filters.deidentify.layers import ConvBlock, load_for_inference
from lemonkit.builtin.filters.mobilenet import NETWORK, fold_batch_norms, normalised
from lemonkit.plugins import Mask, RGBImage, fast_precision, resize

WEIGHTS_FILE = Path(__file__).with_name("insets.safetensors")
CELL_SIZE = 8  # the side, in pixels of the input, of what one value of the output describes
DEEPEST_STRIDE = 32  # the sides of the input are multiples of it
INPUT_AREA = 320 * 192


class InsetNet(nn.Module):
    """Segments insets. Its encoder is taken from one of timm's MobileNets."""

    def __init__(self, mobilenet: Any) -> None:
        super().__init__()
        stages = mobilenet.blocks
        to_stride_8 = nn.Sequential(mobilenet.conv_stem, mobilenet.bn1, stages[0], stages[1])
        self.encoder = nn.ModuleList([to_stride_8, stages[2], stages[3][:2]])
        self.at_stride_32 = ConvBlock(128, 64)
        self.at_stride_16 = nn.Sequential(ConvBlock(64 + 96, 64, kernel_size=1), ConvBlock(64, 48))
        self.at_stride_8 = nn.Sequential(ConvBlock(48 + 64, 32, kernel_size=1), ConvBlock(32, 32))
        self.head = nn.Conv2d(32, 1, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return N x H/8 x W/8 logits for N x H x W x 3 bytes."""
        fine = self.encoder[0](normalised(pixels))
        middle = self.encoder[1](fine)
        features = self.at_stride_32(self.encoder[2](middle))
        features = self.at_stride_16(torch.cat([interpolate(features, scale_factor=2), middle], dim=1))
        features = self.at_stride_8(torch.cat([interpolate(features, scale_factor=2), fine], dim=1))
        logits: Tensor = self.head(features)
        return logits[:, 0]


@torch.inference_mode()
def inset_maps(images: Sequence[RGBImage], mask: Mask, device: str) -> NDArray[np.float32]:
    """Return, for each cell of some images with one mask, the probability that it lies in an inset."""
    network = _shipped_network(device)
    width, height = _input_size(images[0])
    is_in_view = cv2.resize(mask.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    resized = np.stack([cv2.copyTo(resize(image, width, height), is_in_view) for image in images])
    pixels = torch.from_numpy(resized).to(device)
    with fast_precision(device):
        logits: Tensor = network(pixels)
    return logits.float().sigmoid().cpu().numpy()


def _input_size(image: RGBImage) -> tuple[int, int]:
    """Return a width and a height of about the image's shape and of the input's area."""
    height, width = image.shape[:2]
    stretch = np.sqrt(np.clip(width / height, 1 / 4, 4))
    strides = np.sqrt(INPUT_AREA) / DEEPEST_STRIDE
    return DEEPEST_STRIDE * round(strides * stretch), DEEPEST_STRIDE * round(strides / stretch)


@functools.cache
def _shipped_network(device: str) -> InsetNet:
    """Load the shipped weights, once for each device."""
    network = load_for_inference(lambda: InsetNet(timm.create_model(NETWORK)), WEIGHTS_FILE, device)
    fold_batch_norms(network)
    return network
