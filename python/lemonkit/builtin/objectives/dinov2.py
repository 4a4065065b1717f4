"""DINOv2 (Oquab et al. 2024): DINO, with iBOT's prediction of hidden patches and the KoLeo term."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator
from torch import Tensor, nn

from lemonkit.builtin.objectives.dino import GLOBAL_VIEWS, Dino, DinoLearner, PrototypeHead, encode, frozen_copy, fused
from lemonkit.builtin.objectives.losses import patch_loss
from lemonkit.builtin.objectives.masks import draw_masks
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Learner

Share = Annotated[float, Field(gt=0, le=1)]


class DinoV2(Dino):
    """A `masked_share` of the student's global views hide a share of their patches that lies in `mask_extent`."""

    final_teacher_temperature: PositiveFloat | None = 0.07
    momentum: float = Field(0.992, ge=0, le=1)
    prototypes_held: float = Field(0.01, ge=0, le=1)
    koleo: NonNegativeFloat = 0.1
    ibot: NonNegativeFloat = 1.0
    separate_head: bool = False
    masked_share: Share = 0.5
    mask_extent: tuple[Share, Share] = (0.1, 0.5)

    @field_validator("mask_extent")
    @classmethod
    def _ascending(cls, extent: tuple[float, float]) -> tuple[float, float]:
        if extent[0] > extent[1]:
            raise ValueError("the smaller share comes first")
        return extent

    def build(self, encoder: Encoder) -> Learner:
        if encoder.patch_size is None:
            raise LemonError("iBOT hides patch tokens, which only a plain ViT has; set pretrain.objective=dino")
        return DinoV2Learner(self, encoder, encoder.patch_size)


class DinoV2Learner(DinoLearner):
    _options: DinoV2

    def __init__(self, options: DinoV2, encoder: Encoder, patch_size: int) -> None:
        super().__init__(options, encoder)
        self._patch_size, self._patch_loss = patch_size, patch_loss
        self.mask_token = nn.Parameter(torch.zeros(encoder.dimensions))
        self.patch_targets = options.targets()
        if options.separate_head:
            self.student_patch_head = PrototypeHead(encoder.dimensions, options)
            self.teacher_patch_head = frozen_copy(self.student_patch_head)
            self._pairs.append((self.teacher_patch_head, self.student_patch_head))

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        options, temperature = self._options, self._temperature(views, progress)
        teacher_patch_head, student_patch_head = self._pairs[-1]
        large = self.student.normalise(torch.cat(list(views[:GLOBAL_VIEWS])))
        rows, columns = (-(-side // self._patch_size) for side in large.shape[2:])
        masks = draw_masks(len(large), (rows, columns), options.masked_share, options.mask_extent, large.device)

        def hide(patches: Tensor) -> Tensor:
            return torch.where(masks.hidden[..., None], self.mask_token.to(patches.dtype), patches)

        def hidden_of(patches: Tensor) -> Tensor:
            return patches.flatten(0, 1).index_select(0, masks.places)

        with torch.no_grad():
            features, patches = self.teacher.tokens(large)
            targets = self.targets(self.teacher_head(features.unflatten(0, (GLOBAL_VIEWS, -1))), temperature)
            patch_targets = self.patch_targets(teacher_patch_head(hidden_of(patches)), temperature)

        features, patches = self.student.tokens(large, hide)
        features = features.unflatten(0, (GLOBAL_VIEWS, -1))
        if others := views[GLOBAL_VIEWS:]:
            features = torch.cat([features, encode(self.student, others)])
        terms = self._terms(views, features, targets)
        logits = student_patch_head(hidden_of(patches))
        ibot = self._patch_loss(logits, patch_targets, masks.weights, options.student_temperature)
        return terms | {"loss": terms["loss"] + options.ibot * ibot, "ibot": ibot}

    def compile_parts(self) -> None:
        super().compile_parts()
        self._patch_loss = fused(patch_loss)
