"""Distillation: from a part of a frame, a student predicts what a frozen teacher has made of that part.

The student's last feature map predicts the teacher's tokens, position by position, as in AM-RADIO (Ranzinger et al.
2024). Its pooled features predict which visual words are among those tokens, so that they too learn of small objects.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Self, cast

import torch
import xxhash
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.builtin.objectives.distillation.crops import RandomCrops, random_gains
from lemonkit.builtin.objectives.distillation.networks import deepest_maps, features_and_maps, resized, takes_size
from lemonkit.builtin.objectives.distillation.projection import Projection
from lemonkit.builtin.objectives.distillation.targets import DistillationTargets
from lemonkit.plugins import BackboneOption, Encoder, FrozenTeacher, Learner, Objective, key_of, notice

CALIBRATION_TOKENS = 65_536  # of the teacher, which are 256 frames for DINOv2
MAX_CALIBRATION_FRAMES = 1024
MAX_UPSCALING = 4
TOKEN_PENALTY = 0.03
WORD_PENALTY = 1.0  # higher, since each frame is only one row of this regression


class Distillation(Objective):
    """Trains the backbone, as a student, to predict a frozen teacher's patch tokens. Any backbone can teach any other.

    `teacher` is the frozen backbone, in any form that `--backbone` accepts.
    `visible` is the fraction of a view that the student sees: a crop, or some patches if it is a ViT with frozen lower
    blocks.
    `dimensions` is the number of principal components to which the teacher's tokens are reduced.
    `words` is the number of visual words (k-means centroids of those tokens), whose presence the student's pooled
    features must predict.
    `word_weight` is the weight of that loss, relative to the loss on the tokens.
    """

    view_count = 1
    resizes_views = True
    trial_options = MappingProxyType({"teacher": {"name": "random", "model": "test_convnext", "size": 64}})

    teacher: BackboneOption = "dinov2-base"  # type: ignore[assignment]
    visible: float = Field(0.5, ge=0.05, le=1)
    dimensions: int = Field(256, ge=2, le=8192)
    words: int = Field(1024, ge=2, le=16_384)
    word_weight: NonNegativeFloat = 1.0

    def build(self, encoder: Encoder) -> Learner:
        """Return the student with its teacher and its projections."""
        return DistillationLearner(self, encoder)


class _Level(NamedTuple):
    """One of the student's feature maps for what it saw, and the teacher's targets for the same places.

    Attributes:
        tokens: B x N x C tokens of the student.
        targets: B x N x cells x dimensions whitened tokens of the teacher, which may have several for each of those.
    """

    tokens: Tensor
    targets: Tensor


class DistillationLearner(Learner):
    """A student, its frozen teacher, and the projections from the one's outputs to the other's.

    Attributes:
        upscalings: For each of the student's maps, how many targets along each edge one position predicts.
        crop_size: The side of the student's crops, in pixels.
    """

    def __init__(self, options: Distillation, encoder: Encoder) -> None:
        super().__init__()
        self.options = options
        self.student = encoder
        self.teacher = FrozenTeacher(options.teacher)
        is_dry_build = torch.get_default_device().type == "meta"
        teacher = self.teacher.outline() if is_dry_build else self.teacher.encoder
        self.teacher_map = deepest_maps(teacher)[-1]
        self._largest_input = max(teacher.size, encoder.size)
        self._architecture = repr(encoder)  # before the trainer wraps its blocks
        self.student_maps = deepest_maps(encoder)
        self.crop_size = self._choose_crop_size()
        self.calibration_samples = min(math.ceil(CALIBRATION_TOKENS / self.teacher_map.side**2), MAX_CALIBRATION_FRAMES)

        self.targets = DistillationTargets(self.teacher_map.channels, options.dimensions, options.words)
        self.word_projection = Projection(encoder.dimensions, options.words)
        self.upscalings = []
        projections = []
        for shape in self.student_maps:
            upscaling = min(max(round(self.teacher_map.side / shape.side), 1), MAX_UPSCALING)
            self.upscalings.append(upscaling)
            projections.append(Projection(shape.channels, upscaling**2 * self.targets.dimensions))
        self.token_projections = nn.ModuleList(projections)

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Return the loss, with its terms for the tokens and for the words."""
        [view] = views
        features, levels = self._run_student(view, self._run_teacher(view))
        token_losses = []
        for level, projection in zip(levels, self.token_projections, strict=True):
            predicted = projection(level.tokens).view_as(level.targets).float()
            token_losses.append(1 - functional.cosine_similarity(predicted, level.targets, dim=-1).mean())
        token_loss = torch.stack(token_losses).mean()
        word_loss = functional.mse_loss(self.word_projection(features).float(), self._words_in(levels[-1]).float())
        return {"loss": token_loss + self.options.word_weight * word_loss, "tokens": token_loss, "words": word_loss}

    def calibrate(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Fit the targets' statistics to the teacher's tokens, and then the projections to the starting student."""
        views = []
        teacher_maps = []
        for [view] in batches:
            views.append(view)
            teacher_maps.append(self._run_teacher(view))
        if min(views[0].shape[2:]) < self._largest_input:
            notice(f"The views are enlarged to {self._largest_input} pixels; raise the augmentation's size to that.")
        in_fp32 = torch.autocast(views[0].device.type, enabled=False)
        with in_fp32:
            self.targets.fit(_as_tokens(torch.cat(teacher_maps)))

        # An untrained batch norm has no statistics yet, and in eval mode would give outputs of another scale.
        self.train(not self.student.pretrained)
        features_by_batch, levels_by_batch = zip(*map(self._run_student, views, teacher_maps), strict=True)
        levels = [_concatenated(batches_of_level) for batches_of_level in zip(*levels_by_batch, strict=True)]
        with in_fp32:
            self.word_projection.fit(torch.cat(features_by_batch).float(), self._words_in(levels[-1]), WORD_PENALTY)
            for level, projection in zip(levels, self.token_projections, strict=True):
                # A cosine ignores the scale. At this one, the projection's weights suit the heads' learning rate.
                targets = level.targets.flatten(2) * math.sqrt(self.targets.dimensions)
                cast(Projection, projection).fit(level.tokens.flatten(0, 1), targets.flatten(0, 1), TOKEN_PENALTY)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Frozen layers stay in eval mode, so that their batch norms keep their statistics."""
        super().train(mode)
        for module in self.student.modules():
            parameters = list(module.parameters())
            if parameters and not any(parameter.requires_grad for parameter in parameters):
                module.eval()
        return self

    def _run_teacher(self, view: Tensor) -> Tensor:
        """Return the teacher's last feature map of some views."""

        def compute(pixels: Tensor) -> Tensor:
            teacher = self.teacher.encoder
            _, [last_map] = features_and_maps(teacher, resized(pixels, teacher.size), [self.teacher_map])
            return last_map

        return self.cache.get(self._teacher_key, view, compute)

    def _run_student(self, view: Tensor, teacher_map: Tensor) -> tuple[Tensor, list[_Level]]:
        """Run the student on a random part of each view. Return its features, and its maps with their targets."""
        whitened = self.targets.whiten(teacher_map.movedim(1, -1)).movedim(-1, 1).float()
        if self.student.frozen_depth():
            return self._run_on_patches(view, whitened)
        return self._run_on_crops(view, whitened)

    def _run_on_patches(self, view: Tensor, whitened: Tensor) -> tuple[Tensor, list[_Level]]:
        """Run only a ViT's upper blocks, on some of the patches. What its frozen blocks make of a view is cached."""
        student = self.student

        def compute(pixels: Tensor) -> Tensor:
            return student.frozen_tokens(student.normalise(resized(pixels, student.size)))

        side = self.student_maps[-1].side
        [upscaling] = self.upscalings
        count = math.ceil(self.options.visible * side**2)
        visible = torch.rand(len(view), side**2, device=view.device).argsort(1)[:, :count]
        key = self._frozen_key if self.cache.stores else ""  # sharded weights cannot be hashed
        frozen_tokens = self.cache.get(key, view, compute)
        features, tokens = student.from_frozen_tokens(frozen_tokens, visible)
        targets = _by_position(functional.interpolate(whitened, side * upscaling, mode="bilinear"), upscaling)
        return features, [_Level(tokens, targets.take_along_dim(visible[:, :, None, None], dim=1))]

    def _run_on_crops(self, view: Tensor, whitened: Tensor) -> tuple[Tensor, list[_Level]]:
        """Run the whole student on crops, which are at the scale that it will see in use."""
        crops = RandomCrops(len(view), self.crop_size / self.student.size, view.device)
        pixels = crops.cut(resized(view, self.student.size), self.crop_size)
        features, maps = features_and_maps(self.student, random_gains(pixels), self.student_maps)
        levels = []
        for feature_map, upscaling in zip(maps, self.upscalings, strict=True):
            targets = _by_position(crops.cut(whitened, feature_map.shape[2] * upscaling), upscaling)
            levels.append(_Level(_as_tokens(feature_map), targets))
        return features, levels

    def _words_in(self, level: _Level) -> Tensor:
        return self.targets.bag_of_words(level.targets.flatten(1, 2))

    def _choose_crop_size(self) -> int:
        """Return the size nearest to the visible fraction that is a whole number of the student's positions."""
        size = self.student.size
        last_map = self.student_maps[-1]
        side = size if last_map.depth is None else last_map.side
        positions = max(round(side * math.sqrt(self.options.visible)), 1)
        crop_size = round(size * positions / side)
        return crop_size if takes_size(self.student, crop_size) else size

    @cached_property
    def _teacher_key(self) -> str:
        return key_of("last map", self.options.teacher.record())

    @cached_property
    def _frozen_key(self) -> str:
        """A key of the student's frozen weights, its architecture and its preprocessing."""
        student = self.student
        digest = xxhash.xxh3_128()
        frozen = [parameter for parameter in student.parameters() if not parameter.requires_grad]
        for tensor in [student.mean, student.std, *frozen]:
            digest.update(tensor.detach().cpu().numpy().tobytes())
        return key_of("frozen tokens", self._architecture, student.size, digest.hexdigest())


def _concatenated(batches: Sequence[_Level]) -> _Level:
    tokens, targets = zip(*batches, strict=True)
    return _Level(torch.cat(tokens).float(), torch.cat(targets).float())


def _by_position(whitened: Tensor, upscaling: int) -> Tensor:
    """Group a resampled map's tokens by the student's position that predicts them, as unit vectors again."""
    grouped = _as_tokens(functional.pixel_unshuffle(whitened, upscaling))
    return functional.normalize(grouped.unflatten(2, (-1, upscaling**2)).mT, dim=-1)


def _as_tokens(feature_map: Tensor) -> Tensor:
    """Return a B x C x h x w map as B x hw x C tokens, row by row."""
    return feature_map.flatten(2).mT
