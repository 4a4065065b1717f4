"""AdamW with layer-wise learning-rate decay, and the schedules of its learning rate and weight decay."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn
from torch.optim import AdamW

from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.durations import fraction_of_steps
from lemonkit.plugins.training import Learner
from lemonkit.training.config import TrainerOptions


class Scales(NamedTuple):
    """A parameter's factors on the backbone's learning rate, or None for a head's, and on the weight decay."""

    learning_rate: float | None
    weight_decay: float


def freeze_first_layers(encoder: Encoder, fraction: float) -> None:
    """Freeze a fraction of the encoder's layers, from the input up."""
    layers = encoder.layers()
    for layer in layers[: int(fraction * len(layers))]:
        for parameter in layer:
            parameter.requires_grad_(False)


def parameter_scales(learner: Learner, options: TrainerOptions) -> list[Scales]:
    """Return the scales of each of the learner's parameters.

    The list is in the order of `learner.parameters()`. That order survives activation checkpointing, which changes
    the parameters' names, and FSDP, which replaces the parameters themselves.
    """
    layers = list(learner.student.layers())
    layers[0] = [*layers[0], *learner.input_parameters()]
    lr_scale_of: dict[nn.Parameter, float] = {}
    for depth, layer in enumerate(layers):
        for parameter in layer:
            lr_scale_of[parameter] = options.layer_decay ** (len(layers) - 1 - depth)
    return [
        _scales(name, parameter, lr_scale_of.get(parameter), options) for name, parameter in learner.named_parameters()
    ]


def _scales(name: str, parameter: nn.Parameter, lr_scale: float | None, options: TrainerOptions) -> Scales:
    """Apply the rules that go by timm's names. Biases, norms and gains get no weight decay."""
    decay_scale = 1.0 if parameter.ndim > 1 else 0.0
    if lr_scale is None:
        return Scales(None, decay_scale)
    if "patch_embed" in name:
        return Scales(lr_scale * options.patch_embedding_rate, decay_scale)
    if name.endswith(".cls_token"):
        # AdamW multiplies the decay by the learning rate.
        return Scales(lr_scale * options.class_token_rate, decay_scale / options.class_token_rate)
    if name.endswith(".gamma") and options.decay_layer_scale:
        return Scales(lr_scale, 1.0)
    return Scales(lr_scale, decay_scale)


def build_optimiser(learner: Learner, scales: Sequence[Scales]) -> AdamW:
    """Return AdamW with a group for each different one of the `parameter_scales`."""
    grouped: defaultdict[Scales, list[nn.Parameter]] = defaultdict(list)
    for parameter, its_scales in zip(learner.parameters(), scales, strict=True):
        if parameter.requires_grad:
            grouped[its_scales].append(parameter)
    groups: list[dict[str, Any]] = []
    for (lr_scale, decay_scale), parameters in grouped.items():
        groups.append({"params": parameters, "lr_scale": lr_scale, "decay_scale": decay_scale})
    return AdamW(groups, fused=True)


def apply_schedules(optimiser: AdamW, progress: float, total_steps: int, options: TrainerOptions) -> float:
    """Set each group's learning rate and weight decay, and return the learning rate of the backbone's last layer."""
    backbone_peak = options.learning_rate * options.rate_scale
    head_peak = backbone_peak if options.head_learning_rate is None else options.head_learning_rate * options.rate_scale
    head_lr = _warmup_cosine(head_peak, 0, progress, total_steps, options)
    backbone_lr = _warmup_cosine(backbone_peak, options.heads_first, progress, total_steps, options)
    final_weight_decay = options.weight_decay if options.final_weight_decay is None else options.final_weight_decay
    weight_decay = _cosine(options.weight_decay, final_weight_decay, progress)
    for group in optimiser.param_groups:
        if group["lr_scale"] is None:
            group["lr"] = head_lr
        else:
            group["lr"] = group["lr_scale"] * backbone_lr
        group["weight_decay"] = group["decay_scale"] * weight_decay
    return backbone_lr


def _warmup_cosine(peak: float, delay: float, progress: float, total_steps: int, options: TrainerOptions) -> float:
    """Return a learning rate that is zero until `delay`, then warms up linearly to `peak`, then falls on a cosine."""
    if progress < delay:
        return 0.0
    progress = (progress - delay) / (1 - delay)
    warmup = fraction_of_steps(options.warmup, total_steps * (1 - delay))
    if progress < warmup:
        return peak * progress / warmup
    final = min(options.final_learning_rate, peak)
    return _cosine(peak, final, (progress - warmup) / (1 - warmup))


def _cosine(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2
