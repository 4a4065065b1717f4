"""Embeds the frames of a curation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from lemonkit._io.batching import batched
from lemonkit._io.images import RGBImage
from lemonkit._nn.devices import has_fast_bf16, inference_batch_size
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.filters import Embeddings


class Embedder:
    """Embeds images with a backbone. It loads the weights on first use, so that a run with nothing to do loads none."""

    def __init__(self, backbone: Backbone, device: str) -> None:
        self._backbone = backbone
        self.device = device
        self.batch_size = inference_batch_size(device)

    def load(self) -> None:
        """Load the weights now, if they are not loaded yet."""
        _ = self._encoder

    def size(self) -> int:
        """Return the side, in pixels, to which images are resized."""
        return self._encoder.size

    def __call__(self, images: Sequence[RGBImage]) -> Embeddings:
        """Return an L2-normalised embedding for each image."""
        encoder = self._encoder
        device = torch.device(self.device)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device)):
            embeddings = np.concatenate([encoder.embed(batch) for batch in batched(images, self.batch_size)])
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return embeddings

    @cached_property
    def _encoder(self) -> Encoder:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every worker must have the same weights, even random ones
            return self._backbone.load().to(self.device).eval()
