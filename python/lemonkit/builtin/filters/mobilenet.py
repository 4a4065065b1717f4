"""What the `inset` and `inside-fast` filters share of MobileNetV4-Conv-S (Qin et al., 2024)."""

from typing import Any

from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers.conv_bn_act import ConvNormAct
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

NETWORK = "mobilenetv4_conv_small.e2400_r224_in1k"


def normalised(pixels: Tensor) -> Tensor:
    """Return N x H x W x 3 bytes as the N x 3 x H x W floats that the network takes."""
    colours = pixels.permute(0, 3, 1, 2) / 255
    mean = colours.new_tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
    deviation = colours.new_tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    return (colours - mean) / deviation


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each block's batch norm into its convolution, which makes inference faster."""
    blocks: list[Any] = [module for module in network.modules() if isinstance(module, ConvNormAct)]
    for block in blocks:
        block.conv = fuse_conv_bn_eval(block.conv, block.bn)
        block.bn = block.bn.act  # timm keeps the activation inside the norm
