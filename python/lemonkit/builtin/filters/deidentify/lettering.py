"""The lettering network: a small U-Net that marks lines of text, in any script and at any angle.

It recognises no characters. `tools/train_lettering.py` trains it, and docs/lettering.md is its model card.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from lemonkit.builtin.filters.deidentify.layers import ConvBlock, load_for_inference
from lemonkit.builtin.filters.deidentify.probability_maps import ProbabilityMap
from lemonkit.builtin.filters.deidentify.text import CELL_SIZE
from lemonkit.plugins import RGBImage, fast_precision

WEIGHTS_FILE = Path(__file__).with_name("lettering.safetensors")
DEEPEST_STRIDE = 16  # the sides of the network's input are multiples of it
DETAIL_WINDOW = 7  # pixels
HALF_DETAIL = 10  # the difference from the surroundings, in grey levels, that gives half of the full response
GPU_BATCH_SIZE = 32

_DIFFERENCES = np.arange(256) - 128
_DETAIL_CURVE = np.round(128 + 127 * _DIFFERENCES / (np.abs(_DIFFERENCES) + HALF_DETAIL)).astype(np.uint8)


class LetteringNet(nn.Module):
    """Segments lines of text whose font size is from 6 to 56 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.to_stride_8 = nn.Sequential(
            ConvBlock(4, 16, stride=2, kernel_size=4), ConvBlock(16, 32, stride=2), ConvBlock(32, 48, stride=2)
        )
        self.at_stride_8 = ConvBlock(48, 48)
        self.to_stride_16 = ConvBlock(48, 64, stride=2)
        self.at_stride_16 = nn.ModuleList(ConvBlock(64, 64) for _ in range(3))
        self.context = ConvBlock(64, 48, kernel_size=1)
        self.merge = ConvBlock(48, 32)
        self.head = nn.Conv2d(32, 4, 1)  # two by two cells

    def forward(self, pixels: Tensor) -> Tensor:
        """Return N x H/4 x W/4 logits for N x H x W x 4 bytes from `with_detail_channel`."""
        # Bytes are exact in bf16, so they go straight to the precision in which the first layer runs.
        device_type = pixels.device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
        centred = pixels.permute(0, 3, 1, 2).to(dtype).sub_(128)
        fine = self.at_stride_8(self.to_stride_8(centred))
        coarse = self.to_stride_16(fine)
        for block in self.at_stride_16:
            coarse = coarse + block(coarse)
        context = interpolate(self.context(coarse), scale_factor=2)
        return pixel_shuffle(self.head(self.merge(fine + context)), 2)[:, 0]


def with_detail_channel(image: RGBImage) -> NDArray[np.uint8]:
    """Return the image with a fourth channel, a compressed high-pass in which faint strokes stand out."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    surroundings = cv2.blur(grey, (DETAIL_WINDOW, DETAIL_WINDOW))
    difference = cv2.addWeighted(grey, 1, surroundings, -1, 128)
    channels = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    cv2.insertChannel(cv2.LUT(difference, _DETAIL_CURVE), channels, 3)
    return np.asarray(channels, np.uint8)


@torch.inference_mode()
def lettering_maps(images: Sequence[RGBImage], device: str) -> list[ProbabilityMap]:
    """Return, for each cell of some images of one size, the probability that it lies in a line of text."""
    network = _shipped_network(device)
    batch_size = 1 if device == "cpu" else GPU_BATCH_SIZE  # one image's activations stay in a processor's cache
    maps: list[ProbabilityMap] = []
    for start in range(0, len(images), batch_size):
        batch = np.stack([with_detail_channel(_padded(image)) for image in images[start : start + batch_size]])
        with fast_precision(device):
            probabilities = network(torch.from_numpy(batch).to(device)).float().sigmoid()
        rows, columns = (-(-side // CELL_SIZE) for side in images[start].shape[:2])
        maps.extend(probabilities[:, :rows, :columns].cpu().numpy())
    return maps


def _padded(image: RGBImage) -> RGBImage:
    below, right = (-side % DEEPEST_STRIDE for side in image.shape[:2])
    return np.asarray(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT), np.uint8)


@functools.cache
def _shipped_network(device: str) -> LetteringNet:
    """Load the shipped weights, once for each device."""
    return load_for_inference(LetteringNet, WEIGHTS_FILE, device)
