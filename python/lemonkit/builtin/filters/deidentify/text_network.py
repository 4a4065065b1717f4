"""PaddleOCR's text detector as a torch module, so that it runs on a GPU with no other runtime.

The layers and their weights come from the ONNX file, in its order, and this module connects them. It is a light CNN
with a feature pyramid, and a head that gives a probability for each pixel.
"""

from collections import deque
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

STAGE_DEPTHS = (2, 3, 5, 3)  # blocks at 1/4, 1/8, 1/16 and 1/32 of the input's size
BLOCKS_WITH_GATES = {(0, 0), (1, 1), (2, 1), (2, 3), (3, 1)}  # by stage and block
# The slopes of the gates' hard sigmoids:
BACKBONE_GATE_SLOPE = 1 / 6
PYRAMID_GATE_SLOPE = 0.2

Layers = deque[nn.Module]  # convolutions with their weights; each part of the network takes the next ones


class TextNetwork(nn.Module):
    """Gives each pixel of an image the probability that it lies in the kernel of a line of text."""

    def __init__(self, onnx_file: Path) -> None:
        super().__init__()
        layers = _read_convolutions(onnx_file)
        self.stem = _Stem(layers)
        self.stages = nn.ModuleList()
        for stage, depth in enumerate(STAGE_DEPTHS):
            blocks = []
            for block in range(depth):
                has_gate = (stage, block) in BLOCKS_WITH_GATES
                blocks.append(_Block(layers, has_gate, downsamples=stage > 0 and block == 0))
            self.stages.append(nn.Sequential(*blocks))
        self.pyramid = _Pyramid(layers)
        convolution, first_upsampling, second_upsampling = layers
        self.head = nn.Sequential(convolution, nn.ReLU(), first_upsampling, nn.ReLU(), second_upsampling, nn.Sigmoid())

    def forward(self, images: Tensor) -> Tensor:
        """Return N x 1 x H x W probabilities for N x 3 x H x W images, which are BGR and run from -1 to 1."""
        features = self.stem(images)
        feature_maps = []
        for stage in self.stages:
            features = stage(features)
            feature_maps.append(features)
        probabilities: Tensor = self.head(self.pyramid(feature_maps))
        return probabilities


class _Stem(nn.Module):
    """Shrinks an image to a quarter of its size, through a branch of max pooling and one of 2 x 2 convolutions."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        pad = nn.ZeroPad2d((0, 1, 0, 1))  # keeps the size under a 2 x 2 kernel
        self.first = nn.Sequential(layers.popleft(), nn.ReLU())
        self.pooling = nn.Sequential(pad, nn.MaxPool2d(2, stride=1))
        self.convolutions = nn.Sequential(pad, layers.popleft(), nn.ReLU(), pad, layers.popleft(), nn.ReLU())
        self.last = nn.Sequential(layers.popleft(), nn.ReLU(), layers.popleft(), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        features = self.first(images)
        branches = torch.cat([self.pooling(features), self.convolutions(features)], dim=1)
        shrunk: Tensor = self.last(branches)
        return shrunk


class _Gate(nn.Module):
    """Scales each channel by squeeze and excitation. With `is_residual`, the result is added to the input."""

    def __init__(self, layers: Layers, slope: float, is_residual: bool) -> None:
        super().__init__()
        self.excite = nn.Sequential(layers.popleft(), nn.ReLU(), layers.popleft())
        self.slope = slope
        self.is_residual = is_residual

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.excite(features.mean(dim=(2, 3), keepdim=True))
        scales = (self.slope * logits + 0.5).clamp(0, 1)
        if self.is_residual:
            scales = scales + 1
        return features * scales


class _Block(nn.Module):
    """A depthwise convolution, perhaps a gate, and an MLP over the channels, residual unless the block downsamples."""

    def __init__(self, layers: Layers, has_gate: bool, downsamples: bool) -> None:
        super().__init__()
        self.spatial = nn.Sequential(layers.popleft())
        if has_gate:
            self.spatial.append(_Gate(layers, BACKBONE_GATE_SLOPE, is_residual=False))
        self.mlp = nn.Sequential(layers.popleft(), nn.GELU(), layers.popleft())
        self.downsamples = downsamples

    def forward(self, features: Tensor) -> Tensor:
        mixed: Tensor = self.spatial(features)
        output: Tensor = self.mlp(mixed)
        if self.downsamples:
            return output
        return mixed + output


class _Pyramid(nn.Module):
    """Adds each stage's features to the next finer one's, and joins all at the finest size. The coarsest is first."""

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(self._gated(layers, convolution_count=1) for _ in STAGE_DEPTHS)
        self.outputs = nn.ModuleList(self._gated(layers, convolution_count=2) for _ in STAGE_DEPTHS)

    @staticmethod
    def _gated(layers: Layers, convolution_count: int) -> nn.Module:
        convolutions = [layers.popleft() for _ in range(convolution_count)]
        return nn.Sequential(*convolutions, _Gate(layers, PYRAMID_GATE_SLOPE, is_residual=True))

    def forward(self, feature_maps: list[Tensor]) -> Tensor:
        finest_size = feature_maps[0].shape[2:]
        coarser = None
        levels = []
        for features, lateral, output in zip(reversed(feature_maps), self.laterals, self.outputs, strict=True):
            merged = lateral(features)
            if coarser is not None:
                merged = merged + functional.interpolate(coarser, scale_factor=2)
            levels.append(functional.interpolate(output(merged), finest_size))
            coarser = merged
        return torch.cat(levels, dim=1)


def _read_convolutions(onnx_file: Path) -> Layers:
    """Return the convolutions of an ONNX graph in its order. A constant that is added to one's output is its bias."""
    graph = onnx.load(onnx_file).graph
    constants = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    layers: Layers = deque()
    layer_of_output = {}
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose"):
            layers.append(_convolution(node, constants[node.input[1]]))
            layer_of_output[node.output[0]] = layers[-1]
        elif node.op_type == "Identity" and node.input[0] in layer_of_output:
            layer_of_output[node.output[0]] = layer_of_output[node.input[0]]
        elif node.op_type == "Add" and node.input[0] in layer_of_output and node.input[1] in constants:
            layer_of_output[node.input[0]].bias = nn.Parameter(constants[node.input[1]].flatten())
    return layers


def _convolution(node: onnx.NodeProto, weight: Tensor) -> nn.Module:
    """Return the torch layer of a Conv or a ConvTranspose node, without a bias."""
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    kernel = attributes["kernel_shape"]
    stride = attributes["strides"]
    # On the meta device, building a layer draws none of torch's random numbers.
    layer: nn.Module
    if node.op_type == "ConvTranspose":
        layer = nn.ConvTranspose2d(weight.shape[0], weight.shape[1], kernel, stride, bias=False, device="meta")
    else:
        groups = attributes["group"]
        padding = attributes.get("pads", [0])[0]
        in_channels = groups * weight.shape[1]
        layer = nn.Conv2d(in_channels, len(weight), kernel, stride, padding, groups=groups, bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer
