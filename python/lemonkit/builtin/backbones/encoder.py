"""Any of timm's models as an encoder."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from timm.layers.hybrid_embed import HybridEmbed
from timm.models import Hiera, VisionTransformer, group_parameters
from timm.models.hieradet_sam2 import HieraDet
from torch import Tensor, nn

from lemonkit.builtin.backbones.packed.convnext import PackedConvNeXtBlock, pack_convnext, run_convnext
from lemonkit.builtin.backbones.packed.vit import PackedVitBlock, pack_vit, run_vit
from lemonkit.builtin.backbones.timm_models import PLAIN_RELU
from lemonkit.plugins import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    Encoder,
    LemonError,
    Reads,
    evenly_spaced_depths,
    first_line,
    group_parameters_by_block,
    save_weights,
)

# timm's residual blocks keep their stochastic depth under one or two of these names.
_DROP_PATH_ATTRIBUTES = ("drop_path", "drop_path1", "drop_path2")
# An export copies these from the model's `pretrained_cfg`.
_INHERITED_KEYS = ("fixed_input_size", "interpolation", "mean", "std", "first_conv", "classifier", "license")


class StochasticDepth(nn.Module):
    """Drops a residual branch for random samples in training (Huang et al. 2016), in a block that is not packed.

    Unlike in timm's DropPath, the rate is a tensor, so that blocks with different rates share their compiled code.
    """

    keep_probability: Tensor

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.register_buffer("keep_probability", torch.tensor(1 - rate), persistent=False)

    def forward(self, branch: Tensor) -> Tensor:
        """Zero the branch for some samples, and scale it up for the others so that its mean stays the same."""
        if not self.training:
            return branch
        one_per_sample = (len(branch),) + (1,) * (branch.ndim - 1)
        is_kept = torch.rand(one_per_sample, device=branch.device) < self.keep_probability
        return branch * (is_kept / self.keep_probability).to(branch.dtype)


class TimmEncoder(Encoder):
    """A timm model without its classifier. `model_args` are all that timm needs to build it again."""

    def __init__(self, model: Any, size: int, model_args: dict[str, Any], pretrained: bool = True) -> None:
        config = model.pretrained_cfg
        dimensions = getattr(model, "head_hidden_size", model.num_features)
        super().__init__(size, dimensions, config["mean"], config["std"])
        self.model = model
        self.pretrained = pretrained
        self.model_name = config["architecture"]
        if config.get("tag"):
            self.model_name += f".{config['tag']}"
        self.licence = config.get("license")
        self._model_args = model_args

        embedding: Any = getattr(model, "patch_embed", None)
        self._is_vit = hasattr(model, "num_prefix_tokens") and isinstance(getattr(embedding, "patch_size", None), tuple)
        # A hybrid's tokens come from a ConvNet that sees past their patches, so a patch cannot be masked.
        if self._is_vit and not isinstance(embedding, HybridEmbed):
            self.patch_size = embedding.patch_size[0]
            # Rotary and relative positions, as in EVA and BEiT, are applied to the whole grid in every block.
            self.can_drop_patches = isinstance(model, VisionTransformer)
        self._is_packed_vit = self.patch_size is not None and pack_vit(model)
        self._is_packed_convnext = pack_convnext(model)

        has_fixed_size = config.get("fixed_input_size") and "dynamic_img_size" not in model_args
        if has_fixed_size and size != config["input_size"][-1]:
            self._check_size()

    def _check_size(self) -> None:
        """Try one image, since some architectures work only at the size that they were made for."""
        config = self.model.pretrained_cfg
        image = torch.zeros(1, 3, self.size, self.size, device=next(self.model.parameters()).device)
        try:
            with torch.no_grad():
                self.model.eval()(image)
        except NotImplementedError:
            pass  # a model without weights cannot run every operation
        except (AssertionError, RuntimeError) as error:
            remedy = f"set the backbone's `size` to {config['input_size'][-1]}"
            raise LemonError(f"{config['architecture']} cannot take images of {self.size} pixels; {remedy}") from error
        self.model.train()

    def features(self, normalised: Tensor) -> Tensor:
        """Return the model's pooled output."""
        features: Tensor = self.model(_channels_last(normalised))
        return features

    def tokens(self, normalised: Tensor, hide: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return a ViT's features and patch tokens, with `hide` applied to the output of its patch embedding."""
        if self.patch_size is None:
            return super().tokens(normalised)
        if hide is None:
            return self._features_and_patch_tokens(normalised)

        def mask_patches(_module: nn.Module, _inputs: object, patches: Tensor) -> Tensor:
            return _hide_embedded(hide, patches)

        with self.model.patch_embed.register_forward_hook(mask_patches):
            return self._features_and_patch_tokens(normalised)

    def features_of_crops(self, crops: Sequence[Tensor]) -> Tensor:
        """Return the features of crops of several sizes, from one pass if the blocks are packed."""
        if self._is_packed_vit:
            features, _ = run_vit(self.model, self._inputs(crops), patches=None, hide=None)
            return features
        if self._is_packed_convnext:
            return run_convnext(self.model, self._inputs(crops))
        return super().features_of_crops(crops)

    def tokens_of_crops(
        self, crops: Sequence[Tensor], patches: Tensor, hide: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the features and some patch tokens. A packed ViT's last block computes no other tokens."""
        if not self._is_packed_vit:
            return super().tokens_of_crops(crops, patches, hide)
        return run_vit(self.model, self._inputs(crops), patches, partial(_hide_embedded, hide) if hide else None)

    def _inputs(self, crops: Sequence[Tensor]) -> list[Tensor]:
        return [_channels_last(self.normalise(batch)) for batch in crops]

    def visible_tokens(self, normalised: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Return a plain ViT's features and visible tokens, dropping the others once their positions are added."""
        if not self.can_drop_patches:
            return super().visible_tokens(normalised, visible)

        def drop_patches(_module: nn.Module, _inputs: object, tokens: Tensor) -> Tensor:
            return self._keep_patches(tokens, visible)

        with self.model.patch_drop.register_forward_hook(drop_patches):
            return self._features_and_patch_tokens(normalised)

    def frozen_depth(self) -> int:
        """Count a plain ViT's frozen blocks, if its embeddings are frozen too."""
        # Subclasses, such as DeiT with its distillation token, arrange their tokens in other ways.
        if type(self.model) is not VisionTransformer or not self.can_drop_patches:
            return 0
        embeddings = [*self.model.parameters(recurse=False), *self.model.patch_embed.parameters()]
        if not _are_frozen([*embeddings, *self.model.norm_pre.parameters()]):
            return 0
        return len(list(takewhile(lambda block: _are_frozen(block.parameters()), self.model.blocks)))

    def frozen_tokens(self, normalised: Tensor) -> Tensor:
        """Return the class, register and patch tokens after the last frozen block."""
        [output] = self.model.forward_intermediates(
            _channels_last(normalised),
            indices=[self.frozen_depth() - 1],
            return_prefix_tokens=bool(self.model.num_prefix_tokens),
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        if torch.is_tensor(output):
            return output
        patches, prefix = output
        return torch.cat([prefix, patches], dim=1)

    def from_frozen_tokens(self, tokens: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Run the blocks that learn on the class and register tokens and the visible patches."""
        tokens = self.model.blocks[self.frozen_depth() :](self._keep_patches(tokens, visible))
        return self._pool_and_split(self.model.norm(tokens))

    def _keep_patches(self, tokens: Tensor, visible: Tensor) -> Tensor:
        prefix_count = self.model.num_prefix_tokens  # the class and register tokens
        patches = tokens[:, prefix_count:].take_along_dim(visible[..., None], dim=1)
        return torch.cat([tokens[:, :prefix_count], patches], dim=1)

    def _features_and_patch_tokens(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        return self._pool_and_split(self.model.forward_features(_channels_last(normalised)))

    def _pool_and_split(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.forward_head(tokens), tokens[:, self.model.num_prefix_tokens :]

    def depths(self, reads: Reads) -> list[int]:
        """Return the depths that a head reads, which are a ConvNet's stages or a ViT's blocks."""
        if reads != "spread-maps" or not self._is_vit:
            return super().depths(reads)
        # A hybrid's stem has blocks too, which give no token grid.
        blocks = self.blocks() if self.patch_size else self.model.blocks
        return evenly_spaced_depths(len(blocks))

    def maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """Return the features, and the maps that timm's `forward_intermediates` gives."""
        if not hasattr(self.model, "forward_intermediates"):
            return super().maps(normalised, depths)
        pixels = _channels_last(normalised)
        is_hiera = isinstance(self.model, Hiera | HieraDet)  # these have no norm for their maps
        try:
            last, maps = self.model.forward_intermediates(
                pixels, indices=list(depths), norm=not is_hiera, output_fmt="NCHW"
            )
        except torch.OutOfMemoryError:
            raise
        except (AssertionError, AttributeError, RuntimeError) as error:
            raise self._no_maps_error(pixels, depths, error) from error
        if is_hiera:
            return self.model(pixels), maps
        return self.model.forward_head(last), maps

    def _no_maps_error(self, pixels: Tensor, depths: Sequence[int], cause: Exception) -> LemonError:
        """Explain timm's failure to give the feature maps at these depths."""
        name = self.model.pretrained_cfg["architecture"]
        with suppress(AssertionError, AttributeError, RuntimeError), torch.no_grad():
            all_maps = self.model.forward_intermediates(pixels[:1], intermediates_only=True)
            if len(all_maps) < -min(depths):
                remedy = "segment with the head `linear`"
                return LemonError(f"{name} has fewer than the {len(depths)} stages that the head reads; {remedy}")
        detail = first_line(cause)
        return LemonError(f"timm gives no feature maps of {name} at {self.size} pixels, so it cannot segment: {detail}")

    def layers(self) -> list[list[nn.Parameter]]:
        """Return timm's groups of parameters, with the learnt tokens in the first and the final norm by itself."""
        if not hasattr(self.model, "group_matcher"):
            return group_parameters_by_block(self, self.blocks())
        groups = group_parameters(self.model, self.model.group_matcher(coarse=False), return_values=True)

        # timm groups register tokens with the head, though they enter with the patches.
        learnt_tokens = list(self.model.parameters(recurse=False))
        is_token = set(learnt_tokens)
        layers = []
        for depth in sorted(groups):
            layers.append([parameter for parameter in groups[depth] if parameter not in is_token])
        layers[0] = learnt_tokens + layers[0]

        # It also groups the final norm with the last block.
        in_blocks = set(nn.ModuleList(self.blocks()).parameters())
        last_group = layers.pop()
        last_block = [parameter for parameter in last_group if parameter in in_blocks]
        after_blocks = [parameter for parameter in last_group if parameter not in in_blocks]
        layers.extend(layer for layer in (last_block, after_blocks) if layer)
        return layers

    def blocks(self) -> list[nn.Module]:
        """Return the residual blocks, which are the modules that can take stochastic depth."""
        return [module for module in self.model.modules() if _drop_path_attributes(module)]

    def drop_paths(self, rate: float) -> None:
        """Give every block of a ViT this rate, as DINOv2 does. Elsewhere it grows with depth, as in ConvNeXt."""
        blocks = self.blocks()
        if not blocks:
            super().drop_paths(rate)
        for depth, block in enumerate(blocks):
            block_rate = rate if self._is_vit else rate * depth / max(len(blocks) - 1, 1)
            if isinstance(block, PackedVitBlock | PackedConvNeXtBlock):
                block.drop_rate = block_rate
            else:
                for name in _drop_path_attributes(block):
                    setattr(block, name, StochasticDepth(block_rate))

    def export(self, folder: Path) -> None:
        """Write a folder that plain timm loads as `local-dir:FOLDER`."""
        source = self.model.pretrained_cfg
        pretrained_cfg = {
            "num_classes": 0,
            "input_size": [3, self.size, self.size],
            "crop_pct": 1.0,
            "crop_mode": "squash",
        }
        for key in _INHERITED_KEYS:
            if key in source:
                pretrained_cfg[key] = source[key]
        config = {
            "architecture": source["architecture"],
            "num_classes": 0,
            "model_args": self._model_args,
            "pretrained_cfg": pretrained_cfg,
        }
        if PLAIN_RELU in source:
            config[PLAIN_RELU] = True
        (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n")
        save_weights(self.model, folder / WEIGHTS_FILE)


def _are_frozen(parameters: Iterable[nn.Parameter]) -> bool:
    return not any(parameter.requires_grad for parameter in parameters)


def _hide_embedded(hide: Callable[[Tensor], Tensor], patches: Tensor) -> Tensor:
    """Apply `hide`, which takes a sequence, to embedded patches. A model of dynamic size has them in a grid."""
    return hide(patches.flatten(1, -2)).reshape(patches.shape)


def _channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def _drop_path_attributes(module: nn.Module) -> list[str]:
    """Return the names under which a module keeps its stochastic depth."""
    # `hasattr` would also be true of the wrapper that activation checkpointing puts around a block.
    attributes = set(vars(module))
    attributes.update(name for name, _ in module.named_children())
    return [name for name in _DROP_PATH_ATTRIBUTES if name in attributes]
