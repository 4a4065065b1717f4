"""DINO and DINOv2 built from lightly's parts, as its examples assemble them. Each is a function that takes a step."""

import copy

import timm
import torch
from lightly.loss import DINOLoss, IBOTPatchLoss, KoLeoLoss
from lightly.models.modules import DINOProjectionHead, DINOv2ProjectionHead, MaskedVisionTransformerTIMM
from lightly.models.utils import random_block_mask, update_momentum


def stepper(objective: str, architecture: str, prototypes: int, device: torch.device, compiled: bool):
    vit = timm.create_model(architecture, img_size=224, dynamic_img_size=True, num_classes=0)
    if objective == "dinov2":
        backbone = MaskedVisionTransformerTIMM(vit, antialias=True, pos_embed_initialization="skip")
        head = DINOv2ProjectionHead(vit.num_features, output_dim=prototypes)
    else:
        backbone, head = vit, DINOProjectionHead(vit.num_features, 2048, 256, prototypes)
    student = torch.nn.ModuleDict({"backbone": backbone, "head": head}).to(device)
    head.last_layer.weight = head.last_layer.weight.detach()  # weight_norm's product cannot be copied
    teacher = copy.deepcopy(student).requires_grad_(False).eval()
    if compiled:
        for block in [module for module in (*student.modules(), *teacher.modules()) if hasattr(module, "attn")]:
            block.compile(dynamic=False)
    dino, ibot, koleo = DINOLoss(prototypes).to(device), IBOTPatchLoss(prototypes).to(device), KoLeoLoss()
    optimiser = torch.optim.AdamW(student.parameters(), 1e-5, fused=True)

    def dino_loss(large, small, count):
        with torch.no_grad():
            targets = teacher.head(teacher.backbone(large))
        logits = student.head(torch.cat([backbone(large), backbone(small)]))
        return dino(targets.chunk(2), logits.chunk(count), teacher_temp=0.04)

    def dinov2_loss(large, small, count):
        blocks = random_block_mask((len(large), *vit.patch_embed.grid_size), device=device)
        mask = torch.nn.functional.pad(blocks.flatten(1), (vit.num_prefix_tokens, 0))
        with torch.no_grad():
            tokens = teacher.backbone.encode(large)
            targets, patch_targets = teacher.head(tokens[:, 0]), teacher.head(tokens[mask])
        tokens = backbone.encode(large, mask=mask)
        logits = student.head(torch.cat([tokens[:, 0], backbone.encode(small)[:, 0]]))
        loss = dino(targets.chunk(2), logits.chunk(count), teacher_temp=0.04)
        loss += ibot(patch_targets, student.head(tokens[mask]), blocks, teacher_temp=0.04)
        return loss + 0.1 * sum(map(koleo, tokens[:, 0].chunk(2)))

    def step(views: list[torch.Tensor]) -> float:
        """The views are already normalised, as lightly's loader gives them."""
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss_of = dinov2_loss if objective == "dinov2" else dino_loss
            loss = loss_of(torch.cat(views[:2]), torch.cat(views[2:]), len(views))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 3.0)
        optimiser.step()
        optimiser.zero_grad()
        update_momentum(student, teacher, 0.996)
        return loss.item()

    return step
