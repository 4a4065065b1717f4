"""The contract of backbones: networks that turn an image into a feature vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lemonkit._io.images import RGBImage, resize
from lemonkit._io.weights import save_weights
from lemonkit.errors import LemonError
from lemonkit.plugins.backbone_components import CONFIG_FILE, WEIGHTS_FILE, Backbone, Origin, encoder_of, stored_origin
from lemonkit.plugins.networks import Reads
from lemonkit.plugins.signatures import CheckedSignatures

__all__ = ["CONFIG_FILE", "WEIGHTS_FILE", "Backbone", "Encoder", "Origin", "encoder_of", "stored_origin"]


class Encoder(CheckedSignatures, nn.Module, ABC):
    """A backbone's network, with the input size and the normalisation that go with its weights.

    A subclass must define `features`. Each other method that it overrides opens more objectives and heads to it.

    Attributes:
        size: The side of its input images, in pixels.
        dimensions: The length of its feature vectors.
        patch_size: The side of a patch, in pixels, if it defines `tokens`.
        can_drop_patches: Whether it defines `visible_tokens`.
        pretrained: False if its weights are random.
        origin: The plugin that built it, which an export records.
        model_name: The name of its architecture and weights, which its students' exports record.
        licence: The licence of its weights, which they record too.
    """

    mean: Tensor
    std: Tensor
    patch_size: int | None = None
    can_drop_patches = False
    pretrained = True
    origin: Origin | None = None
    model_name: str | None = None
    licence: str | None = None

    def __init__(self, size: int, dimensions: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.size = size
        self.dimensions = dimensions
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    @abstractmethod
    def features(self, normalised: Tensor) -> Tensor:
        """Return the B x `dimensions` features of B x 3 x H x W normalised images."""

    def export(self, folder: Path) -> None:
        """Write the network into an empty folder, which `Backbone.named` opens. timm's models use timm's layout."""
        origin = self.origin
        if origin is None:
            raise LemonError("an encoder can only be exported if `encoder_of` has built it")
        if origin.files:
            origin = origin._with_files_copied_to(folder)
        (folder / CONFIG_FILE).write_text(origin.model_dump_json(indent=2) + "\n")
        save_weights(self, folder / WEIGHTS_FILE)

    def layers(self) -> list[list[nn.Parameter]]:
        """Return every parameter, grouped from input to output, for freezing and layer-wise learning-rate decay."""
        return [list(self.parameters())]

    def blocks(self) -> list[nn.Module]:
        """Return the repeated blocks, which are the units of sharding, compiling and activation checkpointing."""
        return []

    def drop_paths(self, rate: float) -> None:
        """Switch on stochastic depth: in training, each image skips a residual branch with this probability."""
        raise LemonError("it has no residual branches to drop; set pretrain.drop_path=0")

    def tokens(self, normalised: Tensor, hide: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return the features, and the B x patches x `dimensions` patch tokens, row by row.

        `hide` masks patches, as iBOT does: it gets the embedded patches, before their positions are added, and
        returns what replaces them. A partial patch at the right or bottom edge counts as a patch.
        """
        raise LemonError("it has no patch tokens")

    def features_of_crops(self, crops: Sequence[Tensor]) -> Tensor:
        """Return the features of several batches of bytes, each of its own size, as one tensor.

        Override it and `tokens_of_crops` if the sizes can share a pass, or if what nothing reads can be left out.
        """
        return torch.cat([self(batch) for batch in crops])

    def tokens_of_crops(
        self, crops: Sequence[Tensor], patches: Tensor, hide: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return as `features_of_crops` does, and the tokens of some patches of the first batch.

        `patches` are indices into all of that batch's patches, image by image. `hide` masks that batch, as in `tokens`.
        """
        first, *others = crops
        features, tokens = self.tokens(self.normalise(first), hide)
        if others:
            features = torch.cat([features, self.features_of_crops(others)])
        return features, tokens.flatten(0, 1).index_select(0, patches)

    def visible_tokens(self, normalised: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Drop all patches but the visible ones, as MAE does, and return the features and the visible patches' tokens.

        `visible` is B x K indices into the patches, row by row, and the tokens are B x K x `dimensions`, in its order.
        The blocks run on those K tokens, each with its position embedding, and on any class and register tokens.
        """
        raise LemonError("it cannot drop patches, which takes one of timm's plain ViTs, with or without registers")

    def frozen_depth(self) -> int:
        """Count the blocks that `frozen_tokens` runs: those from the input up in which, and below which, none learns.

        0 means that the network cannot be split in two, as only timm's plain ViTs can.
        """
        return 0

    def frozen_tokens(self, normalised: Tensor) -> Tensor:
        """Return all tokens after the first `frozen_depth` blocks. They never change, so they can be cached."""
        raise LemonError("it cannot be split after its frozen blocks")

    def from_frozen_tokens(self, tokens: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Run the remaining blocks on the `visible` patches of `frozen_tokens`. Return as `visible_tokens` does."""
        raise LemonError("it cannot be split after its frozen blocks")

    def depths(self, reads: Reads) -> list[int]:
        """Return the depths of the feature maps that a head reads, counted back from -1, the last."""
        if reads == "last-map":
            return [-1]
        if reads in ("last-maps", "spread-maps"):
            return [-4, -3, -2, -1]
        return []

    def maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """Return the features, and a B x C x h x w feature map for each of the ascending `depths`, from one pass."""
        raise LemonError("the backbone gives no feature maps, so it cannot segment")

    def outputs(self, pixels: Tensor, depths: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the features of B x 3 x H x W bytes, and their feature maps by depth."""
        if not depths:
            return self(pixels), {}
        features, maps = self.maps(self.normalise(pixels), depths)
        return features, dict(zip(depths, maps, strict=True))

    def pixels(self, pictures: Sequence[RGBImage]) -> Tensor:
        """Return images of any size as B x 3 x `size` x `size` bytes on the encoder's device, each squashed to fit."""
        resized = np.stack([resize(image, self.size, self.size) for image in pictures])
        return torch.from_numpy(resized).to(self.mean.device).permute(0, 3, 1, 2)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return B x 3 x H x W bytes as floats, normalised by the mean and deviation that the weights expect."""
        return (pixels - self.mean) / self.std

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the features of B x 3 x H x W bytes."""
        return self.features(self.normalise(pixels))

    @torch.inference_mode()
    def embed(self, pictures: Sequence[RGBImage]) -> NDArray[np.float32]:
        """Return the features of images of any size, as a NumPy array."""
        features: Tensor = self(self.pixels(pictures))
        return features.float().cpu().numpy()
