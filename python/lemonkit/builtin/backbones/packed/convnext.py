"""A ConvNeXt on crops of several sizes at once."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers.mlp import Mlp
from timm.models.convnext import ConvNeXt, ConvNeXtBlock
from torch import Tensor, nn

from lemonkit.builtin.backbones.packed.groups import Kept, add_branch, draw_kept, on_all_tokens, take_kept


class PackedConvNeXtBlock(ConvNeXtBlock):
    """timm's block, which also takes a list of B x H x W x C groups, with the samples to keep of each.

    Attributes:
        drop_rate: The rate of stochastic depth, which its stage applies.
    """

    drop_rate = 0.0

    def forward(self, x: Any, kept: Sequence[Kept | None] | None = None) -> Any:
        """Return new feature maps in the form of `x`."""
        if kept is None:
            return super().forward(x)
        mixed = [_channels_last(self.conv_dw(_channels_first(group))) for group in map(take_kept, x, kept)]
        if self.use_conv_mlp:
            branches = [_channels_last(self._mlp(_channels_first(group))) for group in mixed]
        elif type(self.mlp) is Mlp:
            branches = on_all_tokens(self._mlp, mixed)
        else:  # ConvNeXt-V2 normalises over each image's positions
            branches = list(map(self._mlp, mixed))
        return [add_branch(x[number], branches[number], self.gamma, kept[number]) for number in range(len(x))]

    def _mlp(self, mixed: Tensor) -> Tensor:
        output: Tensor = self.mlp(self.norm(mixed))
        return output


class PackedBlocks(nn.Sequential):
    """The blocks of one stage. It draws each one's kept samples, outside the code that is compiled."""

    def forward(self, x: Any) -> Any:
        """Run the blocks on a B x C x H x W batch, or on a list of them."""
        if isinstance(x, list):
            return self._forward_groups(x)
        if self.training and any(block.drop_rate for block in self):
            return self._forward_groups([x])[0]
        return super().forward(x)  # type: ignore[no-untyped-call]

    def _forward_groups(self, maps: list[Tensor]) -> list[Tensor]:
        groups = list(map(_channels_last, maps))
        block: Any
        for block in self:
            kept = [draw_kept(group, block.drop_rate if self.training else 0.0) for group in groups]
            for samples in filter(None, kept):
                # The rate grows with depth. Unmarked, each block's count of samples would be compiled anew.
                torch._dynamo.maybe_mark_dynamic(samples.indices, 0)
            groups = block(groups, kept)
        return list(map(_channels_first, groups))


def pack_convnext(model: Any) -> bool:
    """Make a ConvNeXt's blocks packed ones, in place. Tell whether `run_convnext` can then run the model."""
    stages: Any = model.stages if type(model) is ConvNeXt else []
    if not stages or not all(_is_plain(block) for stage in stages for block in stage.blocks):
        return False
    for stage in stages:
        stage.blocks.__class__ = PackedBlocks
        for block in stage.blocks:
            block.__class__ = PackedConvNeXtBlock
    return True


def run_convnext(model: Any, crops: Sequence[Tensor]) -> Tensor:
    """Return the features of batches of normalised crops."""
    maps = [model.stem(batch) for batch in crops]
    for stage in model.stages:
        maps = stage.blocks([stage.downsample(batch) for batch in maps])
    return torch.cat([model.forward_head(model.norm_pre(batch)) for batch in maps])


def _is_plain(block: Any) -> bool:
    """Tell whether a block keeps its input's shape, and treats each sample by itself."""
    return (
        type(block) in (ConvNeXtBlock, PackedConvNeXtBlock)
        and isinstance(block.shortcut, nn.Identity)
        and isinstance(block.norm, nn.LayerNorm)
        and isinstance(block.drop_path, nn.Identity)
    )


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


def _channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)
