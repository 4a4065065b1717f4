"""DINO: from any view of a frame, a student predicts what its EMA teacher makes of the global views.

Caron et al. 2021, "Emerging Properties in Self-Supervised Vision Transformers", section 3.1.

The attributes of a learner that hold tensors name them in checkpoints, so renaming one stops earlier runs resuming.
"""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lemonkit.builtin.objectives.losses.centering import Centering, EmaCentering, SinkhornKnopp
from lemonkit.builtin.objectives.losses.dino import DinoLoss
from lemonkit.builtin.objectives.losses.koleo import koleo_loss
from lemonkit.plugins import Duration, Encoder, Learner, Objective, added_option, fraction_of_steps

_Module = TypeVar("_Module", bound=nn.Module)
HeldDuration = Duration[Annotated[float, Field(ge=0, le=1)]]

GLOBAL_VIEWS = 2
# The teacher has collapsed if its output for a frame is within this many nats of its mean over the batch.
_MIN_INFORMATION = 0.01


class Dino(Objective):
    """Self-distillation from an EMA teacher (DINO), for any backbone. The teacher is exported.

    The projection head is an MLP of width `hidden` that projects to `bottleneck` dimensions, followed by a layer with
    `prototypes` outputs. `prototypes_held` is the fraction of the steps, at the start, for which that last layer is
    frozen. `learn_gains` trains the length of each prototype, which is otherwise 1.

    `student_temperature` and `teacher_temperature` are the softmax temperatures. If `final_teacher_temperature` is set,
    the teacher's moves linearly to that value, over the fraction `temperature_warmup` of the steps. Both
    `temperature_warmup` and `prototypes_held` also take a number of steps, as in `{ steps = 1250, at_most = 0.01 }`.

    `momentum` is the initial momentum of the teacher's EMA, and rises to 1 on a cosine. `teacher_drop_path` leaves the
    teacher in training mode, with the student's stochastic depth.

    `balancing` chooses the centering that keeps the teacher from collapsing: "sinkhorn" for Sinkhorn-Knopp, or
    "centring" for an EMA of the batch mean, which needs a teacher that changes slowly. `centre_momentum` is the
    momentum of that EMA, and `warm_centre` starts it at the first batch's mean instead of at 0.

    `koleo` is the weight of the KoLeo regulariser. `anchor` is the weight of a loss that keeps the features near those
    of pretrained starting weights. That loss is logged as `drift`.
    """

    balancing: Literal["centring", "sinkhorn"] = "centring"
    prototypes: int = Field(65536, ge=2, le=1 << 22)
    hidden: PositiveInt = 2048
    bottleneck: PositiveInt = 256
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: PositiveFloat = 0.04
    final_teacher_temperature: PositiveFloat | None = None
    temperature_warmup: Duration[Annotated[float, Field(gt=0, le=1)]] = 0.3
    momentum: float = Field(0.996, ge=0, le=1)
    centre_momentum: float = Field(0.9, ge=0, le=1)
    warm_centre: bool = True
    prototypes_held: HeldDuration = 0.0
    learn_gains: bool = added_option(False)
    teacher_drop_path: bool = added_option(False)
    koleo: NonNegativeFloat = 0.0
    anchor: NonNegativeFloat = 0.0

    def build(self, encoder: Encoder) -> Learner:
        """Return the student and its EMA teacher, each with a projection head."""
        return DinoLearner(self, encoder)

    def build_centering(self) -> Centering:
        """Return the centering that `balancing` names."""
        if self.balancing == "sinkhorn":
            return SinkhornKnopp()
        return EmaCentering(self.prototypes, self.centre_momentum, self.warm_centre)

    def teacher_temperature_at(self, progress: float, total_steps: int) -> float:
        """Return the teacher's temperature, which moves linearly to its final value."""
        if self.final_teacher_temperature is None:
            return self.teacher_temperature
        warmup = fraction_of_steps(self.temperature_warmup, total_steps)
        if progress >= warmup:
            return self.final_teacher_temperature
        rise = self.final_teacher_temperature - self.teacher_temperature
        return self.teacher_temperature + rise * progress / warmup

    def ema_momentum_at(self, progress: float) -> float:
        """Return the momentum of the teacher's EMA, which rises to 1 on a cosine."""
        return 1 - (1 - self.momentum) * (1 + math.cos(math.pi * progress)) / 2


class DinoHead(nn.Module):
    """The projection head: an MLP, L2 normalisation, and a weight-normalised layer of prototypes."""

    def __init__(self, dimensions: int, bottleneck: int, options: Dino) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            nn.Linear(dimensions, options.hidden),
            nn.GELU(),
            nn.Linear(options.hidden, options.hidden),
            nn.GELU(),
            nn.Linear(options.hidden, bottleneck),
        )
        for layer in self.projection:
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.prototypes = nn.Parameter(torch.randn(options.prototypes, bottleneck) / bottleneck**0.5)
        # As a column they get weight decay, like DINOv2's.
        self.gains = nn.Parameter(torch.ones(options.prototypes, 1)) if options.learn_gains else None

    def forward(self, *feature_sets: Tensor) -> list[Tensor]:
        """Return each set's logits: the cosines between its projected features and the prototypes, times any gains."""
        scales = torch.linalg.vector_norm(self.prototypes, dim=-1, keepdim=True).reciprocal()
        if self.gains is not None:
            scales = scales * self.gains
        weight = self.prototypes * scales
        projected = [functional.normalize(self.projection(features), dim=-1) for features in feature_sets]
        return [functional.linear(features, weight) for features in projected]


class DinoLearner(Learner):
    """A student and its EMA teacher.

    Attributes:
        start: A frozen copy of pretrained starting weights, if the anchor term is on.
        targets: The centering of the teacher's outputs.
        ema_pairs: Each of the teacher's modules, with the student's of which it is the EMA.
    """

    def __init__(self, options: Dino, encoder: Encoder) -> None:
        super().__init__()
        self.options = options
        self.student = encoder
        self.student_head = DinoHead(encoder.dimensions, options.bottleneck, options)
        self.teacher = frozen_copy(self.student)
        self.teacher_head = frozen_copy(self.student_head)
        self.start = frozen_copy(encoder) if options.anchor and encoder.pretrained else None
        self.targets = options.build_centering()
        self.dino_loss = DinoLoss(options.student_temperature)
        self.ema_pairs: list[tuple[nn.Module, nn.Module]] = [
            (self.teacher, self.student),
            (self.teacher_head, self.student_head),
        ]

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Give the teacher the global views and the student all views, and return the loss and its terms."""
        with torch.no_grad():
            [teacher_logits] = self.teacher_head(encode_views(self.teacher, views[:GLOBAL_VIEWS]))
            teacher_probabilities = self.targets(teacher_logits, self.teacher_temperature(progress))
            del teacher_logits  # they are large, and the student's pass needs the memory
        student_features = encode_views(self.student, views)
        [student_logits] = self.student_head(student_features)
        return self.image_level_terms(views, student_features, student_logits, teacher_probabilities)

    def teacher_temperature(self, progress: float) -> Tensor:
        """Return the temperature as a tensor, so that its schedule compiles nothing anew."""
        temperature = self.options.teacher_temperature_at(progress, self.training_steps)
        return torch.full((), temperature, device=self.student.mean.device)

    def image_level_terms(
        self, views: Sequence[Tensor], student_features: Tensor, student_logits: Tensor, teacher_probabilities: Tensor
    ) -> dict[str, Tensor]:
        """Return the weighted sum of the DINO, KoLeo and anchor losses, each of them, and the teacher's entropies."""
        global_features = student_features[:GLOBAL_VIEWS]
        terms = {"dino": self.dino_loss(student_logits, teacher_probabilities)}
        loss = terms["dino"]
        if self.options.koleo and len(views[0]) > 1:
            terms["koleo"] = koleo_loss(global_features)
            loss = loss + self.options.koleo * terms["koleo"]
        if self.start is not None:
            with torch.no_grad():
                starting_features = encode_views(self.start, views[:GLOBAL_VIEWS])
            cosines = functional.cosine_similarity(global_features.float(), starting_features.float(), dim=-1)
            terms["drift"] = 1 - cosines.mean()
            loss = loss + self.options.anchor * terms["drift"]
        terms["target_entropy"] = torch.special.entr(teacher_probabilities).sum(-1).mean()
        terms["batch_entropy"] = torch.special.entr(teacher_probabilities.mean((0, 1))).sum()
        return {"loss": loss, **terms}

    def after_step(self, progress: float) -> None:
        """Make the EMA update of the teacher and of its centre."""
        ema_update = get_ema_multi_avg_fn(self.options.ema_momentum_at(progress))
        for teacher, student in self.ema_pairs:
            ema_update(list(teacher.parameters()), list(student.parameters()), None)
        self.targets.after_step()

    def held(self, progress: float) -> Sequence[nn.Parameter]:
        """Freeze the student's prototypes and their gains for the first steps."""
        if progress >= fraction_of_steps(self.options.prototypes_held, self.training_steps):
            return []
        heads = [student for _, student in self.ema_pairs if isinstance(student, DinoHead)]
        return [parameter for head in heads for parameter in head.parameters(recurse=False)]

    def collapse(self, terms: Mapping[str, float]) -> str | None:
        """Report a teacher that gives all frames one output. Its entropies then meet, at 0 or at log(prototypes)."""
        if terms["batch_entropy"] - terms["target_entropy"] > _MIN_INFORMATION:
            return None
        table = f"objective.{self.options.name}"
        if terms["target_entropy"] > math.log(self.options.prototypes) / 2:
            remedy = f"lower {table}.teacher_temperature or pretrain.learning_rate, or raise --batch-size"
            return f"the teacher gives every frame the same flat target; {remedy}"
        remedy = f'set {table}.balancing="sinkhorn", or raise {table}.momentum'
        return f"the teacher gives every frame the same few prototypes; {remedy}"

    def train(self, mode: bool = True) -> Self:
        """Set the student's mode. Unless it drops paths, the teacher stays in eval mode, apart from batch norms."""
        super().train(mode)
        if self.start is not None:
            self.start.eval()
        self.teacher.train(mode and self.options.teacher_drop_path)
        # As in DINO, the teacher normalises by its batches. Running statistics lag behind, and it would collapse.
        for module in self.teacher.modules():
            if getattr(module, "track_running_stats", False):
                module.training = mode
        return self

    def compile_parts(self) -> None:
        """Compile the blocks, and the passes over the prototypes' logits."""
        super().compile_parts()
        self.dino_loss.cross_entropy.kernel.compile(dynamic=False)
        self.targets.compile_kernels()

    def result(self) -> Encoder:
        """Return the teacher, whose features are better than the student's."""
        return self.teacher


def frozen_copy(module: _Module) -> _Module:
    """Return a copy of a module whose parameters need no gradients."""
    return copy.deepcopy(module).requires_grad_(False)


def encode_views(encoder: Encoder, views: Sequence[Tensor]) -> Tensor:
    """Return views x batch x dimensions features."""
    return encoder.features_of_crops(join_by_size(views)).reshape(len(views), len(views[0]), -1)


def join_by_size(views: Sequence[Tensor]) -> list[Tensor]:
    """Join each run of views of one size into one batch."""
    return [torch.cat(list(same_size)) for _, same_size in itertools.groupby(views, key=lambda view: view.shape)]
