"""Spreads a learner over the ranks, whole on each (DDP) or in shards (FSDP2)."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from lemonkit.plugins.training import Learner
from lemonkit.training.config import PretrainOptions
from lemonkit.training.ranks import Rank

MOST_GRAPHS = 64  # a block is compiled for each width, view size and mode


class Parallel:
    """`model` is what a step calls."""

    def __init__(self, learner: Learner, options: PretrainOptions, rank: Rank) -> None:
        if options.compile:
            torch._dynamo.config.recompile_limit = MOST_GRAPHS
            learner.compile_parts()
        if options.activation_checkpointing:
            for block in learner.student.blocks():
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)

        self.model: Any = learner
        self._statistics: list[Tensor] = []
        if not dist.is_initialized():
            learner.to(rank.device)
        elif options.parallel == "ddp":
            self.model = DistributedDataParallel(learner.to(rank.device), gradient_as_bucket_view=True)
        else:
            _shard(learner, rank)
            norms = [module for module in learner.modules() if getattr(module, "track_running_stats", False)]
            self._statistics = [buffer for norm in norms for buffer in norm.buffers()]

    @contextmanager
    def accumulating(self, last: bool) -> Iterator[None]:
        """DDP shares gradients after a step's last pass. FSDP does after each, which keeps them in shards."""
        for buffer in self._statistics:
            dist.broadcast(buffer, 0)  # as DDP does, so that the leader's checkpoint is every rank's state
        with self.model.no_sync() if isinstance(self.model, DistributedDataParallel) and not last else nullcontext():
            yield


def _shard(learner: Learner, rank: Rank) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(rank.device.type, (rank.count,))
    for module in [*reversed(learner.blocks()), learner]:
        fully_shard(module, mesh=mesh, reshard_after_forward=True)


def whole(tensor: Any) -> Tensor:
    """Every rank must call this."""
    result: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return result


def copy_whole(source: nn.Module, target: nn.Module | None) -> None:
    """One tensor at a time, so that no device holds all of a sharded model. Every rank must call this."""
    targets = target.state_dict() if target else {}
    for name, tensor in source.state_dict().items():
        tensor = whole(tensor)
        if target:
            targets[name].copy_(tensor)
