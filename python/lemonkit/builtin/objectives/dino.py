"""DINO (Caron et al. 2021): from any view, a student predicts what its own moving average makes of another."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Literal, Self

import torch
import torch.distributed as dist
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Learner, Objective

GLOBAL_VIEWS = 2


class Dino(Objective):
    """`momentum` is the teacher's at the start; it rises to 1. `koleo` weighs DINOv2's term that spreads features.

    `balancing` keeps the targets from collapsing. A moving centre needs a teacher that changes slowly.
    """

    balancing: Literal["centring", "sinkhorn"] = "centring"
    prototypes: PositiveInt = 65536
    hidden: PositiveInt = 2048
    bottleneck: PositiveInt = 256
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: PositiveFloat = 0.04
    momentum: float = Field(0.996, ge=0, le=1)
    centre_momentum: float = Field(0.9, ge=0, le=1)
    koleo: float = Field(0.0, ge=0)

    def build(self, encoder: Encoder) -> Learner:
        return DinoLearner(self, encoder)


class PrototypeHead(nn.Module):
    """Cosine similarities of a projected feature to learnt prototypes."""

    def __init__(self, dimensions: int, options: Dino) -> None:
        super().__init__()
        widths = itertools.pairwise([dimensions, options.hidden, options.hidden, options.bottleneck])
        first, second, third = layers = [nn.Linear(*pair) for pair in widths]
        for layer in layers:
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.projection = nn.Sequential(first, nn.GELU(), second, nn.GELU(), third)
        self.prototypes = nn.Parameter(torch.randn(options.prototypes, options.bottleneck) / options.bottleneck**0.5)

    def forward(self, features: Tensor) -> Tensor:
        projected = functional.normalize(self.projection(features), dim=-1)
        return functional.linear(projected, functional.normalize(self.prototypes, dim=-1)).float()


class DinoLearner(Learner):
    centre: Tensor

    def __init__(self, options: Dino, encoder: Encoder) -> None:
        super().__init__()
        self._options = options
        self.student, self.student_head = encoder, PrototypeHead(encoder.dimensions, options)
        self.teacher = copy.deepcopy(encoder).requires_grad_(False)
        self.teacher_head = copy.deepcopy(self.student_head).requires_grad_(False)
        self.register_buffer("centre", torch.full((options.prototypes,), math.nan))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        targets = self._targets(views[:GLOBAL_VIEWS])
        features = _encode(self.student, views)
        loss = cross_view_loss(self.student_head(features) / self._options.student_temperature, targets)
        if self._options.koleo and len(views[0]) > 1:
            loss = loss + self._options.koleo * koleo_loss(features[:GLOBAL_VIEWS])
        # In a collapse the two entropies meet, at 0 or at log(prototypes).
        return {
            "loss": loss,
            "target_entropy": torch.special.entr(targets).sum(-1).mean(),
            "batch_entropy": torch.special.entr(targets.mean((0, 1))).sum(),
        }

    @torch.no_grad()
    def _targets(self, views: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.teacher_head(_encode(self.teacher, views))
        if self._options.balancing == "sinkhorn":
            return sinkhorn(logits / self._options.teacher_temperature)
        mean = _mean_over_ranks(logits.mean((0, 1)))
        # Pretrained features of one domain share a large mean; a centre that began at 0 would teach only that.
        self.centre.copy_(torch.where(self.centre.isnan(), mean, self.centre))
        targets = ((logits - self.centre) / self._options.teacher_temperature).softmax(-1)
        self.centre.lerp_(mean, 1 - self._options.centre_momentum)
        return targets

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        pull = (1 - self._options.momentum) * (1 + math.cos(math.pi * progress)) / 2
        for teacher, student in (self.teacher, self.student), (self.teacher_head, self.student_head):
            for average, current in zip(teacher.state_dict().values(), student.state_dict().values(), strict=True):
                if average.is_floating_point():
                    average.lerp_(current, pull)

    def result(self) -> Encoder:
        return self.teacher


def _encode(encoder: Encoder, views: Sequence[Tensor]) -> Tensor:
    """Views x batch x features, with one pass for each run of equally sized views."""
    runs = itertools.groupby(views, key=lambda view: view.shape)
    return torch.cat([encoder(torch.cat(list(run))) for _, run in runs]).reshape(len(views), len(views[0]), -1)


def _mean_over_ranks(values: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(values)
        values /= dist.get_world_size()
    return values


def sinkhorn(logits: Tensor) -> Tensor:
    """Targets for views x batch x prototypes, under which the whole batch uses every prototype about equally."""
    targets = (logits - _mean_over_ranks(logits.mean((0, 1)))).double().exp()
    for _ in range(3):
        targets /= _mean_over_ranks(targets.mean((0, 1)))
        targets /= targets.sum(-1, keepdim=True)
    return targets.float()


def cross_view_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Mean cross-entropy over all pairs of a teacher's view and another view of the student's.

    Both are views x batch x prototypes, and the teacher's views are the student's first.
    """
    log_chances = logits.log_softmax(-1)
    all_pairs = (targets.sum(0) * log_chances.sum(0)).sum(-1)
    same_view = (targets * log_chances[: len(targets)]).sum((0, -1))
    return -(all_pairs - same_view).mean() / (len(targets) * (len(logits) - 1))


def koleo_loss(features: Tensor) -> Tensor:
    """Minus the mean log distance to the nearest other frame of this rank's batch, summed over the views."""
    with torch.autocast(features.device.type, enabled=False):
        unit = functional.normalize(features.float(), dim=-1)
        similarities = unit.detach() @ unit.detach().mT
        similarities.diagonal(dim1=1, dim2=2).fill_(-2)
        nearest = unit.take_along_dim(similarities.argmax(-1, keepdim=True), dim=1)
        # The floor keeps two equal frames from giving an infinite loss.
        return -((unit - nearest).square().sum(-1) + 1e-8).log().mean(-1).sum() / 2
