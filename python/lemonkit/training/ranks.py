"""Which process this is, and on which device. Without torchrun there is one rank."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from lemonkit.errors import LemonError


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """The leader alone writes and reports."""
        return self.number == 0

    def wait_for_all(self) -> None:
        if self.count > 1:
            dist.barrier()


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def choose_device(name: str) -> str:
    """Check a device's name. "auto" is CUDA where there is one."""
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    known = ["cpu", *["cuda"] * torch.cuda.is_available(), *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if name not in known:
        raise LemonError(f"no device {name!r} here; choose from auto, {', '.join(known)}")
    return name


@contextmanager
def join_ranks(device_name: str) -> Iterator[Rank]:
    device = torch.device(device_name)
    if world_size() == 1:
        yield Rank(0, 1, device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Rank(dist.get_rank(), dist.get_world_size(), device)
    finally:
        dist.destroy_process_group()
