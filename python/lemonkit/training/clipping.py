"""Gradient clipping, by one norm or by several."""

import torch
from torch import Tensor, nn

from lemonkit._nn.collectives import full_tensor, gather_from_ranks, is_sharded, local_shard
from lemonkit.plugins.training import Learner
from lemonkit.training.config import ClipScope

_EPSILON = 1e-6  # that of torch's clipping


def clip_gradients(learner: Learner, max_norm: float, scope: ClipScope) -> Tensor:
    """Scale each part of the gradient down to at most `max_norm`, and return the norm that the whole had."""
    if scope == "tensor":
        norms = _clip_each_tensor(learner, max_norm)
    else:
        parts = _networks(learner) if scope == "network" else [list(learner.parameters())]
        parts = [part for part in parts if any(parameter.grad is not None for parameter in part)]
        norms = torch.stack([full_tensor(nn.utils.clip_grad_norm_(part, max_norm)) for part in parts])
    total: Tensor = torch.linalg.vector_norm(norms)
    return total


def _networks(learner: Learner) -> list[list[nn.Parameter]]:
    """Return the parameters of each of the learner's modules. Loose ones, such as a mask token, join the student's."""
    networks = [[*learner.parameters(recurse=False), *learner.student.parameters()]]
    seen = set(networks[0])
    for module in learner.children():
        networks.append([parameter for parameter in module.parameters() if parameter not in seen])
        seen.update(networks[-1])
    return networks


def _clip_each_tensor(learner: Learner, max_norm: float) -> Tensor:
    """Return the tensors' norms. A `clip_grad_norm_` for each would cost hundreds of exchanges between ranks."""
    gradients = [parameter.grad for parameter in learner.parameters() if parameter.grad is not None]
    shards = [local_shard(gradient) for gradient in gradients]
    norms = torch.stack(torch._foreach_norm(shards))
    if is_sharded(gradients[0]):
        norms = torch.linalg.vector_norm(gather_from_ranks(norms), dim=0)
    factors = (max_norm / (norms + _EPSILON)).clamp(max=1)
    torch._foreach_mul_(shards, factors.unbind())
    return norms
