"""Closes the gaps between timm's versions of DINOv2's ViTs and those that DINOv2's code trains from random weights."""

import math
import re
from typing import Any

from timm.layers.mlp import GluMlp
from torch import nn

from lemonkit.builtin.backbones.timm_models import create_meta_model

_NAME = re.compile(r"vit_(?:small|base|large|giant)_(patch14(?:_reg4)?_dinov2)(?:\.lvd142m)?")
_STD = 0.02


def is_dinov2_vit(architecture: str) -> bool:
    """Tell whether this is timm's name for one of DINOv2's ViTs."""
    return bool(_NAME.fullmatch(architecture))


def swiglu_variant(architecture: str) -> tuple[str, dict[str, Any]]:
    """Return the architecture and the arguments that build one of DINOv2's ViTs with SwiGLU layers.

    That is ViT-g at the other's width and depth, because an export's JSON could not name a class of layers.
    """
    model = create_meta_model(architecture)
    width = model.embed_dim
    # Two thirds of a plain MLP's hidden units, for as many parameters, rounded up to a multiple of 8.
    hidden = 8 * math.ceil(width / 3)
    model_args = {
        "embed_dim": width,
        "depth": len(model.blocks),
        "num_heads": model.blocks[0].attn.num_heads,
        "mlp_ratio": 2 * hidden / width,  # timm counts the gates too
    }
    return _NAME.sub(r"vit_giant_\1", architecture), model_args


def initialise_as_dinov2(model: Any) -> None:
    """Draw anew those of a ViT's random weights that timm draws in another way."""
    if model.no_embed_class:
        # timm's class token stands for the sum of DINOv2's, which starts near 0, and its position embedding.
        nn.init.trunc_normal_(model.cls_token, std=_STD)
    for module in model.modules():
        if isinstance(module, GluMlp):
            weight, bias = module.fc1.parameters()
            nn.init.trunc_normal_(weight, std=_STD)
            nn.init.zeros_(bias)
