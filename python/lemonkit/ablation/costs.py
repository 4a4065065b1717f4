"""Measures what a backbone costs to run: its parameters, and its latency on one image."""

import re
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from lemonkit._io.checked_files import read_checked, write_checked
from lemonkit._io.hashing import key_of
from lemonkit.evaluation import load_encoder
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.prediction import describe_hardware, measure_latency

LATENCY_FOLDER = "latency"


class BackboneCost(BaseModel):
    """The size and the speed of a backbone, without any head.

    Attributes:
        latency: The median ms from one image of its input size to its features.
        hardware: The device, and for a CPU the number of threads, that gave that latency.
    """

    parameters: int
    latency: float
    hardware: str


def backbone_cost(backbone: Backbone, device: str, output: Path) -> BackboneCost:
    """Return a backbone's cost. An output folder keeps one measurement for each architecture and hardware."""
    hardware = describe_hardware(device)
    file = output / LATENCY_FOLDER / key_of(_architecture(backbone), hardware)
    stored = read_checked(file)
    if stored:
        return BackboneCost.model_validate_json(stored)
    cost = _measure(load_encoder(backbone, device, seed=0), hardware)
    write_checked(file, cost.model_dump_json().encode())
    return cost


def _architecture(backbone: Backbone) -> object:
    """Return what a backbone's speed depends on, which its weights are no part of."""
    outline = backbone.outline()
    shapes = [tuple(parameter.shape) for parameter in outline.parameters()]
    if not shapes:  # its network is not PyTorch's, so only its options describe it
        return backbone.record()
    layers = re.sub(r" at 0x\w+", "", repr(outline))  # the address of a function differs in each process
    return layers, shapes, outline.size


def _measure(encoder: Encoder, hardware: str) -> BackboneCost:
    image = np.random.default_rng(0).integers(0, 256, (encoder.size, encoder.size, 3), np.uint8)
    latency = measure_latency(lambda: encoder.embed([image]))
    parameters = sum(parameter.numel() for parameter in encoder.parameters())
    return BackboneCost(parameters=parameters, latency=round(latency, 3), hardware=hardware)
