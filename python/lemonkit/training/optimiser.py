"""AdamW with layer-wise rates, and the schedule that drives it."""

import math
from typing import Any

from torch import nn
from torch.optim import AdamW

from lemonkit.plugins.training import Learner
from lemonkit.training.config import PretrainOptions


def build_optimiser(learner: Learner, options: PretrainOptions) -> AdamW:
    """Also freezes the student's first layers, if the options say so."""
    layers = learner.student.layers()
    frozen = int(options.frozen_layers * len(layers))
    for layer in layers[:frozen]:
        for parameter in layer:
            parameter.requires_grad_(False)

    groups = []
    for below_top, layer in enumerate(reversed(layers[frozen:])):
        rate = options.learning_rate * options.layer_decay**below_top
        groups += _groups(layer, rate, options.heads_first, options.weight_decay)
    backbone = set(learner.student.parameters())
    heads = [parameter for parameter in learner.parameters() if parameter not in backbone]
    return AdamW(groups + _groups(heads, options.head_learning_rate, 0, options.weight_decay), fused=True)


def _groups(parameters: list[nn.Parameter], peak: float, start: float, decay: float) -> list[dict[str, Any]]:
    """Biases, norms and scales are spared weight decay."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    by_decay = [([p for p in trained if p.ndim > 1], decay), ([p for p in trained if p.ndim <= 1], 0.0)]
    return [{"params": some, "weight_decay": decay, "peak": peak, "start": start} for some, decay in by_decay if some]


def set_rates(optimiser: AdamW, progress: float, warmup: float) -> None:
    for group in optimiser.param_groups:
        own_progress = (progress - group["start"]) / (1 - group["start"])
        group["lr"] = group["peak"] * warm_cosine(own_progress, warmup)


def warm_cosine(progress: float, warmup: float) -> float:
    """Zero until `progress` is 0, one at `warmup`, and zero again at 1."""
    if progress < warmup:
        return max(progress, 0) / warmup if warmup else 0
    return (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
