"""DINOv2, which EndoDINO trains: DINO's image-level loss, iBOT's patch-level loss and the KoLeo regulariser.

Oquab et al. 2024, "DINOv2: Learning Robust Visual Features without Supervision", section 4.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from lemonkit.builtin.objectives.dino import (
    GLOBAL_VIEWS,
    Dino,
    DinoHead,
    DinoLearner,
    HeldDuration,
    frozen_copy,
    join_by_size,
)
from lemonkit.builtin.objectives.losses.ibot import IbotLoss, PatchMasks, draw_block_masks
from lemonkit.plugins import Encoder, Learner, LemonError, added_option

_Fraction = Annotated[float, Field(gt=0, le=1)]


class DinoV2(Dino):
    """DINO with iBOT's masked patches and KoLeo, for plain ViTs.

    It has all the options that `lemon plugins show dino` explains, and these:

    `masked_share` is the fraction of the student's global views that are masked.
    `mask_extent` is the range of their masking ratios.
    `ibot` is the weight of the patch-level loss.
    `separate_head` gives that loss a separate projection head, whose bottleneck is `patch_bottleneck` if that is set.
    `mask_token_as_input` trains the mask token like the class token, at the first layer's learning rate and with weight
    decay. Otherwise it trains like a head's bias.
    """

    final_teacher_temperature: PositiveFloat | None = 0.07
    momentum: float = Field(0.992, ge=0, le=1)
    prototypes_held: HeldDuration = 0.01
    koleo: NonNegativeFloat = 0.1
    ibot: NonNegativeFloat = 1.0
    separate_head: bool = False
    patch_bottleneck: PositiveInt | None = added_option(None)
    mask_token_as_input: bool = added_option(False)
    masked_share: _Fraction = 0.5
    mask_extent: tuple[_Fraction, _Fraction] = (0.1, 0.5)

    @field_validator("mask_extent")
    @classmethod
    def _check_ascending(cls, extent: tuple[float, float]) -> tuple[float, float]:
        if extent[0] > extent[1]:
            raise ValueError("the smaller fraction comes first")
        return extent

    def build(self, encoder: Encoder) -> Learner:
        """Return DINO's student and teacher with a mask token, if the encoder has patch tokens."""
        if encoder.patch_size is None:
            raise LemonError("iBOT masks patch tokens, which only a plain ViT has; set pretrain.objective=dino")
        return DinoV2Learner(self, encoder, encoder.patch_size)


class DinoV2Learner(DinoLearner):
    """A student that sees masked global views, and an EMA teacher that sees them whole.

    Attributes:
        patch_targets: The centering of the teacher's outputs for patches.
    """

    options: DinoV2

    def __init__(self, options: DinoV2, encoder: Encoder, patch_size: int) -> None:
        super().__init__(options, encoder)
        self.patch_size = patch_size
        # Weight decay spares tensors of one dimension.
        shape = (1, encoder.dimensions) if options.mask_token_as_input else (encoder.dimensions,)
        self.mask_token = nn.Parameter(torch.zeros(shape))
        self.patch_targets = options.build_centering()
        self.ibot_loss = IbotLoss(options.student_temperature)
        self.student_patch_head: DinoHead | None = None
        self.teacher_patch_head: DinoHead | None = None
        if options.separate_head:
            bottleneck = options.patch_bottleneck or options.bottleneck
            self.student_patch_head = DinoHead(encoder.dimensions, bottleneck, options)
            self.teacher_patch_head = frozen_copy(self.student_patch_head)
            self.ema_pairs.append((self.teacher_patch_head, self.student_patch_head))

    def forward(self, views: Sequence[Tensor], progress: float) -> dict[str, Tensor]:
        """Mask the student's global views, and return the sum of the image-level and the patch-level losses."""
        temperature = self.teacher_temperature(progress)
        global_views = torch.cat(list(views[:GLOBAL_VIEWS]))
        masks = self._draw_masks(global_views)

        def insert_mask_tokens(patches: Tensor) -> Tensor:
            return torch.where(masks.is_masked[..., None], self.mask_token.to(patches.dtype), patches)

        with torch.no_grad():
            features, patches = self.teacher.tokens_of_crops([global_views], masks.indices)
            logits, patch_logits = _logits(self.teacher_head, self.teacher_patch_head, features, patches)
            teacher_probabilities = self.targets(logits.unflatten(0, (GLOBAL_VIEWS, -1)), temperature)
            teacher_patch_probabilities = self.patch_targets.in_chunks(patch_logits, temperature)

        crops = [global_views, *join_by_size(views[GLOBAL_VIEWS:])]
        features, patches = self.student.tokens_of_crops(crops, masks.indices, insert_mask_tokens)
        features = features.unflatten(0, (len(views), -1))
        logits, patch_logits = _logits(self.student_head, self.student_patch_head, features, patches)
        terms = self.image_level_terms(views, features, logits, teacher_probabilities)
        terms["ibot"] = self.ibot_loss(patch_logits, teacher_patch_probabilities, masks.weights)
        terms["loss"] = terms["loss"] + self.options.ibot * terms["ibot"]
        return terms

    def _draw_masks(self, images: Tensor) -> PatchMasks:
        count, _, height, width = images.shape
        grid = math.ceil(height / self.patch_size), math.ceil(width / self.patch_size)
        return draw_block_masks(count, grid, self.options.masked_share, self.options.mask_extent, images.device)

    def input_parameters(self) -> Sequence[nn.Parameter]:
        """Return the mask token, if it trains with the first layer."""
        return [self.mask_token] if self.options.mask_token_as_input else []

    def after_step(self, progress: float) -> None:
        """Make DINO's EMA updates, and that of the patches' centre."""
        super().after_step(progress)
        self.patch_targets.after_step()

    def compile_parts(self) -> None:
        """Compile what DINO does, and the passes over the patches' logits."""
        super().compile_parts()
        self.ibot_loss.cross_entropy.kernel.compile(dynamic=False)
        self.patch_targets.compile_kernels()


def _logits(head: DinoHead, patch_head: DinoHead | None, features: Tensor, patches: Tensor) -> list[Tensor]:
    """Return the logits of the images and of the patches. A head that serves both normalises its prototypes once."""
    if patch_head is None:
        return list(head(features, patches))
    return [*head(features), *patch_head(patches)]
