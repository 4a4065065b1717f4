"""The papers' models built from lightly's modules, as its examples assemble them, for training_step.py to time."""

import copy
from collections.abc import Callable

import timm
import torch
from lightly.loss import DINOLoss, IBOTPatchLoss, KoLeoLoss
from lightly.models.modules import DINOProjectionHead, DINOv2ProjectionHead, MaskedVisionTransformerTIMM
from lightly.models.utils import random_block_mask, update_drop_path_rate, update_momentum

from lemonkit.training import Pretraining


def build_train_step(
    pretraining: Pretraining, device: torch.device
) -> Callable[[list[torch.Tensor], list[torch.Tensor]], float]:
    """Return a function that takes one step on normalised global and local views, as lightly's loader gives them."""
    options = pretraining.options
    objective = pretraining.objective
    architecture = pretraining.backbone.model
    if objective.name == "dinov2":
        network = timm.create_model(architecture, img_size=224, dynamic_img_size=True, num_classes=0)
        update_drop_path_rate(network, options.drop_path, mode="uniform")
        backbone = MaskedVisionTransformerTIMM(network, antialias=True, pos_embed_initialization="skip")
        head_class = DINOv2ProjectionHead
    else:
        backbone = network = timm.create_model(architecture, num_classes=0, drop_path_rate=options.drop_path)
        head_class = DINOProjectionHead
    head = head_class(network.num_features, objective.hidden, objective.bottleneck, objective.prototypes)
    student = torch.nn.ModuleDict({"backbone": backbone, "head": head}).to(device)
    head.last_layer.weight = head.last_layer.weight.detach()  # weight_norm's product cannot be copied
    teacher = copy.deepcopy(student).requires_grad_(False).train(objective.teacher_drop_path)
    if options.compile:
        torch.compiler.config.recompile_limit = 256  # timm's blocks are compiled anew for each rate
        for module in [*student.modules(), *teacher.modules()]:
            if hasattr(module, "mlp"):
                module.compile(dynamic=False)
    dino_criterion = DINOLoss(objective.prototypes).to(device)
    ibot_criterion = IBOTPatchLoss(objective.prototypes).to(device)
    koleo_criterion = KoLeoLoss()
    optimiser = torch.optim.AdamW(student.parameters(), 1e-5, fused=True)

    def dino_loss(global_views, local_views, teacher_count, view_count):
        with torch.no_grad():
            targets = teacher.head(teacher.backbone(global_views[:teacher_count]))
        logits = student.head(torch.cat([backbone(global_views), backbone(local_views)]))
        return dino_criterion(targets.chunk(2), logits.chunk(view_count), teacher_temp=0.04)

    def dinov2_loss(global_views, local_views, _teacher_count, view_count):
        block_mask = random_block_mask((len(global_views), *network.patch_embed.grid_size), device=device)
        mask = torch.nn.functional.pad(block_mask.flatten(1), (network.num_prefix_tokens, 0))
        with torch.no_grad():
            tokens = teacher.backbone.encode(global_views)
            targets = teacher.head(tokens[:, 0])
            patch_targets = teacher.head(tokens[mask])
        tokens = backbone.encode(global_views, mask=mask)
        logits = student.head(torch.cat([tokens[:, 0], backbone.encode(local_views)[:, 0]]))
        loss = dino_criterion(targets.chunk(2), logits.chunk(view_count), teacher_temp=0.04)
        loss += ibot_criterion(patch_targets, student.head(tokens[mask]), block_mask, teacher_temp=0.04)
        return loss + 0.1 * sum(map(koleo_criterion, tokens[:, 0].chunk(2)))

    compute_loss = dinov2_loss if objective.name == "dinov2" else dino_loss

    def join(views: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(views).contiguous(memory_format=torch.channels_last)  # as on lemonkit's side

    def train_step(global_views: list[torch.Tensor], local_views: list[torch.Tensor]) -> float:
        view_count = len(global_views) + len(local_views)
        with torch.autocast(device.type, torch.bfloat16, enabled=options.precision == "bf16"):
            loss = compute_loss(join(global_views), join(local_views), 2 * options.batch_size, view_count)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), options.gradient_clip)
        optimiser.step()
        optimiser.zero_grad()
        update_momentum(student, teacher, objective.momentum)
        return loss.item()

    return train_step
