"""Backbones: networks that turn a picture into a feature vector."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lemonkit.errors import LemonError
from lemonkit.images import Picture, resize
from lemonkit.plugins.part import Part


def has_fast_bf16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Encoder(nn.Module, ABC):
    """A backbone's network. Its input size and normalisation travel with it."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int, dimensions: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.size, self.dimensions = size, dimensions
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    @abstractmethod
    def features(self, normalised: Tensor) -> Tensor:
        """B x `dimensions` features of B x 3 x H x W normalised pictures."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write the weights into an empty folder, in the layout of timm's `local-dir:`."""

    def layers(self) -> list[list[nn.Parameter]]:
        """Every parameter, grouped from input to output, for freezing and layer-wise learning rates."""
        return [list(self.parameters())]

    def forward(self, pixels: Tensor) -> Tensor:
        """Features of B x 3 x H x W bytes."""
        return self.features((pixels - self.mean) / self.std)

    @torch.inference_mode()
    def embed(self, pictures: Sequence[Picture]) -> NDArray[np.float32]:
        """Features of pictures of any size, each squashed to the input size."""
        batch = torch.from_numpy(np.stack([resize(picture, self.size, self.size) for picture in pictures]))
        features: Tensor = self(batch.to(self.mean.device).permute(0, 3, 1, 2))
        return features.float().cpu().numpy()


class Backbone(Part):
    """Says which network to build, and with which weights."""

    kind = "backbone"

    @abstractmethod
    def load(self) -> Encoder: ...

    @classmethod
    def named(cls, name: str, options: Mapping[str, Mapping[str, Any]] | None = None) -> Self:
        """From a plugin's name, `timm:MODEL` or a run's backbone folder. `options` are by plugin name."""
        options = options or {}
        plugin, colon, model = name.partition(":")
        if (Path(name) / "config.json").is_file():
            return cls.create("timm", {**options.get("timm", {}), "model": f"local-dir:{name}"})
        if colon:
            return cls.create(plugin, {**options.get(plugin, {}), "model": model})
        if "/" in name or Path(name).suffix:
            raise LemonError(f"{name}: not a backbone folder (with a config.json); name timm's models as timm:MODEL")
        return cls.create(name, options.get(name))
