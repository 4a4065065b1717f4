"""Runs any backbone as a teacher or a student, whether or not it has feature maps or takes other sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lemonkit.plugins import Encoder, LemonError


@dataclass(frozen=True)
class MapShape:
    """The shape of one of a backbone's feature maps.

    Attributes:
        depth: Counted back from -1, the last. None stands for the features, as a 1 x 1 map, where there is no other.
        side: The number of positions along each edge, at the backbone's input size.
    """

    depth: int | None
    channels: int
    side: int


def deepest_maps(encoder: Encoder) -> list[MapShape]:
    """Describe a network's last feature map, after the one before it if that is finer, as in a ConvNet.

    One image is passed through the network, which may be on the meta device.
    """
    for depths in [-2, -1], [-1]:
        try:
            maps = _trial_pass(encoder, encoder.size, depths)
        except LemonError:
            continue
        except RuntimeError:
            if encoder.mean.is_meta:  # that device lacks some operations
                continue
            raise
        shapes = [MapShape(depth, channels=maps[depth].shape[1], side=maps[depth].shape[2]) for depth in depths]
        return shapes if shapes[0].side > shapes[-1].side else shapes[-1:]
    return [MapShape(None, encoder.dimensions, side=1)]


def features_and_maps(encoder: Encoder, pixels: Tensor, shapes: Sequence[MapShape]) -> tuple[Tensor, list[Tensor]]:
    """Return the features of B x 3 x H x W pixels, and a B x C x h x w map for each of the shapes."""
    depths = [shape.depth for shape in shapes if shape.depth is not None]
    features, maps = encoder.outputs(pixels, depths)
    if not depths:
        return features, [features[:, :, None, None]]
    return features, [maps[depth] for depth in depths]


def takes_size(encoder: Encoder, size: int) -> bool:
    """Tell whether a network runs on images of some size. Some, such as Swin, take only the one they were made for."""
    try:
        _trial_pass(encoder, size, depths=[])
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def resized(pixels: Tensor, size: int) -> Tensor:
    """Return B x 3 x H x W pixels squashed to a square."""
    if pixels.shape[2:] == (size, size):
        return pixels
    return functional.interpolate(pixels.float(), (size, size), mode="bilinear", antialias=True)


@torch.no_grad()
def _trial_pass(encoder: Encoder, size: int, depths: Sequence[int]) -> dict[int, Tensor]:
    """Return the maps of a black image. The network is in eval mode so that its batch norms learn nothing from it."""
    was_training = encoder.training
    try:
        with torch.device(encoder.mean.device):
            _, maps = encoder.eval().outputs(torch.zeros(1, 3, size, size), depths)
    finally:
        encoder.train(was_training)
    return maps
