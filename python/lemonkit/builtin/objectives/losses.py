"""The terms of the DINO family's losses, in single precision whatever the logits' type."""

import torch
from torch import Tensor
from torch.nn import functional


def cross_view_loss(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """Mean cross-entropy over all pairs of a teacher's view and another view of the student's.

    Both are views x batch x prototypes, and the teacher's views are the student's first.
    """
    log_chances = (logits.float() / temperature).log_softmax(-1)
    all_pairs = (targets.sum(0) * log_chances.sum(0)).sum(-1)
    same_view = (targets * log_chances[: len(targets)]).sum((0, -1))
    return -(all_pairs - same_view).mean() / (len(targets) * (len(logits) - 1))


def patch_loss(logits: Tensor, targets: Tensor, weights: Tensor, temperature: float) -> Tensor:
    """iBOT: the weighted sum of the cross-entropies of hidden patches x prototypes."""
    return -((targets * (logits.float() / temperature).log_softmax(-1)).sum(-1) * weights).sum()


def koleo_loss(features: Tensor) -> Tensor:
    """Minus the mean log distance to the nearest other frame of views x batch x features, summed over the views."""
    with torch.autocast(features.device.type, enabled=False):
        unit = functional.normalize(features.float(), dim=-1)
        similarities = unit.detach() @ unit.detach().mT
        similarities.diagonal(dim1=1, dim2=2).fill_(-2)
        nearest = unit.take_along_dim(similarities.argmax(-1, keepdim=True), dim=1)
        # The floor keeps two equal frames from giving an infinite loss.
        return -((unit - nearest).square().sum(-1) + 1e-8).log().mean(-1).sum() / 2


def drift_loss(features: Tensor, at_start: Tensor) -> Tensor:
    """The mean cosine distance from what the starting weights make of the same views."""
    return 1 - functional.cosine_similarity(features.float(), at_start.float(), dim=-1).mean()
