"""The `inside-fast` filter: an out-of-body classifier that is cheap enough for every frame of a video.

`tools/fit_out_of_body_fast.py` fits the weights that ship, and docs/out-of-body.md is their model card.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch.nn import functional

from lemonkit.builtin.filters.content.inside import out_of_body_reasons, uncertainty
from lemonkit.builtin.filters.content.out_of_body import SHIPPED_FOLDER, OutOfBodyClassifier
from lemonkit.builtin.filters.mobilenet import NETWORK, fold_batch_norms, normalised
from lemonkit.plugins import (
    Embeddings,
    FrameBatch,
    FrameFilter,
    Reasons,
    RGBImage,
    Scores,
    create_pretrained_timm_model,
    resize,
)

INPUT_SIDE = 160


class InsideFast(FrameFilter):
    """Rejects out-of-body frames as `inside` does, by a logistic regression on MobileNetV4-Conv-S.

    It runs that network itself, so it works with any embedder. It takes uncropped screens as well as cropped frames.

    `threshold` is the probability of being inside the body under which a frame counts as out of body.
    `sure` is the upper threshold of the hysteresis: an out-of-body span grows over adjacent frames that score under it.
    `margin` is the number of seconds on each side of a span that are rejected too.
    """

    shipped: ClassVar[Path] = SHIPPED_FOLDER / "mobilenet-frames.json"
    thresholds = frozenset({"threshold", "sure", "margin"})
    unknown_score = 0.0
    threshold: float = Field(0.7, ge=0, le=1)
    sure: float = Field(0.9, ge=0, le=1)
    margin: float = Field(0.5, ge=0)

    @torch.inference_mode()
    def embed(self, images: Sequence[RGBImage]) -> Embeddings:
        """Return the L2-normalised mean of each image's last feature map."""
        resized = np.stack([resize(image, INPUT_SIDE, INPUT_SIDE) for image in images])
        pixels = torch.from_numpy(resized).to(self.device)
        feature_maps = self._network.forward_features(normalised(pixels))
        return functional.normalize(feature_maps.mean((2, 3))).cpu().numpy()

    def score(self, frames: FrameBatch) -> Scores:
        """Return the probability that each frame shows a body's inside."""
        return self._classifier.probabilities(self.embed(frames.pictures))

    def judge(self, scores: Scores, times: NDArray[np.float64]) -> Reasons:
        """Reject the out-of-body frames, and those that hysteresis and the margin add."""
        return out_of_body_reasons(scores, times, self.threshold, self.sure, self.margin)

    def doubt(self, scores: Scores) -> Scores:
        """Return each frame's uncertainty."""
        return uncertainty(scores, self.threshold)

    @cached_property
    def _classifier(self) -> OutOfBodyClassifier:
        return OutOfBodyClassifier.read(self.shipped)

    @cached_property
    def _network(self) -> Any:
        network = create_pretrained_timm_model(NETWORK, num_classes=0).eval()
        fold_batch_norms(network)
        return network.to(self.device, memory_format=torch.channels_last)
