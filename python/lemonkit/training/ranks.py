"""Which process this is, and on which device. Without a launcher there is one rank."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lemonkit.errors import LemonError

Result = TypeVar("Result")
# A probe or a neighbour search takes far longer than the devices' own collectives will wait.
LONGEST_WAIT = timedelta(hours=24)


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    device: torch.device
    _patient_group: Any = None

    @property
    def leads(self) -> bool:
        """The leader alone reports."""
        return self.number == 0

    def by_all(self, work: Callable[[], Result]) -> list[Result]:
        """Each rank's result, once all have one. If a rank meets an error that users can put right, all raise it."""
        if self.count == 1:
            return [work()]
        outcome: Any
        try:
            outcome = work()
        except (LemonError, OSError) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.count
        dist.all_gather_object(outcomes, outcome, self._patient_group)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def by_leader(self, work: Callable[[], Result]) -> Result:
        result: Any = self.by_all(lambda: work() if self.leads else None)[0]
        return result  # type: ignore[no-any-return]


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
def join_ranks(device_name: str, meeting_place: str = "env://") -> Iterator[Rank]:
    device = torch.device(device_name)
    if world_size() == 1:
        yield Rank(0, 1, device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    number, backend = int(os.environ["RANK"]), "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, meeting_place, rank=number, world_size=world_size())
    try:
        yield Rank(number, world_size(), device, dist.new_group(backend="gloo", timeout=LONGEST_WAIT))
    finally:
        dist.destroy_process_group()
