"""Recomputes batch-norm statistics on whole frames, before a checkpoint is validated or exported ("precise BN").

Training leaves the statistics of its views, which are small, cropped and distorted. They misfit whole frames so badly
that they can cost more than training gains.
"""

import math

import numpy as np
import torch
from torch import nn

from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Frames
from lemonkit.runs import FrameIndex

_MAX_FRAMES = 256
_BATCH_SIZE = 32

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


class PreciseBatchNorm:
    """Refits an encoder's batch-norm statistics on whole frames.

    Create it while the encoder holds the starting weights. Then load a checkpoint into that encoder, and call `refit`.
    """

    def __init__(self, encoder: Encoder, frames: FrameIndex) -> None:
        self._encoder = encoder
        self._frames = frames
        self._starting_means = {}
        for layer in encoder.modules():
            if isinstance(layer, BatchNorm) and layer.running_mean is not None:
                self._starting_means[layer] = layer.running_mean.cpu().clone()

    @torch.no_grad()
    def refit(self) -> None:
        """Replace the statistics that training has changed with their means over a sample of the selected frames.

        A layer that training kept in eval mode is left alone, since the layers above it have learnt from its output.
        """
        layers = self._changed_layers()
        if not layers:
            return
        momenta = [layer.momentum for layer in layers]
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None  # all batches then weigh the same
            layer.training = True
        for batch in self._batches():
            images = [self._frames.images[frame] for frame in batch]
            self._encoder(self._encoder.pixels(images))
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
            layer.training = False

    def _changed_layers(self) -> list[BatchNorm]:
        layers = []
        for layer, starting_mean in self._starting_means.items():
            assert layer.running_mean is not None
            if not torch.equal(layer.running_mean.cpu(), starting_mean):
                layers.append(layer)
        return layers

    def _batches(self) -> list[Frames]:
        """Return the sample's frames in batches, shuffled so that each batch mixes the videos."""
        selected = self._frames.anchors
        sample = np.random.default_rng(0).choice(selected, min(len(selected), _MAX_FRAMES), replace=False)
        if len(sample) == 1:
            sample = sample.repeat(2)  # batch norm refuses a single value
        return np.array_split(sample, math.ceil(len(sample) / _BATCH_SIZE))
