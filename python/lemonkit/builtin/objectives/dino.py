"""DINO (Caron et al. 2021): from any view, a student predicts what its own moving average makes of another."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.builtin.objectives.losses import cross_view_loss, drift_loss, koleo_loss
from lemonkit.builtin.objectives.targets import Centring, Sinkhorn, Targets
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Learner, Objective

Module = TypeVar("Module", bound=nn.Module)
GLOBAL_VIEWS = 2
LEAST_INFORMATION = 0.01  # nats by which a frame's target must differ from the batch's


class Dino(Objective):
    """`momentum` is the teacher's at the start; it rises to 1. `koleo` weighs DINOv2's term that spreads features.

    `balancing` keeps the targets from collapsing. A moving centre needs a teacher that changes slowly.
    `anchor` weighs a term that holds features near those of pretrained starting weights.
    `temperature_warmup` and `prototypes_held` are shares of the steps.
    """

    balancing: Literal["centring", "sinkhorn"] = "centring"
    prototypes: int = Field(65536, ge=2, le=1 << 22)
    hidden: PositiveInt = 2048
    bottleneck: PositiveInt = 256
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: PositiveFloat = 0.04
    final_teacher_temperature: PositiveFloat | None = None
    temperature_warmup: float = Field(0.3, gt=0, le=1)
    momentum: float = Field(0.996, ge=0, le=1)
    centre_momentum: float = Field(0.9, ge=0, le=1)
    warm_centre: bool = True
    prototypes_held: float = Field(0.0, ge=0, le=1)
    koleo: NonNegativeFloat = 0.0
    anchor: NonNegativeFloat = 0.0

    def build(self, encoder: Encoder) -> Learner:
        return DinoLearner(self, encoder)

    def targets(self) -> Targets:
        if self.balancing == "sinkhorn":
            return Sinkhorn()
        return Centring(self.prototypes, self.centre_momentum, self.warm_centre)

    def temperature(self, progress: float) -> float:
        rise = (self.final_teacher_temperature or self.teacher_temperature) - self.teacher_temperature
        return self.teacher_temperature + rise * min(progress / self.temperature_warmup, 1)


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
        # Weight normalisation's fused kernel makes half of the passes that `normalize` would.
        unit = torch._weight_norm(self.prototypes, self.prototypes.new_ones(len(self.prototypes), 1))
        return functional.linear(projected, unit)


class DinoLearner(Learner):
    def __init__(self, options: Dino, encoder: Encoder) -> None:
        super().__init__()
        self._options = options
        self.student, self.student_head = encoder, PrototypeHead(encoder.dimensions, options)
        self.teacher, self.teacher_head = frozen_copy(encoder), frozen_copy(self.student_head)
        self.start = frozen_copy(encoder) if options.anchor and encoder.pretrained else None
        self.targets = options.targets()
        self._pairs: list[tuple[nn.Module, nn.Module]] = [(self.teacher, self.student)]
        self._pairs.append((self.teacher_head, self.student_head))
        self._cross_view_loss = cross_view_loss

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for encoder in self.teacher, self.start or self.teacher:
            encoder.eval()
        # As in DINO, the teacher normalises by its own batches. Running means lag behind, and it collapses.
        for module in self.teacher.modules():
            module.training = mode and getattr(module, "track_running_stats", False)
        return self

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        temperature = self._temperature(views, progress)
        with torch.no_grad():
            targets = self.targets(self.teacher_head(encode(self.teacher, views[:GLOBAL_VIEWS])), temperature)
        return self._terms(views, encode(self.student, views), targets)

    def _temperature(self, views: Sequence[Tensor], progress: float) -> Tensor:
        """A tensor, so that its schedule recompiles nothing."""
        if len(views) < GLOBAL_VIEWS:
            raise LemonError("it needs at least two views of each frame")
        return torch.full((), self._options.temperature(progress), device=views[0].device)

    def _terms(self, views: Sequence[Tensor], features: Tensor, targets: Tensor) -> dict[str, Tensor]:
        options = self._options
        loss = self._cross_view_loss(self.student_head(features), targets, options.student_temperature)
        terms = {"dino": loss}
        if options.koleo and len(views[0]) > 1:
            terms["koleo"] = koleo_loss(features[:GLOBAL_VIEWS])
            loss = loss + options.koleo * terms["koleo"]
        if self.start:
            with torch.no_grad():
                at_start = encode(self.start, views[:GLOBAL_VIEWS])
            terms["drift"] = drift_loss(features[:GLOBAL_VIEWS], at_start)
            loss = loss + options.anchor * terms["drift"]
        # In a collapse the two entropies meet, at 0 or at log(prototypes).
        terms["target_entropy"] = torch.special.entr(targets).sum(-1).mean()
        terms["batch_entropy"] = torch.special.entr(targets.mean((0, 1))).sum()
        return {"loss": loss} | terms

    def held(self, progress: float) -> Sequence[nn.Parameter]:
        heads = [head for _, head in self._pairs if isinstance(head, PrototypeHead)]
        return [head.prototypes for head in heads if progress < self._options.prototypes_held]

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        pull = (1 - self._options.momentum) * (1 + math.cos(math.pi * progress)) / 2
        for teacher, student in self._pairs:
            torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), pull)
        for targets in self._all_targets():
            targets.after_step()

    def collapse(self, terms: Mapping[str, float]) -> str | None:
        if terms["batch_entropy"] - terms["target_entropy"] > LEAST_INFORMATION:
            return None
        table = f"objective.{self._options.name}"
        if terms["target_entropy"] > math.log(self._options.prototypes) / 2:
            remedy = f"lower {table}.teacher_temperature or pretrain.learning_rate, or raise --batch-size"
            return f"the teacher gives every frame the same flat target; {remedy}"
        remedy = f'set {table}.balancing="sinkhorn", or raise {table}.momentum'
        return f"the teacher gives every frame the same few prototypes; {remedy}"

    def compile_parts(self) -> None:
        super().compile_parts()
        self._cross_view_loss = fused(cross_view_loss)
        for targets in self._all_targets():
            for name in {"softened", "log_mass"} & set(dir(targets)):
                setattr(targets, name, fused(getattr(targets, name)))

    def result(self) -> Encoder:
        return self.teacher

    def _all_targets(self) -> list[Targets]:
        return [module for module in self.children() if isinstance(module, Targets)]


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


def fused(function: Any) -> Any:
    return torch.compile(function, dynamic=False)


def encode(encoder: Encoder, views: Sequence[Tensor]) -> Tensor:
    """Views x batch x features, with one pass for each run of equally sized views."""
    runs = itertools.groupby(views, key=lambda view: view.shape)
    return torch.cat([encoder(torch.cat(list(run))) for _, run in runs]).reshape(len(views), len(views[0]), -1)
