"""Other people's checkpoints, each with the size and normalisation that it was trained with."""

import timm
from pydantic import Field, PositiveFloat
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from lemonkit.builtin.backbones.encoder import TimmEncoder, flexible_args, use_plain_relu
from lemonkit.builtin.backbones.layouts import Layout, backbone_weights, recognise
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.part import ModelPath
from lemonkit.plugins.weights import Weights, load_strictly, read_weights

Colour = tuple[float, float, float]
Spread = tuple[PositiveFloat, PositiveFloat, PositiveFloat]
# EndoViT's first layer is like any ViT's. A masked autoencoder's decoder is all that warns of other statistics.
DECODER = "decoder_embed.weight"


class FromFile(Backbone):
    """`size` is by default that of the file's position table, and 224 if it has none."""

    model: ModelPath
    size: int | None = Field(default=None, ge=16, le=2048)
    mean: Colour = IMAGENET_DEFAULT_MEAN
    std: Spread = IMAGENET_DEFAULT_STD

    @property
    def is_random(self) -> bool:
        return False

    def load(self) -> Encoder:
        stored = read_weights(self.model)
        if DECODER in stored and self.name == "file" and "mean" not in self.model_fields_set:
            choices = "name it as endovit:FILE, or set backbone.file.mean and backbone.file.std"
            raise LemonError(f"{self.model}: a masked autoencoder, whose normalisation cannot be told; {choices}")
        weights = backbone_weights(stored)
        try:
            return self._build(weights)
        except KeyError as error:
            cause = f"it lacks the key {error}" if isinstance(error.args[0], str) else f"its width is {error}"
            raise LemonError(f"{self.model}: fits no network that lemonkit knows: {cause}") from None

    def _build(self, weights: Weights) -> Encoder:
        if (layout := recognise(weights)) is None:
            keys = ", ".join(list(weights)[:4])
            raise LemonError(f"{self.model}: fits no network that lemonkit knows; its keys begin {keys}")
        size = self.size or self.own_size(layout)
        model_args = layout.model_args | flexible_args(layout.architecture, size)
        # The licence that timm names is that of its own weights.
        overlay = {"mean": self.mean, "std": self.std, "license": "unknown"}
        model = timm.create_model(layout.architecture, num_classes=0, pretrained_cfg_overlay=overlay, **model_args)
        if layout.plain_relu:
            use_plain_relu(model)
        load_strictly(model, layout.rename(weights, model), self.model)
        return TimmEncoder(model, size, model_args)

    def own_size(self, layout: Layout) -> int:
        return layout.size


class EndoViT(FromFile):
    mean: Colour = (0.3464, 0.2280, 0.2228)
    std: Spread = (0.2520, 0.2128, 0.2093)


class SurgeNet(FromFile):
    def own_size(self, layout: Layout) -> int:
        return 336 if "dinov3" in layout.architecture else layout.size


class GastroNet(FromFile):
    def own_size(self, layout: Layout) -> int:
        return 336 if "reg_tokens" in layout.model_args else layout.size
