"""A plain ViT on crops of several sizes at once, as in DINOv2 (Oquab et al. 2024, section 5)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from timm.layers.attention import Attention
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import GluMlp, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.builtin.backbones.packed.groups import Kept, add_branch, draw_kept, on_all_tokens, take_kept


class PackedVitBlock(Block):
    """timm's block, which also takes a list of B x tokens x channels groups.

    Attributes:
        drop_rate: The rate of stochastic depth.
    """

    attn: Any
    drop_rate = 0.0

    def forward(self, x: Any, *args: Any, read: Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
        """Return new tokens in the form of `x`. A last block is given `read`, and returns as `_pick` does."""
        drop_rate = self.drop_rate if self.training else 0.0
        if read is not None:
            return self._forward_read_tokens(x, read, drop_rate)
        if isinstance(x, list):
            return self._forward_groups(x, drop_rate)
        if drop_rate:
            return self._forward_groups([x], drop_rate)[0]
        return super().forward(x, *args, **kwargs)

    def _forward_groups(self, groups: list[Tensor], drop_rate: float) -> list[Tensor]:
        kept = [draw_kept(group, drop_rate) for group in groups]
        qkvs = on_all_tokens(self._qkv, list(map(take_kept, groups, kept)))
        branches = on_all_tokens(self._project, [self._attend(qkv) for qkv in qkvs])
        groups = _add_branches(groups, branches, self.ls1, kept)

        kept = [draw_kept(group, drop_rate) for group in groups]
        branches = on_all_tokens(self._mlp, list(map(take_kept, groups, kept)))
        return _add_branches(groups, branches, self.ls2, kept)

    def _forward_read_tokens(self, groups: list[Tensor], read: Sequence[Tensor], drop_rate: float) -> Tensor:
        """Give all tokens their keys and values, and go on with those that are read.

        How many of those the kept samples have is random. To fix the shapes, all are computed and some are zeroed.
        """
        kept = [draw_kept(group, drop_rate) for group in groups]
        qkvs = on_all_tokens(self._qkv, list(map(take_kept, groups, kept)))
        attended = []
        for number, group in enumerate(groups):
            of_kept = self._attend(qkvs[number], class_token_only=number >= len(read))
            attended.append(_fill_in_dropped(of_kept, len(group), kept[number]))
        attention_branch = self.ls1(self._project(_pick(attended, read)))
        tokens = _pick(groups, read) + attention_branch * _pick(list(map(_scales, groups, kept)), read)

        kept = [draw_kept(group, drop_rate) for group in groups]
        mlp_branch: Tensor = self.ls2(self._mlp(tokens))
        output: Tensor = tokens + mlp_branch * _pick(list(map(_scales, groups, kept)), read)
        return output

    def _qkv(self, tokens: Tensor) -> Tensor:
        qkv: Tensor = self.attn.qkv(self.norm1(tokens))
        return qkv

    def _attend(self, qkv: Tensor, class_token_only: bool = False) -> Tensor:
        """Return the attention's output for one group, before its projection."""
        query, key, value = qkv.unflatten(-1, (3, self.attn.num_heads, -1)).unbind(2)
        if class_token_only:
            query = query[:, :1]
        heads = functional.scaled_dot_product_attention(
            self.attn.q_norm(query.transpose(1, 2)),
            self.attn.k_norm(key.transpose(1, 2)),
            value.transpose(1, 2),
            dropout_p=self.attn.attn_drop.p if self.training else 0.0,
        )
        return heads.transpose(1, 2).flatten(2)

    def _project(self, attended: Tensor) -> Tensor:
        projected: Tensor = self.attn.proj_drop(self.attn.proj(self.attn.norm(attended)))
        return projected

    def _mlp(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.mlp(self.norm2(tokens))
        return output


def pack_vit(model: Any) -> bool:
    """Make a plain ViT's blocks packed ones, in place. Tell whether `run_vit` can then run the model."""
    if type(model) is not VisionTransformer or not all(map(_is_plain, model.blocks)):
        return False
    for block in model.blocks:
        block.__class__ = PackedVitBlock
    return model.global_pool == "token"


def run_vit(
    model: Any, crops: Sequence[Tensor], patches: Tensor | None, hide: Callable[[Tensor], Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Return the features of batches of normalised crops, and the tokens of some `patches` of the first batch."""
    embedded = [model.patch_embed(batch) for batch in crops]
    if hide is not None:
        embedded[0] = hide(embedded[0])
    groups = [model.norm_pre(model.patch_drop(model._pos_embed(batch))) for batch in embedded]

    read = []
    if patches is not None:
        prefix_count = model.num_prefix_tokens  # the class and register tokens, before each image's patches
        image_of_patch = patches // (groups[0].shape[1] - prefix_count)
        read.append(patches + prefix_count * (image_of_patch + 1))
    *blocks, last_block = model.blocks
    for block in blocks:
        groups = block(groups)
    tokens = model.norm(last_block(groups, read=read))
    image_count = sum(map(len, crops))
    return model.forward_head(tokens[:image_count, None]), tokens[image_count:]


def _is_plain(block: Any) -> bool:
    """Tell whether a block has only the layers that `PackedVitBlock` knows."""
    return (
        type(block) in (Block, PackedVitBlock)
        and type(block.attn) is Attention
        and block.attn.gate is None
        and type(block.mlp) in (Mlp, GluMlp)
        and isinstance(block.norm1, nn.LayerNorm)
        and isinstance(block.ls1, LayerScale | nn.Identity)
        and isinstance(block.drop_path1, nn.Identity)
    )


def _add_branches(
    groups: Sequence[Tensor], branches: Sequence[Tensor], layer_scale: nn.Module, kept: Sequence[Kept | None]
) -> list[Tensor]:
    gain = layer_scale.gamma if isinstance(layer_scale, LayerScale) else None
    return [add_branch(groups[number], branches[number], gain, kept[number]) for number in range(len(groups))]


def _pick(groups: Sequence[Tensor], read: Sequence[Tensor]) -> Tensor:
    """Return the class tokens of all groups, and then the tokens whose flat indices `read` has for the first groups."""
    class_tokens = [group[:, 0] for group in groups]
    others = [groups[number].flatten(0, 1).index_select(0, indices) for number, indices in enumerate(read)]
    return torch.cat(class_tokens + others)


def _fill_in_dropped(of_kept: Tensor, count: int, kept: Kept | None) -> Tensor:
    """Return a row for each of `count` samples, with zeros for the dropped ones."""
    if kept is None:
        return of_kept
    return of_kept.new_zeros(count, *of_kept.shape[1:]).index_copy(0, kept.indices, of_kept)


def _scales(group: Tensor, kept: Kept | None) -> Tensor:
    """Return the factor on each token's branch, as B x tokens x 1, which is 0 in a dropped sample."""
    count, token_count, _ = group.shape
    scales = group.new_ones(count) if kept is None else kept.scale.expand(len(kept.indices))
    return _fill_in_dropped(scales, count, kept)[:, None, None].expand(-1, token_count, -1)
