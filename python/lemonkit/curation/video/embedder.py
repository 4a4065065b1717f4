"""Embeds the frames of a curation."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lemonkit._io.batching import batched
from lemonkit._io.images import RGBImage
from lemonkit._nn.devices import fast_precision, inference_batch_size
from lemonkit.plugins.backbone_components import Backbone
from lemonkit.plugins.filters import Embeddings

if TYPE_CHECKING:
    from lemonkit.plugins.backbones import Encoder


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

    def dimensions(self) -> int:
        """Return the length of an embedding."""
        return self._encoder.dimensions

    def __call__(self, images: Sequence[RGBImage]) -> Embeddings:
        """Return an L2-normalised embedding for each image."""
        encoder = self._encoder
        with fast_precision(self.device):
            embeddings = np.concatenate([encoder.embed(batch) for batch in batched(images, self.batch_size)])
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return embeddings

    @cached_property
    def _encoder(self) -> "Encoder":
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every worker must have the same weights, even random ones
            return self._backbone.load().to(self.device).eval()
