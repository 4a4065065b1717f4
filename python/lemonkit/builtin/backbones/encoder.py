"""Any of timm's models as an encoder."""

import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import group_parameters
from timm.models.metaformer import StarReLU
from torch import Tensor, nn

from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.networks import Reads
from lemonkit.plugins.weights import save_weights

DROP_PATHS = ("drop_path", "drop_path1", "drop_path2")
# In an exported config: the model is timm's, but with ReLU for StarReLU.
PLAIN_RELU = "plain_relu"


def flexible_args(name: str, size: int) -> dict[str, Any]:
    """Transformers are built for one size, unless told to take the smaller views of training too."""
    with torch.device("meta"):
        accepted = inspect.signature(type(timm.create_model(name))).parameters
    flexible = {"img_size": size, "dynamic_img_size": True, "dynamic_img_pad": True}
    return {key: value for key, value in flexible.items() if key in accepted}


def use_plain_relu(model: Any) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, StarReLU):
            model.set_submodule(name, nn.ReLU())
    model.pretrained_cfg[PLAIN_RELU] = True


class DropPath(nn.Module):
    """The rate is a tensor, so that blocks with different rates share their compiled code."""

    keep: Tensor

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.register_buffer("keep", torch.tensor(1 - rate), persistent=False)

    def forward(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch
        kept = torch.rand(len(branch), *[1] * (branch.ndim - 1), device=branch.device) < self.keep
        return branch * (kept / self.keep).to(branch.dtype)


class TimmEncoder(Encoder):
    def __init__(self, model: Any, size: int, model_args: dict[str, Any], pretrained: bool = True) -> None:
        config = model.pretrained_cfg
        dimensions = getattr(model, "head_hidden_size", model.num_features)
        super().__init__(size, dimensions, config["mean"], config["std"])
        self.model, self._model_args, self.pretrained = model, model_args, pretrained
        if hasattr(model, "num_prefix_tokens") and hasattr(getattr(model, "patch_embed", None), "patch_size"):
            self.patch_size = model.patch_embed.patch_size[0]

    def features(self, normalised: Tensor) -> Tensor:
        features: Tensor = self.model(normalised.contiguous(memory_format=torch.channels_last))
        return features

    def tokens(self, normalised: Tensor, hide: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if self.patch_size is None:
            return super().tokens(normalised)

        def replace(_module: nn.Module, _inputs: object, patches: Tensor) -> Tensor:
            return hide(patches.flatten(1, -2)).reshape(patches.shape) if hide else patches

        with self.model.patch_embed.register_forward_hook(replace):
            tokens = self.model.forward_features(normalised.contiguous(memory_format=torch.channels_last))
        return self.model.forward_head(tokens), tokens[:, self.model.num_prefix_tokens :]

    def depths(self, reads: Reads) -> list[int]:
        """A ConvNet's depths are its stages, and a ViT's are its blocks."""
        if reads == "spread-maps" and self.patch_size:
            return [-1 - len(self.blocks()) * quarters // 4 for quarters in (3, 2, 1, 0)]
        return super().depths(reads)

    def maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(self.model, "forward_intermediates"):
            return super().maps(normalised, depths)
        pixels = normalised.contiguous(memory_format=torch.channels_last)
        last, maps = self.model.forward_intermediates(pixels, list(depths), norm=True, output_fmt="NCHW")
        return self.model.forward_head(last), maps

    def layers(self) -> list[list[nn.Parameter]]:
        groups = group_parameters(self.model, self.model.group_matcher(coarse=False), return_values=True)
        # timm files register tokens under the head, though they enter with the patches.
        tokens = dict.fromkeys(self.model.parameters(recurse=False))
        first, *others = ([p for p in groups[depth] if p not in tokens] for depth in sorted(groups))
        layers = [[*tokens, *first], *others]
        # It also files the final norm under the last block.
        in_blocks = {parameter for block in self.blocks() for parameter in block.parameters()}
        split = [p for p in layers[-1] if p in in_blocks], [p for p in layers[-1] if p not in in_blocks]
        return [*layers[:-1], *filter(None, split)]

    def blocks(self) -> list[nn.Module]:
        return [module for module in self.model.modules() if any(hasattr(module, name) for name in DROP_PATHS)]

    def drop_paths(self, rate: float) -> None:
        """As in DINOv2, a transformer's blocks all get the rate. Elsewhere it grows with depth, as in ConvNeXt."""
        if not (blocks := self.blocks()):
            super().drop_paths(rate)
        for depth, block in enumerate(blocks):
            own_rate = rate if self.patch_size else rate * depth / max(len(blocks) - 1, 1)
            for name in DROP_PATHS:
                if hasattr(block, name):
                    setattr(block, name, DropPath(own_rate))

    def export(self, folder: Path) -> None:
        source = self.model.pretrained_cfg
        preprocessing = {"input_size": [3, self.size, self.size], "crop_pct": 1.0, "crop_mode": "squash"}
        inherited = ("fixed_input_size", "interpolation", "mean", "std", "first_conv", "classifier", "license")
        config = {
            "architecture": source["architecture"],
            "num_classes": 0,
            "model_args": self._model_args,
            "pretrained_cfg": {"num_classes": 0, **preprocessing, **{k: source[k] for k in inherited if k in source}},
        } | ({PLAIN_RELU: True} if PLAIN_RELU in source else {})
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        save_weights(self.model, folder / "model.safetensors")
