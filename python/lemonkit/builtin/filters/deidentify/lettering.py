"""The lettering classifier: a small CNN that tells text in any script from folds, glints and instruments.

It recognises no characters. `tools/train_lettering.py` trains it, and docs/lettering.md is its model card.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import nn

from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox
from lemonkit.plugins import RGBImage, resize

WEIGHTS_FILE = Path(__file__).with_name("lettering.safetensors")
WINDOW_HEIGHT = 24
WINDOW_WIDTH = 72
WINDOW_ASPECT_RATIO = WINDOW_WIDTH // WINDOW_HEIGHT
MIN_CROP_HEIGHT = 12  # pixels of the image that a window shows, however thin the line
CPU_BATCH_SIZE = 32  # windows, whose activations then stay in the cache
GPU_BATCH_SIZE = 4096


class LetteringNet(nn.Module):
    """Classifies windows of 24 x 72 pixels as lettering or not."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *_conv_block(6, 16, stride=2),
            *_conv_block(16, 24, stride=1),
            *_conv_block(24, 32, stride=2),
            *_conv_block(32, 32, stride=1),
            *_conv_block(32, 48, stride=2),
            nn.Conv2d(48, 48, 3, padding=(0, 1)),  # leaves one row
            nn.ReLU(),
        )
        self.head = nn.Linear(2 * 48, 1)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Return a logit for each of N x 24 x 72 x 3 windows, whose values run from 0 to 255."""
        colours = windows.permute(0, 3, 1, 2) / 127.5 - 1
        # A copy at unit contrast shows faint strokes as plainly as bright ones.
        centred = colours - colours.mean(dim=(2, 3), keepdim=True)
        deviation = centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
        standardised = centred / (deviation + 0.02)
        columns = self.features(torch.cat([colours, standardised], dim=1)).flatten(2)
        pooled = torch.cat([columns.mean(dim=2), columns.amax(dim=2)], dim=1)
        logits: torch.Tensor = self.head(pooled)
        return logits[:, 0]


def _conv_block(in_channels: int, out_channels: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU()]


def lettering_probabilities(lines: Sequence[tuple[RGBImage, RotatedBox]], device: str) -> list[float]:
    """Return the probability that each line holds lettering, which is that of its best window in its image."""
    if not lines:
        return []
    windows_by_line = [_sliding_windows(image, line) for image, line in lines]
    probabilities = classify_windows(np.concatenate(windows_by_line), device)
    window_counts = [len(windows) for windows in windows_by_line]
    return [float(of_line.max()) for of_line in probabilities.split(window_counts)]


@torch.inference_mode()
def classify_windows(windows: NDArray[np.uint8], device: str) -> torch.Tensor:
    """Return the probability that each of N x 24 x 72 x 3 windows holds lettering, as a tensor on the CPU."""
    network = _shipped_network(device)
    batch_size = CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE
    logits = [network(batch.to(device)) for batch in torch.from_numpy(windows).split(batch_size)]
    return torch.cat(logits).sigmoid().cpu()


def _sliding_windows(image: RGBImage, line: RotatedBox) -> NDArray[np.uint8]:
    """Cut a line into horizontal windows that overlap by about half. A short line gets some of its surroundings."""
    height = max(line.height, MIN_CROP_HEIGHT)
    length = max(line.length, WINDOW_ASPECT_RATIO * height)
    cropped = replace(line, length=length, height=height).crop(image)
    width = round(WINDOW_HEIGHT * length / height)
    resized = resize(cropped, width, WINDOW_HEIGHT)
    count = 1 + math.ceil(2 * (width - WINDOW_WIDTH) / WINDOW_WIDTH)
    starts = np.linspace(0, width - WINDOW_WIDTH, count).astype(int)
    return np.stack([resized[:, start : start + WINDOW_WIDTH] for start in starts])


@functools.cache
def _shipped_network(device: str) -> LetteringNet:
    """Load the shipped weights, once for each device."""
    # On the meta device, building it draws none of torch's random numbers.
    with torch.device("meta"):
        network = LetteringNet()
    network.load_state_dict(load_file(WEIGHTS_FILE), assign=True)
    return network.to(device).eval()
